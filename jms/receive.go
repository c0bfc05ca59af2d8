package jms

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

// Receive waits for the next message. When ctx ends it returns ctx.Err(), and no
// message is lost by that. Closing the consumer ends it with [ErrClosed].
//
// A message whose body is over [Limits.MessageSize] gives [ErrTooLarge], once. It stays
// on the broker, held by this consumer until that closes, and the next call goes on behind it.
func (c *Consumer) Receive(ctx context.Context) (*Message, error) {
	return c.receiveIntercepted(ctx, true)
}

// TryReceive returns the next message if the broker has one now, and otherwise
// [ErrNoMessage]. It also returns that while the connection is stopped, and
// while the next message waits for its redelivery delay.
func (c *Consumer) TryReceive(ctx context.Context) (*Message, error) {
	return c.receiveIntercepted(ctx, false)
}

// Messages yields what [Consumer.Receive] returns, up to and including its
// first error: the context's when ctx ends, and [ErrClosed] after a close.
func (c *Consumer) Messages(ctx context.Context) iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		for {
			if m, err := c.Receive(ctx); !yield(m, err) || err != nil {
				return
			}
		}
	}
}

func (c *Consumer) receiveIntercepted(ctx context.Context, wait bool) (*Message, error) {
	if intercept := c.session.conn.config.interceptor.Receive; intercept != nil {
		return intercept(ctx, c.Destination(), func(ctx context.Context) (*Message, error) { return c.receive(ctx, wait) })
	}
	return c.receive(ctx, wait)
}

func (c *Consumer) receive(ctx context.Context, wait bool) (*Message, error) {
	s, cs := c.session, c.state
	s.mu.Lock()
	cs.receivers++
	d, handover, err := c.handOverLocked(ctx, wait)
	cs.receivers--
	cs.cancelUnusedCreditLocked()
	s.mu.Unlock()
	switch {
	case err == nil:
		return d.newMessage(handover, s.mode.automatic()), nil
	case errors.Is(err, ErrNoMessage) || errors.Is(err, ctx.Err()):
		return nil, err
	}
	return nil, opErrorOn("receive from", cs.from(), err)
}

// handOverLocked takes the next message, and acknowledges it if the mode says so. It
// releases the session's mutex meanwhile.
func (c *Consumer) handOverLocked(ctx context.Context, wait bool) (d *delivery, handover int, err error) {
	s, cs := c.session, c.state
	for ctx.Err() == nil {
		if d, err = c.nextLocked(ctx, wait); err != nil {
			return nil, 0, err
		}
		handover = d.handovers
		switch s.mode {
		case AutoAck:
			cs.moveLocked(d, stateSettling)
		case DupsOKAck:
			s.queueDupsOKAckLocked(d)
		}
		cs.refillLocked(false)
		if s.mode != AutoAck || s.autoAckLocked(ctx, d) {
			return d, handover, nil
		}
	}
	return nil, 0, ctx.Err()
}

// nextLocked returns the next delivery to hand over. Without wait, it drains the broker
// once and then gives [ErrNoMessage]. It releases the session's mutex while it waits.
func (c *Consumer) nextLocked(ctx context.Context, wait bool) (*delivery, error) {
	s, cs := c.session, c.state
	drained, seq := false, cs.deliveries.seq
	for {
		if err := c.checkUsableLocked(); err != nil {
			return nil, err
		}
		if c.listener != nil {
			return nil, fmt.Errorf("%w: the consumer has a listener", ErrIllegalState)
		}
		if d, err := cs.takeLocked(); d != nil || err != nil {
			return d, err
		}
		switch {
		case wait:
			if cs.refillLocked(true) {
				continue
			}
		case s.stopped:
			return nil, ErrNoMessage
		case cs.driverConsumer == nil || s.driverSession == nil || s.tx.committing > 0:
		case cs.deliveries.count[stateBuffered] > 0 || drained && seq == cs.deliveries.seq:
			return nil, ErrNoMessage
		default: // Ask again if all that came had expired, or went to another receive.
			seq = cs.deliveries.seq
			var err error
			if drained, err = cs.drainLocked(ctx); err != nil {
				return nil, err
			}
			continue
		}
		if err := cs.ready.wait(ctx, &s.mu); err != nil {
			return nil, err
		}
	}
}

// checkUsableLocked fails if the consumer is closed, or it or its connection has failed for
// good.
func (c *Consumer) checkUsableLocked() error {
	s := c.session
	switch {
	case c.closedLocked() || s.halted:
		return ErrClosed
	case s.failure != nil:
		return s.failure
	}
	return c.state.failure
}

// takeLocked hands over the next message, if one is ready. The error is that of an
// oversized message which it has skipped; a listener gets no such error.
func (cs *consumerState) takeLocked() (*delivery, error) {
	s := cs.session
	// A commit that fails puts its messages back in front, so none overtakes it.
	if s.stopped || s.refreshDriverSessionLocked() == nil || s.tx.committing > 0 {
		return nil, nil
	}
	now := time.Now()
	cs.window.noteRequest(now)
	for d := cs.deliveries.firstBuffered(); d != nil; d = cs.deliveries.firstBuffered() {
		if cs.skipLocked(d, now) {
			if d.oversized() && cs.consumer.listener == nil {
				return nil, d.Err
			}
			continue
		}
		if now.Before(d.notBefore) || now.Before(s.tx.notBefore) {
			cs.wakeAfterLocked(max(d.notBefore.Sub(now), s.tx.notBefore.Sub(now)))
			return nil, nil
		}
		d.handovers++
		cs.moveLocked(d, stateHandedOver)
		cs.window.noteHandover(now)
		return d, nil
	}
	return nil, nil
}

