package client_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client/kafkatest"
	"github.com/polyjms/polyjms/jms/driver"
)

func TestCutOrSilenceEndsTheClientAndItsCalls(t *testing.T) {
	p := kafkatest.Topic(t, 1)[0]
	for name, c := range map[string]struct {
		heartbeat time.Duration
		disturb   func(*kafkatest.Network)
	}{
		"cut": {time.Hour, (*kafkatest.Network).Cut},
		"silence": {time.Second, func(n *kafkatest.Network) {
			n.Judge(func(protocol.ApiKey) kafkatest.Fault { return kafkatest.Swallow })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			var network kafkatest.Network
			ctx, cl := kafkatest.Context(t), kafkatest.Connect(t, client.Config{Dial: network.Dial, Heartbeat: c.heartbeat})
			fetching, disturbed := network.Once(protocol.Fetch, kafkatest.Pass), make(chan struct{})
			go func() {
				defer close(disturbed)
				select {
				case <-fetching:
					c.disturb(&network)
				case <-ctx.Done():
				}
			}()
			var err error
			for f := cl.NewFetcher(client.ReadCommitted, 0); err == nil; {
				_, err = f.Fetch(ctx, time.Hour, client.Position{TopicPartition: p})
			}
			<-disturbed
			wantError(t, err, driver.ErrConnectionLost)
			kafkatest.Await(t, "the end of the client", cl.Done())
			wantError(t, cl.Ping(ctx), driver.ErrConnectionLost)
		})
	}
}

func TestCallEndsWithItsContextAndTheClientGoesOn(t *testing.T) {
	var network kafkatest.Network
	c := kafkatest.Connect(t, client.Config{Dial: network.Dial})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	swallowed := network.Once(protocol.Metadata, kafkatest.Swallow)
	go func() { <-swallowed; cancel() }()
	_, err := c.Metadata(ctx, "any")
	wantError(t, err, context.Canceled)
	check(t, c.Ping(kafkatest.Context(t)))
}

func TestAnotherKindOfServerIsNamed(t *testing.T) {
	for greeting, want := range map[string]string{"AMQP\x00\x00\x09\x01": "amqp://", "\x15\x03\x03\x00\x02\x02\x50": "kafka+tls://", "HTTP/1.1 400": "does not speak"} {
		ours, theirs := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, theirs) }()
		go func() { _, _ = io.WriteString(theirs, greeting) }()
		_, err := client.Connect(kafkatest.Context(t), "server:1", client.Config{Dial: func(context.Context, string) (net.Conn, error) { return ours, nil }})
		if wantError(t, err, driver.ErrNotSupported); !strings.Contains(err.Error(), want) {
			t.Errorf("%q does not mention %q", err, want)
		}
	}
}

func TestMechanismNeverQuotesThePassword(t *testing.T) {
	for _, name := range []string{"scram-sha-256", "oauthbearer", "GSSAPI"} {
		if _, err := client.Mechanism(name, driver.Credentials{User: "user", Secret: "secret\x07"}, nil); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: error %v", name, err)
		}
	}
}

func TestTopicAdministration(t *testing.T) {
	ctx, c, name := kafkatest.Context(t), kafkatest.Connect(t, client.Config{}), kafkatest.Name()
	for _, want := range []bool{true, false} {
		created, err := c.CreateTopic(ctx, client.TopicSpec{Name: name, Partitions: 3, Config: map[string]string{"retention.ms": "123456789"}})
		if check(t, err); created != want {
			t.Fatalf("created is %v", created)
		}
	}
	found, err := c.Metadata(ctx, kafkatest.Name(), name, "bad name")
	check(t, err)
	if found[0].Partitions != 0 || found[0].Err != nil || found[1].Partitions != 3 || !errors.Is(found[2].Err, driver.ErrInvalidDestination) {
		t.Fatalf("metadata %+v", found)
	}
	check(t, c.AlterTopicConfig(ctx, name, map[string]string{"segment.ms": "987654321"}, "retention.ms"))
	for {
		config, err := c.TopicConfig(ctx, name, "segment.ms", "retention.ms")
		if check(t, err); config["segment.ms"] == "987654321" && config["retention.ms"] != "123456789" {
			break
		}
	}
	check(t, c.DeleteTopics(ctx, name, kafkatest.Name()))
	if found, err = c.Metadata(ctx, name); err != nil || found[0].Partitions != 0 {
		t.Fatalf("after the deletion: %+v, %v", found, err)
	}
}

