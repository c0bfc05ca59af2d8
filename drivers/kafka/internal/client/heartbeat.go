package client

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"
)

// Brokers send nothing unasked, so only a request can show that a socket still leads to one.
// Each idle socket therefore carries a heartbeat request, and no fetch waits for longer than
// a heartbeat. That also keeps firewalls from forgetting the socket.
const (
	// maxIdle bounds the interval of heartbeats, as brokers and firewalls drop idle sockets.
	maxIdle = time.Minute

	// minResponseTimeout keeps a short heartbeat from cutting off a broker that is only
	// busy, and slowUpload, in bytes a second, a large request that is still on its way.
	minResponseTimeout = 5 * time.Second
	slowUpload         = 32 << 10
)

func (c *Client) heartbeatInterval() time.Duration { return min(c.cfg.Heartbeat, maxIdle) }

// responseTimeout is how long a broker may be silent after a request of size bytes, beyond a
// wait that the request asks for.
func (c *Client) responseTimeout(key protocol.ApiKey, size int) time.Duration {
	switch key {
	case protocol.CreateTopics, protocol.DeleteTopics, protocol.DeleteRecords, protocol.IncrementalAlterConfigs:
		return requestTimeout // these may take all of brokerTimeout
	}
	silence := max(3*c.heartbeatInterval(), minResponseTimeout)
	return min(silence+time.Duration(size/slowUpload)*time.Second, requestTimeout)
}

// checkSockets runs for as long as the client does.
func (c *Client) checkSockets() {
	tick := time.NewTicker(min(max(c.cfg.Heartbeat/4, time.Millisecond), time.Second))
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
		case <-c.Done():
			return
		}
		c.mu.Lock()
		sockets := slices.Collect(maps.Keys(c.sockets))
		unused := c.shrinkPoolLocked()
		c.mu.Unlock()
		for _, s := range unused {
			s.fail(errSocketClosed)
		}
		for _, s := range sockets {
			s.check()
		}
	}
}

// check fails a socket that is of no more use, and starts the heartbeat of an idle one. It does not block.
func (s *socket) check() {
	c := s.client
	s.mu.Lock()
	silence := min(time.Since(s.heard), time.Since(s.mutedUntil))
	failure := s.failureLocked(silence)
	// The next check would be too late.
	beat := s.ready && !s.beating && len(s.pending) == 0 && silence >= c.heartbeatInterval()*3/4
	s.beating = s.beating || beat
	s.mu.Unlock()
	switch {
	case failure != nil:
		s.fail(failure)
	case beat:
		c.spawn(s.heartbeat)
	}
}

// failureLocked tells why the socket must be given up, if it must. The silence is negative
// during a throttle time.
func (s *socket) failureLocked(silence time.Duration) error {
	switch {
	case silence < 0 && s.maxThrottle > 0 && time.Since(s.heard) > s.maxThrottle:
		return fmt.Errorf("throttled for more than %v", s.maxThrottle)
	case len(s.pending) == 0 && s.session.ended():
		return errors.New("its SASL session ended before it could be renewed")
	case len(s.pending) == 0:
		return nil
	}
	k := s.pending[0]
	timeout := k.timeout
	if k.key == protocol.ApiVersions && len(s.pending) > 1 { // a long heartbeat holds up no call
		timeout = min(timeout, s.pending[1].timeout)
	}
	if min(silence, time.Since(k.started)) > timeout {
		return fmt.Errorf("no answer to %v within %v", k.key, timeout)
	}
	return nil
}

func (s *socket) heartbeat() {
	k := &call{timeout: 2 * s.client.cfg.Heartbeat}
	_ = s.start(s.client.ctx, &apiversions.Request{}, k) // it fails only with the socket
	s.mu.Lock()
	defer s.mu.Unlock()
	s.beating = false
}

// Read is for the goroutine that reads the socket. Part of a response is a sign of life too.
func (s *socket) Read(b []byte) (int, error) {
	n, err := s.conn.Read(b)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard = time.Now()
	return n, err
}
