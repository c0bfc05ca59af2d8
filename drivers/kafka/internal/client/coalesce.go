package client

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// coalesceLimit is the longest that a lookup waits for the one before, which may never be answered.
const coalesceLimit = 100 * time.Millisecond

// A coalescer joins the lookups of topics that are made while a request is under way into the
// next request. So a lone lookup is not delayed, and no answer is older than its question.
type coalescer[V any] struct {
	client *Client
	ask    func(ctx context.Context, addr string, topics []string) (map[string]V, error)

	mu   sync.Mutex            // guards last, and the topics of each lookup that has not been sent
	last map[string]*lookup[V] // by broker
}

// A lookup is one request of a coalescer.
type lookup[V any] struct {
	topics map[string]struct{} // nil once it is sent
	done   chan struct{}
	found  map[string]V
	err    error
}

func newCoalescer[V any](c *Client, ask func(context.Context, string, []string) (map[string]V, error)) *coalescer[V] {
	return &coalescer[V]{client: c, ask: ask, last: map[string]*lookup[V]{}}
}

// get makes one attempt to ask a broker about a topic.
func (b *coalescer[V]) get(ctx context.Context, addr, topic string) (v V, err error) {
	b.mu.Lock()
	l := b.last[addr]
	if before := l; l == nil || l.topics == nil {
		l = &lookup[V]{topics: map[string]struct{}{}, done: make(chan struct{})}
		if !b.client.spawn(func() { b.send(addr, l, before) }) {
			b.mu.Unlock()
			return v, b.client.Err()
		}
		b.last[addr] = l
	}
	l.topics[topic] = struct{}{}
	b.mu.Unlock()
	select {
	case <-l.done:
	case <-ctx.Done():
		return v, ctx.Err()
	}
	v, ok := l.found[topic]
	if l.err == nil && !ok {
		return v, errIncomplete
	}
	return v, l.err
}

func (b *coalescer[V]) send(addr string, l, before *lookup[V]) {
	defer close(l.done)
	if before != nil {
		select {
		case <-before.done:
		case <-time.After(coalesceLimit):
		}
	}
	b.mu.Lock()
	topics := slices.Collect(maps.Keys(l.topics))
	l.topics = nil
	b.mu.Unlock()
	if l.found, l.err = b.ask(b.client.ctx, addr, topics); l.err != nil && b.client.Err() != nil {
		l.err = b.client.Err()
	}
}

// NextTick tells how long it is to the next multiple of interval in the client's life. Periodic
// lookups that wait for it share their requests.
func (c *Client) NextTick(interval time.Duration) time.Duration {
	return interval - time.Since(c.connected)%interval
}
