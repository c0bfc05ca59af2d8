package jms

import (
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

// A stuck group's backlog could fill [Limits.PrefetchBytes], and keep the other groups' messages
// on the broker. So the pool parks it: it frees the content and keeps the tags. When the group
// has finished all that came before, the parked deliveries are released, and so fetched again.
const (
	// stuckAfter is how long a group must stand still. If it is shorter, a merely slow group has
	// its backlog fetched many times; if longer, the others wait that long. It is timed, since
	// nothing tells how long a handler will take.
	stuckAfter = time.Second

	// maxParked bounds the stubs, at about 250 bytes each.
	maxParked = 250_000
)

// parkStuckGroupsLocked is called by a worker with nothing to do. If the consumer has no room,
// it parks the later half of each stuck group, and returns when to call it again.
func (p *pool) parkStuckGroupsLocked(now time.Time) time.Time {
	cs := p.state
	if p.dispatcher.next() != nil || cs.prefetchedBytesLocked() < cs.window.maxBytes {
		return time.Time{}
	}
	if !now.Before(p.nextCheck) {
		p.nextCheck = now.Add(stuckAfter)
		for _, g := range p.dispatcher.stuck() {
			for keep := (len(g.queue) + 1) / 2; len(g.queue) > keep && p.parkLocked(g.queue[len(g.queue)-1]); {
			}
		}
	}
	return p.nextCheck
}

// parkLocked parks the last delivery of a group, and reports whether it could.
func (p *pool) parkLocked(d *delivery) bool {
	list := &d.source.owner.deliveries
	if d.state != stateBuffered || !d.returnable() || list.count[stateSetAside] >= maxParked {
		return false
	}
	p.rememberLocked(d)
	p.dispatcher.park(d, list.replaceWithStub(d))
	return true
}

// returnDueLocked starts to release the deliveries behind the gaps of groups, in the background.
// The flow stops meanwhile, or a message on its way would overtake them.
func (p *pool) returnDueLocked() {
	s, cs, dcons := p.session, p.state, p.state.driverConsumer
	if len(p.dispatcher.due) == 0 || p.returning || dcons == nil {
		return
	}
	p.returning = true
	s.conn.goroutines.start(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		dcons.endCreditLocked(dcons.consumer.Stop)
		if cs.driverConsumer == dcons && cs.phase == phaseOpen {
			list := p.dispatcher.takeReturns()
			moveAllLocked(list, stateSettling)
			s.settleBatchLocked(driver.Released, list)
		}
		p.returning = false
		cs.wakeLocked()
		s.changed.broadcast()
	})
}
