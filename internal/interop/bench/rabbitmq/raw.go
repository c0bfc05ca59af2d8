package rabbitmq

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/polyjms/polyjms/internal/bench"
)

// raw does the jobs with amqp091-go, on the broker at this address.
type raw string

func (address raw) jobs() map[bench.Job]bench.Func {
	return map[bench.Job]bench.Func{
		bench.SendSync:      address.sendSync,
		bench.SendPipelined: address.sendPipelined,
		bench.SendTransient: address.sendTransient,
		bench.ConsumeAuto:   address.consumeAuto,
		bench.ConsumeDupsOK: address.consumeDupsOK,
		bench.MoveTx:        address.moveTx(persistent),
		bench.RequestReply:  address.requestReply,
	}
}

// connection runs f on a new connection, which ends with ctx.
func (address raw) connection(ctx context.Context, f func(*amqp.Connection) error) error {
	conn, err := amqp.Dial(string(address))
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.CloseDeadline(time.Now()) })()
	return errors.Join(f(conn), conn.Close(), ctx.Err())
}

func (address raw) channel(ctx context.Context, f func(*amqp.Channel) error) error {
	return address.connection(ctx, func(conn *amqp.Connection) error {
		ch, err := conn.Channel()
		if err != nil {
			return err
		}
		return errors.Join(f(ch), ch.Close())
	})
}

// A wrapper makes the message for a body.
type wrapper func(body []byte) amqp.Publishing

func persistent(body []byte) amqp.Publishing {
	return amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body}
}

func (address raw) sendSync(ctx context.Context, r *bench.Round) error {
	return address.sendConfirmed(ctx, r, 1, persistent)
}

func (address raw) sendPipelined(ctx context.Context, r *bench.Round) error {
	return address.sendConfirmed(ctx, r, bench.InFlight, persistent)
}

func (address raw) sendConfirmed(ctx context.Context, r *bench.Round, window int, wrap wrapper) error {
	return address.channel(ctx, func(ch *amqp.Channel) error {
		if err := ch.Confirm(false); err != nil {
			return err
		}
		confirms := ch.NotifyPublish(make(chan amqp.Confirmation, window))
		return r.Time(func(n int) error {
			for sent, confirmed := 0, 0; confirmed < n; confirmed++ {
				for ; sent < min(n, confirmed+window); sent++ {
					if err := ch.Publish("", r.Queue, false, false, wrap(r.Next())); err != nil {
						return err
					}
				}
				if !(<-confirms).Ack {
					return errors.New("the broker did not confirm a message")
				}
			}
			return nil
		})
	})
}

func (address raw) sendTransient(ctx context.Context, r *bench.Round) error {
	return address.channel(ctx, func(ch *amqp.Channel) error {
		return r.Time(func(n int) error {
			for range n {
				if err := ch.Publish("", r.Queue, false, false, amqp.Publishing{Body: r.Next()}); err != nil {
					return err
				}
			}
			_, err := length(ch, r.Queue)
			return err
		})
	})
}

// length is answered by the queue itself, after what ch has published to it.
func length(ch *amqp.Channel, queue string) (int, error) {
	state, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
	return state.Messages, err
}

// An inbox is a consumer that acknowledges in batches.
type inbox struct {
	ch         *amqp.Channel
	deliveries <-chan amqp.Delivery
	ackEvery   uint64
	last       uint64
	acked      uint64
}

// inbox runs f with a consumer of the round's queue, whose prefetch is at least least.
func (address raw) inbox(ctx context.Context, r *bench.Round, least int, f func(*inbox) error) error {
	return address.channel(ctx, func(ch *amqp.Channel) (err error) {
		window := max(bench.FetchAhead(r.Size), least)
		in := &inbox{ch: ch, ackEvery: uint64(max(1, min(bench.AckEvery, window/2)))}
		if err := ch.Qos(window, 0, false); err != nil {
			return err
		}
		if in.deliveries, err = ch.Consume(r.Queue, "", false, false, false, false, nil); err != nil {
			return err
		}
		return f(in)
	})
}

