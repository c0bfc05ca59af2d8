package settle

import (
	"errors"
	"math"
	"runtime"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/amqpconn"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/topology"
	"github.com/polyjms/polyjms/jms/driver"
)

var errCancelled = errors.New("RabbitMQ has cancelled the consumer, as its queue was deleted or its node is down")

// Options describe a [Receiver].
type Options struct {
	Queue *topology.Queue

	// Window is the most messages that should be fetched ahead. With zero, every AMQP
	// consumer is cancelled with the settlement of its deliveries.
	Window int
	// Budget is the bytes that should be fetched ahead at most, or zero for no bound.
	Budget int
	// KeepAttached exempts the first AMQP consumer from every cancellation before Close.
	KeepAttached bool
	// ReturnTogether has no message go back before Close, and then all with the end of the channel.
	// No other way returns them at one moment, and to the head of every queue. It needs KeepAttached.
	ReturnTogether bool

	// Failed, unless it is nil, is told that the deliveries are revoked and no more will come.
	Failed func(error)
	// Forbidden, unless it is nil, is told before that if the user may not read the queue.
	Forbidden func(error)
}

// A Receiver takes the messages of one queue for one JMS consumer or browser. Only one
// goroutine at a time may call its methods, apart from SetWanted.
type Receiver struct {
	Options
	// Wake is signalled when a delivery has arrived or has been settled.
	Wake chan struct{}
	ch   *Channel

	// The channel's mu guards these.
	consumers   []*consumer // those that are attached, oldest first
	inbox       []*amqp.Delivery
	buffered    int      // deliveries that have arrived, and have not been passed on
	bytes       int      // of those
	largest     int      // of the recent bodies
	excess      []uint64 // see [Receiver.ReturnExcess]
	unsettled   int
	wanted      int
	wantedAt    time.Time // see [demandLife]
	settlements int
	lastSettled int  // how many deliveries the latest settlement had
	returning   bool // see [State]
	stopped     bool
	closed      bool
	failed      bool

	// See [Receiver.Hold].
	lastSeen uint64 // the channel's last tag at the latest call
	old      uint64 // that of the call before, or 0 if nothing needs to be held
	waiting  bool

	// The deliveries, and their bytes, that have arrived while a request waits for its reply.
	// No settlement can leave meanwhile, so they all stay in memory.
	beforeReply, bytesBeforeReply int
}

// A consumer is an AMQP consumer. Its prefetch is fixed while it is attached, and each
// settlement lets the broker send as many further messages.
type consumer struct {
	receiver *Receiver
	tag      string
	priority int
	done     chan struct{} // closed when its last delivery has been forwarded; the call lock guards it

	// The channel's mu guards these.
	prefetch  int
	unsettled int
	lastTag   uint64
	cancelled bool
	retiring  bool // see [Receiver.KeepOneConsumer]
}

// NewReceiver returns a Receiver that has asked for nothing yet.
func (ch *Channel) NewReceiver(o Options) (*Receiver, error) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.err != nil {
		return nil, ch.err
	}
	r := &Receiver{Options: o, Wake: make(chan struct{}, 1), ch: ch}
	ch.receivers[r] = true
	return r, nil
}

func (r *Receiver) fail(err error) {
	r.ch.mu.Lock()
	r.failed = true
	r.ch.mu.Unlock()
	if r.Failed != nil {
		r.Failed(err)
	}
}

// A State is a Receiver at one moment.
type State struct {
	Consumers   int  // AMQP consumers that are attached
	HasPrimary  bool // whether any of them has a priority of at least 0
	Free        int  // messages that the broker may send unasked, or has on their way
	Buffered    int  // deliveries that have arrived, and have not been passed on
	Arrived     bool // whether Take would return anything
	Limit       int  // the most that memory allows to be free or buffered
	Unsettled   int
	Settlements int  // so far
	LastSettled int  // how many deliveries the latest settlement had
	Returning   bool // whether a return waits for Close: see [Options]
}

