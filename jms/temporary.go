package jms

import (
	"context"
	"fmt"

	"github.com/polyjms/polyjms/jms/driver"
)

// NewTemporaryQueue makes a queue that ends, with its messages, when the
// connection closes. Anybody can send to it; only this connection can consume.
// After a lost connection it is made again, empty.
func (c *Conn) NewTemporaryQueue(ctx context.Context) (Destination, error) {
	d, err := c.newTemporary(ctx, temporaryQueue)
	return d, opError("create temporary queue", err)
}

// NewTemporaryTopic is [Conn.NewTemporaryQueue] for a topic.
func (c *Conn) NewTemporaryTopic(ctx context.Context) (Destination, error) {
	d, err := c.newTemporary(ctx, temporaryTopic)
	return d, opError("create temporary topic", err)
}

// A temporaryKind says what a temporary destination is for.
type temporaryKind int

const (
	temporaryQueue temporaryKind = iota
	temporaryTopic
	replyQueue // of [Conn.Request]
)

func (k temporaryKind) create(ctx context.Context, conn driver.Conn, want driver.Destination) (driver.Destination, error) {
	if creator, ok := conn.(driver.ReplyQueueCreator); ok && k == replyQueue {
		return creator.CreateReplyQueue(ctx, want)
	}
	return conn.CreateTemporary(ctx, want)
}

func (c *Conn) newTemporary(ctx context.Context, kind temporaryKind) (d Destination, err error) {
	err = c.withDriverConn(ctx, func(dc *driverConn) error {
		made, err := kind.create(ctx, dc.conn, driver.Destination{Name: c.newName("tmp."), Topic: kind == temporaryTopic, Temporary: true})
		if err != nil {
			return err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.driverConn != dc {
			return ErrConnectionLost
		}
		d = Destination{made}
		c.temporaries.add(made, kind, dc)
		return nil
	})
	return d, err
}

// DeleteTemporary ends a temporary destination of this connection. It fails
// with [ErrIllegalState] while the destination has a consumer.
func (c *Conn) DeleteTemporary(ctx context.Context, d Destination) error {
	return opErrorOn("delete", d, c.withDriverConn(ctx, func(dc *driverConn) error {
		t := c.temporaries.find(d.d)
		if t == nil {
			return errNotOwner
		}
		if c.sources.temporaryInUse(d) {
			return fmt.Errorf("%w: it has an open consumer, or messages that are not settled", ErrIllegalState)
		}
		if err := c.awaitTemporary(ctx, dc, t); err != nil {
			return err
		}
		if c.temporaries.removeIfMissing(t, dc) {
			c.wakeAll()
			return nil
		}
		if err := dc.conn.Delete(ctx, c.temporaries.brokerName(d.d)); err != nil {
			return err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.driverConn != dc {
			return ErrConnectionLost
		}
		c.temporaries.remove(t)
		return nil
	}))
}

var errNotOwner = fmt.Errorf("%w: it is not a live temporary destination of this connection", ErrInvalidDestination)

// restoreTemporary creates t again on dc, however many attempts that takes.
func (c *Conn) restoreTemporary(dc *driverConn, t *temporary) {
	c.keepRestoring(dc.ctx, dc, restoration{
		what: t.destination.describe(), outage: &t.outage,
		setDown: func(cause error) { c.setTemporaryDown(t, cause) },
		attempt: func(ctx context.Context) error {
			if !c.temporaries.missing(t.destination.d, dc) {
				return nil
			}
			made, err := t.kind.create(ctx, dc.conn, t.destination.d)
			if err != nil {
				return err
			}
			if c.temporaries.restored(t, dc, made) {
				c.wakeAll()
			} else if !dc.ended() {
				_ = dc.conn.Delete(ctx, made) // or else it ends with the connection
			}
			return nil
		},
	})
}

func (c *Conn) setTemporaryDown(t *temporary, cause error) {
	c.temporaries.setDown(t, cause)
	c.wakeAll()
}

// awaitTemporary waits until t is either up on dc, down or deleted.
func (c *Conn) awaitTemporary(ctx context.Context, dc *driverConn, t *temporary) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.changed.waitUntil(ctx, &c.mu, func() bool {
		return dc.ended() || !c.temporaries.missing(t.destination.d, dc) || t.outage.confirmed() != nil
	})
	if err != nil || dc.ended() {
		return withSentinel(ErrConnectionLost, err)
	}
	return nil
}
