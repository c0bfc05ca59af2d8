package jmsotel_test

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/internal/ctxtime"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
	"github.com/polyjms/polyjms/jms/jmsotel"
)

// total sums the points of a counter or gauge that have these attributes, or is -1 if none has.
func (r *rig) total(ctx context.Context, name string, attrs ...attribute.KeyValue) float64 {
	var all metricdata.ResourceMetrics
	check(r.metrics.Collect(ctx, &all))
	total := -1.0
	add := func(has attribute.Set, value float64) {
		if !slices.ContainsFunc(attrs, func(a attribute.KeyValue) bool { return !slices.Contains(has.ToSlice(), a) }) {
			total = max(total, 0) + value
		}
	}
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name != name {
				continue
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[int64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, p.Value)
				}
			}
		}
	}
	return total
}

func (r *rig) expect(t *testing.T, want float64, name string, attrs ...attribute.KeyValue) {
	t.Helper()
	if got := r.total(t.Context(), name, attrs...); got != want {
		t.Errorf("%s %v is %v, want %v", name, attrs, got, want)
	}
}

var named = semconv.MessagingDestinationName

func TestOnlyCommittedSendsCountAsSent(t *testing.T) {
	r, ctx, broker := newRig(), t.Context(), mem.New()
	conn, _ := r.connect(t, broker)
	s := must(conn.NewSession(ctx, jms.Transacted))
	const sent = "messaging.client.sent.messages"

	check(s.Send(ctx, jms.Queue("q"), &jms.Message{}))
	check(s.Rollback(ctx))
	broker.SetFull("q", true)
	check(s.Send(ctx, jms.Queue("q"), &jms.Message{}))
	if err := s.Commit(ctx); !errors.Is(err, jms.ErrRolledBack) {
		t.Fatalf("a commit to a full queue gave %v", err)
	}
	broker.SetFull("q", false)
	check(s.Send(ctx, jms.Queue("q"), &jms.Message{}))
	check(s.Send(ctx, jms.Queue("q"), &jms.Message{}))
	r.expect(t, -1, sent)
	check(s.Commit(ctx))
	r.expect(t, 2, sent, named("q"), semconv.MessagingOperationName("send"), semconv.MessagingSystemNameJMS)
}

func TestDeadLettersRetriesAndReconnectionsAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ctx, broker := newRig(), t.Context(), mem.New()
		conn, s := r.connect(t, broker)
		check(s.Send(ctx, jms.Queue("in"), &jms.Message{}))
		serving, stop := context.WithTimeout(ctx, time.Minute)
		defer stop()
		check(conn.Serve(serving, jms.Queue("in"), func(ctx context.Context, s *jms.Session, m *jms.Message) error {
			check(s.Send(ctx, jms.Queue("out"), &jms.Message{}))
			return errors.New("no")
		}, jms.WithConsumerRedelivery(jms.RedeliveryPolicy{MaxDeliveries: 3})))
		broker.Cut()
		time.Sleep(time.Minute)

		r.expect(t, 1, "polyjms.messages.dead_lettered", named("in"))
		r.expect(t, 2, "polyjms.messages.retried", named("in"))
		r.expect(t, 1, "polyjms.reconnections")
		r.expect(t, -1, "messaging.client.sent.messages", named("out"))
	})
}

func TestExpiriesAreCountedEvenIfTheirEventsAreLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 10_500 // more than may wait for the callback
		r, ctx, told, goOn := newRig(), t.Context(), 0, make(chan struct{})
		conn := must(jms.Connect(ctx, mem.New(), jmsotel.Instrument(jmsotel.Config{MeterProvider: r.config.MeterProvider}),
			jms.WithEvents(func(jms.Event) { <-goOn; told++ })))
		s := must(conn.NewSession(ctx, jms.AutoAck))
		consumer := must(s.NewConsumer(ctx, jms.Queue("q"), jms.WithPrefetch(count)))
		for range count {
			check(s.Send(ctx, jms.Queue("q"), &jms.Message{}, jms.WithTTL(time.Second)))
		}
		time.Sleep(time.Minute)
		if _, err := consumer.TryReceive(ctx); !errors.Is(err, jms.ErrNoMessage) {
			t.Fatal(err)
		}
		close(goOn)
		check(conn.Close(ctx))
		if told >= count {
			t.Fatalf("the callback got all %d events", told)
		}
		r.expect(t, count, "polyjms.messages.expired", named("q"))
	})
}

func TestGaugesFollowTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ctx := newRig(), t.Context()
		conn, s := r.connect(t, mem.New())
		queue, topic := jms.Queue("q"), jms.Topic("t")
		check(must(s.NewConsumer(ctx, topic, jms.WithSharedDurable("ledger"))).Close(ctx))
		for _, to := range []jms.Destination{queue, queue, topic} {
			check(s.Send(ctx, to, &jms.Message{}))
		}
		check(s.Send(ctx, queue, &jms.Message{}, jms.WithDelay(time.Hour)))
		time.Sleep(time.Minute)
		registration := must(r.config.Observe(conn, jms.Queue("missing"), queue, topic))

		const depth, age = "polyjms.destination.depth", "polyjms.destination.age"
		state, ledger := attribute.Key("polyjms.message.state").String, semconv.MessagingDestinationSubscriptionName("ledger")
		r.expect(t, 2, depth, named("q"), state("ready"))
		r.expect(t, 1, depth, named("q"), state("delayed"))
		r.expect(t, 60, age, named("q"))
		r.expect(t, 1, depth, named("t"), ledger, state("ready"))
		r.expect(t, -1, depth, named("missing"))
		must(conn.Purge(ctx, queue))
		r.expect(t, 0, age, named("q"))
		check(registration.Unregister())
		r.expect(t, -1, depth)
	})
}

