// Package settle owns the channels on which messages are received. It puts their
// deliveries in order, knows which are unsettled, and settles them.
//
// It also starts and cancels AMQP consumers, since a cancellation has to be timed by a
// settlement. A quorum queue does not take back the deliveries of a cancelled consumer when
// the node of its channel dies. So a consumer is cancelled when it has no deliveries, or
// within the transaction that settles its last ones. Where that is not possible, it is
// attached again: see [Channel.reattachCallLocked].
package settle

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/amqpconn"
	"github.com/polyjms/polyjms/jms/driver"
)

// ErrRevoked is the error of settling deliveries that the channel no longer holds.
var ErrRevoked = fmt.Errorf("%w: the broker has taken the messages back, and delivers them anew", driver.ErrConnectionLost)

// A Channel is a channel that messages are received and settled on.
//
// It is always in transaction mode: the reply to tx.commit is the only answer that AMQP
// has for a settlement. Only the transaction of [Receiver.Hold] outlasts a call.
type Channel struct {
	client *amqpconn.Client
	amqp   *amqpconn.TxChannel
	marker func() // removes the queue of the marker; nil if there is none: see [Channel.TakeMarker]

	needsMarker func() // see [Open]

	// The call lock is held while a request is under way, and guards the next five fields.
	// A function whose name ends in CallLocked needs it, and one in Locked alone needs mu.
	prefetch  int         // as last set
	started   int         // AMQP consumers so far
	cancelled []*consumer // during this call
	held      uint64      // the last tag that the open transaction holds, or 0
	pacer     pacer

	mu        sync.Mutex    // guards the fields below, and those of the receivers and their consumers
	advanced  sync.Cond     // broadcast when next or err changes
	lastCall  chan struct{} // closed when the latest call to ask for the call lock has ended
	calls     int           // that have the call lock or wait for it
	next      uint64        // the delivery tag that is due
	early     map[uint64]arrival
	unsettled map[uint64]origin
	receivers map[*Receiver]bool
	waiting   bool  // whether any of them was, as of the last call: see [Receiver.Hold]
	err       error // why the channel has ended
}

// An origin says how a delivery came.
type origin struct {
	receiver *Receiver
	consumer *consumer // nil for basic.get
}

type arrival struct {
	origin
	delivery *amqp.Delivery
}

// Open opens a Channel on the connection for r. If it times out while deliveries wait, it calls
// needsMarker before it tells the receivers: see [Channel.TakeMarker].
func Open(client *amqpconn.Client, r amqpconn.Role, needsMarker func()) (*Channel, error) {
	tx, err := client.OpenTxChannel(r)
	if err != nil {
		return nil, err
	}
	ch := &Channel{client: client, amqp: tx, needsMarker: needsMarker, next: 1, early: map[uint64]arrival{}, unsettled: map[uint64]origin{}, receivers: map[*Receiver]bool{}}
	ch.advanced.L, ch.lastCall = &ch.mu, make(chan struct{})
	close(ch.lastCall)
	if !client.Go(func() { <-tx.Done(); _ = ch.call(func() error { return nil }) }) { // which tells the receivers
		return nil, client.Err()
	}
	return ch, nil
}

// Connection returns the connection that the channel belongs to.
func (ch *Channel) Connection() *amqpconn.Connection { return ch.amqp.Connection }

// IsClosed reports whether either side has closed the channel.
func (ch *Channel) IsClosed() bool { return ch.amqp.IsClosed() }

func (ch *Channel) call(f func() error) error { return ch.enqueue(f)() }

// enqueue puts f in line for the call lock, which is given in order: no later request may
// overtake a settlement that has been accepted. The result waits, runs f, and must be called.
func (ch *Channel) enqueue(f func() error) (run func() error) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	before, done := ch.lastCall, make(chan struct{})
	ch.lastCall, ch.calls = done, ch.calls+1
	return func() error {
		defer close(done)
		<-before
		return ch.runCallLocked(f)
	}
}

