package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/codec"
	"github.com/polyjms/polyjms/jms/driver"
)

var errCancelled = fmt.Errorf("%w: RabbitMQ has cancelled the consumer, as its queue was deleted or lost", driver.ErrInvalidDestination)

// A consumer implements [driver.Consumer]. One goroutine, running pump, fetches
// its messages and hands them over as far as the credit goes.
type consumer struct {
	session *session
	lane    numbered
	queue   *queue
	src     driver.Source
	leave   func() error // ends its part in a subscription; nil on a queue

	wake     chan struct{}
	requests chan func() error // for the pump
	ended    chan struct{}     // closed when the pump is to return
	stopped  chan struct{}     // closed when it has
	failed   atomic.Bool
	settling atomic.Bool // set whenever one of its deliveries is settled
	returned atomic.Bool // set whenever one goes back to the queue

	mu     sync.Mutex // guards the fields below, and is held while the sink is called
	sink   driver.Sink
	credit int
	halted bool  // whether the credit was cancelled, rather than used up
	err    error // why ended was closed

	// Only the pump uses these.
	fetcher  fetcher
	held     []driver.Delivery // fetched and not yet handed over
	unwanted []uint64          // fetched from a subscription that does not select them
	staleBy  time.Time         // if not zero, a stop has left held to be given back by then
}

// A fetcher is a way to get a consumer's messages out of its queue. Only the
// pump calls it, and it adds what it gets to the consumer's held deliveries.
type fetcher interface {
	// step moves towards having want more messages. It returns when it should
	// be called again at the latest: never if negative.
	step(want int) (time.Duration, error)
	// arrivals is where messages come in between steps, or nil.
	arrivals() <-chan amqp.Delivery
	// arrived takes one of them.
	arrived(d *amqp.Delivery)
	// drain fetches what the queue has now, as far as there is credit.
	drain() error
	// pause fetches nothing more until the next step that wants something.
	pause() error
	// close leaves no AMQP consumer behind.
	close() error
}

const never time.Duration = -1

func (s *session) Subscribe(ctx context.Context, src driver.Source, sink driver.Sink) (driver.Consumer, error) {
	if err := s.conn.takeRefusal(src); err != nil {
		return nil, err
	}
	c, err := await(ctx, s.conn,
		func() (*consumer, error) { return s.subscribe(src) },
		func(c *consumer) { _ = c.close() })
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sink = sink; c.err != nil {
		s.conn.spawn(func() { _ = c.close() })
		return nil, c.err
	}
	return c, nil
}

func (s *session) subscribe(src driver.Source) (_ *consumer, err error) {
	c := &consumer{
		session: s, src: src,
		wake: make(chan struct{}, 1), requests: make(chan func() error),
		ended: make(chan struct{}), stopped: make(chan struct{}),
	}
	if s.transacted {
		c.lane, err = s.sharedLane()
	} else {
		c.lane, err = s.openLane(readingRole(src.Destination))
	}
	if err != nil {
		return nil, err
	}
	selects := src.Match != nil && !src.Destination.Topic
	if src.Destination.Topic {
		c.queue, c.leave, err = s.conn.subscribe(src, c.lane.ch.link)
	} else {
		c.queue, err = s.conn.openQueue(src.Destination, selects)
	}
	if err == nil {
		if c.fetcher = newWindow(c); selects {
			c.fetcher = newScanner(c)
		}
		err = c.lane.attach(c)
	}
	if err == nil && !s.conn.spawn(c.pump) {
		err = s.conn.Err()
	}
	if err != nil {
		_ = c.release()
		return nil, err
	}
	return c, nil
}

func (c *consumer) Grant(n int) {
	c.mu.Lock()
	if c.err == nil {
		c.credit, c.halted = c.credit+n, false
	}
	c.mu.Unlock()
	signal(c.wake)
}

func (c *consumer) Drain(ctx context.Context) error {
	abandoned := false // guarded by mu; a drain that ends late must not cancel later credit
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		abandoned, c.credit, c.halted = true, 0, true
		signal(c.wake)
	}()
	return c.ask(ctx, func() error {
		if err := c.refresh(); err != nil {
			return err
		}
		if err := c.fetcher.drain(); err != nil {
			return err
		}
		c.handOver()
		c.mu.Lock()
		defer c.mu.Unlock()
		if !abandoned {
			c.credit, c.halted = 0, true
		}
		return nil
	})
}

func (c *consumer) Stop(ctx context.Context) error {
	c.mu.Lock()
	c.credit, c.halted = 0, true
	c.mu.Unlock()
	signal(c.wake)
	err := c.ask(ctx, func() error {
		if err := c.fetcher.pause(); err != nil {
			return err
		}
		// A quorum queue would put what goes back now ahead of the earlier
		// deliveries that usually follow at once, so those get a moment's start.
		// A pinned consumer would only be sent the messages again.
		const start = 100 * time.Millisecond
		if c.queue.pinned() || c.queue.quorum && len(c.lane.heldBy(c)) > len(c.held)+len(c.unwanted) {
			if c.staleBy.IsZero() {
				c.returned.Store(false)
			}
			c.staleBy = time.Now().Add(start)
			return nil
		}
		return c.giveBack()
	})
	if c.failed.Load() && !errors.Is(err, driver.ErrConnectionLost) {
		return nil // it is as stopped as can be
	}
	return err
}

