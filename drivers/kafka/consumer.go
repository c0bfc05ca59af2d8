package kafka

import (
	"context"
	"errors"

	"github.com/polyjms/polyjms/internal/kafkawire"
	"github.com/polyjms/polyjms/jms/driver"
)

// A holder is the consumer of a managed or a native destination. It numbers its
// own deliveries and settles them; the session maps its tags onto those.
type holder interface {
	driver.Consumer

	// Settle starts to settle deliveries. The function that it returns, unless
	// that is nil, waits until the broker has applied the outcome; it may be
	// called more than once.
	Settle(ctx context.Context, o driver.Outcome, tags []driver.Tag) (wait func(context.Context) error, err error)

	// Prepare acknowledges deliveries within tx, which is aborted if it fails.
	// It revokes what it finds lost.
	Prepare(ctx context.Context, tx *kafkawire.Transactor, tags []driver.Tag) error

	// Finish follows every Prepare, once the transaction has ended. If the
	// outcome is in doubt the connection has ended, and committed is false.
	Finish(tags []driver.Tag, committed bool)
}

// A consumer is a [driver.Consumer], and the [driver.Sink] of its holder.
type consumer struct {
	holder
	session     *session
	destination driver.Destination
	serial      int
	sink        driver.Sink
	log         *sharedLog // nil if native
	member      string     // in the registry; empty without a named subscription

	tags map[driver.Tag]driver.Tag // the session's, by the holder's; guarded by the session's lock
}

func (s *session) Subscribe(ctx context.Context, src driver.Source, sink driver.Sink) (driver.Consumer, error) {
	t, err := s.conn.find(ctx, src.Destination)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.consumers++
	c := &consumer{session: s, destination: src.Destination, serial: s.consumers, sink: sink, tags: map[driver.Tag]driver.Tag{}}
	s.mu.Unlock()
	if err := c.open(ctx, src, t); err != nil {
		_ = c.release(ctx) // the first failure is the one to report
		return nil, err
	}
	return c, nil
}

func (c *consumer) open(ctx context.Context, src driver.Source, t *target) (err error) {
	conn := c.session.conn
	var sub *subscription
	var group string
	if src.Durable || src.Shared {
		if sub, c.member, err = conn.attach(ctx, src, t); err != nil {
			return err
		}
		group = sub.ID
	}
	if t.native {
		c.holder, err = conn.subscribeNative(ctx, src, sub, c)
		return err
	}
	if c.log, err = conn.openLog(ctx, src.Destination, t); err != nil {
		return err
	}
	c.holder, err = c.log.Subscribe(ctx, src, group, c)
	return err
}

func (c *consumer) Close(ctx context.Context) error {
	return errors.Join(c.holder.Close(ctx), c.release(ctx))
}

func (c *consumer) release(ctx context.Context) (err error) {
	conn := c.session.conn
	if c.member != "" {
		err = conn.detach(ctx, c.member)
	}
	if c.log != nil {
		err = errors.Join(err, conn.logs.release(ctx, c.log))
	}
	return err
}

func (c *consumer) Deliver(ds ...driver.Delivery) {
	s := c.session
	s.mu.Lock()
	for i, d := range ds {
		s.lastTag++
		s.held[s.lastTag], c.tags[d.Tag] = holding{c, d.Tag}, s.lastTag
		ds[i].Tag = s.lastTag
	}
	s.mu.Unlock()
	c.sink.Deliver(ds...)
}

func (c *consumer) Revoke(tags []driver.Tag) {
	if revoked := c.spend(tags); len(revoked) > 0 {
		c.sink.Revoke(revoked)
	}
}

func (c *consumer) Fail(err error) {
	s := c.session
	s.mu.Lock()
	for _, tag := range c.tags {
		delete(s.held, tag)
	}
	clear(c.tags)
	s.mu.Unlock()
	c.sink.Fail(err)
}

// spend forgets the holder's tags, and returns the session's for them.
func (c *consumer) spend(tags []driver.Tag) (spent []driver.Tag) {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, own := range tags {
		if tag, held := c.tags[own]; held {
			spent = append(spent, tag)
			delete(s.held, tag)
			delete(c.tags, own)
		}
	}
	return spent
}
