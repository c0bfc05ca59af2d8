package jms

import (
	"context"
	"sync"
)

// A condition is a condition variable whose waits end with a context. The mutex given to
// its waits guards it, and must be held for every method.
type condition struct{ ch chan struct{} }

// wait releases mu until the next broadcast, or until ctx ends.
func (c *condition) wait(ctx context.Context, mu *sync.Mutex) error {
	if c.ch == nil {
		c.ch = make(chan struct{})
	}
	ch := c.ch
	mu.Unlock()
	defer mu.Lock()
	return await(ctx, ch)
}

// waitUntil waits, as wait does, for as long as ok reports false.
func (c *condition) waitUntil(ctx context.Context, mu *sync.Mutex, ok func() bool) error {
	for !ok() {
		if err := c.wait(ctx, mu); err != nil && !ok() {
			return err
		}
	}
	return nil
}

// waitUninterruptibly is waitUntil with no context. It is for waits that the end of the
// connection ends.
func (c *condition) waitUninterruptibly(mu *sync.Mutex, ok func() bool) {
	_ = c.waitUntil(context.Background(), mu, ok)
}

func (c *condition) broadcast() {
	if c.ch != nil {
		close(c.ch)
		c.ch = nil
	}
}

// await waits for ch to close, and prefers that to the end of ctx.
func await(ctx context.Context, ch <-chan struct{}) error {
	select {
	case <-ch:
	case <-ctx.Done():
		if !isClosed(ch) {
			return ctx.Err()
		}
	}
	return nil
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
