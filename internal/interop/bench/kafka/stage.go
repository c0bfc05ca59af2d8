package kafka

import (
	"context"
	"errors"
	"fmt"
	"net"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/polyjms/polyjms/internal/bench"
	"github.com/polyjms/polyjms/internal/kafkawire"
)

// groupOf names the consumer group of a topic, for all entrants as polyjms does.
func groupOf(topic string) string { return "polyjms.queue." + topic }

// withStage calls f with the broker's address and the stage of ordinary topics.
func withStage(ctx context.Context, rawURL string, f func(addr string, stage bench.Stage) error) error {
	addr, err := address(rawURL)
	if err != nil {
		return err
	}
	client, err := kafkawire.Connect(ctx, addr, kafkawire.Config{ClientID: "bench", Dial: func(ctx context.Context, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", addr)
	}})
	if err != nil {
		return err
	}
	defer client.Close()
	a := admin{client}
	return f(addr, bench.Stage{
		Create: a.create, Delete: a.delete, Empty: a.empty,
		Fill: kafkaGo(addr).send(bench.InFlight), Drain: franz(addr).consume(bench.AckEvery),
	})
}

type admin struct{ *kafkawire.Client }

func (a admin) create(ctx context.Context, topic string) error {
	_, err := a.CreateTopic(ctx, kafkawire.TopicSpec{Name: topic, Partitions: 1})
	return err
}

func (a admin) delete(ctx context.Context, topic string) error {
	if err := a.DeleteTopics(ctx, topic); err != nil {
		return err
	}
	if err := a.DeleteGroup(ctx, groupOf(topic)); !errors.Is(err, kafkago.GroupIdNotFound) {
		return err
	}
	return nil
}

// empty fails if a committed record lies at or beyond the group's offset.
func (a admin) empty(ctx context.Context, topic string) error {
	p := kafkawire.TopicPartition{Topic: topic}
	committed, err := a.CommittedOffsets(ctx, groupOf(topic), p)
	if err != nil {
		return err
	}
	fetcher := a.NewFetcher(kafkawire.ReadCommitted, 0)
	for at := committed[p].Offset; ; {
		got, err := fetcher.Fetch(ctx, 0, kafkawire.Position{TopicPartition: p, Offset: at})
		switch {
		case err != nil:
			return err
		case len(got[0].Records) > 0:
			return fmt.Errorf("topic %s has a message left, at offset %d", topic, got[0].Records[0].Offset)
		case got[0].Err != nil || got[0].Next >= got[0].HighWatermark:
			return got[0].Err
		}
		at = got[0].Next
	}
}
