package group

import (
	"time"
)

// Queued records are marked as perhaps delivered some at a time, by the credit.
// That trades commits against messages that a crash flags as redelivered in vain.
const leastLent, mostLent = 16, 256

// A partition is one that a consumer owns.
type partition struct {
	index  int32
	loaded bool // the lane and the ledger are set
	lane
	ledger ledger
	held   int // deliveries that are not settled

	// Records below suspect were perhaps delivered by a member that died. Those
	// below lent would be taken for such if this member did, and only they may
	// be delivered. lent is never above what the broker has.
	suspect, lent int64

	dirty      bool // the broker lacks changes to the ledger
	committing bool // a commit with this partition is under way

	leaving     bool // the group wants it for another member
	pausedUntil time.Time
}

// pinned reports whether giving p to another member now would lose something.
func (p *partition) pinned() bool {
	return p.held > 0 || p.dirty || p.committing || p.lent > max(p.ledger.base, p.suspect)
}

// paused reports whether deliveries from p wait, so that it can be handed over.
// They resume if those before them stay unsettled, as the application may want
// more before it settles any.
func (p *partition) paused(now time.Time) bool {
	return p.leaving && (p.held == 0 || now.Before(p.pausedUntil))
}

// lending gives the value that lent should have, given whether deliveries go on.
func (p *partition) lending(open bool, credit int) int64 {
	switch {
	case open && len(p.queue) > 0:
		return max(p.lent, p.queue[min(len(p.queue), max(credit, leastLent), mostLent)-1].record.Offset+1)
	case open || p.held > 0:
		return p.lent
	}
	return p.suspect
}

// skip marks as done the offsets that no entry will cover, once nothing before
// them is outstanding, so that the group's lag reaches zero.
func (p *partition) skip() {
	if p.held == 0 && len(p.queue) == 0 && p.ledger.base < p.next {
		p.ledger = p.ledger.with(change{p.ledger.base, p.next, done})
		p.covered, p.dirty = p.next, true
	}
}