func (in *inbox) next() (amqp.Delivery, error) {
	d, open := <-in.deliveries
	if !open {
		return d, amqp.ErrClosed
	}
	in.last = d.DeliveryTag
	return d, nil
}

// ack acknowledges all so far, if that is at least n messages.
func (in *inbox) ack(n uint64) error {
	if in.last-in.acked < n {
		return nil
	}
	multiple := in.last-in.acked > 1
	in.acked = in.last
	return in.ch.Ack(in.last, multiple)
}

// consume checks each message of the round, and then calls after with it.
func (in *inbox) consume(r *bench.Round, after func(body []byte) error) error {
	return r.Time(func(n int) error {
		for range n {
			d, err := in.next()
			if err == nil {
				err = r.Got(d.Body)
			}
			if err == nil {
				err = after(d.Body)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// consumeAuto commits each acknowledgement, as AMQP has no other answer to one.
func (address raw) consumeAuto(ctx context.Context, r *bench.Round) error {
	return address.inbox(ctx, r, 1, func(in *inbox) error {
		if err := in.ch.Tx(); err != nil {
			return err
		}
		return in.consume(r, func([]byte) error { return errors.Join(in.ack(1), in.ch.TxCommit()) })
	})
}

// consumeUnconfirmed is the usual loop. A network cut repeats every message whose
// acknowledgement was on its way.
func (address raw) consumeUnconfirmed(ctx context.Context, r *bench.Round) error {
	return address.inbox(ctx, r, 1, func(in *inbox) error {
		return in.consume(r, func([]byte) error { return in.ack(1) })
	})
}

func (address raw) consumeDupsOK(ctx context.Context, r *bench.Round) error {
	return address.inbox(ctx, r, 1, func(in *inbox) error {
		return errors.Join(in.consume(r, func([]byte) error { return in.ack(in.ackEvery) }), in.ack(1))
	})
}

func (address raw) moveTx(wrap wrapper) bench.Func {
	return func(ctx context.Context, r *bench.Round) error {
		return address.inbox(ctx, r, 2*bench.TxSize, func(in *inbox) error {
			if err := in.ch.Tx(); err != nil {
				return err
			}
			return in.consume(r, func(body []byte) error {
				if err := in.ch.Publish("", r.Other, false, false, wrap(body)); err != nil || in.last%bench.TxSize != 0 {
					return err
				}
				return errors.Join(in.ack(1), in.ch.TxCommit())
			})
		})
	}
}

// requestReply uses direct reply-to, which takes no queue, and confirms nothing.
func (address raw) requestReply(ctx context.Context, r *bench.Round) error {
	const replyTo = "amq.rabbitmq.reply-to"
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		return address.inbox(ctx, r, 1, func(in *inbox) error {
			for range r.Warm + r.Count {
				d, err := in.next()
				if err == nil {
					err = in.ch.Publish("", d.ReplyTo, false, false, amqp.Publishing{CorrelationId: d.CorrelationId, Body: d.Body})
				}
				if err := errors.Join(err, in.ack(in.ackEvery)); err != nil {
					return err
				}
			}
			return in.ack(1)
		})
	})
	g.Go(func() error {
		return address.channel(ctx, func(ch *amqp.Channel) error {
			replies, err := ch.Consume(replyTo, "", true, false, false, false, nil)
			if err != nil {
				return err
			}
			return r.Time(func(n int) error {
				for range n {
					if err := ch.Publish("", r.Queue, false, false, amqp.Publishing{ReplyTo: replyTo, Body: r.Next()}); err != nil {
						return err
					}
					if err := r.Got((<-replies).Body); err != nil {
						return err
					}
				}
				return nil
			})
		})
	})
	return g.Wait()
}
