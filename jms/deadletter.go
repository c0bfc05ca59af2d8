package jms

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/polyjms/polyjms/internal/deadletter"
	"github.com/polyjms/polyjms/jms/driver"
)

// The properties that dead-lettering adds to a message, unless the dead-letter queue
// has room for it only without them.
const (
	// PropDeadLetterOrigin is where the message was received, as "queue:NAME"
	// or "topic:NAME". For a [TopicPattern] it is the message's own topic.
	PropDeadLetterOrigin = "polyjms_dlq_origin"
	// PropDeadLetterReason says why it was dead-lettered, with the last error.
	PropDeadLetterReason = "polyjms_dlq_reason"
	// PropDeadLetterCount is how often an application had it, as an int32.
	PropDeadLetterCount = "polyjms_dlq_deliveries"

	// PropDeadLetterSubscription is the name of the durable or shared subscription that it
	// failed on. The properties below are set only with this one.
	PropDeadLetterSubscription = "polyjms_dlq_subscription"
	// PropDeadLetterSubscriptionKind is "durable", "shared" or "shared-durable".
	PropDeadLetterSubscriptionKind = "polyjms_dlq_subscription_kind"
	// PropDeadLetterClientID is the subscription's client id, if it has one.
	PropDeadLetterClientID = "polyjms_dlq_client_id"
	// PropDeadLetterPattern is the subscription's [TopicPattern], if it has one.
	PropDeadLetterPattern = "polyjms_dlq_pattern"
	// PropDeadLetterSelector is the subscription's selector, if it has one of up to 4,096 bytes.
	PropDeadLetterSelector = "polyjms_dlq_selector"
	// PropDeadLetterNoLocal is true if the subscription is no-local.
	PropDeadLetterNoLocal = "polyjms_dlq_no_local"
)

const (
	maxReason = 1024 // characters

	// maxRecordedSelector keeps a selector from crowding the origin out of a broker's headers.
	maxRecordedSelector = 4096 // bytes

	// deadLetterRetryDelay is the pause after the dead-letter queue has refused a message.
	// The refusal was the broker's answer, and none follows when the cause has gone.
	deadLetterRetryDelay = 5 * time.Second
)

// pendingDeadLetters are the deliveries that wait to be dead-lettered, in order. One
// goroutine at a time works through them. The session's mutex guards them.
type pendingDeadLetters struct {
	queue   []deadLetter
	running bool
}

// A deadLetter is a delivery that is to be dead-lettered, with the destination and the
// reason.
type deadLetter struct {
	delivery *delivery
	to       Destination // none: the broker's route
	reason   error
	count    int  // for PropDeadLetterCount
	rescue   bool // a copy on its own queue is tried first: see [Session.rescueLocked]
}

// queueDeadLetterLocked has d dead-lettered in the background.
func (s *Session) queueDeadLetterLocked(d *delivery) {
	cs := d.source.owner
	reason := d.cause
	if cs.exhaustedLocked(d) && !isPermanent(reason) {
		reason = fmt.Errorf("%d deliveries failed, and the limit is %d", d.countedDeliveries(), cs.policy.MaxDeliveries)
		if d.cause != nil {
			reason = fmt.Errorf("%w; the last with: %w", reason, d.cause)
		}
	}
	d.deadLettered = true
	s.enqueueDeadLetterLocked(deadLetter{delivery: d, to: cs.policy.DeadLetter, reason: reason, count: d.countedDeliveries()})
}

func (s *Session) enqueueDeadLetterLocked(dl deadLetter) {
	pending := &s.deadLetters
	dl.delivery.source.owner.moveLocked(dl.delivery, stateDeadLettering)
	pending.queue = append(pending.queue, dl)
	if pending.running {
		return
	}
	pending.running = true
	s.conn.goroutines.start(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for len(pending.queue) > 0 {
			next := pending.queue[0]
			pending.queue[0], pending.queue = deadLetter{}, pending.queue[1:]
			switch {
			case next.delivery.state != stateDeadLettering:
			case next.rescue:
				s.rescueLocked(next)
			default:
				s.deadLetterLocked(next)
			}
		}
		pending.running = false
		s.changed.broadcast()
	})
}

