package rabbitmq

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/polyjms/polyjms/internal/bench"
)

// unconfirmedSends is the default of jms.Limits.UnconfirmedSends.
const unconfirmedSends = 8192

// alikeJobs gives the jobs in which raw asks less of the broker than polyjms does,
// done with the same confirms, properties and kind of reply queue as polyjms.
// What they lose against raw is the price of those.
func (address raw) alikeJobs() map[bench.Job]bench.Func {
	return map[bench.Job]bench.Func{
		bench.SendTransient: func(ctx context.Context, r *bench.Round) error {
			return address.sendConfirmed(ctx, r, unconfirmedSends, stamped(amqp.Transient))
		},
		bench.MoveTx:       address.moveTx(stamped(amqp.Persistent)),
		bench.RequestReply: address.requestReplyConfirmed,
	}
}

// stamped gives messages the JMS headers, as polyjms maps them.
func stamped(mode uint8) wrapper {
	return func(body []byte) amqp.Publishing {
		now := time.Now()
		return amqp.Publishing{
			MessageId: "ID:polyjms-benchmark-" + strconv.FormatUint(rand.Uint64(), 36), Timestamp: now, Priority: 4, DeliveryMode: mode,
			Headers: amqp.Table{"JMSTimestamp": now.UnixMilli()}, ContentType: "application/octet-stream", Body: body,
		}
	}
}

func (address raw) requestReplyConfirmed(ctx context.Context, r *bench.Round) error {
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return address.inbox(ctx, r, 1, func(in *inbox) error { return in.echo(r) }) })
	g.Go(func() error { return address.channel(ctx, func(ch *amqp.Channel) error { return request(ch, r) }) })
	return g.Wait()
}

// A sender publishes in confirm mode, and looks at each confirm before the next message.
type sender struct {
	ch   *amqp.Channel
	last *amqp.DeferredConfirmation
}

func (s *sender) send(queue string, m amqp.Publishing) (err error) {
	if s.last != nil && !s.last.Wait() {
		return errors.New("the broker did not confirm a message")
	}
	m.Headers["JMSCorrelationID"] = m.CorrelationId
	s.last, err = s.ch.PublishWithDeferredConfirm("", queue, true, false, m)
	return err
}

func (in *inbox) echo(r *bench.Round) error {
	if err := in.ch.Confirm(false); err != nil {
		return err
	}
	s, wrap := sender{ch: in.ch}, stamped(amqp.Transient)
	for range r.Warm + r.Count {
		d, err := in.next()
		if err != nil {
			return err
		}
		m := wrap(d.Body)
		m.CorrelationId = d.CorrelationId
		if err := errors.Join(s.send(d.ReplyTo, m), in.ack(in.ackEvery)); err != nil {
			return err
		}
	}
	return in.ack(1)
}

func request(ch *amqp.Channel, r *bench.Round) error {
	q, err := ch.QueueDeclare("", false, false, true, false, nil)
	if err := errors.Join(err, ch.Confirm(false)); err != nil {
		return err
	}
	in := &inbox{ch: ch}
	if in.deliveries, err = ch.Consume(q.Name, "", false, false, false, false, nil); err != nil {
		return err
	}
	s, wrap := sender{ch: ch}, stamped(amqp.Transient)
	return r.Time(func(n int) error {
		for range n {
			m := wrap(r.Next())
			m.ReplyTo, m.CorrelationId = q.Name, m.MessageId
			if err := s.send(r.Queue, m); err != nil {
				return err
			}
			d, err := in.next()
			if err == nil {
				err = errors.Join(r.Got(d.Body), in.ack(bench.AckEvery))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
