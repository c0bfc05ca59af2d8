package rabbitmq

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/codec"
	"github.com/polyjms/polyjms/jms/driver"
)

// A fetcher is a way to get a consumer's messages out of its queue. Only the
// pump calls it, and it adds what it gets to the consumer's held deliveries.
type fetcher interface {
	// step moves towards having want more messages. It returns when it should
	// be called again at the latest: never if negative.
	step(want int) (time.Duration, error)
	// arrivals is where messages come in between steps, or nil.
	arrivals() <-chan *amqp.Delivery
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

// pump is the goroutine of a consumer. It alone runs the methods in this file.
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
				err = c.collect(d, open)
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
	const most = 256
	for n := 0; open; n++ {
		if c.fetcher.arrived(d); n == most {
			return nil
		}
		select {
		case d, open = <-c.fetcher.arrivals():
		default:
			return nil
		}
	}
	return c.lane.whyCancelled()
}

func (c *consumer) step() (next time.Duration, err error) {
	credit, halted := c.demand()
	if c.stale {
		if credit == 0 {
			return never, nil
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
	c.lane.enter(d.DeliveryTag, holding{consumer: c, flow: f, queue: c.queue})
	delivery := codec.Decode(d, c.src.Destination, time.Now().UnixMilli())
	delivery.Tag = driver.Tag(c.lane.number<<laneShift | d.DeliveryTag)
	delivery.Exclusive = true
	return delivery
}

func (c *consumer) handOver() {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := min(c.credit, len(c.held))
	c.credit -= n
	c.deliver(n)
}

func (c *consumer) handOverAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.deliver(len(c.held))
	}
}

// deliver gives the sink the first n held deliveries. It needs c.mu.
func (c *consumer) deliver(n int) {
	if n == 0 {
		return
	}
	c.sink.Deliver(c.held[:n]...)
	clear(c.held[:n])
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

// refresh gives back what a pinned consumer kept through a stop, if messages have
// gone back since that belong before it. Otherwise the consumer would only get it
// again, one step nearer to the queue's delivery limit.
func (c *consumer) refresh() error {
	if !c.stale {
		return nil
	}
	if c.stale = false; !c.returned.Load() {
		return nil
	}
	if err := c.awaitStragglers(func() bool { return true }); err != nil {
		return err
	}
	return c.giveBack()
}

// awaitStragglers collects what the broker has sent to an open flow by now, for
// as long as more is true. A round trip through the queue brings that in, unless
// the queue is holding messages back for a busy channel, so a short silence follows.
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
			if err := c.collect(d, open); err != nil {
				return err
			}
		case <-time.After(silence):
			if len(c.fetcher.arrivals()) == 0 {
				return nil
			}
		}
	}
	return nil
}
