package jms

import (
	"errors"
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

// Transient marks a handler's error as one that the message did not cause, such as an outage
// of a database. The delivery does not count towards dead-lettering. The message is redelivered
// without limit, after pauses that double from 100 ms to 10 s, and each failure raises an
// [EventWarning]. With [RetryAfter], inside or outside, the pause is that one's. [Permanent]
// outranks both. Transient(nil) is nil.
//
// It acts under [Conn.Serve], and for a listener in [AutoAck] or [DupsOKAck] mode.
func Transient(err error) error {
	if err == nil {
		return nil
	}
	return transientError{err}
}

// A transientError is a failure that the received message did not cause, such as a full
// target, a missing permission or an outage. It never leads to dead-lettering.
type transientError struct{ error }

func (e transientError) Unwrap() error { return e.error }

func isTransient(err error) bool {
	_, ok := errors.AsType[transientError](err)
	return ok
}

// markTransient marks the failure of a send or a commit as transient, unless the message
// caused it. A missing destination counts as the message's own only for a reply, since the
// request named it.
func markTransient(err error, reply bool) error {
	switch {
	case err == nil || isTransient(err):
		return err
	case errors.Is(err, driver.ErrMissingDestination) && !reply:
	case errors.Is(err, ErrTooLarge) || errors.Is(err, ErrFormat) || errors.Is(err, ErrInvalidDestination):
		return err
	}
	return transientError{err}
}

// The pauses between transient failures do not follow the [RedeliveryPolicy], which
// may have none and would then spin for as long as the trouble lasts. A shorter limit
// repeats more of the sends that a broker took in part, and a longer one idles after
// the trouble has passed. They are timed, since only another attempt shows that it has.
const (
	transientDelay    = 100 * time.Millisecond
	transientMaxDelay = 10 * time.Second
)

// transientPause returns the pause after so many transient failures in a row.
func transientPause(failures int) time.Duration {
	return RedeliveryPolicy{Delay: transientDelay, MaxDelay: transientMaxDelay, Multiplier: 2}.delay(failures)
}
