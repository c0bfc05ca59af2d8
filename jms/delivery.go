package jms

import (
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

// A deliveryState says how far a [delivery] has come.
type deliveryState uint8

const (
	stateBuffered        deliveryState = iota // waits to be handed over, for the first time or again
	stateHandedOver                           // the application holds it
	stateDeferred                             // waits for its timer
	stateSetAside                             // never handed over: it waits to be returned to the broker
	stateDeadLettering                        // being dead-lettered
	stateDeadLetterRetry                      // the dead-letter queue refused it; waits for its timer
	stateSettling                             // being settled or committed
	stateSettled                              // final: the driver has its outcome
	stateLost                                 // final: the broker redelivers it, unless an outcome in doubt took effect
)

func (s deliveryState) final() bool { return s >= stateSettled }

// waiting reports whether nothing is at work on the delivery, so that it can go back to the broker.
func (s deliveryState) waiting() bool {
	return s == stateBuffered || s == stateDeferred || s == stateSetAside || s == stateDeadLetterRetry
}

// A delivery is a message that the driver has delivered, and that the session owns until it
// is settled or lost. Each time that the application gets it, from a receive or in a
// listener, is a hand-over.
//
// The session's mutex guards it, except for the fields before state, which never change
// once it has been handed over, and first, which belongs to the application.
type delivery struct {
	driver.Delivery
	source *driverConsumer // that delivered it
	size   int             // bytes, with deliveryOverhead
	seq    uint64          // its position in the consumer's order of delivery

	state         deliveryState
	acked         bool     // by the application
	single        bool     // a pool puts it in no batch with others
	commitsAlone  bool     // a commit that it shared has failed, and it may be at fault
	deadLettered  bool     // it has been queued for that
	inWork        bool     // a pool has handed it over, and that has not failed
	returned      bool     // a pool has given it back to the broker
	history       *history // in a pool; nil for most
	group         *group   // while a pool's dispatcher has it
	handovers     int
	uncounted     int         // hand-overs whose failure the message did not cause
	notBefore     time.Time   // of its next hand-over
	timer         *time.Timer // in stateDeferred and stateDeadLetterRetry
	cause         error       // of its last failure
	deadLetterErr error       // why the last attempt to dead-letter it failed
	prev, next    *delivery

	first *Message // the application's copy for the first hand-over; nil in a stub
}

// newDelivery allocates the delivery and its first copy together.
func newDelivery(in driver.Delivery, source *driverConsumer) *delivery {
	both := &struct {
		delivery
		message Message
	}{delivery: delivery{Delivery: in, source: source, size: in.Message.Size() + deliveryOverhead}}
	both.Count, both.first = max(in.Count, 1), &both.message
	return &both.delivery
}

// deliveryOverhead is about what a delivery takes in memory besides its content.
const deliveryOverhead = 512

// countedDeliveries returns how many deliveries certainly reached an application, and count
// towards dead-lettering.
func (d *delivery) countedDeliveries() int { return d.Seen + d.handovers - d.uncounted }

// returnable reports whether d may go back to the broker while its consumer stays open.
func (d *delivery) returnable() bool {
	return d.handovers == 0 && !d.Keep && !d.source.session.info.KeepsReturns
}
