package group

import (
	"slices"
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

// Records are marked as perhaps delivered some at a time: by the credit or, if that
// is more, as many as pass in a part of rateInterval, which is
// time for a few commits. That trades commits against messages that a
// crash needlessly marks as redelivered.
const (
	minDeliveryAhead, maxDeliveryAhead = 16, 256
	// maxUnusedAhead bounds what is marked for a large credit, or beyond the end of a partition, as
	// that may stay unused. A bound on a backlog too would allow only so many records for each commit.
	maxUnusedAhead = 4096

	rateInterval, rateParts = 250 * time.Millisecond, 4
	// A consumer whose fetches catch up so often in rateInterval, in whichever partitions, is
	// following a live stream.
	liveCatchUps = 8
)

// A rateCounter counts events in this span of rateInterval and in the one before.
type rateCounter struct {
	since          time.Time
	latest, before int
}

func (p *rateCounter) at(now time.Time) int {
	switch age := now.Sub(p.since); {
	case age >= 2*rateInterval:
		*p = rateCounter{since: now}
	case age >= rateInterval:
		*p = rateCounter{since: now, before: p.latest}
	}
	return max(p.latest, p.before)
}

func (p *rateCounter) count(now time.Time) {
	p.at(now)
	p.latest++
}

// A partition is one that a consumer owns.
type partition struct {
	index  int32
	loaded bool // the queue and the ack state are set
	fetchQueue
	acks ackState
	held int // deliveries that are not settled

	// Records below redeliveredBelow were perhaps delivered by a member that died. Those
	// below deliveryLimit would be taken for such if this member did, and only they may
	// be delivered. deliveryLimit is never above what the broker has.
	redeliveredBelow, deliveryLimit int64

	deliveries, catchUps rateCounter

	dirty      bool // the broker lacks changes to the ack state
	committing bool // a commit with this partition is in progress

	crowded       bool // its last commit had nearly as many gaps as can be stored
	warnedCrowded bool // since it last had no gaps

	leaving     bool // the group wants it for another member
	pausedUntil time.Time

	// overdue counts the held deliveries that have outlasted a pause. Their tags are at most overdueTag.
	overdue    int
	overdueTag driver.Tag

	restarted bool // it was read again from its start since the topic's id was last checked
}

// pause does nothing while a delivery that has outlasted a pause is held. That may be
// for good, and all behind it would wait in vain.
func (p *partition) pause(until time.Time) {
	if p.overdue == 0 {
		p.pausedUntil = until
	}
}

// resume ends a pause in which the deliveries up to a tag were not settled.
func (p *partition) resume(last driver.Tag) {
	p.pausedUntil, p.overdue, p.overdueTag = time.Time{}, p.held, last
}

func (p *partition) unhold(tag driver.Tag) {
	p.held--
	if tag <= p.overdueTag {
		p.overdue--
	}
}

// rewind forgets the records from an offset on, none of which is held.
func (p *partition) rewind(to int64) {
	p.queue = slices.DeleteFunc(p.queue, func(e *queuedRecord) bool { return e.record.Offset >= to })
	p.next, p.covered, p.end = min(p.next, to), min(p.covered, to), min(p.end, to)
	p.redeliveredBelow, p.deliveryLimit = min(p.redeliveredBelow, to), min(p.deliveryLimit, to)
	p.acks, p.dirty = p.acks.below(to), true
}

// pinned reports whether giving p to another member now would lose something.
func (p *partition) pinned() bool {
	return p.held > 0 || p.dirty || p.committing || p.deliveryLimit > max(p.acks.base, p.redeliveredBelow)
}

// paused reports whether deliveries from p wait, so that it can be handed over.
// They resume if those before them stay unsettled, as the application may want
// more before it settles any.
func (p *partition) paused(now time.Time) bool {
	return p.leaving && (p.held == 0 || now.Before(p.pausedUntil))
}

// awaitsRoom reports whether deliveries from p wait, as their acknowledgements might not fit.
// Handlers would then run in vain, and p's messages would use up the credit of the
// other partitions. The records in the gaps never wait.
func (p *partition) awaitsRoom() bool {
	return p.crowded && p.held > 0 && p.passed(p.acks.end()-1)
}

// commitDue reports whether the broker lacks something about p, given its next delivery limit.
func (p *partition) commitDue(deliveryLimit int64) bool {
	return p.dirty || max(deliveryLimit, p.acks.base) != max(p.deliveryLimit, p.acks.base)
}

// nextDeliveryLimit gives the value that deliveryLimit should have, given whether deliveries go on
// and how many the credit is expected to take.
// If the consumer follows a live stream, and p has had some of that, it covers records that
// are yet to be sent, or each would wait for a commit of its own.
func (p *partition) nextDeliveryLimit(open, live bool, expected int, now time.Time) int64 {
	n := max(minDeliveryAhead, expected, p.deliveries.at(now)/rateParts)
	end := max(p.end, p.next)
	switch {
	case open && live && p.catchUps.at(now) > 0:
		return max(p.deliveryLimit, min(p.beyond(n), end+maxUnusedAhead))
	case open:
		return max(p.redeliveredBelow, min(max(p.deliveryLimit, p.beyond(n)), end))
	case p.held > 0:
		return max(p.redeliveredBelow, min(p.deliveryLimit, end))
	}
	return p.redeliveredBelow
}

// beyond gives the offset after the next n records, supposing that there are so many.
func (p *partition) beyond(n int) int64 {
	if n > len(p.queue) {
		return p.next + int64(n-len(p.queue))
	}
	return p.queue[n-1].record.Offset + 1
}

// skip marks as done the offsets that no record will cover, once nothing before
// them is outstanding, so that the group's lag reaches zero.
func (p *partition) skip() {
	if p.held == 0 && len(p.queue) == 0 && p.acks.base < p.next {
		p.acks = p.acks.with(stateChange{p.acks.base, p.next, done})
		p.covered, p.dirty = p.next, true
	}
}
