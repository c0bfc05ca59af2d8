package jms

import (
	"errors"
	"time"
)

// RetryAfter marks a handler's error so that this message is redelivered after d, while others go
// on. It counts as a failed delivery, so the last allowed one is dead-lettered instead, unless err
// is also [Transient]. [Permanent] outranks it. RetryAfter(nil, d) is nil.
//
// Under [Conn.Serve] the handler's sends are discarded, later messages of the same group wait,
// and the broker keeps the delay and the count through a crash. For a listener in [AutoAck]
// or [DupsOKAck] mode the message waits in this process, as after [Message.Retry].
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return retryAfterError{err, max(d, 0)}
}

type retryAfterError struct {
	error
	delay time.Duration
}

func (e retryAfterError) Unwrap() error { return e.error }

// retryDelay returns the delay of the outermost [RetryAfter] in err, if there is one.
func retryDelay(err error) (delay time.Duration, ok bool) {
	e, ok := errors.AsType[retryAfterError](err)
	return e.delay, ok
}

// retryLaterLocked makes d available again after the delay, and lets those behind it pass.
// The caller then calls flushSettlementsLocked.
func (cs *consumerState) retryLaterLocked(d *delivery, delay time.Duration) {
	d.notBefore = time.Time{}
	if at := d.Message.Expiration; at != 0 {
		delay = min(delay, time.Until(time.UnixMilli(at+1)))
	}
	if delay <= 0 || cs.phase != phaseOpen {
		cs.requeueLocked(d)
		return
	}
	cs.deferLocked(d, stateDeferred, delay, func() { cs.moveLocked(d, stateBuffered) })
}
