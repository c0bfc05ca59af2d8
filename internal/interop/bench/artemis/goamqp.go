package artemis

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/Azure/go-amqp"
	"golang.org/x/sync/errgroup"

	"github.com/polyjms/polyjms/internal/bench"
)

// goAMQP does the jobs with github.com/Azure/go-amqp alone.
type goAMQP struct{ broker *url.URL }

func (g goAMQP) jobs() map[bench.Job]bench.Func {
	return map[bench.Job]bench.Func{
		bench.SendSync:      g.sendSync,
		bench.SendPipelined: g.sendPipelined,
		bench.SendTransient: g.sendTransient,
		bench.ConsumeAuto:   g.consumeConfirmed,
		bench.ConsumeDupsOK: g.consume,
		bench.RequestReply:  g.requestReply,
	}
}

var (
	queue   = []string{"queue"}
	durable = &amqp.MessageHeader{Durable: true, Priority: 4}
	settled = &amqp.SendOptions{Settled: true}
)

// session runs f in a session of a new connection, whose frames are as long as Artemis takes them.
func (g goAMQP) session(ctx context.Context, f func(*amqp.Session) error) error {
	password, _ := g.broker.User.Password()
	conn, err := amqp.Dial(ctx, g.broker.Scheme+"://"+g.broker.Host, &amqp.ConnOptions{
		SASLType: amqp.SASLTypePlain(g.broker.User.Username(), password), MaxFrameSize: 128 << 10,
	})
	if err != nil {
		return err
	}
	s, err := conn.NewSession(ctx, nil)
	if err == nil {
		err = errors.Join(f(s), s.Close(ctx))
	}
	return errors.Join(err, conn.Close())
}

func (g goAMQP) sender(ctx context.Context, r *bench.Round, work func(to *amqp.Sender, n int) error) error {
	return g.session(ctx, func(s *amqp.Session) error {
		to, err := s.NewSender(ctx, r.Queue, &amqp.SenderOptions{TargetCapabilities: queue})
		if err != nil {
			return err
		}
		return r.Time(func(n int) error { return work(to, n) })
	})
}

func (g goAMQP) receiver(ctx context.Context, r *bench.Round, f func(*amqp.Session, *amqp.Receiver) error) error {
	return g.session(ctx, func(s *amqp.Session) error {
		from, err := s.NewReceiver(ctx, r.Queue, &amqp.ReceiverOptions{SourceCapabilities: queue, Credit: int32(bench.FetchAhead(r.Size))})
		if err != nil {
			return err
		}
		return errors.Join(f(s, from), from.Close(ctx))
	})
}

func accepted(ctx context.Context, receipt *amqp.SendReceipt) error {
	state, err := receipt.Wait(ctx)
	if _, ok := state.(*amqp.StateAccepted); err == nil && !ok {
		return fmt.Errorf("the broker answered a message with %v", state)
	}
	return err
}

func (g goAMQP) sendSync(ctx context.Context, r *bench.Round) error {
	m := &amqp.Message{Header: durable, Data: make([][]byte, 1)}
	return g.sender(ctx, r, func(to *amqp.Sender, n int) error {
		return bench.Repeat(n, func() error {
			m.Data[0] = r.Next()
			return to.Send(ctx, m, nil)
		})
	})
}

func (g goAMQP) sendPipelined(ctx context.Context, r *bench.Round) error {
	m := &amqp.Message{Header: durable, Data: make([][]byte, 1)}
	return g.sender(ctx, r, func(to *amqp.Sender, n int) (err error) {
		var window [bench.InFlight]amqp.SendReceipt
		for i := 0; i < n+len(window) && err == nil; i++ {
			receipt := &window[i%len(window)]
			if i >= len(window) {
				err = accepted(ctx, receipt)
			}
			if i < n && err == nil {
				m.Data[0] = r.Next()
				*receipt, err = to.SendWithReceipt(ctx, m, nil)
			}
		}
		return err
	})
}

