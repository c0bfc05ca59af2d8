package amqp10_test

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
)

func TestSubscriptionQueueByQualifiedName(t *testing.T) {
	r := on(t, "artemis")
	topic, id := r.topic(), uniqueName()
	s := r.Session(r.dial(jms.WithClientID(id)), jms.AutoAck)
	for _, name := range []string{"mine", "other"} {
		r.Check(r.Consumer(s, topic, jms.WithDurable(name)).Close(r.Ctx))
	}
	qualified := jms.Queue(topic.Name() + "::" + id + ".mine")
	r.Put(s, topic, "published")
	r.Put(s, qualified, "direct")
	c := r.Consumer(s, qualified)
	r.only(c, "published", "direct")
	r.Check(c.Close(r.Ctx))

	r.Put(s, topic, "still there")
	r.only(r.Consumer(s, topic, jms.WithDurable("mine")), "still there")
	r.only(r.Consumer(s, topic, jms.WithDurable("other")), "published", "still there")
	var routing []string
	if r.manage(&routing, "address."+topic.Name(), "getRoutingTypes"); !slices.Equal(routing, []string{"MULTICAST"}) {
		t.Errorf("the address has the routing types %v", routing)
	}
}

func TestNamesWithAMeaningAreRefused(t *testing.T) {
	for broker, names := range map[string][]string{
		"artemis": {"a.*", "a.#", "a?consumer-priority=1", "::a", "a::", "a::b::c"},
		"classic": {"a.*", "a.>", "a?consumer.exclusive=true", "a,b", " a", "a "},
	} {
		t.Run(broker, func(t *testing.T) {
			r := on(t, broker)
			s := r.Session(r.dial(), jms.AutoAck)
			for _, name := range names {
				r.Fails(s.Send(r.Ctx, jms.Queue(name), drivertest.Text("a")), jms.ErrInvalidDestination)
				r.Fails(drivertest.ErrorOf(s.NewConsumer(r.Ctx, jms.Topic(name))), jms.ErrInvalidDestination)
			}
		})
	}
}

func TestUnsharedNameIsNotSharedLater(t *testing.T) {
	r := on(t, "artemis")
	topic, id := r.topic(), jms.WithClientID(uniqueName())
	first := r.dial(id)
	s := r.Session(first, jms.AutoAck)
	r.Consumer(s, topic, jms.WithDurable("unshared"))
	r.Consumer(s, topic, jms.WithSharedDurable("shared"))
	r.Check(first.Close(r.Ctx))

	s = r.Session(r.dial(id), jms.AutoAck)
	r.Put(s, topic, "a")
	r.Fails(drivertest.ErrorOf(s.NewConsumer(r.Ctx, topic, jms.WithSharedDurable("unshared"))), jms.ErrIllegalState)
	r.only(r.Consumer(s, topic, jms.WithDurable("unshared")), "a")
	r.only(r.Consumer(s, topic, jms.WithSharedDurable("shared")), "a")
}

func TestUnsubscribeSeesOtherConnections(t *testing.T) {
	r := on(t, "artemis")
	topic, name, s := r.topic(), uniqueName(), r.Session(r.dial(), jms.AutoAck)
	member := r.Consumer(r.Session(r.dial(), jms.AutoAck), topic, jms.WithSharedDurable(name))
	r.Fails(s.Unsubscribe(r.Ctx, name), jms.ErrIllegalState)
	r.Put(s, topic, "a")
	r.only(member, "a")
	r.Check(member.Close(r.Ctx))
	r.Check(s.Unsubscribe(r.Ctx, name))
}

func TestNoLocalWithAQuoteAndAnOr(t *testing.T) {
	onBoth(t, func(r *rig) {
		topic := r.topic()
		own, other := r.Session(r.dial(jms.WithClientID("o'"+uniqueName())), jms.AutoAck), r.Session(r.dial(), jms.AutoAck)
		c := r.Consumer(own, topic, jms.WithNoLocal(), jms.WithSelector("a IS NULL OR b = 1"))
		r.Put(own, topic, "own")
		r.Put(other, topic, "other")
		r.only(c, "other")
	})
}

