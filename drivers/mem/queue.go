package mem

import (
	"fmt"
	"iter"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

// An entry is one message in one queue.
type entry struct {
	message       *driver.Message
	queue         *queue
	seq           uint64
	returns, seen int
	prev, next    *entry
}

// spareEntries holds those of acknowledged messages, so that a benchmark on mem
// counts the allocations of its client alone.
var spareEntries = sync.Pool{New: func() any { return new(entry) }}

func (e *entry) delivery(tag driver.Tag) driver.Delivery {
	return driver.Delivery{Message: e.message, Tag: tag, Count: e.returns + 1, Seen: e.seen}
}

// A queue holds the messages of a queue or of a subscription. No waiting message
// matches a consumer that is ready.
type queue struct {
	mu        *sync.Mutex // the broker's, which guards the rest
	levels    [10]level   // by priority
	seq       uint64
	consumers []*consumer
	turn      int               // the consumer that was served last
	delayed   []*driver.Message // by delivery time
	alarm     *time.Timer       // for the first of them
}

// A level lists the waiting messages of one priority, in order.
type level struct{ head, tail *entry }

func (q *queue) add(m *driver.Message) {
	if m.DeliveryTime == 0 {
		q.offer(m)
		return
	}
	at := sort.Search(len(q.delayed), func(i int) bool { return q.delayed[i].DeliveryTime > m.DeliveryTime })
	q.delayed = slices.Insert(q.delayed, at, m)
	q.ripen()
}

// ripen offers the delayed messages that are due.
func (q *queue) ripen() {
	for len(q.delayed) > 0 {
		m := q.delayed[0]
		if wait := time.Until(time.UnixMilli(m.DeliveryTime)); wait > 0 {
			q.ripenIn(wait)
			return
		}
		q.delayed[0], q.delayed = nil, q.delayed[1:]
		q.offer(m)
	}
}

func (q *queue) ripenIn(wait time.Duration) {
	if q.alarm != nil {
		q.alarm.Stop()
	}
	q.alarm = time.AfterFunc(wait, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.ripen()
	})
}

// offer gives m to the next consumer that wants it, or lets it wait.
func (q *queue) offer(m *driver.Message) {
	q.seq++
	e := spareEntries.Get().(*entry)
	e.message, e.queue, e.seq = m, q, q.seq
	for range q.consumers {
		q.turn = (q.turn + 1) % len(q.consumers)
		if c := q.consumers[q.turn]; c.ready() && (c.match == nil || c.match(m)) {
			c.take(e)
			c.deliver()
			return
		}
	}
	q.insert(e)
}

func (q *queue) dispatch() {
	for _, c := range q.consumers {
		c.pull()
	}
}

func (q *queue) insert(e *entry) {
	l := &q.levels[e.message.Priority]
	e.prev, e.next = l.tail, nil
	if l.tail != nil && l.tail.seq > e.seq {
		for e.next = l.head; e.next.seq < e.seq; {
			e.next = e.next.next
		}
		e.prev = e.next.prev
	}
	*l.after(e.prev), *l.before(e.next) = e, e
}

func (q *queue) remove(e *entry) {
	l := &q.levels[e.message.Priority]
	*l.after(e.prev), *l.before(e.next) = e.next, e.prev
	e.prev, e.next = nil, nil
}

// after returns the pointer to what follows e, or to the first entry if e is nil.
func (l *level) after(e *entry) **entry {
	if e == nil {
		return &l.head
	}
	return &e.next
}

// before returns the pointer to what precedes e, or to the last entry if e is nil.
func (l *level) before(e *entry) **entry {
	if e == nil {
		return &l.tail
	}
	return &e.prev
}

// matching yields waiting entries in the order of delivery. The loop may remove
// the one that it has.
func (q *queue) matching(match func(*driver.Message) bool) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for priority := len(q.levels) - 1; priority >= 0; priority-- {
			for e := q.levels[priority].head; e != nil; {
				next := e.next
				if (match == nil || match(e.message)) && !yield(e) {
					return
				}
				e = next
			}
		}
	}
}

func nonPersistent(m *driver.Message) bool { return !m.Persistent }

func (q *queue) dropNonPersistent() {
	for e := range q.matching(nonPersistent) {
		q.remove(e)
	}
	q.delayed = slices.DeleteFunc(q.delayed, nonPersistent)
}

// destroy ends the queue's timer and its consumers.
func (q *queue) destroy(d driver.Destination) {
	if q.alarm != nil {
		q.alarm.Stop()
	}
	q.delayed = nil
	for _, c := range slices.Clone(q.consumers) {
		c.fail(fmt.Errorf("mem: %v was deleted", d))
	}
}