// sendTransient settles all in advance but the last, whose answer covers the others.
func (g goAMQP) sendTransient(ctx context.Context, r *bench.Round) error {
	m := &amqp.Message{Data: make([][]byte, 1)}
	return g.sender(ctx, r, func(to *amqp.Sender, n int) error {
		return bench.Repeat(n, func() error {
			m.Data[0] = r.Next()
			if n--; n > 0 {
				return to.Send(ctx, m, settled)
			}
			return to.Send(ctx, m, nil)
		})
	})
}

// consume accepts each message, as go-amqp cannot accept a range, and waits for nothing.
func (g goAMQP) consume(ctx context.Context, r *bench.Round) error {
	return g.receiver(ctx, r, func(_ *amqp.Session, from *amqp.Receiver) error {
		return r.Time(func(n int) error {
			return bench.Repeat(n, func() error {
				m, err := from.Receive(ctx, nil)
				if err != nil {
					return err
				}
				return errors.Join(r.Got(m.GetData()), from.AcceptMessage(ctx, m))
			})
		})
	})
}

// consumeConfirmed follows each acknowledgement, which Artemis never answers, with an empty
// message to a topic that nobody reads. The broker answers that when its journal has
// all that the session did before.
func (g goAMQP) consumeConfirmed(ctx context.Context, r *bench.Round) error {
	return g.receiver(ctx, r, func(s *amqp.Session, from *amqp.Receiver) error {
		void, err := s.NewSender(ctx, "", &amqp.SenderOptions{DynamicAddress: true, TargetCapabilities: []string{"temporary-topic"}})
		if err != nil {
			return err
		}
		probe := amqp.NewMessage(nil)
		return r.Time(func(n int) error {
			return bench.Repeat(n, func() error {
				m, err := from.Receive(ctx, nil)
				if err != nil {
					return err
				}
				return errors.Join(r.Got(m.GetData()), from.AcceptMessage(ctx, m), void.Send(ctx, probe, nil))
			})
		})
	})
}

// requestReply settles requests and replies in advance, and the requester takes its replies settled too.
func (g goAMQP) requestReply(ctx context.Context, r *bench.Round) error {
	return g.receiver(ctx, r, func(server *amqp.Session, requests *amqp.Receiver) error {
		return g.session(ctx, func(client *amqp.Session) error {
			to, err := client.NewSender(ctx, r.Queue, &amqp.SenderOptions{TargetCapabilities: queue})
			if err != nil {
				return err
			}
			temporary := []string{"temporary-queue"}
			replies, err := client.NewReceiver(ctx, "", &amqp.ReceiverOptions{
				DynamicAddress: true, SourceCapabilities: temporary, Credit: int32(bench.FetchAhead(r.Size)),
				RequestedSenderSettleMode: amqp.SenderSettleModeSettled.Ptr(),
			})
			if err != nil {
				return err
			}
			back, err := server.NewSender(ctx, replies.Address(), &amqp.SenderOptions{TargetCapabilities: temporary})
			if err != nil {
				return err
			}
			request := &amqp.Message{Properties: &amqp.MessageProperties{ReplyTo: new(replies.Address())}, Data: make([][]byte, 1)}
			var id uint64
			return r.Time(func(n int) error {
				group, ctx := errgroup.WithContext(ctx)
				group.Go(func() error { return bench.Repeat(n, func() error { return respond(ctx, requests, back) }) })
				group.Go(func() error {
					return bench.Repeat(n, func() error {
						id++
						request.Properties.MessageID, request.Data[0] = id, r.Next()
						if err := to.Send(ctx, request, settled); err != nil {
							return err
						}
						reply, err := replies.Receive(ctx, nil)
						if err != nil {
							return err
						}
						if reply.Properties.CorrelationID != id {
							return errors.New("a reply is to another request")
						}
						return r.Got(reply.GetData())
					})
				})
				return group.Wait()
			})
		})
	})
}

func respond(ctx context.Context, requests *amqp.Receiver, back *amqp.Sender) error {
	m, err := requests.Receive(ctx, nil)
	if err != nil {
		return err
	}
	reply := &amqp.Message{Properties: &amqp.MessageProperties{CorrelationID: m.Properties.MessageID}, Data: m.Data}
	return errors.Join(back.Send(ctx, reply, settled), requests.AcceptMessage(ctx, m))
}
