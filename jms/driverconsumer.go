package jms

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

// A driverConsumer wraps a [driver.Consumer], and is its [driver.Sink]. It lasts as long as
// one [driverSession] at most. The session's mutex guards the fields from credit on.
type driverConsumer struct {
	owner    *consumerState
	session  *driverSession
	src      driver.Source // as the driver got it
	openedAt time.Time
	consumer driver.Consumer // set once, under that mutex, when Subscribe has returned

	credit       int
	awaitingRoom bool // the driver was told that there is no room, and waits for a Grant
	busy         bool // a call of the driver's consumer is running, and others must wait
	closed       bool
	failure      error
	settling     uint64 // the seq of the first delivery that [driverConsumer.waiting] last found settling
	lookedFor    int    // first deliveries in a row whose attempts were loaded in vain
}

// Deliver implements [driver.Sink].
func (dcons *driverConsumer) Deliver(deliveries ...driver.Delivery) {
	limits := &dcons.owner.session.conn.config.limits
	var list *delivery // built before locking, to keep receives from waiting
	for _, in := range slices.Backward(deliveries) {
		d := newDelivery(limits.checkDelivery(in), dcons)
		d.next, list = list, d
	}
	cs := dcons.owner
	cs.session.mu.Lock()
	defer cs.session.mu.Unlock()
	if cs.driverConsumer != dcons {
		return
	}
	for list != nil {
		d := list
		list, d.next = d.next, nil
		dcons.admitLocked(d)
	}
	if !cs.session.internal || cs.routeRepliesLocked() {
		cs.wakeLocked()
	}
}

// admitLocked adds a new delivery to the consumer's list. It starts to dead-letter one that
// is undecodable or has reached its delivery limit.
func (dcons *driverConsumer) admitLocked(d *delivery) {
	cs := dcons.owner
	s := cs.session
	dcons.credit = max(dcons.credit-1, 0)
	if cs.window.noteArrival(d.size) {
		s.conn.goroutines.start(dcons.topUp) // A sink does not call the driver.
	}
	cs.deliveries.add(d)
	returns := d.Count - 1
	d.addEarlierDeliveries()
	if s.pool != nil {
		s.pool.admitLocked(d)
		s.pool.recallLocked(d, returns)
	}
	switch {
	case cs.phase != phaseOpen:
		if cs.phase != phaseStopping { // which returns everything in one batch
			cs.returnToBrokerLocked(d)
			s.flushSettlementsLocked()
		}
	case d.group != nil && d.group.gap != 0 && s.pool.parkLocked(d): // It has to go back anyway.
	case d.oversized(): // Its body is gone, so it must not be dead-lettered.
	case d.Err != nil && cs.canDeadLetterLocked():
		d.cause = fmt.Errorf("it cannot be decoded: %w", d.Err)
		s.queueDeadLetterLocked(d)
	case cs.exhaustedLocked(d):
		s.queueDeadLetterLocked(d)
	case d.history == nil && cs.needsRescueLocked(d): // A history is loaded first.
		s.queueRescueLocked(d)
	}
}

// Revoke implements [driver.Sink].
func (dcons *driverConsumer) Revoke(tags []driver.Tag) {
	revoked := make(map[driver.Tag]bool, len(tags))
	for _, tag := range tags {
		revoked[tag] = true
	}
	cs := dcons.owner
	cs.session.mu.Lock()
	defer cs.session.mu.Unlock()
	for d := range cs.deliveries.all() {
		if d.source == dcons && revoked[d.Tag] {
			cs.loseLocked(d)
		}
	}
	cs.wakeLocked()
}

// Fail implements [driver.Sink].
func (dcons *driverConsumer) Fail(err error) {
	cs := dcons.owner
	cs.session.mu.Lock()
	defer cs.session.mu.Unlock()
	if dcons.failure != nil {
		return
	}
	dcons.failure = withSentinel(ErrConnectionLost, err)
	switch {
	case dcons.session.ended():
	case cs.driverConsumer == dcons:
		cs.replaceDriverConsumerLocked(dcons)
	case cs.phase == phaseClosing && !cs.deliveries.empty(): // It is returning the buffer that it kept.
		cs.loseDriverConsumerLocked()
	}
}

