package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/polyjms/polyjms/jms"
)

const (
	// A batch that does not fill ends after batchTime, or at batchBytes. That holds
	// back only its acknowledgement, as each message is sent when it arrives.
	batchTime  = 250 * time.Millisecond
	batchBytes = 32 << 20

	// maxParkedRun is how many refusals in a row suggest that the fault is the
	// target's, and not that of the messages.
	maxParkedRun = 100
)

// A pump moves the messages of one consumer to one destination: those of a route,
// or the replies of a relay. One goroutine runs it.
//
// Its source session is in client mode, where one acknowledgement covers all that
// was received. So it receives nothing between the last confirmation of a batch
// and that acknowledgement; the consumer fetches the next batch meanwhile.
type pump struct {
	bridge   *Bridge
	lane     *lane  // gets the counts
	relay    *relay // nil for a route
	way      way
	from, to jms.Destination
	limit    int

	in, out  *jms.Session
	consumer *jms.Consumer
	producer *jms.Producer

	busy         bool
	parkedRun    int
	carefulUntil time.Time // until then, each send waits for the one before
}

// A parcel is one message of a batch.
type parcel struct {
	message   *jms.Message
	replyTo   jms.Destination // as received
	addressed bool            // the message's ReplyTo is the one for the target
	confirmed bool
	err       error // of the send that did not wait
}

func (p *pump) about(err error) error {
	return fmt.Errorf("bridge: %s to %s: %w", p.from, p.to, err)
}

func (p *pump) openTarget(ctx context.Context) (err error) {
	if p.out == nil {
		if p.out, err = p.way.target.NewSession(ctx, jms.ClientAck); err != nil {
			return err
		}
	}
	if p.producer == nil {
		p.producer, err = p.out.NewProducer(ctx, p.to, jms.WithOriginalHeaders())
	}
	return err
}

func (p *pump) openSource(ctx context.Context, opts ...jms.ConsumerOption) (err error) {
	if p.in, err = p.way.source.NewSession(ctx, jms.ClientAck); err != nil {
		return err
	}
	// The dead-letter queue gets only what the source's driver cannot decode.
	policy := jms.RedeliveryPolicy{MaxDeliveries: -1, Delay: -1, DeadLetter: p.bridge.config.Park}
	opts = append(opts, jms.WithPrefetch(2*p.limit), jms.WithConsumerRedelivery(policy))
	p.consumer, err = p.in.NewConsumer(ctx, p.from, opts...)
	return err
}

// close gives back what was not acknowledged. A session that fails to close ends
// with its connection, to the same effect.
func (p *pump) close(ctx context.Context) {
	for _, s := range []*jms.Session{p.in, p.out} {
		if s != nil {
			_ = s.Close(ctx)
		}
	}
}

func (p *pump) setBusy(busy bool) {
	switch {
	case busy && !p.busy:
		p.bridge.markBusy(1)
	case !busy && p.busy:
		p.bridge.markBusy(-1)
	}
	p.busy = busy
}

// run moves batches until ctx ends. The last may take until finishing ends.
func (p *pump) run(ctx, finishing context.Context) error {
	for ctx.Err() == nil {
		first, err := p.next(ctx)
		if err != nil {
			if ctx.Err() != nil {
				return nil
			}
			return err
		}
		batch, err := p.stream(ctx, finishing, first)
		if err == nil {
			err = p.complete(ctx, finishing, batch)
		}
		if err != nil {
			return fmt.Errorf("a batch of %d is not acknowledged, and the target may have some of it: %w", len(batch), err)
		}
		if err := p.acknowledge(finishing, batch); err != nil {
			err = fmt.Errorf("a batch of %d has crossed, and may be repeated: %w", len(batch), err)
			if ctx.Err() != nil {
				return err
			}
			p.bridge.config.Warn(p.about(err))
		}
		p.lane.update(func(s *Status) { s.InFlight -= len(batch) })
		if p.parkedRun >= maxParkedRun {
			return fmt.Errorf("the target has refused %d messages in a row, which are in %s; run the bridge again to go on", p.parkedRun, p.bridge.config.Park)
		}
	}
	return nil
}