func TestIgnoredSelector(t *testing.T) {
	onBoth(t, func(r *rig) {
		const source, filters, capabilities = 5, 7, 10
		n := network{edit: func(f *wire.Frame) {
			if terminus := wire.AsComposite(f.Body.At(source)); f.Body.Code == wire.Attach && terminus.At(filters) != nil {
				terminus.Set(filters, nil)
				terminus.Set(capabilities, wire.Field[[]any](terminus, capabilities)[0])
				f.Body.Set(source, terminus)
			}
		}}
		queue, topic, s := r.queue(), r.topic(), r.Session(r.dial(n.option()), jms.AutoAck)
		wanted := jms.WithSelector("JMSType = 'wanted'")
		r.Fails(drivertest.ErrorOf(s.NewConsumer(r.Ctx, queue, wanted)), jms.ErrNotSupported)

		c := r.Consumer(s, topic, wanted, jms.WithPrefetch(0))
		for range 2 {
			r.Put(s, topic, "a", "b", "c")
			r.Check(s.Send(r.Ctx, topic, &jms.Message{Body: jms.Text("d"), Type: "wanted"}))
		}
		if m, err := c.TryReceive(r.Ctx); err != nil || m.Body != jms.Text("d") {
			r.Fatalf("got %v and %v behind messages that do not match", m, err)
		}
		r.only(c, "d")
	})
}

func TestQueueDeletedUnderAConsumer(t *testing.T) {
	r := on(t, "artemis")
	queue, out, conn := r.queue(), r.queue(), r.dial()
	s, tx := r.Session(conn, jms.AutoAck), r.Session(conn, jms.Transacted)
	r.Put(s, queue, "doomed")
	c := r.Consumer(tx, queue)
	r.Want(c, "doomed")
	r.Put(tx, out, "result")
	r.Check(r.dial().DeleteDestination(r.Ctx, queue))
	r.Fails(tx.Commit(r.Ctx), jms.ErrRolledBack)
	r.only(r.Consumer(s, out))

	r.Put(s, queue, "after")
	r.only(c, "after")
}

// Both brokers mishandle a drain that follows one which messages used up.
func TestTryReceiveMissesNothing(t *testing.T) {
	onBoth(t, func(r *rig) {
		const count = 100
		conn := r.dial(jms.WithClientID(uniqueName()))
		s, tx := r.Session(conn, jms.DupsOKAck), r.Session(conn, jms.Transacted)
		for kind, c := range map[string]*jms.Consumer{
			"queue":                r.Consumer(s, r.queue(), jms.WithPrefetch(0)),
			"topic":                r.Consumer(s, r.topic(), jms.WithPrefetch(0)),
			"durable subscription": r.Consumer(s, r.topic(), jms.WithPrefetch(0), jms.WithDurable("d")),
		} {
			for _, batch := range []int{count, 1, 1, 2, 3, 1} {
				for i := range batch {
					r.Put(tx, c.Destination(), strconv.Itoa(i))
				}
				r.Check(tx.Commit(r.Ctx))
				for i := range batch {
					if m, err := c.TryReceive(r.Ctx); err != nil || m.Body != jms.Text(strconv.Itoa(i)) {
						r.Fatalf("%s, message %d of %d: got %v, %v", kind, i, batch, m, err)
					}
				}
			}
			r.Put(s, c.Destination(), "waited for")
			r.only(c, "waited for")
			r.Check(c.Close(r.Ctx))
		}
		r.Check(s.Unsubscribe(r.Ctx, "d"))
	})
}