// deadLetterLocked sends a copy to the dead-letter destination, and acknowledges the
// original only once the broker has confirmed the copy. It releases s.mu meanwhile.
func (s *Session) deadLetterLocked(dl deadLetter) {
	d := dl.delivery
	cs := d.source.owner
	outcome := driver.Rejected
	var err error
	if !dl.to.IsZero() {
		s.mu.Unlock()
		outcome, err = driver.Accepted, s.sendDeadLetter(dl)
		s.mu.Lock()
	}
	if err == nil {
		// If settling fails the message is redelivered, but its dead-letter copy stays.
		if s.settleLocked(outcome, []*delivery{d}, true) == nil || !dl.to.IsZero() {
			s.conn.events.emitForMessage(EventDeadLettered, dl.reason, d.Message)
		}
		return
	}
	s.refreshDriverSessionLocked()
	if d.state != stateDeadLettering {
		return
	}
	neverFits := errors.Is(err, ErrTooLarge) || errors.Is(err, ErrFormat)
	if neverFits {
		err = fmt.Errorf("%w; it stays unacknowledged on %s, and later messages go on", err, cs.from().describe())
	}
	d.deadLetterErr = opErrorOn("dead-letter "+d.Message.ID+" to", dl.to, err)
	s.conn.events.emitForMessage(EventWarning, d.deadLetterErr, d.Message)
	switch {
	case cs.phase != phaseOpen:
		cs.requeueLocked(d)
		s.flushSettlementsLocked()
	case neverFits:
		cs.leaveGroupLocked(d)
		cs.deliveries.replaceWithStub(d)
		cs.wakeLocked()
		s.changed.broadcast()
	default:
		cs.deferLocked(d, stateDeadLetterRetry, deadLetterRetryDelay, func() { s.queueDeadLetterLocked(d) })
	}
}

// sendDeadLetter leaves out the added properties if the message is too large with them.
func (s *Session) sendDeadLetter(dl deadLetter) error {
	bare := s.conn.passedOn(dl.delivery.Message, s.conn.temporaries.brokerName(dl.to.d))
	bare.Expiration, bare.Properties = 0, withoutFailureProperties(bare.Properties)
	full := bare
	full.Properties = withOrigin(bare.Properties, dl.delivery.origin(), dl.delivery.source.owner.target())
	full.Properties[PropDeadLetterReason] = strings.ToValidUTF8(fmt.Sprintf("%.*s", maxReason, dl.reason.Error()), "?")
	full.Properties[PropDeadLetterCount] = int32(dl.count)
	maps.Copy(full.Properties, deadletter.Labels(bare.Properties, dl.to.d.Name))
	err := dl.delivery.source.session.sendConfirmed(&full)
	if errors.Is(err, ErrTooLarge) {
		deadletter.ForgetOrigin(bare.Properties)
		err = dl.delivery.source.session.sendConfirmed(&bare)
	}
	return err
}

// passedOn returns a delivered message as one to send, with its id and its native form.
func (c *Conn) passedOn(was *driver.Message, to driver.Destination) driver.Message {
	w := *was
	w.Destination, w.Origin, w.Expendable = to, "", false
	w.DeliveryTime, w.Inherited = 0, was.Properties
	w.Native, w.Received = nil, nil
	if isForeign(was) {
		w.Received = was
	}
	if w.ID == "" {
		w.ID = c.newName("ID:")
	}
	return w
}

func (ds *driverSession) sendConfirmed(w *driver.Message) error {
	confirmed := make(chanReceipt, 1)
	if err := ds.session.Send(ds.ctx, w, confirmed); err != nil {
		return err
	}
	return <-confirmed
}

// A chanReceipt is a [driver.Receipt] that passes the outcome to a channel.
type chanReceipt chan error

// Done implements [driver.Receipt].
func (r chanReceipt) Done(err error) { r <- err }
