package kafka

import (
	"context"
	"errors"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/polyjms/polyjms/internal/bench"
)

// kafkaGo is github.com/segmentio/kafka-go, on the broker at this address.
type kafkaGo string

// jobs has franz-go stand in for transactions, which kafka-go lacks.
func (addr kafkaGo) jobs() map[bench.Job]bench.Func {
	return map[bench.Job]bench.Func{
		bench.SendSync:      addr.send(1),
		bench.SendPipelined: addr.send(bench.InFlight),
		bench.SendTransient: addr.send(unbounded),
		bench.ConsumeAuto:   addr.consume(1),
		bench.ConsumeDupsOK: addr.consume(bench.AckEvery),
		bench.MoveTx:        franz(addr).moveTx,
		bench.RequestReply:  addr.requestReply,
	}
}

// writer gives a Writer that never waits for a batch to fill, and the way to close it.
func (addr kafkaGo) writer(topic string, batch int) (*kafkago.Writer, func() error) {
	transport := new(kafkago.Transport)
	w := &kafkago.Writer{
		Addr: kafkago.TCP(string(addr)), Topic: topic, Transport: transport, RequiredAcks: kafkago.RequireAll,
		BatchSize: batch, BatchBytes: batchBytes, BatchTimeout: time.Nanosecond,
	}
	return w, func() error {
		defer transport.CloseIdleConnections()
		return w.Close()
	}
}

func (addr kafkaGo) reader(r *bench.Round, topic, group string, commitInterval time.Duration) *kafkago.Reader {
	return kafkago.NewReader(kafkago.ReaderConfig{
		Brokers: []string{string(addr)}, Topic: topic, GroupID: group, CommitInterval: commitInterval,
		QueueCapacity: bench.FetchAheadOnKafka(r.Size), MinBytes: 1, MaxBytes: fetchBytes, MaxWait: fetchWait, ReadLagInterval: -1,
	})
}

// send hands over a whole window at once. A Writer has one request under way for
// each partition, so that makes the fewest round trips.
func (addr kafkaGo) send(window int) bench.Func {
	return func(ctx context.Context, r *bench.Round) error {
		w, closeWriter := addr.writer(r.Queue, window)
		messages := make([]kafkago.Message, window)
		return errors.Join(r.Time(func(n int) error {
			for ; n > 0; n -= window {
				some := messages[:min(n, window)]
				for i := range some {
					some[i].Value = r.Next()
				}
				if err := w.WriteMessages(ctx, some...); err != nil {
					return err
				}
			}
			return nil
		}), closeWriter())
	}
}

func (addr kafkaGo) consume(every int) bench.Func {
	return func(ctx context.Context, r *bench.Round) error {
		reader := addr.reader(r, r.Queue, groupOf(r.Queue), 0)
		next := func() (int64, []byte, error) {
			m, err := reader.FetchMessage(ctx)
			return m.Offset, m.Value, err
		}
		commit := func(offset int64) error {
			return reader.CommitMessages(ctx, kafkago.Message{Topic: r.Queue, Offset: offset})
		}
		return errors.Join(receiveAll(r, every, next, commit), reader.Close())
	}
}

// requestReply reads the replies without a group. The round checks that each is new.
func (addr kafkaGo) requestReply(ctx context.Context, r *bench.Round) error {
	requests, closeRequests := addr.writer(r.Queue, 1)
	replies, closeReplies := addr.writer(r.Other, 1)
	replies.Async = true
	inbox, answers := addr.reader(r, r.Queue, groupOf(r.Queue), 50*time.Millisecond), addr.reader(r, r.Other, "", 0)
	request := func(ctx context.Context) error {
		if err := requests.WriteMessages(ctx, kafkago.Message{Value: r.Next()}); err != nil {
			return err
		}
		m, err := answers.FetchMessage(ctx)
		if err != nil {
			return err
		}
		return r.Got(m.Value)
	}
	respond := func(ctx context.Context) error {
		m, err := inbox.ReadMessage(ctx)
		if err != nil {
			return err
		}
		return replies.WriteMessages(ctx, kafkago.Message{Value: m.Value})
	}
	return errors.Join(converse(ctx, r, request, respond), closeRequests(), closeReplies(), inbox.Close(), answers.Close())
}
