package kafka_test

import (
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client/kafkatest"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
)

func (r *rig) stats(conn *jms.Conn, d jms.Destination) jms.Stats {
	r.Helper()
	s, err := conn.Stats(r.Ctx, d)
	r.Check(err)
	return s
}

func (r *rig) wantCounts(conn *jms.Conn, d jms.Destination, ready, delayed, inFlight int) jms.Stats {
	r.Helper()
	s := r.stats(conn, d)
	if s.Ready != ready || s.Delayed != delayed || s.InFlight != inFlight || s.AtMost || s.Oldest.IsZero() != (ready == 0) {
		r.Fatalf("got %+v, want exactly %d ready, %d delayed and %d in flight", s, ready, delayed, inFlight)
	}
	return s
}

func (r *rig) wantPurged(conn *jms.Conn, q jms.Destination, want int) {
	r.Helper()
	if n, err := conn.Purge(r.Ctx, q); n != want || err != nil {
		r.Fatalf("purged %d with %v, want %d", n, err, want)
	}
}

// beginWith leaves a transaction of other software open, with one record.
func (r *rig) beginWith(topic, value string) *client.TxnProducer {
	r.Helper()
	tx := r.wire.NewTxnProducer(kafkatest.Name(), kafkatest.Timeout)
	r.Check(tx.Begin(r.Ctx))
	_, err := tx.Produce(r.Ctx, client.Write{To: client.TopicPartition{Topic: topic}, Record: client.Record{Value: []byte(value)}})
	r.Check(err)
	return tx
}

func onManagedAndNative(t *testing.T, test func(r *rig, native bool)) {
	t.Parallel()
	for _, kind := range []string{"auto", "native"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			options := []string{endlessLease, "destinations=" + kind}
			if kind == "native" {
				options = append(options, "partitions=1")
			}
			test(newRig(t, options...), kind == "native")
		})
	}
}

// readOnlyConn gives a connection that fails the test if it changes anything on the cluster.
func (r *rig) readOnlyConn() *jms.Conn {
	n := new(kafkatest.Network)
	n.Judge(func(key protocol.ApiKey) kafkatest.Fault {
		if !slices.Contains([]protocol.ApiKey{
			protocol.ApiVersions, protocol.Metadata, protocol.DescribeConfigs, protocol.ListOffsets, protocol.Fetch,
			protocol.FindCoordinator, protocol.DescribeGroups, protocol.OffsetFetch,
		}, key) {
			r.Errorf("a look at the cluster made a %v request", key)
		}
		return kafkatest.Pass
	})
	return r.Dial(jms.WithDialer(n.DialContext))
}

func TestStatsAndPurgeCountMessagesAndNotOffsets(t *testing.T) {
	onManagedAndNative(t, func(r *rig, native bool) {
		q, conn, observer := jms.Queue(r.name()), r.Dial(), r.readOnlyConn()
		r.fill(conn, q, 120)
		r.Check(r.beginWith(q.Name(), "aborted").Abort(r.Ctx))
		r.produce(q.Name(), client.Record{Headers: []client.Header{{Key: "jms.expiration", Value: []byte("1")}}})
		s, delayed := r.Session(conn, jms.IndividualAck), 0
		if !native {
			r.Check(s.Send(r.Ctx, q, drivertest.Text("late"), jms.WithDelay(time.Hour)))
			delayed++
		}
		if end := r.offset(q.Name(), client.HighWatermark); end < 125 {
			r.Fatalf("the topic has only %d offsets", end)
		}
		oldest := r.wantCounts(observer, q, 120, delayed, 0).Oldest

		c := r.consumer(s, q)
		r.expect(c, "0")
		r.Check(r.expect(c, "1").Ack(r.Ctx))
		if native {
			if got := r.stats(observer, q); got.Ready != 119 || !got.AtMost || got.InFlight != jms.Unknown || got.Consumers != 1 {
				r.Fatalf("with a member: %+v", got)
			}
			r.Fails(drivertest.ErrorOf(conn.Purge(r.Ctx, q)), jms.ErrIllegalState, "has members")
			r.Check(s.Close(r.Ctx))
			if got := r.wantCounts(observer, q, 119, 0, 0); !got.Oldest.Equal(oldest) {
				r.Errorf("the oldest is from %v, want %v", got.Oldest, oldest)
			}
			r.wantPurged(conn, q, 119)
		} else {
			r.Fails(drivertest.ErrorOf(r.dialWith("group=billing").Purge(r.Ctx, q)), jms.ErrInvalidDestination, "is managed")
			r.wantCounts(observer, q, 118, 1, 1)
			r.wantPurged(conn, q, 119)
			r.wantCounts(observer, q, 0, 0, 1)
			r.Check(s.Close(r.Ctx))
			s = r.Session(conn, jms.AutoAck)
			r.expect(r.consumer(s, q), "0")
			r.Check(s.Close(r.Ctx))
		}
		r.wantCounts(observer, q, 0, 0, 0)
		s = r.Session(conn, jms.AutoAck)
		r.Put(s, q, "after")
		r.expect(r.consumer(s, q), "after")
		if native { // the records are still there for other groups
			r.expect(r.consumer(r.Session(r.dialWith("group="+kafkatest.Name()), jms.AutoAck), q), "0")
		}
	})
}

