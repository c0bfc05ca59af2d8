package rabbitmq

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/wire"
)

// A window fetches every message of a queue, as credit asks for them.
//
// RabbitMQ has no credit: a flow has a fixed prefetch, which settling refills.
// So each lot of credit gets a flow of its size, which is cancelled once it is
// full and before any of it can be settled. That takes exactly what was asked
// for, at the price of some round trips.
//
// A consumer that keeps coming back quickly saves those: its flow stays open and
// runs on its settlements. It may then take one window more than its credit,
// which is held back. The flow is replaced when it stalls, because the session
// does not settle, and closed when the consumer slows down.
type window struct {
	*consumer
	flow *flow

	dry      bool      // whether basic.get has just found nothing
	streak   int       // how many fetches in a row came quickly
	fetched  time.Time // when the last one was
	received int       // messages since then
	skipped  int       // messages in a row that the subscription did not select
	stalled  time.Time // since when a full flow has left credit unused
	ahead    time.Time // since when a full flow has been ahead of the credit
}

const (
	quickPace   = 5 * time.Millisecond // for one message
	quickStreak = 4
	stallGrace  = 2 * time.Millisecond   // for a settlement to refill a flow
	aheadGrace  = 100 * time.Millisecond // for credit to catch up with one

	largeLot = 24 // messages that outweigh the round trips for a flow

	// A single active consumer has no rivals to leave messages to. It fetches
	// its window, within these bounds, whatever the size of the messages.
	singleLeast, singleMost = 256, 1000

	// A subscription that skips skipRun messages in a row fetches skipWindow at a time.
	skipRun, skipWindow = 8, 64
)

func newWindow(c *consumer) *window { return &window{consumer: c} }

func (w *window) arrivals() <-chan *amqp.Delivery {
	if w.flow == nil {
		return nil
	}
	return w.flow.deliveries
}

func (w *window) arrived(d *amqp.Delivery) {
	w.take(d, w.flow)
	wire.Recycle(d)
}

func (w *window) take(d *amqp.Delivery, f *flow) {
	w.received++
	w.dry, w.stalled = false, time.Time{}
	if delivery := w.decode(d, f); w.src.Match == nil || delivery.Err != nil || w.src.Match(delivery.Message) {
		w.held, w.skipped = append(w.held, delivery), 0
	} else {
		w.unwanted = append(w.unwanted, d.DeliveryTag)
		w.skipped++
	}
}

func (w *window) quick() bool { return w.streak >= quickStreak && w.src.Window > 0 }

// size gives the prefetch of a new flow.
func (w *window) size(want int) int {
	switch {
	case w.queue.limited && w.src.Window == 0: // each close would count against all that is held
		return want
	case w.queue.single: // a new flow would go to the end of the line
		return max(want, min(w.src.Window, singleMost), singleLeast)
	case w.skipped >= skipRun && w.src.Window > 0:
		return max(want, skipWindow)
	}
	return want
}

func (w *window) step(want int) (time.Duration, error) {
	if want >= 0 {
		w.ahead = time.Time{}
	}
	f := w.flow
	switch {
	case f == nil && want > 0:
		return 0, w.open(want)
	case f == nil || !f.full() && want >= 0:
		return never, nil
	case want <= 0:
		return w.sated(want)
	}
	if w.stalled.IsZero() {
		w.stalled = time.Now()
	}
	size := w.size(want)
	if w.quick() && w.settling.Load() {
		if grace := stallGrace - time.Since(w.stalled); grace > 0 && size < 2*f.prefetch {
			return grace, nil
		}
		size = max(size, min(f.prefetch, 4*size)) // a smaller flow would stall at once, but credit shrinks for large messages too
	}
	return 0, w.renew(size)
}

// renew gives a stalled consumer a new window.
func (w *window) renew(size int) error {
	if w.queue.single && !w.queue.fragile {
		// A cancel gives up the turn, so let a settlement that is under way refill the flow.
		if err := w.lane.do(func() error { return nil }); err != nil || !w.flow.full() {
			return err
		}
		// RabbitMQ 3 sends nothing to a consumer that becomes active by a cancel.
		return w.cancel()
	}
	return w.replace(size)
}

