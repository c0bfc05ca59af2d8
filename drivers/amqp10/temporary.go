package amqp10

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/Azure/go-amqp"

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

// checkTemporary fails if d is a temporary queue on Artemis that has ended.
// Sending to it would make the broker create a lasting queue of that name.
//
// The only question that creates nothing is the lookup of a subscription, in
// whose name Artemis takes what follows "::" for the name of a queue.
func (c *conn) checkTemporary(ctx context.Context, d driver.Destination) error {
	if !d.Temporary || d.Topic || c.broker.classic || c.config.Clustered {
		return nil
	}
	if id := c.containerID; strings.Contains(id, "|") || strings.Contains(id, "::") || strings.ContainsAny(d.Name, `|.\`) {
		return nil // the broker would cut or escape the name, and find nothing
	}
	c.mu.Lock()
	own := c.temporaries[d] != nil
	c.mu.Unlock()
	if own {
		return nil
	}
	switch err := c.control.Probe(ctx, fmt.Sprint("temporary-", linkNumbers.Add(1), "::", d.Name)); {
	case err == nil:
	case hasCondition(err, amqp.ErrCondNotFound):
		return fmt.Errorf("%w: the temporary queue has ended (if it is on another node of a cluster, use the URL option clustered=true)", driver.ErrInvalidDestination)
	case ctx.Err() != nil || c.Err() != nil:
		return err
	}
	return nil // it exists, and was refused as it is no subscription
}
