package jms

import (
	"iter"

	"github.com/polyjms/polyjms/jms/driver"
)

// A deliveryList holds one consumer's unsettled deliveries, in the order of delivery. One
// that becomes buffered again keeps its position, ahead of all later ones. It is a plain
// data structure, which the session's mutex guards.
type deliveryList struct {
	head, tail *delivery
	cursor     *delivery // nothing before it is buffered
	seq        uint64
	count      [stateSettled]int
	bytes      [stateSettled]int
}

func (l *deliveryList) empty() bool { return l.head == nil }

// allBuffered reports whether no delivery is in any other state.
func (l *deliveryList) allBuffered() bool {
	return l.count == [stateSettled]int{stateBuffered: l.count[stateBuffered]}
}

// add appends d as buffered.
func (l *deliveryList) add(d *delivery) {
	l.seq++
	d.seq, d.state, d.prev = l.seq, stateBuffered, l.tail
	if l.tail == nil {
		l.head = d
	} else {
		l.tail.next = d
	}
	l.tail = d
	if l.cursor == nil {
		l.cursor = d
	}
	l.count[stateBuffered]++
	l.bytes[stateBuffered] += d.size
}

// move changes the state of d, unless that is final.
func (l *deliveryList) move(d *delivery, to deliveryState) {
	if d.state.final() {
		return
	}
	l.count[d.state]--
	l.bytes[d.state] -= d.size
	d.state = to
	if to.final() {
		l.unlink(d)
		return
	}
	l.count[to]++
	l.bytes[to] += d.size
	if to == stateBuffered && (l.cursor == nil || d.seq < l.cursor.seq) {
		l.cursor = d
	}
}

// replaceWithStub frees the content of d. A stub with little more than the tag takes its
// position, and is set aside. The driver is told
// nothing: d becomes stateSettled only to leave the list.
func (l *deliveryList) replaceWithStub(d *delivery) *delivery {
	stub := &delivery{
		Delivery: driver.Delivery{Tag: d.Tag}, source: d.source, size: deliveryOverhead, seq: d.seq,
		state: stateSetAside, handovers: d.handovers, uncounted: d.uncounted, prev: d, next: d.next,
	}
	if d.next == nil {
		l.tail = stub
	} else {
		d.next.prev = stub
	}
	d.next = stub
	l.count[stateSetAside]++
	l.bytes[stateSetAside] += stub.size
	l.move(d, stateSettled)
	return stub
}

// prefetchedBytes returns the bytes that count towards [Limits.PrefetchBytes]: those that
// the application has not chosen to hold.
func (l *deliveryList) prefetchedBytes() int {
	return l.bytes[stateBuffered] + l.bytes[stateDeadLettering] + l.bytes[stateDeadLetterRetry]
}

func (l *deliveryList) unlink(d *delivery) {
	if l.cursor == d {
		l.cursor = d.next
	}
	if d.prev == nil {
		l.head = d.next
	} else {
		d.prev.next = d.next
	}
	if d.next == nil {
		l.tail = d.prev
	} else {
		d.next.prev = d.prev
	}
	d.prev, d.next = nil, nil
}

// firstBuffered returns the earliest buffered delivery, or nil.
func (l *deliveryList) firstBuffered() *delivery {
	if l.count[stateBuffered] == 0 {
		l.cursor = nil
	}
	for l.cursor != nil && l.cursor.state != stateBuffered {
		l.cursor = l.cursor.next
	}
	return l.cursor
}

// all yields every delivery in order. The loop may move the one that it has.
func (l *deliveryList) all() iter.Seq[*delivery] {
	return func(yield func(*delivery) bool) {
		for d := l.head; d != nil; {
			next := d.next
			if !yield(d) {
				return
			}
			d = next
		}
	}
}

// appendInState appends the deliveries in state s, in order.
func (l *deliveryList) appendInState(list []*delivery, s deliveryState) []*delivery {
	for d, n := l.head, l.count[s]; n > 0; d = d.next {
		if d.state == s {
			list = append(list, d)
			n--
		}
	}
	return list
}
