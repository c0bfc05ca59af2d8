package rabbitmq_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/names"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
)

func (r *rig) stats(conn *jms.Conn, d jms.Destination) jms.Stats {
	r.Helper()
	stats, err := conn.Stats(r.Ctx, d)
	r.Check(err)
	return stats
}

func (r *rig) wantCounts(conn *jms.Conn, d jms.Destination, ready, inFlight int) {
	r.Helper()
	if s := r.stats(conn, d); s.Ready != ready || s.InFlight != inFlight || s.Ready != 0 && (s.Consumers != jms.Unknown || s.Delayed != jms.Unknown) {
		r.Errorf("%v has %+v, want %d ready and %d in flight", d, s, ready, inFlight)
	}
}

// hold has the plain program take a message, and not settle it.
func (r *rig) hold(q jms.Destination) amqp.Delivery {
	r.Helper()
	d, found, err := r.channel().Get(q.Name(), false)
	if !found {
		r.Fatalf("%v has no message: %v", q, err)
	}
	return d
}

func TestLookingMarksNoMessage(t *testing.T) {
	eachManagedType(t, func(r *rig) {
		queueType := r.parsedURL().Query().Get("queueType")
		q := r.existing(ofType(queueType))
		r.fill(q, 3)
		r.hold(q)
		managed, plain := r.Dial(), r.managedBy("").Dial()
		r.wantCounts(plain, q, 2, jms.Unknown)
		if queueType == "quorum" {
			r.Eventually("the broker takes a sample", func() bool { return r.stats(managed, q).InFlight == 1 })
		}
		r.wantCounts(managed, q, 2, 1)
		r.Check(drivertest.ErrorOf(managed.Check(r.Ctx, q)))
		if d := r.hold(q); d.Redelivered || string(d.Body) != "1" || r.ready(q) != 1 {
			r.Errorf("got %q, redelivered: %t", d.Body, d.Redelivered)
		}
		if s := r.stats(managed, q); s.Ready != 1 || s.InFlight != 2 && (s.InFlight != jms.Unknown || queueType == "classic") {
			r.Errorf("an old sample was taken for the present: %+v", s)
		}
	})
}

func TestOldestIsKnownOnlyWithoutPriorities(t *testing.T) {
	r := newManagedRig(t)
	plain, ranked := r.existing(nil), r.existing(amqp.Table{"x-max-priority": 9})
	old := time.Now().Add(-time.Hour).Truncate(time.Second)
	for _, q := range []jms.Destination{ranked, plain} {
		r.publish("", q.Name(), amqp.Publishing{Timestamp: old}, amqp.Publishing{Timestamp: time.Now(), Priority: 9})
	}
	conn := r.Dial()
	r.Eventually("the age is known", func() bool { return r.stats(conn, plain).Oldest.Equal(old) })
	r.Eventually("the broker tells the head", func() bool {
		return strings.Contains(r.api("GET", nil, "queues", "/", ranked.Name()), `"head_message_timestamp":1`)
	})
	if s := r.stats(conn, ranked); !s.Oldest.IsZero() {
		r.Errorf("the head was taken for the oldest: %v", s.Oldest)
	}
}

func TestNamesReachTheAPIAsTheyAre(t *testing.T) {
	r := newManagedRig(t)
	r.inVirtualHost()
	conn := r.Dial(jms.WithClientID("client/é"))
	s := r.Session(conn, jms.AutoAck)
	r.Check(r.channel().ExchangeDeclare("an/exchange%", "direct", true, false, false, false, nil))
	r.Check(drivertest.ErrorOf(r.channel().QueueDeclare("exclusive", false, false, true, false, nil)))
	queues := []jms.Destination{jms.Queue(".."), jms.Queue("a/../b?c=#d %2F+é")}
	topics := []jms.Destination{jms.Topic("/exchanges/an%2Fexchange%25/key"), jms.Topic("prices eu")}
	for _, q := range queues {
		r.Put(s, q, "a")
	}
	r.wantCounts(conn, queues[0], 1, jms.Unknown)
	r.wantCounts(conn, queues[1], 1, 0)
	r.wantCounts(conn, jms.Queue("exclusive"), 0, 0)
	r.Check(r.Consumer(s, jms.TopicPattern("other.#"), jms.WithDurable("pattern")).Close(r.Ctx))
	r.Put(s, jms.Topic("other.a"), "a")
	if got := r.stats(conn, jms.Topic("other.b")); got.Ready != 1 || !got.AtMost || got.Subscriptions[0].Name != "pattern" {
		r.Errorf("a topic of the pattern has %+v", got)
	}
	for _, topic := range topics {
		want := jms.Subscription{Name: strings.Repeat("long ", 20) + topic.Name(), ClientID: "client/é", Durable: true, Shared: true}
		r.Check(r.Consumer(s, topic, jms.WithSharedDurable(want.Name)).Close(r.Ctx))
		r.Consumer(s, topic)
		r.Put(s, topic, "a", "b")
		if got := r.stats(conn, topic); got.Ready != 2 || len(got.Subscriptions) != 1 || got.Subscriptions[0].Subscription != want {
			r.Errorf("%v has %+v", topic, got)
		}
	}
	if got, err := r.list(conn); err != nil || !slices.Equal(got, slices.Concat(queues, topics)) {
		r.Errorf("listed %v, %v", got, err)
	}
	r.wantCounts(r.managedBy("").Dial(), jms.Queue("exclusive"), jms.Unknown, jms.Unknown)
}