// Once a selector has taken the last message of a low priority, Artemis begins a search there.
func TestMessageAboveTheBrokersSearch(t *testing.T) {
	for name, tc := range map[string]struct {
		receive func(*jms.Consumer, context.Context) (*jms.Message, error)
		options []jms.ConsumerOption
	}{
		"TryReceive":                 {(*jms.Consumer).TryReceive, nil},
		"TryReceive with prefetch 0": {(*jms.Consumer).TryReceive, []jms.ConsumerOption{jms.WithPrefetch(0)}},
		"Receive":                    {(*jms.Consumer).Receive, nil},
		"Receive with prefetch 0":    {(*jms.Consumer).Receive, []jms.ConsumerOption{jms.WithPrefetch(0)}},
	} {
		t.Run(name, func(t *testing.T) {
			r := on(t, "artemis")
			queue, s := r.queue(), r.Session(r.dial(), jms.AutoAck)
			r.Check(s.Send(r.Ctx, queue, drivertest.Text("high"), jms.WithPriority(8)))
			r.Put(s, queue, "low")
			low := r.Consumer(s, queue, jms.WithSelector("JMSPriority < 8"))
			r.Want(low, "low")
			r.Check(low.Close(r.Ctx))
			high := r.Consumer(s, queue, append(tc.options, jms.WithSelector("JMSPriority = 8"))...)
			r.Put(s, queue, "another low")
			ctx, cancel := context.WithTimeout(r.Ctx, 20*time.Second)
			defer cancel()
			if m, err := tc.receive(high, ctx); err != nil || m.Body != jms.Text("high") {
				r.Fatalf("got %v, %v", m, err)
			}
		})
	}
}

// Classic loads one page of a queue for each flow frame or acknowledgement.
func TestLongBacklogWithNoAcknowledgement(t *testing.T) {
	onBoth(t, func(r *rig) {
		texts := slices.Repeat([]string{"a"}, 1000)
		queue, conn := r.queue(), r.dial()
		s := r.Session(conn, jms.Transacted)
		r.Put(s, queue, texts...)
		r.Check(s.Commit(r.Ctx))
		browsed := 0
		for _, err := range s.Browse(r.Ctx, queue, "") {
			r.Check(err)
			browsed++
		}
		if browsed == 400 && conn.Info().Product == "ActiveMQ Classic" {
			r.Await(r.events, jms.EventWarning)
		} else if browsed != len(texts) {
			r.Errorf("browsed %d of %d messages", browsed, len(texts))
		}
		r.only(r.Consumer(s, queue, jms.WithPrefetch(5000)), texts...)
		r.Check(s.Commit(r.Ctx))
	})
}

func TestSlowWorkersShareABacklog(t *testing.T) {
	onBoth(t, func(r *rig) {
		const workers = 8
		queue, conn := r.queue(), r.dial()
		r.Put(r.Session(conn, jms.AutoAck), queue, slices.Repeat([]string{"job"}, 2*workers)...)
		ctx, stop := context.WithCancel(r.Ctx)
		defer stop()
		var mu sync.Mutex
		busy := 0
		r.Check(conn.Serve(ctx, queue, func(context.Context, *jms.Session, *jms.Message) error {
			mu.Lock()
			if busy++; busy == workers {
				stop()
			}
			mu.Unlock()
			<-ctx.Done()
			return nil
		}, jms.WithConcurrency(workers)))
		if busy < workers {
			r.Errorf("%d of %d workers got a job", busy, workers)
		}
	})
}

func TestPlainAMQPProgram(t *testing.T) {
	onBoth(t, func(r *rig) {
		queue, s := r.queue(), r.Session(r.dial(), jms.AutoAck)
		json := "application/json"
		r.putPlain(queue,
			&amqp.Message{Value: "no id, no header"},
			&amqp.Message{Data: [][]byte{[]byte(`{"a":1}`)}, Properties: &amqp.MessageProperties{ContentType: &json}},
			&amqp.Message{Data: [][]byte{{1, 2}}, ApplicationProperties: map[string]any{"x-death": []any{map[string]any{"count": int64(1)}}}},
			&amqp.Message{Value: map[string]any{"at": time.UnixMilli(5), "nested": []any{"a"}}},
		)
		c := r.Consumer(s, queue)
		if m := r.Want(c, "no id, no header"); m.Priority() != 4 || m.DeliveryMode() != jms.NonPersistent {
			r.Errorf("the headers are %+v", m.Headers())
		}
		r.Want(c, `{"a":1}`)
		for _, want := range []jms.Message{
			{Body: jms.Bytes{1, 2}, Properties: map[string]any{"x-death": `[{"count":1}]`}},
			{Body: jms.Map{"at": int64(5), "nested": `["a"]`}},
		} {
			if m := r.Receive(c); !reflect.DeepEqual(m.Body, want.Body) || fmt.Sprint(m.Properties) != fmt.Sprint(want.Properties) {
				r.Errorf("got %#v with %v, want %#v with %v", m.Body, m.Properties, want.Body, want.Properties)
			}
		}
		r.Check(c.Close(r.Ctx))

		const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
		r.Check(s.Send(r.Ctx, queue, &jms.Message{Body: jms.Text("back"), Type: "kind", Properties: map[string]any{"traceparent": parent}}))
		receiver, err := r.plain().NewReceiver(r.Ctx, queue.Name(), nil)
		r.Check(err)
		m, err := receiver.Receive(r.Ctx, nil)
		r.Check(err)
		if m.Value != "back" || !m.Header.Durable || *m.Properties.Subject != "kind" || m.ApplicationProperties["traceparent"] != parent {
			r.Errorf("the plain program got %+v", m)
		}
		r.Check(receiver.AcceptMessage(r.Ctx, m))
	})
}