// runCallLocked runs f. If the channel has closed, it tells the receivers before it returns.
func (ch *Channel) runCallLocked(f func() error) error {
	err := ch.amqp.Explain(f())
	if err == nil {
		ch.reattachCallLocked()
	}
	ch.cancelled = nil
	_ = ch.holdCallLocked() // this fails only with the channel
	ch.mu.Lock()
	ch.calls--
	for r := range ch.receivers {
		r.beforeReply, r.bytesBeforeReply = 0, 0
	}
	ch.mu.Unlock()
	if !ch.IsClosed() {
		return err
	}
	reason := ch.amqp.Explain(amqp.ErrClosed)
	ch.mu.Lock()
	// A channel with a marker needs none again, since a policy has then given the marker a timeout too.
	if ch.err == nil && ch.waiting && ch.marker == nil && ch.amqp.TimedOut() {
		ch.needsMarker()
	}
	receivers := ch.receivers
	ch.err, ch.receivers = reason, nil
	clear(ch.unsettled)
	ch.advanced.Broadcast()
	ch.mu.Unlock()
	for r := range receivers {
		r.fail(reason)
	}
	return err
}

// arrive passes deliveries to their receivers in the order of their tags, which the broker
// numbers without gaps. The library hands them to a goroutine for each AMQP consumer.
func (ch *Channel) arrive(d *amqp.Delivery, from origin) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if from.consumer != nil {
		from.consumer.unsettled++
		from.consumer.lastTag = d.DeliveryTag
	}
	from.receiver.buffered++
	if d.DeliveryTag != ch.next {
		ch.early[d.DeliveryTag] = arrival{from, d}
		return
	}
	for a, due := (arrival{from, d}), true; due; a, due = ch.early[ch.next] {
		delete(ch.early, ch.next)
		ch.unsettled[ch.next] = a.origin
		ch.next++
		a.receiver.admitLocked(a)
	}
	ch.advanced.Broadcast()
}

// awaitArrival waits until the delivery with this tag has reached its receiver.
func (ch *Channel) awaitArrival(tag uint64) error {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	for ch.next <= tag && ch.err == nil {
		ch.advanced.Wait()
	}
	return ch.err
}

// Holds reports whether all of tags can still be settled.
func (ch *Channel) Holds(tags []uint64) bool {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	for _, tag := range tags {
		if from, ok := ch.unsettled[tag]; !ok || from.receiver.failed {
			return false
		}
	}
	return ch.err == nil
}

// QueueSettlement puts one outcome for tags in line, and returns the function that must be
// called to apply it. It leaves out tags that are settled, as those would close the channel.
func (ch *Channel) QueueSettlement(o driver.Outcome, tags []uint64) (apply func() error) {
	if requeues(o) {
		tags = ch.deferReturns(tags)
	}
	return ch.enqueue(func() error {
		for len(tags) > 0 {
			n := len(tags)
			if requeues(o) {
				n = ch.nextReturnsCallLocked(tags)
			}
			if err := ch.endHoldCallLocked(); err != nil {
				return err
			}
			if err := ch.writeCallLocked(o, tags[:n]); err != nil {
				return err
			}
			if err := ch.amqp.TxCommit(); err != nil {
				return err
			}
			tags = tags[n:]
		}
		_ = ch.holdCallLocked() // before any pause
		ch.pacer.endCall(ch.client)
		return nil
	})
}

// deferReturns gives tags without those that go back only when their receiver closes.
func (ch *Channel) deferReturns(tags []uint64) []uint64 {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(tags), func(tag uint64) bool {
		r := ch.unsettled[tag].receiver
		if r == nil || !r.ReturnTogether {
			return false
		}
		r.returning = true
		amqpconn.Signal(r.Wake)
		return true
	})
}

