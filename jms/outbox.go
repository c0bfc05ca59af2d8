package jms

import (
	"context"
	"fmt"
	"sync"

	"github.com/polyjms/polyjms/jms/driver"
)

// A pendingSend is one message on its way to the broker. It is also its [driver.Receipt].
type pendingSend struct {
	message driver.Message
	session *Session
	size    int
	reply   bool       // it is from Session.Reply, so a request named its destination
	bodyBuf []byte     // empty, for the copy of a body that fits
	pool    *sync.Pool // where it is recycled; nil if it is not pooled

	failed chan struct{} // closed if the outcome is an error; nil unless there is an afterSendFunc

	// The session's mutex guards the rest.
	callback  func(context.Context, error)
	awaited   bool // the sender's call reports the outcome
	abandoned bool // but it stopped waiting
	notSent   bool // the sender's call has reported a failure, so no callback is due
	inOutbox  bool
	confirmed bool // the broker has it
	finished  bool
	err       error
	wake      condition
	next      *pendingSend
}

// An outbox holds a session's sends in order, each until it and all before it
// have their outcome and have had their callback.
type outbox struct {
	head, tail     *pendingSend
	pushed, popped uint64
	bytes          int
	calling        bool // a goroutine is running callbacks
	advanced       condition

	unflushed  errorList // of sends that did not wait, for Flush
	unreported errorList // those of them that had no callback, for Close
}

func (b *outbox) push(ps *pendingSend) {
	if b.tail == nil {
		b.head = ps
	} else {
		b.tail.next = ps
	}
	b.tail, ps.inOutbox = ps, true
	b.pushed++
	b.bytes += ps.size
}

func (b *outbox) pop() {
	ps := b.head
	b.head, ps.next = ps.next, nil
	if b.head == nil {
		b.tail = nil
	}
	b.popped++
	b.bytes -= ps.size
	b.advanced.broadcast()
	ps.inOutbox = false
	ps.recycleLocked()
}

// An errorList keeps the first few errors, and counts the rest.
type errorList struct {
	first []error
	more  int
}

func (f *errorList) add(err error) {
	if len(f.first) < 8 {
		f.first = append(f.first, err)
	} else {
		f.more++
	}
}

func (f *errorList) take() error {
	errs := f.first
	if f.more > 0 {
		// Nothing says that these were all refusals.
		errs = append(errs, fmt.Errorf("%w: %d more sends failed", ErrInDoubt, f.more))
	}
	*f = errorList{}
	return joinErrors(errs...)
}

// Done implements [driver.Receipt].
func (ps *pendingSend) Done(err error) {
	s := ps.session
	confirmed := err == nil
	if !confirmed && s.requesterGone(&ps.message, err) {
		err = nil
	}
	err = markTransient(err, ps.reply)
	s.mu.Lock()
	defer s.mu.Unlock()
	ps.confirmed = confirmed
	if err != nil && (!ps.awaited || ps.abandoned) {
		err = opErrorOn("send "+ps.message.ID+" to", Destination{ps.message.Destination}, err)
		s.outbox.unflushed.add(err)
		if ps.callback == nil && !ps.abandoned {
			s.outbox.unreported.add(err)
			s.conn.events.emitForMessage(EventSendFailed, err, &ps.message)
		}
	}
	ps.finishLocked(err)
}

// finishLocked records the outcome, and wakes the sender.
func (ps *pendingSend) finishLocked(err error) {
	ps.finished, ps.err = true, err
	ps.wake.broadcast()
	if err != nil && ps.failed != nil {
		close(ps.failed)
	}
	ps.session.advanceOutboxLocked()
}

