package jms

import (
	"errors"
	"fmt"
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

// A broker that counts every return removes a message at its delivery limit, although only lost
// connections or a neighbour's crashes may have brought it there. No request resets that count. So the
// message is rescued just before: a copy at the back of its queue replaces it, or else a dead letter.

var errAtLimit = errors.New("the broker has taken it back so often that it would soon remove it at the queue's delivery limit")

// needsRescueLocked leaves out what a process other than Serve finds when it starts. That may have
// killed the last one, and only the broker's limit ends such a loop.
func (cs *consumerState) needsRescueLocked(d *delivery) bool {
	expired := d.Message.Expiration != 0 && d.Message.Expiration <= time.Now().UnixMilli()
	return d.AtLimit && !expired && (cs.session.pool != nil || cs.interrupted)
}

// queueRescueLocked has d rescued in the background.
func (s *Session) queueRescueLocked(d *delivery) {
	s.enqueueDeadLetterLocked(deadLetter{delivery: d, to: d.source.owner.policy.DeadLetter, reason: errAtLimit, count: d.countedDeliveries(), rescue: true})
}

// rescueLocked acknowledges the original once the broker has confirmed its replacement. If it
// takes none, the message is handled as usual. It releases s.mu meanwhile.
func (s *Session) rescueLocked(dl deadLetter) {
	d := dl.delivery
	cs := d.source.owner
	w, mayCopy := d.retryCopy(0, dl.count)
	mayCopy = mayCopy && (w.GroupID == "" || !cs.src.GroupOrder)
	mayDeadLetter := !dl.to.IsZero() && cs.canDeadLetterLocked()
	s.mu.Unlock()
	kind, report, err := EventWarning, fmt.Errorf("message %s was moved to the back of its queue, as %w", d.Message.ID, errAtLimit), errors.New("it has no dead-letter queue")
	if mayCopy {
		err = d.source.session.sendConfirmed(&w)
	}
	if err != nil && mayDeadLetter {
		kind, report, err = EventDeadLettered, dl.reason, s.sendDeadLetter(dl)
	}
	s.mu.Lock()
	if err == nil {
		_ = s.settleLocked(driver.Accepted, []*delivery{d}, true) // After a failure there are two, which is safe.
		s.conn.events.emitForMessage(kind, report, d.Message)
		return
	}
	if s.refreshDriverSessionLocked(); d.state == stateDeadLettering {
		s.conn.events.emitForMessage(EventWarning, fmt.Errorf("message %s may be lost, as %w (raise that limit); it cannot be moved: %w", d.Message.ID, errAtLimit, err), d.Message)
		cs.requeueLocked(d)
		s.flushSettlementsLocked()
	}
}
