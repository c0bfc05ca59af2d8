package jms

import (
	"context"
	"fmt"
	"sync"

	"github.com/polyjms/polyjms/jms/driver"
)

// Unsubscribe deletes the durable subscription, shared or not, that has this
// name under the connection's client id, with its backlog. It fails with
// [ErrInvalidDestination] if there is none, and with [ErrIllegalState] while the
// subscription has a consumer, or messages that were received and not settled.
func (s *Session) Unsubscribe(ctx context.Context, name string) error {
	return failed(fmt.Sprintf("unsubscribe %q", name), s.unsubscribe(ctx, name))
}

func (s *Session) unsubscribe(ctx context.Context, name string) error {
	if err := checkName(name); err != nil {
		return fmt.Errorf("%w: the name %w", ErrInvalidDestination, err)
	}
	return s.onLine(ctx, func(ln *line) error {
		if s.conn.claims.readsDurable(name) {
			return errInUse
		}
		return ln.conn.Unsubscribe(ctx, name)
	})
}

var errInUse = fmt.Errorf("%w: the subscription has an open consumer, or messages that are not settled", ErrIllegalState)

// claims records what a connection's consumers read, for the rules that need no
// broker: a client id belongs to one connection, and so does a temporary
// destination.
type claims struct {
	mu            sync.Mutex // guards the rest; nothing is locked after it
	subscriptions map[claimKey]*claim
	temporaries   map[driver.Destination]int
}

type claimKey struct {
	name    string
	durable bool
}

type claim struct {
	src     driver.Source
	readers int
}

func sameSource(a, b driver.Source) bool {
	return a.Destination == b.Destination && a.Subscription == b.Subscription && a.Durable == b.Durable &&
		a.Shared == b.Shared && a.Selector == b.Selector && a.NoLocal == b.NoLocal
}

func (c *claims) add(src driver.Source) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.subscriptions == nil {
		c.subscriptions, c.temporaries = map[claimKey]*claim{}, map[driver.Destination]int{}
	}
	if src.Subscription != "" {
		key := claimKey{src.Subscription, src.Durable}
		switch held := c.subscriptions[key]; {
		case held == nil:
			c.subscriptions[key] = &claim{src, 1}
		case !held.src.Shared || !src.Shared:
			return errInUse
		case !sameSource(held.src, src):
			return fmt.Errorf("%w: the shared subscription is in use with another topic or selector", ErrIllegalState)
		default:
			held.readers++
		}
	}
	if src.Destination.Temporary {
		c.temporaries[src.Destination]++
	}
	return nil
}

func (c *claims) remove(src driver.Source) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if key := (claimKey{src.Subscription, src.Durable}); key.name != "" {
		if c.subscriptions[key].readers--; c.subscriptions[key].readers == 0 {
			delete(c.subscriptions, key)
		}
	}
	if d := src.Destination; d.Temporary {
		if c.temporaries[d]--; c.temporaries[d] == 0 {
			delete(c.temporaries, d)
		}
	}
}

func (c *claims) readsDurable(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.subscriptions[claimKey{name, true}] != nil
}

func (c *claims) readsTemporary(d Destination) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.temporaries[d.d] > 0
}