// finishUnsent ends a send that the driver did not take, and returns its error.
func (ps *pendingSend) finishUnsent(err error) error {
	s := ps.session
	if s.requesterGone(&ps.message, err) {
		err = nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	ps.notSent = true
	ps.finishLocked(nil)
	return err
}

func (ps *pendingSend) await(ctx context.Context) error {
	s := ps.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := ps.wake.waitUntil(ctx, &s.mu, func() bool { return ps.finished }); err != nil {
		ps.abandoned = true
		return withSentinel(ErrInDoubt, err)
	}
	defer ps.recycleLocked()
	ps.awaited = false
	return ps.err
}

// advanceOutboxLocked removes the finished sends from the front of the outbox, or starts
// the goroutine that runs their callbacks.
func (s *Session) advanceOutboxLocked() {
	b := &s.outbox
	for !b.calling && b.head != nil && b.head.finished {
		if b.head.callback != nil && !b.head.notSent {
			b.calling = true
			s.conn.goroutines.start(s.runCallbacks)
			return
		}
		b.pop()
	}
}

func (s *Session) runCallbacks() {
	ctx := withScope(s.handlerCtx, callbackScope{session: s})
	b := &s.outbox
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() { // also if a callback ends the goroutine
		b.calling = false
		s.advanceOutboxLocked()
	}()
	for b.head != nil && b.head.finished {
		s.runCallbackLocked(ctx, b.head)
	}
}

// runCallbackLocked runs the callback of ps, and then removes ps from the outbox. It
// releases s.mu meanwhile.
func (s *Session) runCallbackLocked(ctx context.Context, ps *pendingSend) {
	defer s.outbox.pop()
	if ps.callback != nil && !ps.notSent {
		s.mu.Unlock()
		defer s.mu.Lock()
		_ = s.callRecovering(func() error { ps.callback(ctx, ps.err); return nil })
	}
}

// awaitOutboxSpaceLocked waits until ps fits among the unconfirmed sends, and releases
// s.mu meanwhile. A callback does not wait, since room is made only when it returns.
func (s *Session) awaitOutboxSpaceLocked(ctx context.Context, ps *pendingSend) error {
	b, limits := &s.outbox, &s.conn.config.limits
	fits := func() bool {
		return b.head == nil || s.closed ||
			b.pushed-b.popped < uint64(limits.UnconfirmedSends) && b.bytes+ps.size <= limits.UnconfirmedBytes
	}
	if fits() || s.inCallbackLocked(ctx) {
		return nil
	}
	if err := b.advanced.waitUntil(ctx, &s.mu, fits); err != nil {
		return fmt.Errorf("the unconfirmed sends are at Limits.UnconfirmedSends or UnconfirmedBytes: %w", err)
	}
	return nil
}

// awaitSendsLocked waits for the sends begun so far, and their callbacks. It releases s.mu
// meanwhile.
func (s *Session) awaitSendsLocked(ctx context.Context) error {
	b := &s.outbox
	last := b.pushed
	return b.advanced.waitUntil(ctx, &s.mu, func() bool { return b.popped >= last })
}

// inCallbackLocked reports whether ctx is that of a running send callback of this session.
func (s *Session) inCallbackLocked(ctx context.Context) bool {
	return s.outbox.calling && scopeOf(ctx) == callbackScope{session: s}
}

// checkNotInCallback keeps a send callback from waiting for itself.
func (s *Session) checkNotInCallback(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inCallbackLocked(ctx) {
		return fmt.Errorf("%w: a send callback cannot wait for its own session's sends", ErrIllegalState)
	}
	return nil
}

// Flush waits until the broker has answered every earlier send of the session,
// and their callbacks have returned. It returns the failures, since the last
// Flush, of the sends that did not wait or whose context ended their wait. Sends
// in a transaction are not flushed: they leave with the commit.
func (s *Session) Flush(ctx context.Context) error {
	if err := s.checkNotInCallback(ctx); err != nil {
		return opError("flush", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return opError("flush", ErrClosed)
	}
	if err := s.awaitSendsLocked(ctx); err != nil {
		return opError("flush", withSentinel(ErrInDoubt, err))
	}
	s.outbox.unreported = errorList{}
	return s.outbox.unflushed.take()
}
