package kafka

import (
	"context"
	"iter"

	"github.com/polyjms/polyjms/jms/driver"
)

func (c *conn) Browse(ctx context.Context, src driver.Source) iter.Seq2[driver.Delivery, error] {
	return func(yield func(driver.Delivery, error) bool) {
		t, err := c.find(ctx, src.Destination)
		switch {
		case err != nil:
		case t.native:
			c.browseNative(ctx, src)(yield)
		default:
			err = c.browseManaged(ctx, src, t, func(d driver.Delivery) bool { return yield(d, nil) })
		}
		if err != nil {
			yield(driver.Delivery{}, err)
		}
	}
}

func (c *conn) browseManaged(ctx context.Context, src driver.Source, t *target, yield func(driver.Delivery) bool) error {
	log, err := c.openLog(ctx, src.Destination, t)
	if err != nil {
		return err
	}
	defer func() { _ = c.logs.release(ctx, log) }() // a browser holds nothing to give back
	return log.Browse(ctx, src, yield)
}
