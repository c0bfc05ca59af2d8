package consume

import (
	"context"
	"iter"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/amqpconn"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/settle"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/topology"
	"github.com/polyjms/polyjms/jms/driver"
)

// A page ends at this many messages or bytes. A queue that fits one page is back
// with the broker before the application sees any of it.
const (
	pageMessages = 1000
	pageBytes    = 16 << 20
)

// A browser scans a queue on a channel of its own, a page at a time.
type browser struct {
	channel *settle.Channel

	mu sync.Mutex // guards the fields below, as an abandoned page may still be running at close
	scan
	found      []driver.Delivery
	foundBytes int
	takenBytes int
	closed     bool
}

// Browse is [driver.Conn.Browse].
func Browse(ctx context.Context, client *amqpconn.Client, t *topology.Topology, src driver.Source) iter.Seq2[driver.Delivery, error] {
	return func(yield func(driver.Delivery, error) bool) {
		b, err := amqpconn.Await(ctx, client, func() (*browser, error) { return openBrowser(client, t, src) }, func(b *browser) { _ = b.close() })
		if err != nil {
			yield(driver.Delivery{}, err)
			return
		}
		defer func() { _ = client.RunAlways(ctx, b.close) }()
		for {
			page, err := amqpconn.Await(ctx, client, func() ([]driver.Delivery, error) { return b.page(ctx) }, nil)
			if err != nil {
				yield(driver.Delivery{}, err)
			}
			if err != nil || len(page) == 0 {
				return
			}
			for _, d := range page {
				if !yield(d, nil) {
					return
				}
			}
		}
	}
}

func openBrowser(client *amqpconn.Client, t *topology.Topology, src driver.Source) (*browser, error) {
	q, err := t.Open(src.Destination, topology.Browse)
	if err != nil {
		return nil, err
	}
	b := new(browser)
	if b.channel, err = settle.Open(client, topology.ReadingRole(src.Destination), func() {}); err != nil {
		return nil, err
	}
	b.visit = func(d *amqp.Delivery, _ bool) bool {
		size := len(d.Body)
		b.takenBytes += size
		if mapped := decode(client, d, src.Destination); !b.closed && (src.Match == nil || src.Match(mapped.Message)) {
			resolveReplyTo(t, d, mapped.Message)
			b.found = append(b.found, mapped)
			b.foundBytes += size
		}
		return false
	}
	b.receiver, err = b.channel.NewReceiver(settle.Options{Queue: q})
	return b, err
}

// page gives the next messages, and none at the end.
func (b *browser) page(ctx context.Context) ([]driver.Delivery, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.receiver.Queue.LockScan()()
	b.found, b.foundBytes = nil, 0
	for !b.closed && !b.done && len(b.found) < pageMessages && b.foundBytes < pageBytes {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := b.nextBatchLocked(); err != nil {
			return nil, err
		}
	}
	if b.done {
		return b.found, b.giveBack()
	}
	return b.found, nil
}

// nextBatchLocked takes at most a page of messages of the size seen so far.
func (b *browser) nextBatchLocked() error {
	return b.next(max(1, min(settle.FixedLimit, pageBytes/(1+b.takenBytes/(1+b.taken)), 8*(1+b.taken))))
}

func (b *browser) close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	defer func() { _ = b.channel.Close() }() // all that was taken goes back in any case
	for !b.mayEnd() {
		if err := b.nextBatchLocked(); err != nil {
			return err
		}
	}
	return b.giveBack()
}
