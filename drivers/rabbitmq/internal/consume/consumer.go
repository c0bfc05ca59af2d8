// Package consume implements JMS consumers and browsers: it decides when and how to ask
// a queue for messages, and hands them over as far as the credit goes.
package consume

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/amqpconn"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/codec"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/settle"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/topology"
	"github.com/polyjms/polyjms/jms/driver"
)

var errClosed = errors.New("the consumer was closed")

// Config describes a [Consumer].
type Config struct {
	Client   *amqpconn.Client
	Topology *topology.Topology
	Channel  *settle.Channel
	Queue    *topology.Queue
	Source   driver.Source

	TagBase   driver.Tag   // added to each delivery tag
	Forbidden func(error)  // see [settle.Options]
	Release   func() error // called at the end of Close
}

// A fetcher is a way to get a consumer's messages out of its queue. Only the consumer's
// goroutine calls it, and it adds what it gets to the consumer's buffer.
type fetcher interface {
	// collect takes the deliveries that have arrived.
	collect() error
	// fetch moves towards using the credit. It returns when it should be called
	// again at the latest.
	fetch() (time.Duration, error)
	// drain hands over a message, if the queue has one now.
	drain() error
}

const never time.Duration = -1

// holdInterval is the time between two calls of [settle.Receiver.Hold]. It is timed, since the broker
// neither tells its consumer timeout nor warns of it. Twice this has to be well under any such timeout.
const holdInterval = 500 * time.Millisecond

// A Consumer implements [driver.Consumer]. One goroutine fetches its messages and hands them over.
type Consumer struct {
	Config
	receiver *settle.Receiver
	standby  *standby          // the fetcher, with group order; else nil
	requests chan func() error // for the goroutine
	ended    chan struct{}     // closed when the goroutine is to return
	returned chan struct{}     // closed when it has

	mu      sync.Mutex // guards the fields below, and is held while the sink is called
	sink    driver.Sink
	credit  int
	running bool  // whether credit has been granted since the start or the last Stop
	err     error // why ended was closed

	// Only the goroutine uses these.
	fetcher     fetcher
	buffer      []driver.Delivery // fetched and not yet handed over
	bufferBytes int
	handedOver  int
	holding     bool // whether the buffer is not yet in order: see [sequencer]
}

// Start returns a Consumer with no credit. It needs [Consumer.SetSink] before any is granted.
func Start(config Config) (_ *Consumer, err error) {
	c := &Consumer{Config: config, requests: make(chan func() error), ended: make(chan struct{}), returned: make(chan struct{})}
	q, o := c.Queue, settle.Options{Queue: c.Queue, Failed: c.end, Forbidden: c.Forbidden}
	if !Selects(c.Source) {
		o.Window = c.Source.Window
		if c.Source.Room != nil {
			o.Budget = max(c.Source.Room(), 1)
		}
		o.ReturnTogether = c.Source.GroupOrder
		// With a window, only closing stops a consumer, and it need not keep its turn then.
		o.KeepAttached = o.ReturnTogether || q.MayAutoDelete() || o.Window == 0 && (q.Expires() || q.MayBeSingleActive())
	}
	if c.receiver, err = c.Channel.NewReceiver(o); err != nil {
		return nil, err
	}
	switch {
	case Selects(c.Source):
		c.fetcher = newSelector(c)
	case c.Source.GroupOrder:
		c.standby = newStandby(&prefetcher{Consumer: c})
		c.fetcher = c.standby
	default:
		c.fetcher = &prefetcher{Consumer: c}
	}
	if !c.Client.Go(c.run) {
		return nil, c.Client.Err()
	}
	return c, nil
}

// Selects reports whether a consumer of src leaves some messages in its queue.
func Selects(src driver.Source) bool { return src.Match != nil && !src.Destination.Topic }

// SetSink names the sink. It fails if the consumer has already ended.
func (c *Consumer) SetSink(sink driver.Sink) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sink = sink
	return c.err
}

// Grant implements [driver.Consumer].
func (c *Consumer) Grant(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil && n > 0 {
		c.credit, c.running = c.credit+n, true
		c.receiver.SetWanted(c.credit)
	}
	amqpconn.Signal(c.receiver.Wake)
}

// Drain implements [driver.Consumer].
func (c *Consumer) Drain(ctx context.Context) error {
	defer c.cancelCredit(false)
	return c.request(ctx, c.fetcher.drain)
}

// Stop implements [driver.Consumer].
func (c *Consumer) Stop(ctx context.Context) error {
	c.cancelCredit(true)
	err := c.request(ctx, func() error {
		if err := c.receiver.Stop(); err != nil {
			return err
		}
		err := c.fetcher.collect()
		c.mu.Lock()
		defer c.mu.Unlock()
		// These go back with those that jms holds, and so in order. A consumer that
		// stays attached would only be sent them again.
		if c.err == nil && !c.receiver.KeepAttached {
			c.deliverLocked(len(c.buffer))
		}
		return err
	})
	if ctx.Err() == nil && !errors.Is(err, driver.ErrConnectionLost) {
		return nil // a consumer that has failed is as stopped as can be
	}
	return err
}

func (c *Consumer) cancelCredit(stop bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.credit, c.running = 0, c.running && !stop
}

