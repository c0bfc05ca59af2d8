package jms

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

// A consumerState holds a consumer's deliveries and its prefetch window. It outlasts
// reconnections. It also outlasts its [Consumer], for as long as messages that the
// application saw are not settled. The session's mutex guards it.
type consumerState struct {
	session    *Session
	src        driver.Source // never changes
	policy     RedeliveryPolicy
	window     prefetchWindow
	deliveries deliveryList

	consumer        *Consumer // nil once that is closed
	phase           consumerPhase
	opened          bool            // it has been given to the application, so it is restored
	interrupted     bool            // it has lost a driver consumer
	lastRetry       time.Time       // when a delivery was last handed over again
	driverConsumer  *driverConsumer // nil while reconnecting
	subscribing     int             // goroutines that are opening a driver consumer for it
	outage          outage
	stopRestoring   context.CancelFunc // nil until it first has to be restored
	failure         error              // why it hands nothing over any more
	receivers       int                // receives that are waiting
	ready           condition
	redeliveryTimer *time.Timer // broadcasts ready when a redelivery is due
}

// A consumerPhase is a step in the closing of a [consumerState].
type consumerPhase uint8

const (
	phaseOpen               consumerPhase = iota
	phaseStopping                         // closed, and returning what it prefetched
	phaseAwaitingSettlement               // waiting for its last messages to be settled
	phaseClosing                          // closing the driver's consumer
	phaseClosed
)

func (cs *consumerState) from() Destination { return Destination{cs.src.Destination} }

// wakeLocked makes receives, the listener or a worker check for a message again.
func (cs *consumerState) wakeLocked() {
	cs.ready.broadcast()
	if cs.consumer != nil && cs.consumer.listener != nil {
		cs.session.listeners.ready.broadcast()
	}
	if p := cs.session.pool; p != nil {
		p.ready.Signal()
	}
}

// moveLocked changes the state of d, and wakes whoever waits for that.
func (cs *consumerState) moveLocked(d *delivery, to deliveryState) {
	if d.timer != nil {
		d.timer.Stop()
		d.timer = nil
	}
	if to == stateLost && d.group != nil {
		cs.session.pool.rememberLocked(d)
	}
	if to == stateHandedOver && d.handovers > 1 {
		cs.lastRetry = time.Now()
	}
	from := d.state
	cs.deliveries.move(d, to)
	if d.group != nil {
		cs.session.pool.noteMoveLocked(d)
	}
	if to == stateBuffered || from == stateDeadLettering {
		cs.wakeLocked()
	}
	if from == stateSettling || from == stateDeadLettering {
		cs.session.changed.broadcast()
	}
	cs.finishCloseIfIdleLocked()
}

// openLocked makes the first subscription on the driver. With outlast, an outage does not fail
// it: the consumer then begins as one that is down. It releases the session's mutex meanwhile.
func (cs *consumerState) openLocked(ctx context.Context, outlast bool) error {
	s := cs.session
	cs.subscribing++
	defer cs.endSubscribeLocked()
	for try := 1; ; try++ {
		ds, err := s.awaitDriverSessionLocked(ctx, cs.src.Destination)
		if err != nil {
			return err
		}
		attempt, cancel := ctx, func() {}
		if outlast {
			attempt, cancel = context.WithTimeout(ctx, s.conn.config.reconnect.Timeout)
		}
		err = cs.subscribeLocked(attempt, ds)
		cancel()
		if err == nil {
			if cs.phase != phaseOpen {
				return ErrClosed
			}
			return nil
		}
		s.mu.Unlock()
		again := try < maxTries && ds.endedBy(ctx, err)
		s.mu.Lock()
		switch {
		case again:
		case outlast && ctx.Err() == nil && cs.phase == phaseOpen && !isRefusal(err):
			cs.opened = true
			cs.setDownLocked(err)
			if ds := s.refreshDriverSessionLocked(); ds != nil { // or else the reconnection does it
				cs.startRestoringLocked(ds, nil)
			}
			return nil
		default:
			return err
		}
	}
}

// isRefusal reports whether the broker has turned a subscription down for what it asks, as
// opposed to being unable to serve it now.
func isRefusal(err error) bool {
	return slices.ContainsFunc([]error{ErrSecurity, ErrInvalidDestination, ErrInvalidSelector, ErrIllegalState, ErrNotSupported, ErrTooLarge, ErrFormat},
		func(kind error) bool { return errors.Is(err, kind) })
}

func (cs *consumerState) endSubscribeLocked() {
	cs.subscribing--
	cs.finishCloseIfIdleLocked()
	cs.session.changed.broadcast()
}

// subscribeLocked opens a driver consumer on ds. It releases the session's mutex meanwhile.
func (cs *consumerState) subscribeLocked(ctx context.Context, ds *driverSession) error {
	s, src := cs.session, cs.src
	var err error
	if src.Destination, err = resolvePattern(src.Destination, &ds.info); err != nil {
		return err
	}
	if src.GroupOrder && !ds.info.GroupOrder {
		return fmt.Errorf("%w: the driver for %s cannot keep a group with one consumer (leave out jms.WithGroupOrder, and run one Serve)", ErrNotSupported, ds.info.Product)
	}
	dcons := &driverConsumer{owner: cs, session: ds, openedAt: time.Now()}
	src.Room, src.Waiting, src.Adaptive = dcons.room, dcons.waiting, cs.window.prefetch == adaptivePrefetch
	s.mu.Unlock()
	src.Destination = s.conn.temporaries.brokerName(src.Destination)
	dcons.src = src
	consumer, err := ds.session.Subscribe(ctx, src, dcons)
	s.mu.Lock()
	if err != nil {
		return err
	}
	if ds.ended() {
		return ErrConnectionLost
	}
	dcons.consumer, cs.driverConsumer, cs.opened = consumer, dcons, true
	if cs.outage.end() && cs.phase == phaseOpen {
		cs.emit(EventConsumerRestored, nil)
	}
	s.changed.broadcast()
	if dcons.failure != nil {
		cs.replaceDriverConsumerLocked(dcons)
	}
	cs.wakeLocked()
	cs.refillLocked(false)
	return nil
}

