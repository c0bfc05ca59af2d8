package jms

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/polyjms/polyjms/internal/ctxtime"
)

// The attempts to restore a resource are timed, since a broker does not announce when it would
// accept one again.
const (
	// A shorter pause loads a broker that is in trouble, and a longer one idles after the
	// trouble has passed.
	restoreDelay    = 50 * time.Millisecond
	restoreMaxDelay = 5 * time.Second

	// A resource is suspected of making the broker disconnect once maxDisconnections attempts
	// have ended that way. It is then tried only every suspectDelay, so that the others get
	// work done between.
	maxDisconnections = 3
	suspectDelay      = 30 * time.Second

	// A resource that is lost within stablePeriod of its return goes on backing off.
	stablePeriod = 10 * time.Second

	// reminderInterval is the time between the warnings of one outage.
	reminderInterval = time.Minute
)

// An outage records that a session, a consumer or a temporary destination is down although its
// connection is not, and paces the attempts to restore it. It outlasts reconnections.
type outage struct {
	mu             sync.Mutex // guards the rest; nothing is locked after it
	cause          error      // the latest; nil unless the resource is down
	stale          bool       // the cause is from an earlier connection, and this one may do better
	failures       int
	timeouts       int // attempts that got no answer
	disconnections int // attempts in a row during which the connection ended
	endedAt        time.Time
	warnedAt       time.Time
}

// err returns why the resource is down, or nil.
func (o *outage) err() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.cause
}

// confirmed returns why the resource is down, or nil if it is up or has an attempt due on a
// new connection.
func (o *outage) confirmed() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.stale {
		return nil
	}
	return o.cause
}

// reconnected gives a resource that is down an attempt at once, which is waited for like that
// of any other. One that hangs or makes the broker disconnect keeps its pace.
func (o *outage) reconnected() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stale = o.timeouts == 0 && o.disconnections < maxDisconnections
}

// begin records a failure, and reports whether the resource was up until now.
func (o *outage) begin(cause error) (first bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	first = o.cause == nil
	if first && time.Since(o.endedAt) > stablePeriod {
		o.failures = 0
	} else {
		o.failures++
	}
	o.cause, o.stale = cause, false
	return first
}

// end records that the resource is up, and reports whether it was down until now.
func (o *outage) end() (wasDown bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if wasDown = o.cause != nil; wasDown {
		o.endedAt = time.Now()
	}
	o.cause, o.timeouts, o.disconnections, o.warnedAt = nil, 0, 0, time.Time{}
	return wasDown
}

// next returns the pause before the next attempt, and the time that it may take. That doubles
// after each timeout, so that an attempt which is merely slow succeeds in the end.
func (o *outage) next(firstTimeout time.Duration) (pause, timeout time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.cause == nil || o.stale:
	case o.disconnections > maxDisconnections: // The attempt before this was apart from the others'.
		pause = suspectDelay
	case o.disconnections == maxDisconnections:
		pause = restoreMaxDelay
	default:
		pause = backOff(restoreDelay, restoreMaxDelay, 2, o.failures)
	}
	return pause - rand.N(pause/2+1), backOff(firstTimeout, max(firstTimeout, 10*time.Minute), 2, o.timeouts)
}

// noteAttempt records how an attempt failed, and reports whether that is the resource's own
// trouble, as opposed to the connection's.
func (o *outage) noteAttempt(timedOut, disconnected bool) (own bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if timedOut {
		o.timeouts++
	}
	if !disconnected {
		o.disconnections = 0
		return true
	}
	o.disconnections++
	return o.disconnections >= maxDisconnections
}

// warningDue reports true for the first failed attempt, and then once in each reminderInterval.
func (o *outage) warningDue() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	due := time.Since(o.warnedAt) >= reminderInterval
	if due {
		o.warnedAt = time.Now()
	}
	return due
}

// A restoration describes how to bring one resource back on one driver connection.
type restoration struct {
	what   string // names the resource
	outage *outage

	// attempt ends the outage if it succeeds, and also returns nil if the resource is not
	// wanted any more.
	attempt func(ctx context.Context) error

	// setDown begins the outage, unless the resource is up.
	setDown func(cause error)
}

var errNoAnswer = errors.New("the broker has not answered")

// keepRestoring makes attempts until one succeeds, or ctx or dc ends.
func (c *Conn) keepRestoring(ctx context.Context, dc *driverConn, r restoration) {
	for {
		pause, timeout := r.outage.next(c.config.reconnect.Timeout)
		if pause > 0 && !ctxtime.Sleep(ctx, pause) || ctx.Err() != nil || dc.ended() {
			return
		}
		attempt, cancel := context.WithTimeout(ctx, timeout)
		err := r.attempt(attempt)
		timedOut := errors.Is(attempt.Err(), context.DeadlineExceeded)
		cancel()
		if err == nil {
			return
		}
		if timedOut {
			err = fmt.Errorf("%w in %v: %w", errNoAnswer, timeout, err)
		}
		disconnected := dc.endedBy(ctx, err) || dc.ended()
		if c.runCtx.Err() != nil || ctx.Err() != nil && !disconnected {
			return
		}
		if r.outage.noteAttempt(timedOut, disconnected) {
			r.setDown(err)
			if r.outage.warningDue() {
				c.events.warn(fmt.Errorf("jms: restore %s: %w; the attempts go on", r.what, err))
			}
		}
	}
}