// sated is the step of a flow that has fetched all that is wanted, or more.
func (w *window) sated(want int) (time.Duration, error) {
	switch {
	case w.queue.single || w.queue.pinned() && w.flow.prefetch == 1:
		return never, nil
	case w.trickles():
	case !w.quick() && !w.queue.pinned():
		if !w.flow.full() {
			return never, nil
		}
	case want == 0:
		return never, nil
	case w.ahead.IsZero():
		w.ahead = time.Now()
		return aheadGrace, nil
	case time.Since(w.ahead) < aheadGrace:
		return aheadGrace - time.Since(w.ahead), nil
	default:
		w.streak = 0
	}
	if w.queue.pinned() {
		return never, w.replace(1)
	}
	return 0, w.cancel()
}

// trickles reports whether the flow is refilled one message at a time, though a
// new one would bring a large lot, which costs both ends far less. A quorum queue
// is left to trickle, as ending its flow takes a write to its log.
func (w *window) trickles() bool {
	return w.singly.Load() && w.flow.prefetch >= largeLot && !w.queue.quorum && !w.queue.pinned()
}

// pace notes that the consumer has come back for more.
func (w *window) pace() {
	if w.streak++; time.Since(w.fetched) > time.Duration(max(w.received, 1))*quickPace {
		w.streak = 0
	}
	w.fetched, w.received, w.stalled = time.Now(), 0, time.Time{}
	w.settling.Store(false)
}

func (w *window) open(want int) error {
	if !w.dry {
		w.pace()
	}
	size := w.size(want)
	if size == 1 && !w.dry && !w.quick() && !w.queue.noGet && !w.queue.leased {
		return w.get()
	}
	return w.fetch(func() (err error) {
		w.flow, err = w.lane.consume(w.queue.name, size)
		return err
	})
}

func (w *window) get() error {
	var d amqp.Delivery
	var found bool
	err := w.fetch(func() (err error) {
		d, found, err = w.lane.ch.Get(w.queue.name, false)
		return err
	})
	if w.dry = !found; found {
		w.take(&d, nil)
	}
	return err
}

// replace swaps a full flow for one of the given size. As no settlement can come
// between, nothing is on its way to the old one, so the order holds. The new one
// starts first, which keeps an auto-delete queue alive.
func (w *window) replace(size int) error {
	old, replaced := w.flow, false
	err := w.fetch(func() error {
		if !old.full() {
			return nil
		}
		f, err := w.lane.consume(w.queue.name, size)
		if err != nil {
			return err
		}
		w.flow, replaced = f, true
		return w.lane.cancel(old)
	})
	if replaced {
		w.pace()
	}
	return err
}

// cancel ends the flow and collects the last of it.
func (w *window) cancel() error {
	f := w.flow
	if f == nil {
		return nil
	}
	w.flow, w.dry = nil, false
	j := w.lane.start(func() error {
		if w.queue.quorum && !f.full() {
			// It would take back, flagged, what is on its way when the flow ends.
			if err := w.lane.sync(w.queue); err != nil {
				return err
			}
		}
		return w.lane.cancel(f)
	})
	w.handOver() // their settlements queue behind the job
	if <-j.done; j.err != nil {
		return j.err
	}
	for d := range f.deliveries {
		w.take(d, f)
	}
	return nil
}

func (w *window) pause() error {
	if w.streak = 0; w.queue.pinned() {
		return nil
	}
	return w.cancel()
}

func (w *window) close() error { return w.cancel() }

// drain sweeps the queue, so that it ends even while unselected messages keep
// coming. The first few come one by one: for those a flow would be dearer.
func (w *window) drain() error {
	const few = 8
	if w.queue.noGet || w.queue.pinned() && w.flow != nil {
		return w.drainByFlow()
	}
	err := w.cancel()
	w.dry = false
	s := &sweep{lane: w.lane.lane, queue: w.queue, do: w.fetch, visit: w.take}
	for want := w.want(); err == nil && !s.done && want > 0; want = w.want() {
		lot := 1
		if s.taken >= few {
			if w.queue.pinned() { // a sweep would go on one by one
				return w.drainByFlow()
			}
			lot = w.size(want)
		}
		if err = s.next(lot); err == nil {
			w.handOver()
			err = w.discard()
		}
	}
	return err
}

func (w *window) drainByFlow() (err error) {
	for want := w.want(); err == nil && want > 0; want = w.want() {
		if w.flow != nil && w.flow.full() {
			err = w.renew(w.size(want))
		}
		if err == nil && w.flow == nil {
			err = w.open(want)
		}
		if err == nil {
			err = w.awaitStragglers(func() bool { return w.want() > 0 })
		}
		if w.handOver(); err == nil && w.want() >= want {
			break
		}
	}
	if err != nil {
		return err
	}
	return w.pause()
}