// refillLocked grants the credit that the prefetch window allows, and reports whether it
// did. With appWaiting, a receive or a listener is waiting for a message. It releases the
// session's mutex during the grant.
func (cs *consumerState) refillLocked(appWaiting bool) bool {
	s, dcons := cs.session, cs.driverConsumer
	if dcons == nil || dcons.busy || cs.phase != phaseOpen || s.stopped || s.halted {
		return false
	}
	n, due := cs.creditWantedLocked(appWaiting)
	if !due {
		return false
	}
	dcons.addCreditLocked(n)
	dcons.busy = true
	s.mu.Unlock()
	dcons.consumer.Grant(n)
	s.mu.Lock()
	dcons.endCallLocked()
	return true
}

// topUp waits for the running call of the driver's consumer, if any, and then grants more
// credit.
func (dcons *driverConsumer) topUp() {
	s := dcons.owner.session
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed.waitUninterruptibly(&s.mu, func() bool { return !dcons.busy })
	dcons.owner.refillLocked(false)
}

// creditWantedLocked returns the credit to add, and whether a Grant is due.
func (cs *consumerState) creditWantedLocked(appWaiting bool) (n int, due bool) {
	bytes := cs.prefetchedBytesLocked()
	switch p := cs.session.pool; {
	case p == nil:
		n = cs.window.creditToGrant(cs.driverConsumer.credit, cs.deliveries.count[stateBuffered], bytes, appWaiting)
	case p.returning || p.process.Paused():
		return 0, false
	default:
		n = p.creditToGrantLocked(cs, bytes)
	}
	return n, n > 0 || cs.driverConsumer.awaitingRoom && cs.window.shouldResume(bytes, appWaiting)
}

// prefetchedBytesLocked returns the bytes that count towards [Limits.PrefetchBytes]. A pool
// defers deliveries by itself, so there those count too.
func (cs *consumerState) prefetchedBytesLocked() int {
	if cs.session.pool != nil {
		return cs.deliveries.prefetchedBytes() + cs.deliveries.bytes[stateDeferred]
	}
	return cs.deliveries.prefetchedBytes()
}

// addCreditLocked records a Grant of n.
func (dcons *driverConsumer) addCreditLocked(n int) {
	dcons.credit += n
	dcons.awaitingRoom = false
}

// room is the driver's [driver.Source.Room].
func (dcons *driverConsumer) room() int {
	cs := dcons.owner
	cs.session.mu.Lock()
	defer cs.session.mu.Unlock()
	n := cs.window.maxBytes - cs.prefetchedBytesLocked()
	dcons.awaitingRoom = dcons.awaitingRoom || n <= 0
	return n
}

// endCreditLocked makes a call that ends the credit (Drain, Stop or Close), once no other
// call of the driver's consumer is running. After a failure that consumer's state is
// unknown, so the driver connection is aborted. It releases the session's mutex meanwhile.
func (dcons *driverConsumer) endCreditLocked(call func(context.Context) error) {
	s := dcons.owner.session
	s.changed.waitUninterruptibly(&s.mu, func() bool { return !dcons.busy })
	if dcons.closed || dcons.session.ended() {
		return
	}
	dcons.busy = true
	s.mu.Unlock()
	err := call(dcons.session.ctx)
	s.mu.Lock()
	if err != nil && dcons.failure == nil {
		dcons.session.abort(opErrorOn("consumer of", dcons.owner.from(), err))
	}
	dcons.credit = 0
	dcons.endCallLocked()
}

// closeLocked closes the driver's consumer. It releases the session's mutex meanwhile.
func (dcons *driverConsumer) closeLocked() {
	dcons.endCreditLocked(dcons.consumer.Close)
	dcons.closed = true
}

// endCallLocked records that a call of the driver's consumer has returned.
func (dcons *driverConsumer) endCallLocked() {
	dcons.busy = false
	dcons.owner.session.changed.broadcast()
	dcons.owner.wakeLocked()
}