func TestFetchReportsWhereTheLogIs(t *testing.T) {
	ctx, c, ps := kafkatest.Context(t), kafkatest.Connect(t, client.Config{}), kafkatest.Topic(t, 2)
	tx := c.NewTxnProducer(kafkatest.Name(), time.Minute)
	open(t, tx, "a", ps[0], ps[0], ps[0], ps[1])
	check(t, tx.Commit(ctx))
	wantCommitted(t, ps[1], "a")
	open(t, tx, "open", ps[0])
	check(t, c.DeleteRecords(ctx, ps[0], 1))
	f := c.NewFetcher(client.ReadCommitted, 0)
	got, err := f.Fetch(ctx, 0, client.Position{TopicPartition: ps[0], Offset: 2}, client.Position{TopicPartition: client.TopicPartition{Topic: kafkatest.Name()}}, client.Position{TopicPartition: ps[1], Offset: 9})
	check(t, err)
	if r := got[0]; r.Err != nil || len(r.Records) != 1 || !slices.Equal([]int64{r.Next, r.LogStart, r.LastStable, r.HighWatermark}, []int64{4, 1, 4, 5}) {
		t.Errorf("from the middle of a batch: %+v", r)
	}
	wantError(t, got[1].Err, driver.ErrInvalidDestination)
	wantError(t, got[2].Err, kafka.OffsetOutOfRange)
	got, err = f.Fetch(ctx, time.Minute, client.Position{TopicPartition: ps[0]})
	check(t, err)
	if wantError(t, got[0].Err, kafka.OffsetOutOfRange); got[0].LogStart != 1 {
		t.Errorf("before the start: %+v", got[0])
	}
	check(t, tx.Abort(ctx))
}

func TestCancelledFetchIsTakenUpAgain(t *testing.T) {
	var network kafkatest.Network
	ctx, c, p := kafkatest.Context(t), kafkatest.Connect(t, client.Config{Dial: network.Dial}), kafkatest.Topic(t, 1)[0]
	f := c.NewFetcher(client.ReadCommitted, 0)
	for range 5 {
		short, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		_, err := f.Fetch(short, time.Minute, client.Position{TopicPartition: p})
		cancel()
		wantError(t, err, context.DeadlineExceeded)
	}
	_, err := c.NewProducer().ProduceSync(ctx, p, text("a"))
	check(t, err)
	got, err := f.Fetch(ctx, time.Minute, client.Position{TopicPartition: p})
	if check(t, err); len(got[0].Records) != 1 {
		t.Fatalf("got %+v", got)
	}
}

func TestReadingAheadInSeveralPartitionsKeepsRecordsWholeUntilAllAreFreed(t *testing.T) {
	t.Parallel()
	const rounds, size = 4, 300 << 10
	ctx, partitions := kafkatest.Context(t), kafkatest.Topic(t, 3)
	var network kafkatest.Network
	c := kafkatest.Connect(t, client.Config{Dial: network.Dial})
	value := func(partition int32, offset int64) []byte {
		return bytes.Repeat([]byte{byte(partition), byte(offset)}, size/2)
	}
	producer, from := c.NewProducer(), make([]client.Position, len(partitions))
	for i, p := range partitions {
		from[i].TopicPartition = p
		for offset := range int64(rounds) {
			if _, err := producer.ProduceSync(ctx, p, client.Record{Value: value(p.Partition, offset)}); err != nil {
				t.Fatal(err)
			}
		}
	}
	var requests atomic.Int64
	network.Judge(func(key protocol.ApiKey) kafkatest.Fault {
		if key == protocol.Fetch {
			requests.Add(1)
		}
		return kafkatest.Pass
	})
	f := c.NewFetcher(client.ReadCommitted, size+1024)
	f.ReadAhead = true
	var kept []client.FetchResult
	for round := range int64(rounds) {
		got, err := f.Fetch(ctx, time.Minute, from...)
		if err != nil || len(got) != len(from) {
			t.Fatalf("%d results, and %v", len(got), err)
		}
		if n, want := requests.Load(), min(round+2, rounds); n != want {
			t.Fatalf("%d requests after round %d, want %d", n, round, want)
		}
		for _, r := range append(got, kept...) {
			if len(r.Records) != 1 || !bytes.Equal(r.Records[0].Value, value(r.Partition, r.Next-1)) {
				t.Fatalf("in round %d, the record before offset %d of %v is damaged", round, r.Next, r.TopicPartition)
			}
		}
		for i, r := range got {
			if from[i].Offset = r.Next; i == 0 {
				kept = append(kept, r)
			} else {
				r.Frame.Free()
			}
		}
	}
}
