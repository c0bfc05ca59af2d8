package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/segmentio/kafka-go/protocol"
)

const (
	// unusedLimit is how long a socket stays in the pool, and gets heartbeats, unused.
	unusedLimit = 5 * time.Minute
	// surplusLimit takes its place while a broker has more than usualSockets.
	surplusLimit = time.Second
	usualSockets = 16

	// minRequestLimit is how many requests that do not wait may always be at one broker, from each queue.
	minRequestLimit = 4
	// minCommitLimit takes its place for commits. Sessions wait for those, each for several round trips.
	minCommitLimit = 64
	// Once requests have queued for growthDelay without a break, one more is allowed in each
	// growthInterval. If these are shorter, a burst opens many sockets. If they are longer, slow
	// requests hold up the rest.
	growthDelay    = 250 * time.Millisecond
	growthInterval = 50 * time.Millisecond
)

// A requestQueue limits the requests at one broker, so that a burst takes turns on a few sockets.
// The limit follows a lasting demand. Requests that ask the broker to wait, such as JoinGroup,
// may depend on each other and are not counted. The client's mutex guards it.
type requestQueue struct {
	limit, active int
	peak          int          // of active, since the limit was last lowered
	grown         bool         // since then
	waiting       []chan error // each gets nil when it is counted as active
	growth        *time.Timer  // runs while any wait
}

// A queueKey names one of a broker's queues.
type queueKey struct {
	addr  string
	class requestClass
}

// A requestClass has a queue to itself. Whatever writes stalls while a replica is down, and must
// not hold up the heartbeats and the lookups of new leaders that keep consumers alive.
type requestClass int

const (
	readRequest requestClass = iota
	commitRequest
	adminRequest
)

func classOf(key protocol.ApiKey) requestClass {
	switch key {
	case protocol.OffsetCommit, protocol.InitProducerId, protocol.AddPartitionsToTxn, protocol.AddOffsetsToTxn,
		protocol.Produce, protocol.TxnOffsetCommit, protocol.EndTxn:
		return commitRequest
	case protocol.CreateTopics, protocol.DeleteTopics, protocol.DeleteRecords, protocol.IncrementalAlterConfigs,
		protocol.LeaveGroup, protocol.DeleteGroups:
		return adminRequest
	}
	return readRequest
}

func (c requestClass) minLimit() int {
	if c == commitRequest {
		return minCommitLimit
	}
	return minRequestLimit
}

// admit waits until a request may be made. Unless it fails, the caller must call leave.
func (c *Client) admit(ctx context.Context, key queueKey) (leave func(error), err error) {
	c.mu.Lock()
	q := c.queues[key]
	if q == nil {
		q = &requestQueue{limit: key.class.minLimit()}
		c.queues[key] = q
	}
	leave = func(err error) { c.leave(q, err) }
	if q.active < q.limit {
		q.active++
		q.peak = max(q.peak, q.active)
		c.mu.Unlock()
		return leave, nil
	}
	turn := make(chan error, 1)
	if q.waiting = append(q.waiting, turn); q.growth == nil {
		q.growth = time.AfterFunc(growthDelay, func() { c.grow(q) })
	} else if len(q.waiting) == 1 {
		q.growth.Reset(growthDelay)
	}
	c.mu.Unlock()

	select {
	case err := <-turn:
		return leave, err
	case <-ctx.Done():
	case <-c.Done():
	}
	c.mu.Lock()
	q.waiting = slices.DeleteFunc(q.waiting, func(other chan error) bool { return other == turn })
	c.mu.Unlock()
	if len(turn) > 0 && <-turn == nil {
		leave(nil)
	}
	return nil, cmp.Or(c.Err(), ctx.Err())
}

// leave takes the error of a request that could not be written. If the broker cannot be reached,
// those that wait fail too, and so look for another without each waiting for a dial of its own.
func (c *Client) leave(q *requestQueue, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, unreachable := errors.AsType[*socketError](err); unreachable && Transient(err) {
		for _, turn := range q.waiting {
			turn <- err
		}
		q.waiting = nil
	}
	q.active--
	q.advanceLocked()
}

func (c *Client) grow(q *requestQueue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(q.waiting) > 0 {
		q.limit, q.grown = q.limit+1, true
		q.growth.Reset(growthInterval)
		q.advanceLocked()
	}
}

// advanceLocked gives waiting requests their turns, up to the limit. It needs the client's mutex.
func (q *requestQueue) advanceLocked() {
	for len(q.waiting) > 0 && q.active < q.limit {
		q.waiting[0] <- nil
		q.waiting = q.waiting[1:]
		q.active++
	}
	if q.peak = max(q.peak, q.active); len(q.waiting) == 0 && q.growth != nil {
		q.growth.Stop()
	}
}

// shrinkPoolLocked lowers each limit that has not had to grow, and removes the sockets that are to be closed.
func (c *Client) shrinkPoolLocked() (unused []*socket) {
	for key, q := range c.queues {
		if !q.grown { // bursts use any limit in full, however little they need it
			q.limit = max(min(q.peak, q.limit*3/4), key.class.minLimit())
		}
		q.peak, q.grown = q.active, false
	}
	open := map[string]int{}
	for s := range c.sockets {
		open[s.addr]++
	}
	for addr, idle := range c.idle {
		for ; len(idle) > 0; open[addr]-- {
			if age := time.Since(idle[0].availableAt); age <= surplusLimit || age <= unusedLimit && open[addr] <= usualSockets {
				break
			}
			unused, idle = append(unused, idle[0]), idle[1:]
		}
		c.idle[addr] = idle
	}
	return unused
}

// acquire gives a socket that nobody else uses.
func (c *Client) acquire(ctx context.Context, addr string) (*socket, error) {
	for {
		if err := cmp.Or(c.Err(), ctx.Err()); err != nil {
			return nil, err
		}
		s := c.takeIdle(addr)
		if s == nil {
			break
		}
		if s.usable() {
			return s, nil
		}
		s.fail(errSocketClosed)
	}
	if err := c.recentLoginFailure(addr); err != nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	s, err := c.open(limited, addr)
	switch {
	case err == nil:
	case c.Err() != nil || ctx.Err() != nil:
		err = cmp.Or(c.Err(), ctx.Err())
	case c.loginMayRecover(err):
		err = c.noteLoginFailure(addr, err)
	case limited.Err() != nil:
		err = &socketError{addr, fmt.Errorf("not connected within %v", dialTimeout)}
	}
	return s, err
}

// takeIdle gives the socket that was used last, of those that are not muted.
func (c *Client) takeIdle(addr string) *socket {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, s := range slices.Backward(c.idle[addr]) {
		if !time.Now().Before(s.availableAt) {
			c.idle[addr] = slices.Delete(c.idle[addr], i, i+1)
			return s
		}
	}
	return nil
}

func (c *Client) release(s *socket) {
	available := time.Now().Add(s.mutedFor())
	c.mu.Lock()
	_, keep := c.sockets[s]
	if keep {
		s.availableAt, c.idle[s.addr] = available, append(c.idle[s.addr], s)
	}
	c.mu.Unlock()
	if !keep {
		s.fail(errSocketClosed)
	}
}

func (c *Client) forget(s *socket) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.sockets, s)
	c.idle[s.addr] = slices.DeleteFunc(c.idle[s.addr], func(idle *socket) bool { return idle == s })
}
