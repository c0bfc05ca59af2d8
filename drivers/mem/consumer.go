package mem

import (
	"context"
	"maps"
	"slices"

	"github.com/polyjms/polyjms/jms/driver"
)

// The broker's mutex guards a consumer.
type consumer struct {
	session      *session
	sink         driver.Sink
	queue        *queue
	subscription *subscription              // nil on a queue
	match        func(*driver.Message) bool // a subscription filters as it collects
	credit       int
	taken        []driver.Delivery // and not yet with the sink
}

func (c *consumer) Grant(n int) {
	b := c.session.conn.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	c.credit += n
	c.pull()
}

func (c *consumer) Drain(ctx context.Context) error {
	return c.session.conn.call(ctx, func() error {
		c.queue.ripen()
		c.credit = 0
		return nil
	})
}

func (c *consumer) Stop(ctx context.Context) error {
	return c.session.conn.call(ctx, func() error {
		c.credit = 0
		return nil
	})
}

func (c *consumer) Close(ctx context.Context) error {
	return c.session.conn.call(ctx, func() error {
		c.end()
		return nil
	})
}

func (c *consumer) ready() bool { return c.credit > 0 && c.session.conn.reachable() }

// pull takes waiting messages, as far as the credit goes.
func (c *consumer) pull() {
	if !c.ready() {
		return
	}
	for e := range c.queue.matching(c.match) {
		c.queue.remove(e)
		if c.take(e); c.credit == 0 {
			break
		}
	}
	c.deliver()
}

func (c *consumer) take(e *entry) {
	s := c.session
	c.credit--
	s.lastTag++
	s.unsettled[s.lastTag] = e
	c.taken = append(c.taken, e.delivery(s.lastTag))
}

func (c *consumer) deliver() {
	if len(c.taken) > 0 {
		c.sink.Deliver(c.taken...)
		clear(c.taken)
		c.taken = c.taken[:0]
	}
}

func (c *consumer) end() {
	s, q := c.session, c.queue
	if _, open := s.consumers[c]; !open {
		return
	}
	delete(s.consumers, c)
	c.credit = 0
	q.consumers = slices.DeleteFunc(q.consumers, func(other *consumer) bool { return other == c })
	if sub := c.subscription; sub != nil && !sub.src.Durable && len(q.consumers) == 0 {
		s.conn.broker.drop(sub)
	}
}

// fail ends a consumer whose queue is deleted.
func (c *consumer) fail(err error) {
	c.end()
	maps.DeleteFunc(c.session.unsettled, func(_ driver.Tag, e *entry) bool { return e.queue == c.queue })
	c.sink.Fail(err)
}
