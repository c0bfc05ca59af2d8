package amqp10

import (
	"context"
	"iter"
	"sync"

	"github.com/polyjms/polyjms/jms/driver"
)

// browsePage is how many messages a browser fetches at a time.
const browsePage = 100

func (c *conn) Browse(ctx context.Context, src driver.Source) iter.Seq2[driver.Delivery, error] {
	return func(yield func(driver.Delivery, error) bool) {
		var page collector
		browser := &consumer{conn: c, source: src, sink: &page}
		if err := browser.open(ctx, c.control); err != nil {
			yield(driver.Delivery{}, err)
			return
		}
		defer func() { _ = browser.Close(ctx) }()
		for exhausted := false; !exhausted; {
			browser.Grant(browsePage)
			var err error
			if exhausted, err = browser.drain(ctx); err != nil {
				yield(driver.Delivery{}, classify(err))
				return
			}
			for _, d := range page.take() {
				if !yield(d, nil) {
					return
				}
			}
		}
	}
}

// A collector is a [driver.Sink] that keeps what it gets.
type collector struct {
	mu         sync.Mutex // guards deliveries
	deliveries []driver.Delivery
}

func (c *collector) Deliver(d driver.Delivery) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deliveries = append(c.deliveries, d)
}

func (c *collector) take() []driver.Delivery {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken := c.deliveries
	c.deliveries = nil
	return taken
}

// A failure shows in the next drain, and nothing is held that could be revoked.
func (*collector) Fail(error)          {}
func (*collector) Revoke([]driver.Tag) {}
