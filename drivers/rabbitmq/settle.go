package rabbitmq

import (
	"slices"
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

func requeues(o driver.Outcome) bool { return o == driver.Failed || o == driver.Released }

// The methods of lane in this file are for its jobs.

// settle applies one outcome to tags.
func (l *lane) settle(o driver.Outcome, tags []uint64) error {
	for len(tags) > 0 {
		n := len(tags)
		if requeues(o) {
			n = l.returnable(tags)
		}
		if err := l.write(o, tags[:n]); err != nil {
			return err
		}
		if err := l.ch.TxCommit(); err != nil {
			return err
		}
		if tags = tags[n:]; l.burst.inJob > safeBurst {
			l.lingerIfLarge() // commands that are kept back also lose their order
		}
	}
	l.lingerIfLarge()
	return nil
}

// settleAll is settle for a caller who is told that all of tags had the outcome.
// Their consumer may have failed, and returned them, since the caller looked.
func (l *lane) settleAll(o driver.Outcome, tags []uint64) error {
	if !l.holds(tags) {
		return errRevoked
	}
	return l.settle(o, tags)
}

// returnable gives how many of tags can go back together and keep their order.
// A quorum queue takes back what each flow had separately, and in RabbitMQ 3 it
// shuffles more than 32.
func (l *lane) returnable(tags []uint64) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	first, old := l.ledger.open[tags[0]], l.ch.link.conn.version3()
	for i, tag := range tags {
		if h := l.ledger.open[tag]; h.quorum && (h != first || old && i >= 32) {
			return i
		}
	}
	return len(tags)
}

// write adds an outcome to the transaction. It leaves out tags that are not
// open, since settling one twice would close the channel.
func (l *lane) write(o driver.Outcome, tags []uint64) error {
	tags, multiple := l.strike(o, tags)
	if multiple {
		tags = []uint64{slices.Max(tags)}
	}
	for _, tag := range tags {
		var err error
		switch o {
		case driver.Accepted:
			err = l.ch.Ack(tag, multiple)
		case driver.Failed, driver.Released:
			err = l.ch.Nack(tag, multiple, true)
		default: // an expired message too takes the queue's dead-letter route, as it would have there
			err = l.ch.Nack(tag, multiple, false)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// strike takes tags out of the ledger. It returns those that were in it, and
// whether one frame can settle them all.
func (l *lane) strike(o driver.Outcome, tags []uint64) (open []uint64, multiple bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	open = make([]uint64, 0, len(tags))
	var previous holding
	for _, tag := range tags {
		h, ok := l.ledger.open[tag]
		if !ok {
			continue
		}
		if h.quorum && h != previous {
			l.burst.add(time.Now())
		}
		previous = h
		delete(l.ledger.open, tag)
		open = append(open, tag)
		if h.flow != nil {
			h.flow.unsettled.Add(-1)
		}
		if h.consumer != nil {
			h.consumer.settling.Store(true)
			if requeues(o) {
				h.consumer.returned.Store(true)
			}
		}
	}
	return open, len(open) > 1 && l.ledger.clearUpTo(slices.Max(open))
}

// A burst counts the commands that a lane has lately given to quorum queues: one
// for each flow in each settlement.
//
// The broker's channel answers tx.commit before a quorum queue has applied them.
// That is harmless up to 32 commands, which are on their way by then. Further
// ones it keeps back until the queue has caught up, and forgets if it closes
// first. No request waits for them without also taking a message, so the lane
// waits for some multiples of the time that the queue takes to answer.
type burst struct {
	recent  int // commands with no pause between them
	inJob   int
	last    time.Time
	latency time.Duration
}

const (
	safeBurst      = 16 // half of quorum_commands_soft_limit
	shortestLinger = 100 * time.Millisecond
	longestLinger  = 5 * time.Second
)

// observe notes how long a request took that went through a queue's log.
func (b *burst) observe(d time.Duration) { b.latency = max(d, b.latency-b.latency/8) }

func (b *burst) add(now time.Time) {
	if b.remaining(now) <= 0 {
		b.recent = 0
	}
	b.recent++
	b.inJob++
	b.last = now
}

// remaining gives how long the last command may yet be kept back.
func (b *burst) remaining(now time.Time) time.Duration {
	return b.last.Add(min(max(8*b.latency, shortestLinger), longestLinger)).Sub(now)
}

// linger lets the broker pass on any commands that it may have kept back.
func (l *lane) linger() {
	if l.burst.recent > safeBurst && !l.ch.IsClosed() {
		_ = l.ch.link.conn.sleep(l.burst.remaining(time.Now()))
	}
}

// lingerIfLarge ends a job, and lingers if that alone made a burst.
func (l *lane) lingerIfLarge() {
	if l.burst.inJob > safeBurst {
		l.linger()
	}
	l.burst.inJob = 0
}