func TestSpansNameTheServerAndTheSubscription(t *testing.T) {
	r, ctx := newRig(), t.Context()
	conn := must(jms.Dial(ctx, "mem://otel-attributes:5672", jmsotel.Instrument(r.config)))
	defer func() { check(conn.Close(ctx)) }()
	s := must(conn.NewSession(ctx, jms.AutoAck))
	consumer := must(s.NewConsumer(ctx, jms.Topic("t"), jms.WithShared("ledger")))
	check(s.Send(ctx, jms.Topic("t"), &jms.Message{}))
	must(consumer.Receive(ctx))

	want := []attribute.KeyValue{semconv.ServerAddress("otel-attributes"), semconv.ServerPort(5672), semconv.MessagingDestinationSubscriptionName("ledger")}
	for _, attr := range want {
		if got := r.named("receive t")[0].Attributes(); !slices.Contains(got, attr) {
			t.Errorf("no %v among %v", attr, got)
		}
	}
	r.expect(t, 1, "messaging.client.consumed.messages", want...)
}

func TestTheGlobalPropagatorIsHonoured(t *testing.T) {
	r, ctx := newRig(), t.Context()
	_, s := r.connect(t, mem.New())
	otel.SetTextMapPropagator(propagation.Baggage{})
	defer otel.SetTextMapPropagator(propagation.NewCompositeTextMapPropagator())

	check(s.Send(baggage.ContextWithBaggage(ctx, must(baggage.Parse("tenant=a"))), jms.Queue("q"), &jms.Message{}))
	if got := must(must(s.NewConsumer(ctx, jms.Queue("q"))).Receive(ctx)).Properties; len(got) != 1 || got["baggage"] != "tenant=a" {
		t.Errorf("the message has the properties %v", got)
	}
}

func TestGaugesTellBrokersApart(t *testing.T) {
	r, ctx := newRig(), t.Context()
	depths := map[string]int{rand.Text(): 1, rand.Text(): 2}
	for host, depth := range depths {
		conn := must(jms.Dial(ctx, "mem://"+host))
		defer conn.Close(ctx)
		for range depth {
			check(must(conn.NewSession(ctx, jms.AutoAck)).Send(ctx, jms.Queue("q"), &jms.Message{}))
		}
		must(r.config.Observe(conn, jms.Queue("q")))
	}
	r.expect(t, 3, "polyjms.destination.depth", named("q"))
	for host, depth := range depths {
		r.expect(t, float64(depth), "polyjms.destination.depth", semconv.ServerAddress(host))
	}
}

// A slowBroker takes a second for each destination's statistics, and never answers for the queue "stuck".
type slowBroker struct{ driver.Connector }

type slowConn struct{ driver.Conn }

func (b slowBroker) Connect(ctx context.Context, o driver.Options) (driver.Conn, error) {
	conn, err := b.Connector.Connect(ctx, o)
	return slowConn{conn}, err
}

func (c slowConn) Stats(ctx context.Context, d driver.Destination) (driver.Stats, error) {
	if d.Name == "stuck" {
		<-ctx.Done()
	}
	if !ctxtime.Sleep(ctx, time.Second) {
		return driver.Stats{}, ctx.Err()
	}
	return c.Conn.(driver.StatsReader).Stats(ctx, d)
}

func TestSlowDestinationsDoNotHideTheGaugesOfOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 60
		r, ctx := newRig(), t.Context()
		conn := must(jms.Connect(ctx, slowBroker{mem.New()}))
		defer conn.Close(ctx)
		s, queues := must(conn.NewSession(ctx, jms.AutoAck)), []jms.Destination{jms.Queue("stuck")}
		for i := range count {
			queues = append(queues, jms.Queue(strconv.Itoa(i)))
			check(s.Send(ctx, queues[i+1], &jms.Message{}))
		}
		must(r.config.Observe(conn, queues...))
		r.expect(t, count, "polyjms.destination.depth")
	})
}

func TestAnotherPropagatorLeavesTraceStateAlone(t *testing.T) {
	r := newRig()
	ctx, span := r.config.TracerProvider.Tracer("test").Start(t.Context(), "forward")
	defer span.End()
	m := &jms.Message{Properties: map[string]any{"traceparent": "theirs", "tracestate": "a=b"}}
	jmsotel.Config{Propagator: propagation.Baggage{}}.Inject(ctx, m)
	if m.Properties["traceparent"] != "theirs" || m.Properties["tracestate"] != "a=b" {
		t.Errorf("the message has the properties %v", m.Properties)
	}
}
