package group

import (
	"cmp"
	"context"
	"slices"
	"sync"
)

// A monitor is a mutex that wakes only those waiters whom a change concerns. Every
// acknowledgement is a change, and waking all for it would cost as much as sending it.
type monitor struct {
	sync.Mutex
	changed bool
	waiters []waiter
}

type waiter struct {
	concerned func() bool // called with the mutex held, and changes nothing
	wake      chan struct{}
}

func (m *monitor) Unlock() {
	if m.changed {
		m.changed = false
		m.waiters = slices.DeleteFunc(m.waiters, func(w waiter) bool {
			if !w.concerned() {
				return false
			}
			close(w.wake)
			return true
		})
	}
	m.Mutex.Unlock()
}

// notify has the waiters' conditions checked when the mutex is next released.
func (c *Consumer) notify() { c.mu.changed = true }

// await returns once ready, which changes nothing, is true. It is called, and
// returns, with the mutex held.
func (c *Consumer) await(ctx context.Context, ready func() bool) error {
	for {
		if err := c.ended(); err != nil || ready() {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		c.sleep(ctx, ready)
	}
}

func (c *Consumer) ended() error { return cmp.Or(c.cfg.Client.Err(), context.Cause(c.life)) }

// sleep releases the mutex until concerned is true after a change, or something ends.
func (c *Consumer) sleep(ctx context.Context, concerned func() bool) {
	wake := make(chan struct{})
	c.mu.waiters = append(c.mu.waiters, waiter{concerned, wake})
	c.unlocked(func() {
		select {
		case <-wake:
		case <-ctx.Done():
		case <-c.life.Done():
		case <-c.cfg.Client.Done():
		}
	})
	c.mu.waiters = slices.DeleteFunc(c.mu.waiters, func(w waiter) bool { return w.wake == wake })
}

// unlocked runs I/O without the mutex.
func (c *Consumer) unlocked(f func()) {
	c.mu.Unlock()
	defer c.mu.Lock()
	f()
}