// skipLocked sets d aside if it is oversized, or settles it if it has expired, and reports
// whether it did either.
func (cs *consumerState) skipLocked(d *delivery, now time.Time) bool {
	s := cs.session
	switch {
	case d.oversized():
		cs.moveLocked(d, stateSetAside)
		s.conn.events.emitForMessage(EventWarning, opErrorOn("receive from", cs.from(), d.Err), d.Message)
	case expired(d.Message, now):
		late := now.Sub(time.UnixMilli(d.Message.Expiration)).Round(time.Millisecond)
		s.conn.events.emitForMessage(EventExpired, fmt.Errorf("jms: a message of %s expired %v ago, by this machine's clock", cs.from().describe(), late), d.Message)
		s.queueSettlementLocked(d, driver.Expired)
		s.flushSettlementsLocked()
	default:
		return false
	}
	cs.leaveGroupLocked(d)
	return true
}

func expired(w *driver.Message, now time.Time) bool {
	return w.Expiration != 0 && now.UnixMilli() > w.Expiration
}

// wakeAfterLocked wakes the consumer when a redelivery delay is over. The message waits in
// this process, so the broker has no part in that.
func (cs *consumerState) wakeAfterLocked(d time.Duration) {
	if cs.redeliveryTimer != nil {
		cs.redeliveryTimer.Reset(d)
		return
	}
	cs.redeliveryTimer = time.AfterFunc(d, func() {
		cs.session.mu.Lock()
		defer cs.session.mu.Unlock()
		cs.wakeLocked()
	})
}

// newMessage makes the application's copy for one hand-over of d. With last, there will be
// no further hand-over, so the body need not be copied.
func (d *delivery) newMessage(handover int, last bool) *Message {
	// Using d.first saves an allocation, but keeps the application's copy of the body alive
	// until d is settled, and no limit counts that.
	const maxSharedAllocation = 4 << 10
	m := d.first
	if handover > 1 || d.size > maxSharedAllocation {
		m = new(Message)
	}
	decode(m, d.Message, d.Count+handover-1, last && d.Exclusive)
	m.delivery, m.handover = d, handover
	if from := d.source.owner.from(); from.IsTemporary() {
		m.headers.destination = from // as the application knows it, whatever a reconnection did
	}
	return m
}

// drainCredit is the most credit that a TryReceive adds, since it waits for all
// the messages that this brings.
const drainCredit = 16

// drainLocked asks the broker for what it has now, and reports whether it answered. It
// releases the session's mutex while it waits.
func (cs *consumerState) drainLocked(ctx context.Context) (answered bool, err error) {
	s, dcons := cs.session, cs.driverConsumer
	finished := false
	s.conn.goroutines.start(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.changed.waitUninterruptibly(&s.mu, func() bool { return !dcons.busy })
		if cs.driverConsumer == dcons && cs.phase == phaseOpen {
			n, due := cs.creditWantedLocked(true)
			if n = min(n, drainCredit); due {
				dcons.addCreditLocked(n)
			}
			dcons.endCreditLocked(func(ctx context.Context) error {
				if due {
					dcons.consumer.Grant(n)
				}
				return dcons.consumer.Drain(ctx)
			})
		}
		finished = true
		s.changed.broadcast()
		if cs.window.prefetch != adaptivePrefetch {
			cs.refillLocked(false)
		}
		cs.cancelUnusedCreditLocked() // The caller may have given up.
	})
	err = s.changed.waitUntil(ctx, &s.mu, func() bool { return finished || cs.phase != phaseOpen || s.halted })
	return cs.driverConsumer == dcons && !dcons.session.ended(), err
}

// noDemandLocked reports whether the consumer has a prefetch of 0, and nobody is waiting
// for a message.
func (cs *consumerState) noDemandLocked() bool {
	return cs.window.prefetch == 0 && cs.receivers == 0 && cs.phase == phaseOpen && cs.consumer.listener == nil
}

// cancelUnusedCreditLocked applies to a consumer with a prefetch of 0 whose receives have
// all ended. In the background it cancels the remaining credit, and releases the messages
// that arrived too late.
func (cs *consumerState) cancelUnusedCreditLocked() {
	s, dcons := cs.session, cs.driverConsumer
	if dcons == nil || !cs.noDemandLocked() || dcons.credit == 0 && !dcons.busy && cs.deliveries.count[stateBuffered] == 0 {
		return
	}
	s.conn.goroutines.start(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.changed.waitUninterruptibly(&s.mu, func() bool { return !dcons.busy })
		if cs.driverConsumer == dcons && cs.noDemandLocked() && dcons.credit > 0 {
			dcons.endCreditLocked(dcons.consumer.Stop)
		}
		if cs.driverConsumer != dcons || !cs.noDemandLocked() {
			return
		}
		unseen := slices.DeleteFunc(cs.deliveries.appendInState(nil, stateBuffered), func(d *delivery) bool { return !d.returnable() })
		if len(unseen) == 0 {
			return
		}
		moveAllLocked(unseen, stateSettling)
		dcons.busy = true // No credit until they are back in their places, or others would overtake them.
		_ = s.settleLocked(driver.Released, unseen, true)
		dcons.endCallLocked()
	})
}
