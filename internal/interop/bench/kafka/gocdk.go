package kafka

import (
	"context"
	"errors"

	"gocloud.dev/pubsub"
	"gocloud.dev/pubsub/kafkapubsub"

	"github.com/polyjms/polyjms/internal/bench"
)

// goCDK is the Go CDK's kafkapubsub, on the broker at this address.
type goCDK string

// jobs pipelines from many goroutines, as Send waits for each message. It lacks
// ConsumeAuto, since Ack never waits.
func (addr goCDK) jobs() map[bench.Job]bench.Func {
	return map[bench.Job]bench.Func{
		bench.SendSync:      addr.send(1),
		bench.SendPipelined: addr.send(bench.InFlight),
		bench.SendTransient: addr.send(4 * bench.InFlight),
		bench.ConsumeDupsOK: addr.consume,
	}
}

func (addr goCDK) send(senders int) bench.Func {
	return func(ctx context.Context, r *bench.Round) error {
		t, err := kafkapubsub.OpenTopic([]string{string(addr)}, saramaConfig(r), r.Queue, nil)
		if err != nil {
			return err
		}
		return errors.Join(sendAll(r, senders, func(body []byte) error { return t.Send(ctx, &pubsub.Message{Body: body}) }), t.Shutdown(ctx))
	}
}

func (addr goCDK) consume(ctx context.Context, r *bench.Round) error {
	s, err := kafkapubsub.OpenSubscription([]string{string(addr)}, saramaConfig(r), groupOf(r.Queue), []string{r.Queue}, nil)
	if err != nil {
		return err
	}
	return errors.Join(r.Time(func(n int) error {
		return bench.Repeat(n, func() error {
			m, err := s.Receive(ctx)
			if err != nil {
				return err
			}
			m.Ack()
			return r.Got(m.Body)
		})
	}), s.Shutdown(ctx))
}