// State returns the receiver's state.
func (r *Receiver) State() State {
	r.ch.mu.Lock()
	defer r.ch.mu.Unlock()
	s := State{
		Consumers: len(r.consumers), Free: r.freeLocked(), Buffered: r.buffered, Arrived: len(r.inbox) > 0, Limit: r.limitLocked(),
		Unsettled: r.unsettled, Settlements: r.settlements, LastSettled: r.lastSettled, Returning: r.returning,
	}
	s.HasPrimary = slices.ContainsFunc(r.consumers, (*consumer).isPrimary)
	return s
}

func (r *Receiver) freeLocked() (free int) {
	for _, c := range r.consumers {
		free += c.prefetch - c.unsettled
	}
	return free
}

// Take returns the deliveries that have arrived since the last call, in order.
func (r *Receiver) Take() []*amqp.Delivery {
	r.ch.mu.Lock()
	defer r.ch.mu.Unlock()
	taken := r.inbox
	r.inbox = nil
	return taken
}

// Await reports whether a delivery is there to be taken, or arrives within d.
func (r *Receiver) Await(d time.Duration) bool {
	for timeout := time.After(d); !r.State().Arrived; {
		select {
		case <-r.Wake:
		case <-timeout:
			runtime.Gosched() // after a pause of the whole process, the others go first
			return r.State().Arrived
		}
	}
	return true
}

// PassedOn says that n taken deliveries no longer wait in the driver, and how many bytes of them do.
func (r *Receiver) PassedOn(n, bytesLeft int) {
	r.ch.mu.Lock()
	defer r.ch.mu.Unlock()
	r.buffered, r.bytes = r.buffered-n, bytesLeft
	for _, d := range r.inbox {
		r.bytes += len(d.Body)
	}
}

// demandLife is how long a peak of demand keeps the AMQP consumers of a quorum queue attached.
// With less, uneven demand would cancel them all the time, and each cancellation is a moment
// in which the node's death strands messages. With more, a worker that slows down would hoard.
const demandLife = 10 * time.Second

// SetWanted says how many messages should be free or buffered after a settlement.
// It undoes [Receiver.Stop].
func (r *Receiver) SetWanted(n int) {
	r.ch.mu.Lock()
	defer r.ch.mu.Unlock()
	r.stopped = false
	if !r.Queue.MayBeQuorum() {
		r.wanted = n
	} else if now := time.Now(); n >= r.wanted || now.Sub(r.wantedAt) > demandLife {
		r.wanted, r.wantedAt = n, now
	}
}

// noteSettledLocked follows the settlement of n deliveries, which came from origins. It
// returns the consumers that are to be cancelled before the commit.
func (r *Receiver) noteSettledLocked(n int, origins map[origin]int) (surplus []*consumer) {
	r.unsettled -= n
	r.settlements++
	r.lastSettled = n
	amqpconn.Signal(r.Wake)
	ahead := r.freeLocked() + r.buffered
	for i, c := range slices.Backward(r.consumers) {
		var cancel bool
		switch settled := origins[origin{r, c}]; {
		case settled == 0 || i == 0 && r.KeepAttached:
		case r.stopped || c.retiring:
			cancel = true
		case settled < c.prefetch: // it has other deliveries, or some may be on their way
		case r.Queue.MayBeSingleActive(): // it would lose its turn
		case r.Window == 0 || c.priority > 0:
			cancel = true
		case c.priority == 0: // a smaller one takes its place, or a later one has
			cancel = c.prefetch > 4*max(r.wanted, 1) || slices.ContainsFunc(r.consumers[i+1:], (*consumer).isPrimary)
		default:
			cancel = ahead > r.limitLocked() || ahead-c.prefetch >= 2*r.wanted-1
		}
		if cancel {
			surplus, ahead = append(surplus, c), ahead-c.prefetch
		}
	}
	for _, c := range surplus {
		c.detachLocked()
	}
	return surplus
}

func (c *consumer) isPrimary() bool { return c.priority >= 0 && !c.retiring }

