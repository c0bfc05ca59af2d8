package jms

import (
	"context"
	"sync"
	"time"
)

// A signal is a condition variable whose waits end with a context. The mutex
// given to wait guards it.
type signal struct{ ch chan struct{} }

// wait releases mu until the signal fires or ctx ends.
func (g *signal) wait(ctx context.Context, mu *sync.Mutex) error {
	if g.ch == nil {
		g.ch = make(chan struct{})
	}
	ch := g.ch
	mu.Unlock()
	defer mu.Lock()
	return await(ctx, ch)
}

// until waits, as wait does, for as long as ok reports false.
func (g *signal) until(ctx context.Context, mu *sync.Mutex, ok func() bool) error {
	for !ok() {
		if err := g.wait(ctx, mu); err != nil && !ok() {
			return err
		}
	}
	return nil
}

// always is until with no way out, for waits that the end of the connection ends.
func (g *signal) always(mu *sync.Mutex, ok func() bool) {
	_ = g.until(context.Background(), mu, ok)
}

func (g *signal) fire() {
	if g.ch != nil {
		close(g.ch)
		g.ch = nil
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

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// A crew owns a connection's goroutines. Unlike a WaitGroup, it may gain
// members while it is waited for.
type crew struct {
	mu      sync.Mutex // guards the rest
	running int
	idle    signal
}

func (c *crew) run(f func()) {
	c.mu.Lock()
	c.running++
	c.mu.Unlock()
	go func() {
		defer c.leave()
		f()
	}()
}

func (c *crew) leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running--; c.running == 0 {
		c.idle.fire()
	}
}

func (c *crew) wait(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.idle.until(ctx, &c.mu, func() bool { return c.running == 0 })
}