// next waits for the first message of a batch.
func (p *pump) next(ctx context.Context) (*jms.Message, error) {
	if p.bridge.draining {
		// Silence does not show that the source is empty, so ask it.
		if m, err := p.consumer.TryReceive(ctx); !errors.Is(err, jms.ErrNoMessage) {
			return m, err
		}
		p.setBusy(false)
	}
	m, err := p.consumer.Receive(ctx)
	p.setBusy(true)
	return m, err
}

// stream sends m and those that follow it without waiting, until the batch is
// over or a send fails. It returns when all of them have their outcome. After an
// error some have none yet, and the parcels must not be read.
func (p *pump) stream(ctx, finishing context.Context, m *jms.Message) (batch []*parcel, err error) {
	filling, endBatch := context.WithTimeout(ctx, batchTime)
	defer endBatch()
	// A failure also withdraws the send that is waiting for a new connection, which
	// would overtake those that were lost with the old one.
	sending, endSends := context.WithCancel(finishing)
	defer endSends()
	careful := time.Now().Before(p.carefulUntil)

	for size := 0; ; {
		c := &parcel{message: m, replyTo: m.ReplyTo}
		batch, size = append(batch, c), size+sizeOf(m)
		p.lane.update(func(s *Status) { s.InFlight++ })
		if !careful {
			done := func(_ context.Context, err error) {
				if c.err, c.confirmed = err, err == nil; err != nil {
					endSends()
					endBatch()
				}
			}
			err := p.prepare(sending, c)
			if err == nil {
				err = p.producer.SendAsync(sending, m, done)
			}
			if err != nil {
				c.err = err
				break
			}
		}
		if len(batch) >= p.limit || size >= batchBytes || careful && len(batch) >= carefulBatch {
			break
		}
		if m, err = p.consumer.Receive(filling); err != nil {
			break // If the consumer has failed, the next receive says so.
		}
	}
	if p.producer == nil {
		return batch, nil
	}
	// The callbacks have the failures of the sends; these two end the wait early.
	if err := p.out.Flush(finishing); finishing.Err() != nil || errors.Is(err, jms.ErrClosed) {
		return batch, cmp.Or(err, finishing.Err())
	}
	return batch, nil
}

// prepare readies the target for c, and c for the target.
func (p *pump) prepare(ctx context.Context, c *parcel) error {
	switch err := p.openTarget(ctx); {
	case p.requesterGone(err):
		return err
	case err != nil:
		return obstacle{err}
	}
	if c.addressed || c.replyTo.IsZero() || p.lane.route.KeepReplyTo {
		return nil
	}
	d, err := p.bridge.relays.address(ctx, p, c.replyTo, true)
	if err != nil {
		return obstacle{err}
	}
	c.message.ReplyTo, c.addressed = d, true
	return nil
}

// acknowledge settles a batch of which every message is confirmed or parked.
func (p *pump) acknowledge(ctx context.Context, batch []*parcel) error {
	err := batch[len(batch)-1].message.Ack(ctx)
	if errors.Is(err, jms.ErrConnectionLost) && !errors.Is(err, jms.ErrInDoubt) {
		// The source may have taken back only some, as Kafka does with a partition.
		_ = slices.ContainsFunc(batch, func(c *parcel) bool { return c.message.Ack(ctx) == nil })
	}
	return err
}

// sizeOf estimates the bytes of a message's body and properties.
func sizeOf(m *jms.Message) (n int) {
	for name, v := range m.Properties {
		n += len(name) + sizeOfValue(v)
	}
	switch b := m.Body.(type) {
	case jms.Text:
		n += len(b)
	case jms.Bytes:
		n += len(b)
	case jms.Object:
		n += len(b.Data)
	case jms.Map:
		for name, v := range b {
			n += len(name) + sizeOfValue(v)
		}
	case jms.Stream:
		for _, v := range b {
			n += sizeOfValue(v)
		}
	}
	return n
}

func sizeOfValue(v any) int {
	switch v := v.(type) {
	case string:
		return len(v)
	case []byte:
		return len(v)
	}
	return 8
}