func (c *consumer) detachLocked() {
	c.cancelled = true
	c.receiver.consumers = slices.DeleteFunc(c.receiver.consumers, func(other *consumer) bool { return other == c })
}

// fetchCallLocked makes a request that asks for messages.
func (r *Receiver) fetchCallLocked(request func() error) error {
	if r.ch.IsClosed() { // over something else
		return amqp.ErrClosed
	}
	defer r.ch.pacer.answered(r.Queue.Name, time.Now())
	err := r.ch.amqp.Explain(request())
	if avoidable := r.Queue.NoteRefusal(err); !avoidable && errors.Is(err, driver.ErrSecurity) && r.Forbidden != nil {
		r.Forbidden(err)
	}
	return err
}

// Get asks for one message, and reports whether the queue had one. It would overtake
// those on their way to an AMQP consumer, so it does nothing unless all are full.
func (r *Receiver) Get() (empty bool, err error) {
	var d amqp.Delivery
	found := false
	err = r.ch.call(func() error {
		if r.State().Free > 0 {
			return nil
		}
		return r.fetchCallLocked(func() (err error) {
			d, found, err = r.ch.amqp.Get(r.Queue.Name, false)
			empty = !found
			return err
		})
	})
	if !found {
		return empty, err
	}
	r.ch.arrive(&d, origin{receiver: r})
	return false, r.ch.awaitArrival(d.DeliveryTag)
}

// Consume attaches a further AMQP consumer, unless a settlement has changed the
// state since the caller saw it, if it did.
func (r *Receiver) Consume(seen *State, prefetch, priority int) error {
	return r.ch.call(func() error {
		if seen != nil && r.State().Settlements != seen.Settlements {
			return nil
		}
		return r.consumeCallLocked(prefetch, priority)
	})
}

// MaxPrefetch is the largest prefetch that AMQP can state.
const MaxPrefetch = 1<<16 - 1

// KeepOneConsumer has every AMQP consumer but the first primary one cancelled with its next settlement.
func (r *Receiver) KeepOneConsumer() {
	r.ch.mu.Lock()
	defer r.ch.mu.Unlock()
	first := slices.IndexFunc(r.consumers, (*consumer).isPrimary)
	for i, c := range r.consumers {
		c.retiring = i != first
	}
}

// Grow adds n to the prefetch of a quorum queue's primary AMQP consumer, if all are full. Attached
// again under its tag, it is the same consumer to the queue, and keeps its deliveries in their order.
func (r *Receiver) Grow(n int) error {
	return r.ch.call(func() error {
		r.ch.mu.Lock()
		i := slices.IndexFunc(r.consumers, (*consumer).isPrimary)
		if i < 0 || r.freeLocked() > 0 {
			r.ch.mu.Unlock()
			return nil
		}
		c := r.consumers[i]
		c.priority = 0
		prefetch := min(c.prefetch+n, MaxPrefetch)
		c.detachLocked()
		r.ch.mu.Unlock()
		if err := r.ch.cancelCallLocked(c); err != nil {
			return err
		}
		r.ch.cancelled = nil
		return c.attachCallLocked(prefetch)
	})
}

func (r *Receiver) consumeCallLocked(prefetch, priority int) error {
	r.ch.started++
	c := &consumer{receiver: r, tag: "polyjms-" + strconv.Itoa(r.ch.started), priority: priority}
	return c.attachCallLocked(min(prefetch, MaxPrefetch))
}

func (c *consumer) attachCallLocked(prefetch int) error {
	r, ch := c.receiver, c.receiver.ch
	if prefetch != ch.prefetch {
		if err := ch.amqp.Qos(prefetch, 0, false); err != nil {
			return err
		}
		ch.prefetch = prefetch
	}
	var deliveries <-chan amqp.Delivery
	err := r.fetchCallLocked(func() (err error) {
		deliveries, err = ch.amqp.Consume(r.Queue.Name, c.tag, false, false, false, false, amqp.Table{"x-priority": int32(c.priority)})
		return err
	})
	if err != nil {
		return err
	}
	done := make(chan struct{})
	ch.mu.Lock()
	c.prefetch, c.cancelled, c.done = prefetch, false, done
	r.consumers = append(r.consumers, c)
	ch.mu.Unlock()
	if !ch.client.Go(func() { c.forward(deliveries, done) }) {
		close(done)
	}
	return nil
}

