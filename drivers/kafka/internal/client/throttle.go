package client

import (
	"context"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
)

// A broker answers a client that is over its quota at once, names a throttle time, and reads
// nothing from that socket for so long (KIP-219). It sends nothing when the time is over.
// The silence is no sign of a dead peer, and another socket must not be used to evade it:
//
//   - A [Producer] waits for its own socket, but see [Producer.MaxThrottle].
//   - A throttled fetch ends only with its throttle time. That holds up no [Fetcher] outside
//     that request, whose small responses may well fit the quota.
//   - A [TxnProducer] waits before it begins, as an open transaction holds up readers and may time out.
//   - Any other request waits for the throttle time that the broker last gave to its kind.

// errThrottled is the failure of a fetch that was answered with a throttle time alone.
var errThrottled = fmt.Errorf("the client is over its quota: %w", kafka.ThrottlingQuotaExceeded)

// A throttleKey names the requests that a throttle time holds up.
type throttleKey struct {
	addr string // empty for transactions, which may write to any broker
	api  protocol.ApiKey
}

// throttleTime reads that field of a whole response frame.
func throttleTime(frame []byte, key protocol.ApiKey, version int16) time.Duration {
	r := wireReader{b: frame[responseHeaderSize:]}
	switch {
	case key == protocol.SaslHandshake, key == protocol.SaslAuthenticate,
		key == protocol.ApiVersions && version < 1, key == protocol.Metadata && version < 3:
		return 0
	case key == protocol.Produce, key == protocol.ApiVersions:
		r.take(int64(len(r.b) - 4))
	case key == protocol.OffsetFetch && version >= 6, key == protocol.TxnOffsetCommit && version >= 3,
		key == protocol.Metadata && version >= 9, key == describeTransactions:
		r.skipTags()
	}
	return time.Duration(max(r.int32(), 0)) * time.Millisecond
}

// noteThrottle records the throttle time of a response, and reports it.
func (c *Client) noteThrottle(addr string, k *call) {
	now := time.Now()
	c.mu.Lock()
	if key, ok := k.throttleKey(addr); ok && now.Add(k.throttle).After(c.throttles[key]) {
		c.throttles[key] = now.Add(k.throttle)
	}
	c.mu.Unlock()
	c.warnOfThrottle(fmt.Errorf("broker %s throttles %v requests for %v: raise the quota of the user or of the Kafka client id %q, or expect delays",
		addr, k.key, k.throttle, c.cfg.ClientID))
}

// throttleKey is false if the call's throttle time holds up only its own socket.
func (k *call) throttleKey(addr string) (throttleKey, bool) {
	if k.key == protocol.Produce {
		return throttleKey{api: k.key}, k.pooled
	}
	return throttleKey{addr, k.key}, k.pooled && k.key != protocol.Fetch
}

// awaitThrottle waits until the requests of a kind may be made again.
func (c *Client) awaitThrottle(ctx context.Context, key throttleKey) error {
	c.mu.Lock()
	until, throttled := c.throttles[key]
	if throttled = throttled && time.Now().Before(until); !throttled {
		delete(c.throttles, key)
	}
	c.mu.Unlock()
	if !throttled {
		return nil
	}
	return c.sleep(ctx, time.Until(until))
}

// mutedFor tells how much longer the broker reads nothing from the socket.
func (s *socket) mutedFor() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mutedUntil.IsZero() {
		return 0
	}
	return max(time.Until(s.mutedUntil), 0)
}

func (s *socket) limitThrottle(limit time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.maxThrottle = limit
}

// awaitUnmuted also returns nil if the socket fails.
func (s *socket) awaitUnmuted(ctx context.Context) error {
	d := s.mutedFor()
	if d == 0 {
		return nil
	}
	select {
	case <-time.After(d):
	case <-s.ctx.Done():
	case <-ctx.Done():
	}
	return ctx.Err()
}
