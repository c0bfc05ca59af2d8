package amqp10

import (
	"context"
	"errors"
	"fmt"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/adapter"
	"github.com/polyjms/polyjms/drivers/amqp10/internal/codec"
	"github.com/polyjms/polyjms/jms/driver"
)

func (c *conn) CreateTemporary(ctx context.Context, want driver.Destination) (driver.Destination, error) {
	want.Temporary = true
	link, err := c.control.Sender(ctx, adapter.Target{Dynamic: true, Capabilities: []string{codec.Capability(want)}})
	if err != nil {
		return driver.Destination{}, classify(err)
	}
	if link.Address() == "" {
		c.inBackground(link.Close)
		return driver.Destination{}, errors.New("the broker gave the temporary destination no name")
	}
	d := c.broker.codec.Destination(link.Address(), want)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.temporaries[d] = link
	return d, nil
}

func (c *conn) deleteTemporary(ctx context.Context, d driver.Destination) error {
	c.mu.Lock()
	link := c.temporaries[d]
	delete(c.temporaries, d)
	c.mu.Unlock()
	if link == nil {
		return nil
	}
	// Artemis keeps a queue that has a consumer, and removes one only after answering its detach.
	if err := c.Ping(ctx); err != nil {
		c.inBackground(link.Close)
		return err
	}
	return classify(link.Close(ctx))
}

// withTemporaryQueue runs a trial on a session and a queue that both end with it.
func (c *conn) withTemporaryQueue(ctx context.Context, trial func(*session, driver.Destination) error) error {
	s, err := c.newSession(ctx)
	if err != nil {
		return err
	}
	queue, err := c.CreateTemporary(ctx, driver.Destination{})
	defer c.inBackground(func(ctx context.Context) error { return errors.Join(s.Close(ctx), c.deleteTemporary(ctx, queue)) })
	if err != nil {
		return err
	}
	return trial(s, queue)
}

// checkTemporary fails if d is a temporary queue on Artemis that has certainly ended.
// Sending to it would make the broker create a permanent queue of that name.
func (c *conn) checkTemporary(ctx context.Context, d driver.Destination) error {
	if checkable, err := c.canCheck(ctx, d); err != nil || !checkable {
		return err
	}
	if !c.replyQueues.hasEnded(d.Name) {
		if found, err := c.hasQueue(ctx, d.Name); err != nil || found {
			return err
		}
	}
	return fmt.Errorf("%w: the temporary queue has ended", driver.ErrInvalidDestination)
}

// canCheck reports whether d is another connection's temporary queue, and Artemis knows if it has ended.
//
// A node of a cluster knows only its own queues. So it is asked only about one that it
// named itself, and any other gets the message.
func (c *conn) canCheck(ctx context.Context, d driver.Destination) (bool, error) {
	if !d.Temporary || d.Topic || c.broker.classic || c.config.Clustered || !c.canLookUp(d.Name) {
		return false, nil
	}
	c.mu.Lock()
	own := c.temporaries[d] != nil
	c.mu.Unlock()
	if own {
		return false, nil
	}
	return c.generatedByBroker(ctx, d.Name)
}

// generatedByBroker reports whether this Artemis process made up a name. Its names for temporary
// queues and its transaction ids are time-based UUIDs, which end in the same clock sequence,
// drawn at its start, and the same hardware address.
func (c *conn) generatedByBroker(ctx context.Context, name string) (bool, error) {
	const uuidLength, timeLength = 36, 19
	if c.pinger.SampleID() == "" {
		if err := c.Ping(ctx); err != nil {
			return false, err
		}
	}
	id := c.pinger.SampleID()
	return len(id) == uuidLength && len(name) == uuidLength && id[timeLength:] == name[timeLength:], nil
}