// Commit acknowledges tags in one AMQP transaction, together with what publish adds to
// that unless it is nil. It returns the messages that reached no queue, and whether
// tx.commit may have reached the broker.
func (ch *Channel) Commit(tags []uint64, publish func(*amqpconn.TxChannel) error) (returns []amqp.Return, commitSent bool, err error) {
	err = ch.call(func() (err error) {
		if len(tags) > 0 && !ch.Holds(tags) {
			return ErrRevoked
		}
		if err := ch.endHoldCallLocked(); err != nil {
			return err
		}
		if publish != nil {
			if err := publish(ch.amqp); err != nil {
				return err
			}
		}
		if err := ch.writeCallLocked(driver.Accepted, tags); err != nil {
			return err
		}
		commitSent = true
		if returns, err = ch.amqp.Commit(); err == nil {
			_ = ch.holdCallLocked() // before any pause
		}
		ch.pacer.endCall(ch.client)
		return err
	})
	return returns, commitSent, err
}

func requeues(o driver.Outcome) bool { return o == driver.Failed || o == driver.Released }

// writeCallLocked adds an outcome to the transaction, and then cancels the AMQP consumers
// that the commit should not refill.
func (ch *Channel) writeCallLocked(o driver.Outcome, tags []uint64) error {
	// From 4.3 on a quorum queue counts basic.reject as a failure, and basic.nack as none.
	reject := o == driver.Failed && ch.client.Version.AtLeast(4, 3)
	s := ch.remove(tags)
	multiple := s.prefix && !reject
	if multiple {
		s.tags = []uint64{slices.Max(s.tags)}
	}
	for _, tag := range s.tags {
		var err error
		switch {
		case o == driver.Accepted:
			err = ch.amqp.Ack(tag, multiple)
		case reject:
			err = ch.amqp.Reject(tag, true)
		default: // an expired message too takes the queue's dead-letter route, as it would have there
			err = ch.amqp.Nack(tag, multiple, requeues(o))
		}
		if err != nil {
			return err
		}
	}
	for _, c := range s.surplus {
		if err := ch.cancelCallLocked(c); err != nil {
			return err
		}
	}
	for from, commands := range s.origins {
		if from.consumer != nil {
			commands = 1
		}
		if from.receiver.Queue.MayBeQuorum() {
			ch.pacer.add(from.receiver.Queue.Name, commands)
		}
	}
	return nil
}

// A settlement is the deliveries that one transaction settles.
type settlement struct {
	tags    []uint64
	prefix  bool           // whether no other delivery before the last of them is unsettled
	origins map[origin]int // how many came each way
	surplus []*consumer    // to be cancelled
}

// remove takes tags out of the unsettled deliveries.
func (ch *Channel) remove(tags []uint64) settlement {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	s := settlement{tags: make([]uint64, 0, len(tags)), origins: map[origin]int{}}
	for _, tag := range tags {
		if from, ok := ch.unsettled[tag]; ok {
			delete(ch.unsettled, tag)
			s.tags = append(s.tags, tag)
			s.origins[from]++
		}
	}
	settled := map[*Receiver]int{}
	for from, n := range s.origins {
		settled[from.receiver] += n
		if from.consumer != nil {
			from.consumer.unsettled -= n
		}
	}
	for r, n := range settled {
		s.surplus = append(s.surplus, r.noteSettledLocked(n, s.origins)...)
	}
	if len(s.tags) > 1 && ch.marker == nil {
		s.prefix = len(ch.unsettled) == 0 || slices.Min(slices.Collect(maps.Keys(ch.unsettled))) > slices.Max(s.tags)
	}
	return s
}

// Close returns what is unsettled to its queues. It fails only if the connection has.
func (ch *Channel) Close() error {
	err := ch.call(func() error {
		if !ch.IsClosed() {
			ch.pacer.pause(ch.client)
		}
		return ch.amqp.Close()
	})
	if errors.Is(err, driver.ErrConnectionLost) {
		return err
	}
	if ch.marker != nil {
		ch.marker()
	}
	return nil
}