// forward is the goroutine of an AMQP consumer.
func (c *consumer) forward(deliveries <-chan amqp.Delivery, done chan<- struct{}) {
	r := c.receiver
	for d := range deliveries {
		r.ch.arrive(&d, origin{r, c})
	}
	r.ch.mu.Lock()
	unasked := !c.cancelled
	c.detachLocked()
	r.ch.mu.Unlock()
	close(done)
	if unasked && !r.ch.IsClosed() {
		r.fail(errCancelled)
	}
}

// cancelCallLocked returns when the last delivery of c has been forwarded.
func (ch *Channel) cancelCallLocked(c *consumer) error {
	defer ch.pacer.answered(c.receiver.Queue.Name, time.Now())
	if err := ch.amqp.Cancel(c.tag, false); err != nil {
		return err
	}
	<-c.done
	ch.cancelled = append(ch.cancelled, c)
	return nil
}

// reattachCallLocked attaches again, under their old tags, the consumers that this call has
// cancelled and left with deliveries. A quorum queue then counts those against the new
// prefetch, so it sends no more, and takes them back if this node dies. One with a single
// active consumer does that in any case, as does a classic queue.
func (ch *Channel) reattachCallLocked() {
	for _, c := range ch.cancelled {
		r := c.receiver
		ch.mu.Lock()
		unsettled, ended := c.unsettled, r.closed || r.failed
		ch.mu.Unlock()
		if unsettled > 0 && !ended && r.Queue.Type == topology.Quorum && !r.Queue.SingleActive() {
			_ = c.attachCallLocked(unsettled) // this fails only with the channel, which returns them too
		}
	}
}

// cancelPickedCallLocked ends the AMQP consumers that pick selects, which is called with the
// channel's mu held. It returns the tag of their last delivery, or zero.
func (r *Receiver) cancelPickedCallLocked(pick func(i int, c *consumer) bool) (last uint64, err error) {
	var picked []*consumer
	r.ch.mu.Lock()
	open := false
	for i, c := range slices.Clone(r.consumers) {
		if pick(i, c) {
			picked, open = append(picked, c), open || c.unsettled < c.prefetch
			c.detachLocked()
		}
	}
	failed := r.failed
	r.ch.mu.Unlock()
	if open && !failed && r.Queue.MayBeQuorum() {
		// It would take back, as redelivered, what is on its way at the cancellation.
		if _, err := r.countCallLocked(); err != nil {
			return 0, err
		}
	}
	for _, c := range picked {
		if err := r.ch.cancelCallLocked(c); err != nil {
			return 0, err
		}
		last = max(last, c.lastTag)
	}
	return last, nil
}

// callAndAwait makes a call that gives a delivery tag, and returns when that delivery has arrived.
func (r *Receiver) callAndAwait(call func() (uint64, error)) error {
	var last uint64
	err := r.ch.call(func() (err error) {
		last, err = call()
		return err
	})
	if err != nil || last == 0 {
		return err
	}
	return r.ch.awaitArrival(last)
}

// cancel is cancelPickedCallLocked as a call, which returns when the last deliveries have arrived.
func (r *Receiver) cancel(pick func(i int, c *consumer) bool) error {
	return r.callAndAwait(func() (uint64, error) { return r.cancelPickedCallLocked(pick) })
}