func TestASubscriptionWhoseQueueDoesNotSpellItsName(t *testing.T) {
	eachManagedType(t, func(r *rig) {
		id, topic := names.Subscription{ClientID: unique(), Name: "audit.eu", Durable: true}, jms.Topic(unique())
		args := amqp.Table{"x-queue-type": "classic", "x-max-priority": int32(9)}
		if r.parsedURL().Query().Get("queueType") == "quorum" {
			args = amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(1_000_000_000_000)}
		}
		args["x-max-length-bytes"] = names.Fingerprint(names.Address{Exchange: "amq.topic", Key: topic.Name()}, "", false)
		q := r.declare(id.Queue(), args)
		r.Cleanup(func() { r.remove(q) })
		r.Check(r.channel().QueueBind(q.Name(), topic.Name(), "amq.topic", false, nil))
		r.fill(q, 1)

		conn := r.Dial(jms.WithClientID(id.ClientID))
		if got := r.stats(conn, topic).Subscriptions; len(got) != 1 || got[0].Subscription != id.Identity() {
			r.Errorf("got %+v", got)
		}
		s := r.Session(conn, jms.AutoAck)
		c := r.Consumer(s, topic, jms.WithDurable(id.Name))
		r.Want(c, "0")

		r.Check(c.Close(r.Ctx))
		r.remove(q)
		r.Consumer(s, topic, jms.WithDurable(id.Name))
		r.declare(id.Queue(), args) // as a program does that knows only these arguments
	})
}

func TestPurgingAStreamKeepsTheConnection(t *testing.T) {
	r := newRig(t)
	conn := r.Dial(once)
	r.Fails(drivertest.ErrorOf(conn.Purge(r.Ctx, r.existing(ofType("stream")))), jms.ErrNotSupported, "stream")
	r.Fails(drivertest.ErrorOf(conn.Purge(r.Ctx, jms.Queue("polyjms.v1."+unique()))), jms.ErrInvalidDestination, "driver")

	temporary, err := conn.NewTemporaryQueue(r.Ctx)
	r.Check(err)
	r.Put(r.Session(conn, jms.AutoAck), temporary, "a")
	r.wantCounts(conn, temporary, 1, jms.Unknown)
	if n, err := conn.Purge(r.Ctx, temporary); n != 1 || err != nil {
		r.Errorf("purged %d, %v", n, err)
	}
}

func TestStatsOfAMillionReadNoBodies(t *testing.T) {
	needLongTests(t)
	const million, batch = 1_000_000, 10_000
	eachManagedType(t, func(r *rig) {
		q := r.existing(ofType(r.parsedURL().Query().Get("queueType")))
		for range million / batch {
			r.publish("", q.Name(), slices.Repeat([]amqp.Publishing{{Body: []byte("sixteen bytes...")}}, batch)...)
		}
		var read atomic.Int64
		meter := drivertest.CountReceived(&read)
		conns := []*jms.Conn{r.Dial(meter), r.managedBy("").Dial(meter)}
		for i, way := range []string{"HTTP", "AMQP"} {
			read.Store(0)
			stats := r.stats(conns[i], q)
			r.Logf("%s: %d ready, from %d bytes", way, stats.Ready, read.Load())
			if stats.Ready != million || read.Load() > 16<<10 {
				r.Fail()
			}
		}
		if n, err := conns[1].Purge(r.Ctx, q); n != million || err != nil {
			r.Errorf("purged %d, %v", n, err)
		}
	})
}