func TestPurgeLeavesWhatAnOpenTransactionWillCommit(t *testing.T) {
	onManagedAndNative(t, func(r *rig, _ bool) {
		q, conn := jms.Queue(r.name()), r.Dial()
		s := r.Session(conn, jms.AutoAck)
		r.Put(s, q, "before")
		tx := r.beginWith(q.Name(), "committed")
		r.wantPurged(conn, q, 1)
		if got := r.stats(conn, q); got.Ready != 1 || !got.AtMost || got.Oldest.IsZero() {
			r.Errorf("behind an open transaction: %+v", got)
		}
		r.Check(tx.Commit(r.Ctx))
		r.expect(r.consumer(s, q), "committed")
	})
}

func TestStatsOfSubscriptionsGoByTheirSelectors(t *testing.T) {
	onManagedAndNative(t, func(r *rig, _ bool) {
		topic, conn := jms.Topic(r.name()), r.Dial(jms.WithClientID(kafkatest.Name()))
		s := r.Session(conn, jms.AutoAck)
		r.Put(s, topic, "before")
		for name, option := range map[string]jms.ConsumerOption{"all": jms.WithPrefetch(0), "odd": jms.WithSelector("odd"), "remote": jms.WithNoLocal()} {
			r.Check(r.consumer(s, topic, jms.WithDurable(name), option).Close(r.Ctx))
		}
		for i := range 5 {
			r.Check(s.Send(r.Ctx, topic, &jms.Message{Properties: map[string]any{"odd": i%2 == 1}}))
		}
		r.produce(topic.Name(), client.Record{})
		got := r.wantCounts(r.readOnlyConn(), topic, 9, 0, 0)
		for _, sub := range got.Subscriptions {
			if sub.Ready != map[string]int{"all": 6, "odd": 2, "remote": 1}[sub.Name] || sub.Consumers != 0 {
				r.Errorf("got %+v", sub)
			}
			r.Check(s.Unsubscribe(r.Ctx, sub.Name))
		}
	})
}

func TestStatsAndPurgeOfATemporaryQueue(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	conn := r.Dial()
	q, err := conn.NewTemporaryQueue(r.Ctx)
	r.Check(err)
	s := r.Session(conn, jms.IndividualAck)
	r.Put(s, q, "held", "ready")
	r.wantCounts(conn, q, 2, 0, 0)
	r.expect(r.consumer(s, q), "held")
	r.wantPurged(conn, q, 1)
	r.wantCounts(conn, q, 0, 0, 1)
}

func TestStatsAndPurgeOfALongBacklogDoNotReadIt(t *testing.T) {
	messages := 60_000
	if os.Getenv("POLYJMS_LONG_TESTS") == "1" {
		messages = 1_000_000
	}
	onManagedAndNative(t, func(r *rig, _ bool) {
		var received atomic.Int64
		q, body := jms.Queue(r.name()), incompressible(200)
		conn := r.Dial(drivertest.CountReceived(&received))
		s, began := r.Session(conn, jms.AutoAck), time.Now().Truncate(time.Millisecond)
		r.Put(s, q, "first")
		first := time.Now()
		for range messages - 1 {
			r.Check(s.Send(r.Ctx, q, &jms.Message{Body: body}, jms.WithDeliveryMode(jms.NonPersistent)))
		}
		r.Check(s.Flush(r.Ctx))

		received.Store(0)
		got := r.stats(conn, q)
		if got.Ready != messages || !got.AtMost || got.Oldest.Before(began) || got.Oldest.After(first) {
			r.Errorf("got %+v", got)
		}
		forStats := received.Load()
		r.wantPurged(conn, q, jms.Unknown)
		r.Logf("of %d bytes of bodies, Stats received %d and Purge %d", messages*len(body), forStats, received.Load()-forStats)
		if received.Load() > 3<<20 {
			r.Error("that is more than the first batch for each")
		}
		r.wantCounts(conn, q, 0, 0, 0)
		r.Put(s, q, strconv.Itoa(messages))
		r.expect(r.consumer(s, q), strconv.Itoa(messages))
	})
}