// Close implements [driver.Consumer].
func (c *Consumer) Close(ctx context.Context) error {
	c.end(errClosed)
	return c.Client.RunAlways(ctx, func() error {
		<-c.returned
		c.receiver.Close()
		if c.standby != nil {
			c.standby.close()
		}
		return c.Release()
	})
}

// end ends the consumer if err is not nil, and revokes its deliveries unless it is being closed.
func (c *Consumer) end(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil || c.err != nil {
		return
	}
	c.err, c.credit = err, 0
	close(c.ended)
	if !errors.Is(err, errClosed) && c.sink != nil && c.Client.Err() == nil {
		c.sink.Fail(err)
	}
}

// request has the goroutine run f, whose failure ends the consumer.
func (c *Consumer) request(ctx context.Context, f func() error) error {
	done := make(chan error, 1)
	select {
	case c.requests <- func() error { err := f(); c.end(err); done <- err; return err }:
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

// run is the consumer's goroutine. It alone calls the methods below.
func (c *Consumer) run() {
	defer close(c.returned)
	var holdDue <-chan time.Time
	if c.Source.Waiting != nil && c.Queue.MayCountReturns() {
		ticker := time.NewTicker(holdInterval)
		defer ticker.Stop()
		holdDue = ticker.C
	}
	var err error
	for err == nil {
		err = c.step(holdDue)
	}
	c.end(err)
}

// step hands over and fetches what it can, and then waits for a reason to do so again.
func (c *Consumer) step(holdDue <-chan time.Time) error {
	if err := c.fetcher.collect(); err != nil {
		return err
	}
	c.handOver()
	next, err := c.fetcher.fetch()
	if err != nil {
		return err
	}
	var due <-chan time.Time
	if next >= 0 {
		due = time.After(next)
	}
	select {
	case request := <-c.requests:
		return request()
	case <-c.ended:
		return c.err
	case <-holdDue:
		return c.receiver.Hold(c.Source.Waiting)
	case <-c.receiver.Wake:
	case <-due:
	}
	return nil
}

// usableCredit gives the credit, which is of no use while the buffer takes all the room,
// and whether the consumer is running.
func (c *Consumer) usableCredit() (credit int, running bool) {
	c.mu.Lock()
	credit, running = c.credit, c.running
	c.mu.Unlock()
	if credit > 0 && c.room() <= c.bufferBytes {
		credit = 0
	}
	return credit, running
}

// room gives the bytes that jms takes now.
func (c *Consumer) room() int {
	if c.Source.Room == nil {
		return math.MaxInt
	}
	return c.Source.Room()
}

// decode maps a delivery, and leaves out a body that is over the limit.
func decode(client *amqpconn.Client, d *amqp.Delivery, from driver.Destination) driver.Delivery {
	size, limit := len(d.Body), client.MaxMessageSize
	if limit == 0 || size <= limit {
		return codec.Decode(d, from, time.Now().UnixMilli())
	}
	d.Body = nil
	delivery := codec.Decode(d, from, time.Now().UnixMilli())
	delivery.Message.Body = driver.Body{}
	delivery.Err = fmt.Errorf("%w: the body has %d bytes, and Limits.MessageSize is %d", driver.ErrTooLarge, size, limit)
	return delivery
}

// resolveReplyTo corrects the ReplyTo of m, which has been decoded from d, if only the
// broker can tell what it means.
func resolveReplyTo(t *topology.Topology, d *amqp.Delivery, m *driver.Message) {
	if codec.AmbiguousReplyTo(d) {
		m.ReplyTo = t.ReplyTo(m.ReplyTo.Name)
	}
}

// keep adds the mapped form of d to the buffer.
func (c *Consumer) keep(d *amqp.Delivery, mapped driver.Delivery) {
	resolveReplyTo(c.Topology, d, mapped.Message)
	mapped.Tag = c.TagBase + driver.Tag(d.DeliveryTag)
	mapped.Exclusive = true
	mapped.NearLimit = d.Redelivered && c.Queue.NearDeliveryLimit(mapped.Count-1)
	mapped.AtLimit = d.Redelivered && c.Queue.AtDeliveryLimit(codec.CountedReturns(d))
	mapped.ReturnCounted = d.Redelivered && c.Queue.MayCountReturns()
	mapped.Keep = mapped.Keep || c.receiver.KeepAttached || c.Queue.MayCountReturns()
	c.buffer = append(c.buffer, mapped)
	c.bufferBytes += mapped.Message.Size()
}

// handOver delivers as far as the credit and the room go.
func (c *Consumer) handOver() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.credit > 0 && len(c.buffer) > 0 && !c.holding {
		n := 0
		for room := c.room(); room > 0 && n < min(c.credit, len(c.buffer)); n++ {
			room -= c.buffer[n].Message.Size()
		}
		if n == 0 {
			return
		}
		c.credit -= n
		c.deliverLocked(n)
	}
}

// deliverLocked gives the sink the first n deliveries of the buffer.
func (c *Consumer) deliverLocked(n int) {
	if n == 0 {
		return
	}
	for _, d := range c.buffer[:n] {
		c.bufferBytes -= d.Message.Size()
	}
	c.handedOver += n
	c.receiver.PassedOn(n, c.bufferBytes)
	c.sink.Deliver(c.buffer[:n]...)
	c.buffer = slices.Delete(c.buffer, 0, n)
}