// Stop has the broker send nothing more, except to a consumer that is kept attached.
//
// An AMQP consumer that is full is cancelled only with its next settlement. One that
// is not has to go now, and so does one that such a settlement leaves with deliveries:
// a closed JMS consumer would otherwise take messages until its session settles.
func (r *Receiver) Stop() error {
	r.ch.mu.Lock()
	r.stopped = true
	r.ch.mu.Unlock()
	return r.cancel(func(i int, c *consumer) bool { return c.unsettled < c.prefetch && (i > 0 || !r.KeepAttached) })
}

// Replace swaps the full AMQP consumers for a new one, as Consume would add it. It is for a queue
// with a single active consumer, which would send nothing to a second one, and refuses
// basic.get. There is no other way for a transaction to outgrow the prefetch there. With
// cancelOnly it starts no new one: the caller then finds none attached, and does that.
//
// It is one call, so that no settlement refills an old consumer. The queue would take back
// what was on its way at the cancellation, and the new consumer would get later messages first.
func (r *Receiver) Replace(seen State, prefetch, priority int, cancelOnly bool) error {
	return r.callAndAwait(func() (uint64, error) {
		r.ch.mu.Lock()
		old, settled := slices.Clone(r.consumers), r.settlements != seen.Settlements
		r.ch.mu.Unlock()
		if len(old) == 0 || settled {
			return 0, nil
		}
		if !cancelOnly {
			if err := r.consumeCallLocked(prefetch, priority); err != nil {
				return 0, err
			}
		}
		return r.cancelPickedCallLocked(func(_ int, c *consumer) bool { return slices.Contains(old, c) })
	})
}

// Length gives the number of messages in the queue that no consumer has, or zero if the
// user may not ask. What the queue had sent before has reached the client library by then.
func (r *Receiver) Length() (n int, err error) {
	n, _, err = r.Count()
	return n, err
}

// Count is Length that also gives the number of the queue's AMQP consumers.
func (r *Receiver) Count() (messages, consumers int, err error) {
	var state amqp.Queue
	err = r.ch.call(func() (err error) {
		state, err = r.countCallLocked()
		return err
	})
	return state.Messages, state.Consumers, err
}

func (r *Receiver) countCallLocked() (state amqp.Queue, err error) {
	if r.Queue.Countable {
		if state, err = r.ch.amqp.QueueDeclarePassive(r.Queue.Name, false, false, false, false, nil); err != nil {
			return state, err
		}
	}
	// The broker's channel answers before it passes on what the queue has sent meanwhile.
	if r.ch.held > 0 { // Any request will do, and this one changes nothing.
		return state, r.ch.amqp.Qos(r.ch.prefetch, 0, false)
	}
	return state, r.ch.amqp.TxCommit()
}

// MaxReturns is how many deliveries of one AMQP consumer can go back in one settlement.
// A consumer with a larger prefetch would not be cancelled with their return.
func (r *Receiver) MaxReturns() int {
	if r.Queue.MayBeQuorum() {
		return r.ch.maxQuorumReturns()
	}
	return math.MaxInt
}

// Settle gives tags one outcome.
func (r *Receiver) Settle(o driver.Outcome, tags []uint64) error {
	return r.ch.QueueSettlement(o, tags)()
}

// Close cancels the AMQP consumers, and returns what is unsettled to the queue.
func (r *Receiver) Close() {
	ch := r.ch
	ch.mu.Lock()
	r.closed = true
	endChannel := r.ReturnTogether && (r.unsettled > 0 || len(ch.receivers) == 1)
	ch.mu.Unlock()
	if endChannel { // After a cancellation, the queue would count no consumer before it had the messages back.
		_ = ch.Close()
		return
	}
	err := r.cancel(func(int, *consumer) bool { return true })
	var tags []uint64
	ch.mu.Lock()
	delete(ch.receivers, r)
	for tag, from := range ch.unsettled {
		if from.receiver == r {
			tags = append(tags, tag)
		}
	}
	ch.mu.Unlock()
	slices.Sort(tags)
	if r.ReturnTogether && len(tags) > 0 {
		_ = ch.Close()
	} else if err == nil {
		_ = r.Settle(driver.Released, tags) // this fails only with the channel, which returns them too
	}
}
