package jms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/polyjms/polyjms/internal/ctxtime"
	"github.com/polyjms/polyjms/jms/driver"
)

// A ReconnectPolicy says how a lost connection is restored. A zero field means what the URL
// says, or else its default. Fixed credentials that are refused three times in a row end the
// attempts, whatever the policy. Those of [WithCredentialsFunc] do not.
type ReconnectPolicy struct {
	// MaxAttempts limits the attempts after each loss. The default is no limit;
	// a negative value turns reconnection off. An attempt for which the function of
	// [WithCredentialsFunc] gave no credentials does not count.
	MaxAttempts int

	// Delay is the pause before the first attempt, 50 ms by default. It grows by
	// Multiplier, 2 by default, up to MaxDelay, 5 s by default. Each pause is
	// shortened at random by up to half, so that clients spread out.
	Delay, MaxDelay time.Duration
	Multiplier      float64

	// Timeout limits each attempt to connect, the first too. The default is 30 s. It also
	// limits an attempt to restore a session, a consumer or a temporary destination, and
	// doubles there each time that it has passed.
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

// pause returns the wait before an attempt. It is timed, since a broker that is down cannot
// announce its return.
func (p ReconnectPolicy) pause(attempt int) time.Duration {
	d := backOff(p.Delay, p.MaxDelay, p.Multiplier, attempt)
	return d - rand.N(d/2+1)
}

// supervise owns the driver connections. It watches each, and reconnects when it ends,
// until the connection closes or reconnection gives up.
func (c *Conn) supervise(dc *driverConn) {
	defer close(c.disconnected)
	for {
		var cause error
		select {
		case <-c.runCtx.Done():
		case <-dc.done:
			cause = dc.conn.Err()
		case <-dc.ctx.Done():
			cause = context.Cause(dc.ctx)
		}
		if c.runCtx.Err() != nil {
			c.closeDriverConn(c.abortCtx, dc)
			c.fail(withSentinel(ErrConnectionLost, ErrClosed))
			return
		}
		cause = withSentinel(ErrConnectionLost, cause)
		dc.abort(cause)
		c.forgetDriverConn(dc)
		c.events.emit(Event{Kind: EventLost, Err: cause})
		c.closeDriverConn(dc.ctx, dc)

		var err error
		if dc, err = c.reconnect(cause); err != nil {
			err = withSentinel(ErrConnectionLost, err)
			c.fail(err)
			if c.runCtx.Err() == nil {
				c.events.emit(Event{Kind: EventFailed, Err: err})
			}
			return
		}
		c.events.emit(Event{Kind: EventRestored})
	}
}

// closeDriverConn closes dc, gracefully while ctx lasts.
func (c *Conn) closeDriverConn(ctx context.Context, dc *driverConn) {
	if err := dc.conn.Close(ctx); err != nil {
		c.options.Logger.Debug("jms: closing the driver's connection", "error", err)
	}
	dc.abort(ErrClosed)
	c.forgetDriverConn(dc)
}

// forgetDriverConn makes the connection and its sessions forget dc.
func (c *Conn) forgetDriverConn(dc *driverConn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.driverConn = nil
	c.changed.broadcast()
	for s := range c.sessions {
		s.mu.Lock()
		if s.driverSession != nil && s.driverSession.driverConn == dc {
			s.loseDriverSessionLocked()
		}
		s.mu.Unlock()
	}
}

// fail ends every wait for a driver connection with err.
func (c *Conn) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = err
	c.changed.broadcast()
	for s := range c.sessions {
		s.mu.Lock()
		s.failure = err
		s.wakeAllLocked()
		s.mu.Unlock()
	}
}

func (c *Conn) reconnect(cause error) (*driverConn, error) {
	policy := c.config.reconnect
	if policy.MaxAttempts < 0 {
		return nil, cause
	}
	failures, refusals := 0, 0
	for attempt := 0; ctxtime.Sleep(c.runCtx, policy.pause(attempt)); attempt++ {
		dc, err := c.connect(c.runCtx)
		if err == nil {
			if err = c.restore(dc); err == nil {
				return dc, nil
			}
			dc.abort(err)
			c.closeDriverConn(dc.ctx, dc)
		}
		c.options.Logger.Debug("jms: reconnecting", "attempt", attempt+1, "error", err)
		rotating := c.config.credentials != nil
		if rotating && errors.Is(err, driver.ErrCredentialsUnavailable) {
			continue
		}
		failures++
		refusals++
		if !errors.Is(err, ErrSecurity) {
			refusals = 0
		}
		if refusals == maxSecurityFailures && !rotating || failures == policy.MaxAttempts {
			return nil, fmt.Errorf("gave up after %d attempts to reconnect: %w", failures, err)
		}
		if refusals == 1 && rotating {
			c.events.warn(fmt.Errorf("jms: reconnect: refused, so the credentials function is asked again: %w", err))
		}
	}
	return nil, ErrClosed
}