// ask has the pump run f.
func (c *consumer) ask(ctx context.Context, f func() error) error {
	done := make(chan error, 1)
	request := func() error {
		err := f()
		if err != nil {
			c.fail(err)
		}
		done <- err
		return err
	}
	select {
	case c.requests <- request:
	case <-c.ended:
		return c.err
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *consumer) Close(ctx context.Context) error {
	c.end(errClosed, false)
	return c.session.conn.finish(ctx, c.close)
}

func (c *consumer) close() error {
	c.end(errClosed, false)
	<-c.stopped
	if err := c.fetcher.close(); err == nil {
		_ = c.lane.do(func() error { return c.lane.settle(driver.Released, c.lane.heldBy(c)) })
	}
	return c.release()
}

// release gives up the lane and the subscription.
func (c *consumer) release() (err error) {
	c.lane.detach(c)
	if !c.session.transacted {
		err = c.session.closeLane(c.lane)
	}
	if c.leave != nil && err == nil {
		err = c.leave()
	}
	return err
}

// fail ends the consumer and revokes its deliveries.
func (c *consumer) fail(err error) { c.end(err, true) }

func (c *consumer) end(err error, failed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return
	}
	c.err, c.credit = err, 0
	c.failed.Store(failed)
	close(c.ended)
	if failed && c.sink != nil && c.session.conn.Err() == nil {
		c.sink.Fail(err)
	}
}

func (c *consumer) pump() {
	defer close(c.stopped)
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		next, err := c.step()
		var due <-chan time.Time
		if next >= 0 {
			timer.Reset(next)
			due = timer.C
		}
		if err == nil {
			select {
			case d, open := <-c.fetcher.arrivals():
				err = c.collect(&d, open)
			case request := <-c.requests:
				err = request()
			case <-c.wake:
			case <-due:
			case <-c.ended:
				return
			}
		}
		if err != nil {
			c.fail(err)
			return
		}
	}
}

// collect takes an arrival and those right behind it.
func (c *consumer) collect(d *amqp.Delivery, open bool) error {
	const most = 64
	for n := 0; open; n++ {
		if c.fetcher.arrived(d); n == most {
			return nil
		}
		select {
		case *d, open = <-c.fetcher.arrivals():
		default:
			return nil
		}
	}
	return c.lane.whyCancelled()
}

func (c *consumer) step() (next time.Duration, err error) {
	credit, halted := c.demand()
	if !c.staleBy.IsZero() {
		switch left := time.Until(c.staleBy); {
		case credit == 0 && c.queue.pinned():
			return never, nil
		case credit == 0 && left > 0:
			return left, nil
		}
		if err := c.refresh(); err != nil {
			return never, err
		}
	}
	if halted {
		next, err = never, c.fetcher.pause()
	} else {
		next, err = c.fetcher.step(credit - len(c.held))
	}
	if err != nil {
		return never, err
	}
	c.handOver()
	if len(c.unwanted) > 0 {
		return 0, c.discard()
	}
	return next, nil
}

func (c *consumer) demand() (credit int, halted bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.credit, c.halted
}

// want gives how many more messages the credit allows to be fetched.
func (c *consumer) want() int {
	credit, _ := c.demand()
	return credit - len(c.held)
}

// fetch runs a job that asks the broker for messages.
func (c *consumer) fetch(run func() error) error {
	return c.lane.do(func() error {
		err := c.lane.ch.explain(run())
		c.session.conn.noteRefusal(c.src, err) // before the failure is told
		return err
	})
}

// decode enters d in the lane's ledger and maps it.
func (c *consumer) decode(d *amqp.Delivery, f *flow) driver.Delivery {
	c.lane.enter(d.DeliveryTag, holding{consumer: c, flow: f, quorum: c.queue.quorum})
	delivery := codec.Decode(d, c.src.Destination, time.Now().UnixMilli())
	delivery.Tag = driver.Tag(c.lane.number<<laneShift | d.DeliveryTag)
	return delivery
}

func (c *consumer) handOver() {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := min(c.credit, len(c.held))
	c.credit -= n
	for i := range n {
		c.sink.Deliver(c.held[i])
		c.held[i] = driver.Delivery{}
	}
	if n == len(c.held) {
		c.held = c.held[:0]
	} else {
		c.held = c.held[n:]
	}
}

// discard acknowledges the messages that the subscription does not select.
func (c *consumer) discard() error {
	tags := c.unwanted
	if c.unwanted = nil; len(tags) == 0 {
		return nil
	}
	return c.lane.do(func() error { return c.lane.settle(driver.Accepted, tags) })
}

func (c *consumer) giveBack() error {
	tags := make([]uint64, len(c.held))
	for i, d := range c.held {
		tags[i] = uint64(d.Tag) & tagMask
	}
	if c.held = nil; len(tags) == 0 {
		return nil
	}
	return c.lane.do(func() error { return c.lane.settle(driver.Released, tags) })
}

// refresh gives back what a stop left, which may belong behind messages that
// have gone back since. If none has, a pinned consumer keeps it: it would only
// get it again, one step nearer to the queue's delivery limit.
func (c *consumer) refresh() error {
	if c.staleBy.IsZero() {
		return nil
	}
	c.staleBy = time.Time{}
	if c.queue.pinned() && !c.returned.Load() {
		return nil
	}
	if err := c.awaitStragglers(func() bool { return true }); err != nil {
		return err
	}
	return c.giveBack()
}

// awaitStragglers collects what the broker has sent to an open flow by now, for
// as long as more is true. Only cancelling the flow would tell exactly when
// that is all, so it waits for a round trip and a short silence.
func (c *consumer) awaitStragglers(more func() bool) error {
	const silence = 25 * time.Millisecond
	if c.fetcher.arrivals() == nil {
		return nil
	}
	if err := c.lane.do(func() error { return c.lane.sync(c.queue) }); err != nil {
		return err
	}
	for more() {
		select {
		case d, open := <-c.fetcher.arrivals():
			if err := c.collect(&d, open); err != nil {
				return err
			}
		case <-time.After(silence):
			return nil
		}
	}
	return nil
}
