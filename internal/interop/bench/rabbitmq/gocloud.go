package rabbitmq

import (
	"context"
	"errors"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"
	"gocloud.dev/pubsub"
	"gocloud.dev/pubsub/rabbitpubsub"
	"golang.org/x/sync/errgroup"

	"github.com/polyjms/polyjms/internal/bench"
)

// gocloudJobs leaves out what the Go CDK has no means for: a confirmed
// acknowledgement, a transaction, and a reply address.
func gocloudJobs(address raw) map[bench.Job]bench.Func {
	return map[bench.Job]bench.Func{
		bench.SendSync:      gocloudSend(address, amqp.Persistent, 1),
		bench.SendPipelined: gocloudSend(address, amqp.Persistent, bench.InFlight),
		bench.SendTransient: gocloudSend(address, amqp.Transient, 4*bench.InFlight),
		bench.ConsumeDupsOK: gocloudConsume(address),
	}
}

// gocloudSend sends from several goroutines, whose messages the library batches:
// each of its sends waits for the confirm.
func gocloudSend(address raw, mode uint8, senders int) bench.Func {
	setMode := func(as func(any) bool) error {
		var p *amqp.Publishing
		if !as(&p) {
			return errors.New("the delivery mode cannot be set")
		}
		p.DeliveryMode = mode
		return nil
	}
	return func(ctx context.Context, r *bench.Round) error {
		return address.connection(ctx, func(conn *amqp.Connection) error {
			topic := rabbitpubsub.OpenTopic(conn, "", &rabbitpubsub.TopicOptions{KeyName: "key"})
			route := map[string]string{"key": r.Queue}
			err := r.Time(func(n int) error {
				var g errgroup.Group
				var begun atomic.Int64
				for range min(n, senders) {
					g.Go(func() (err error) {
						for err == nil && begun.Add(1) <= int64(n) {
							err = topic.Send(ctx, &pubsub.Message{Body: r.Next(), Metadata: route, BeforeSend: setMode})
						}
						return err
					})
				}
				return g.Wait()
			})
			return errors.Join(err, topic.Shutdown(ctx))
		})
	}
}

// gocloudConsume sets no prefetch. With one, the library waits for batches that
// cannot fill, and holds its acknowledgements back meanwhile.
func gocloudConsume(address raw) bench.Func {
	return func(ctx context.Context, r *bench.Round) error {
		return address.connection(ctx, func(conn *amqp.Connection) error {
			s := rabbitpubsub.OpenSubscription(conn, r.Queue, nil)
			err := r.Time(func(n int) error {
				for range n {
					m, err := s.Receive(ctx)
					if err != nil {
						return err
					}
					if err := r.Got(m.Body); err != nil {
						return err
					}
					m.Ack()
				}
				return nil
			})
			return errors.Join(err, s.Shutdown(ctx))
		})
	}
}