func TestUndecodableMessageIsDeadLettered(t *testing.T) {
	onBoth(t, func(r *rig) {
		var deep any = "core"
		for range 100 {
			deep = []any{deep}
		}
		queue, dead := r.queue(), r.queue()
		s := r.Session(r.dial(jms.WithRedelivery(jms.RedeliveryPolicy{DeadLetter: dead})), jms.AutoAck)
		r.putPlain(queue, &amqp.Message{Value: deep}, &amqp.Message{Value: "behind it"})
		r.only(r.Consumer(s, queue), "behind it")
		m := r.Receive(r.Consumer(s, dead))
		raw, _ := m.Body.(jms.Bytes)
		if reason, _ := m.Properties[jms.PropDeadLetterReason].(string); !strings.Contains(reason, "nest deeper") || !strings.Contains(string(raw), "core") {
			r.Errorf("the dead letter has the reason %q and the body %q", reason, m.Body)
		}
	})
}

func TestRejectToTheBroker(t *testing.T) {
	r := on(t, "artemis")
	queue, dead := r.queue(), r.queue()
	r.manage(nil, "broker", "addAddressSettings", queue.Name(), fmt.Sprintf(`{"deadLetterAddress":%q}`, dead.Name()))
	t.Cleanup(func() { r.manage(nil, "broker", "removeAddressSettings", queue.Name()) })
	s := r.Session(r.dial(jms.WithRedelivery(jms.RedeliveryPolicy{RejectToBroker: true})), jms.IndividualAck)
	letters := r.Consumer(s, dead)
	r.Put(s, queue, "bad")
	c := r.Consumer(s, queue)
	r.Check(r.Want(c, "bad").Reject(r.Ctx, fmt.Errorf("refused")))
	r.Want(letters, "bad")
	r.only(c)
}

func TestDurableSubscriptionFromJavaKeepsItsBacklog(t *testing.T) {
	for selector, stored := range map[string]string{
		"n / 2 = 2":                     "n / 2 = 2",
		"JMSPriority > 0 AND n / 2 = 2": "AMQPriority > 0 AND n / 2 = 2", // by the Core client
	} {
		r := on(t, "artemis")
		topic, id := r.topic(), uniqueName()
		r.manage(nil, "broker", "createQueue", fmt.Sprintf(
			`{"name":"%s.d","address":%q,"routing-type":"MULTICAST","filter-string":%q}`, id, topic.Name(), stored))
		s := r.Session(r.dial(jms.WithClientID(id)), jms.AutoAck)
		r.Check(s.Send(r.Ctx, topic, withProperties("backlog", map[string]any{"n": int32(4)})))
		c := r.Consumer(s, topic, jms.WithDurable("d"), jms.WithSelector(selector))
		r.waiting(c)
		r.Await(r.events, jms.EventWarning)
		r.Check(c.Close(r.Ctx))

		r.Check(s.Send(r.Ctx, topic, withProperties("for the old selector", map[string]any{"n": int32(4)})))
		r.only(r.Consumer(s, topic, jms.WithDurable("d"), jms.WithSelector("n / 4 = 1")))
	}
}