// loseDriverConsumerLocked forgets the driver consumer, and marks all its deliveries as
// lost.
func (cs *consumerState) loseDriverConsumerLocked() {
	cs.driverConsumer, cs.interrupted = nil, true
	for d := range cs.deliveries.all() {
		cs.loseLocked(d)
	}
	if p := cs.session.pool; p != nil {
		p.dispatcher.closeGaps()
	}
	cs.finishCloseIfIdleLocked()
}

// loseLocked marks d as lost. A transaction that has received d can then only roll back.
func (cs *consumerState) loseLocked(d *delivery) {
	if d.state == stateHandedOver && cs.session.mode == Transacted {
		cs.session.tx.setRollbackOnly(errRevoked)
	}
	cs.moveLocked(d, stateLost)
}

var errRevoked = fmt.Errorf("%w: the broker has taken a received message back, and will deliver it again", ErrConnectionLost)

// closeLocked begins to close the consumer. In the background it stops the flow, and
// returns to the broker what the application does not hold.
func (cs *consumerState) closeLocked() {
	if cs.phase != phaseOpen {
		return
	}
	s := cs.session
	cs.wakeLocked()
	s.changed.broadcast()
	if l := cs.consumer.listener; l != nil && s.listeners.running != cs.consumer {
		l.cancel()
	}
	cs.phase, cs.consumer = phaseStopping, nil
	if cs.stopRestoring != nil {
		cs.stopRestoring()
	}
	if cs.redeliveryTimer != nil {
		cs.redeliveryTimer.Stop()
	}
	s.conn.goroutines.start(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if dcons := cs.driverConsumer; dcons != nil {
			dcons.endCreditLocked(dcons.consumer.Stop)
		}
		keep := cs.keepsBufferLocked()
		for d := range cs.deliveries.all() {
			if d.state.waiting() && (!keep || d.state != stateBuffered) {
				cs.returnToBrokerLocked(d)
			}
		}
		s.flushSettlementsLocked()
		cs.phase = phaseAwaitingSettlement
		cs.finishCloseIfIdleLocked()
		s.changed.broadcast()
	})
}

// keepsBufferLocked reports whether a closing consumer keeps its buffered messages for the next
// one that adopts its durable subscription. See [driver.Info.KeepsReturns].
func (cs *consumerState) keepsBufferLocked() bool {
	dcons := cs.driverConsumer
	return dcons != nil && dcons.session.info.KeepsReturns && cs.src.Durable && !cs.src.Shared && cs.deliveries.count[stateHandedOver] > 0
}

// requeueLocked makes d available again: in the buffer, or on the broker if the consumer
// has closed. A consumer that is stopping keeps it until the flow has stopped, or the
// broker would deliver it straight back. One that has kept its buffer keeps d too.
func (cs *consumerState) requeueLocked(d *delivery) {
	if cs.phase <= phaseStopping || cs.keepsBufferLocked() {
		cs.moveLocked(d, stateBuffered)
	} else {
		cs.returnToBrokerLocked(d)
	}
}

// returnToBrokerLocked queues the settlement that gives d back. A broker may dead-letter by
// its count of failed deliveries, so an uncounted hand-over is not reported as one.
func (cs *consumerState) returnToBrokerLocked(d *delivery) {
	if d.handovers > d.uncounted {
		cs.session.queueSettlementLocked(d, driver.Failed)
	} else {
		cs.session.queueSettlementLocked(d, driver.Released)
	}
}

// finishCloseIfIdleLocked closes the driver consumer of a closed consumer that has no
// deliveries left, apart from the buffer that it has kept.
func (cs *consumerState) finishCloseIfIdleLocked() {
	if cs.phase != phaseAwaitingSettlement || !cs.deliveries.allBuffered() || cs.subscribing > 0 {
		return
	}
	cs.phase = phaseClosing
	s, dcons := cs.session, cs.driverConsumer
	cs.driverConsumer = nil
	s.conn.goroutines.start(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !cs.deliveries.empty() {
			for d := range cs.deliveries.all() {
				cs.returnToBrokerLocked(d)
			}
			s.flushSettlementsLocked()
			s.changed.waitUninterruptibly(&s.mu, cs.deliveries.empty)
		}
		if dcons != nil {
			dcons.closeLocked()
		}
		cs.phase = phaseClosed
		s.consumers = slices.DeleteFunc(slices.Clone(s.consumers), func(other *consumerState) bool { return other == cs })
		s.conn.sources.remove(cs.src)
		s.changed.broadcast()
	})
}

// quiescentLocked reports whether a closed consumer has no work left in the background.
func (cs *consumerState) quiescentLocked() bool {
	return cs.phase == phaseClosed ||
		cs.phase == phaseAwaitingSettlement && cs.subscribing == 0 && cs.deliveries.count[stateSettling]+cs.deliveries.count[stateDeadLettering] == 0
}
