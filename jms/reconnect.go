package jms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/polyjms/polyjms/jms/driver"
)

// A ReconnectPolicy says how a lost connection is restored. A zero field means
// what the URL says, or else its default. Credentials that are refused three times
// running end the attempts, whatever the policy.
type ReconnectPolicy struct {
	// MaxAttempts limits the attempts after each loss. The default is no limit;
	// a negative value turns reconnection off.
	MaxAttempts int

	// Delay is the pause before the first attempt, 50 ms by default. It grows by
	// Multiplier, 2 by default, up to MaxDelay, 5 s by default. Each pause is
	// shortened at random by up to half, so that clients spread out.
	Delay, MaxDelay time.Duration
	Multiplier      float64

	// Timeout limits each attempt to connect, the first too. The default is 30 s.
	Timeout time.Duration
}

const maxSecurityFailures = 3

func (p ReconnectPolicy) withDefaults() (ReconnectPolicy, error) {
	p.Delay = cmp.Or(p.Delay, 50*time.Millisecond)
	p.MaxDelay = cmp.Or(p.MaxDelay, max(p.Delay, 5*time.Second))
	p.Multiplier = cmp.Or(p.Multiplier, 2)
	p.Timeout = cmp.Or(p.Timeout, 30*time.Second)
	if min(p.Delay, p.MaxDelay, p.Timeout) < 0 || !(p.Multiplier >= 1) {
		return p, errors.New("the ReconnectPolicy has a negative duration, or a Multiplier under 1")
	}
	return p, nil
}

// backOff returns first, multiplied n times, and at most limit.
func backOff(first, limit time.Duration, multiplier float64, n int) time.Duration {
	if d := float64(first) * math.Pow(multiplier, float64(n)); d < float64(limit) {
		return time.Duration(d)
	}
	return limit
}

func (p ReconnectPolicy) pause(attempt int) time.Duration {
	d := backOff(p.Delay, p.MaxDelay, p.Multiplier, attempt)
	return d - rand.N(d/2+1)
}

// A link is one life of the driver's connection.
type link struct {
	conn driver.Conn
	info driver.Info
	done <-chan struct{}
	ctx  context.Context         // ends with the link; for calls that no caller may abandon
	drop context.CancelCauseFunc // gives the link up
}

func (l *link) dead() bool { return isClosed(l.done) || isClosed(l.ctx.Done()) }

// endedBy reports whether err came from the end of the link, for which it waits
// briefly: a driver may fail a call just before it closes its channel.
func (l *link) endedBy(ctx context.Context, err error) bool {
	if !errors.Is(err, ErrConnectionLost) || errors.Is(err, ErrInDoubt) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, explanationWait)
	defer cancel()
	return await(ctx, l.ctx.Done()) == nil || l.dead()
}

func (c *Conn) connect(ctx context.Context) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, c.config.reconnect.Timeout)
	defer cancel()
	conn, err := c.connector.Connect(ctx, c.options)
	if err != nil {
		return nil, err
	}
	l := &link{conn: conn, info: conn.Info(), done: conn.Done()}
	l.ctx, l.drop = context.WithCancelCause(c.patience)
	return l, nil
}

// maxTries is how many links in a row may end under one call. A call that itself
// makes the broker hang up would otherwise be repeated for ever.
const maxTries = 8

// onLink calls f with the live link, and again with the next if that one ends
// under it. It is for calls that do no harm when repeated.
func (c *Conn) onLink(ctx context.Context, f func(*link) error) error {
	for try := 1; ; try++ {
		l, err := c.awaitLink(ctx)
		if err != nil {
			return err
		}
		if err := f(l); try == maxTries || !l.endedBy(ctx, err) {
			return err
		}
	}
}

func (c *Conn) awaitLink(ctx context.Context) (*link, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.changed.until(ctx, &c.mu, func() bool { return c.unusable() != nil || c.link != nil && !c.link.dead() })
	if err != nil {
		return nil, as(ErrConnectionLost, err)
	}
	return c.link, c.unusable()
}

// supervise owns the links, from the first until the connection closes or fails.
func (c *Conn) supervise(l *link) {
	defer close(c.hungUp)
	for {
		var cause error
		select {
		case <-c.life.Done():
		case <-l.done:
			cause = l.conn.Err()
		case <-l.ctx.Done():
			cause = context.Cause(l.ctx)
		}
		if c.life.Err() != nil {
			c.hangUp(c.patience, l)
			c.fail(as(ErrConnectionLost, ErrClosed))
			return
		}
		cause = as(ErrConnectionLost, cause)
		l.drop(cause)
		c.detach(l)
		c.events.emit(Event{Kind: EventLost, Err: cause})
		c.hangUp(l.ctx, l)

		var err error
		if l, err = c.reconnect(cause); err != nil {
			err = as(ErrConnectionLost, err)
			if c.fail(err); c.life.Err() == nil {
				c.events.emit(Event{Kind: EventFailed, Err: err})
			}
			return
		}
		c.events.emit(Event{Kind: EventRestored})
	}
}

// hangUp closes l, politely while ctx lasts.
func (c *Conn) hangUp(ctx context.Context, l *link) {
	if err := l.conn.Close(ctx); err != nil {
		c.options.Logger.Debug("jms: closing the driver's connection", "error", err)
	}
	l.drop(ErrClosed)
	c.detach(l)
}

// detach makes the connection and its sessions forget l.
func (c *Conn) detach(l *link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.link = nil
	for s := range c.sessions {
		s.mu.Lock()
		if s.line != nil && s.line.link == l {
			s.loseLine()
		}
		s.mu.Unlock()
	}
}

// fail ends every wait for a link.
func (c *Conn) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = err
	c.changed.fire()
	for s := range c.sessions {
		s.mu.Lock()
		s.failure = err
		s.wakeAll()
		s.mu.Unlock()
	}
}

func (c *Conn) reconnect(cause error) (*link, error) {
	policy := c.config.reconnect
	if policy.MaxAttempts < 0 {
		return nil, cause
	}
	refusals := 0
	for attempt := 0; sleep(c.life, policy.pause(attempt)); attempt++ {
		l, err := c.connect(c.life)
		if err == nil {
			if err = c.restore(l); err == nil {
				return l, nil
			}
			l.drop(err)
			c.hangUp(l.ctx, l)
		}
		c.options.Logger.Debug("jms: reconnecting", "attempt", attempt+1, "error", err)
		if refusals++; !errors.Is(err, ErrSecurity) {
			refusals = 0
		}
		if refusals == maxSecurityFailures || attempt+1 == policy.MaxAttempts {
			return nil, fmt.Errorf("gave up after %d attempts to reconnect: %w", attempt+1, err)
		}
	}
	return nil, ErrClosed
}

// restore builds the temporary destinations, sessions and consumers on l, and
// then makes it the connection's link.
func (c *Conn) restore(l *link) error {
	defer context.AfterFunc(c.life, func() { l.drop(ErrClosed) })()
	if err := c.restoreTemporaries(l); err != nil {
		return err
	}
	c.mu.Lock()
	sessions := c.allSessions()
	c.mu.Unlock()
	var group errgroup.Group
	for _, s := range sessions {
		group.Go(func() error { return s.restore(l) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.link, c.info = l, l.info
	c.changed.fire()
	return nil
}
