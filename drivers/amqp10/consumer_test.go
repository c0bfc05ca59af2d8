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
	"github.com/polyjms/polyjms/jms"
)

func TestSubscriptionQueueByQualifiedName(t *testing.T) {
	r := on(t, "artemis")
	topic, id := r.topic(), uniqueName()
	s := r.session(r.dial(jms.WithClientID(id)), jms.AutoAck)
	for _, name := range []string{"mine", "other"} {
		r.ok(r.consumer(s, topic, jms.WithDurable(name)).Close(r.ctx))
	}
	qualified := jms.Queue(topic.Name() + "::" + id + ".mine")
	r.put(s, topic, "published")
	r.put(s, qualified, "direct")
	c := r.consumer(s, qualified)
	r.only(c, "published", "direct")
	r.ok(c.Close(r.ctx))

	r.put(s, topic, "still there")
	r.only(r.consumer(s, topic, jms.WithDurable("mine")), "still there")
	r.only(r.consumer(s, topic, jms.WithDurable("other")), "published", "still there")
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
			s := r.session(r.dial(), jms.AutoAck)
			for _, name := range names {
				r.is(s.Send(r.ctx, jms.Queue(name), text("a")), jms.ErrInvalidDestination)
				r.is(errorOf(s.NewConsumer(r.ctx, jms.Topic(name))), jms.ErrInvalidDestination)
			}
		})
	}
}

func TestUnsharedNameIsNotSharedLater(t *testing.T) {
	r := on(t, "artemis")
	topic, id := r.topic(), jms.WithClientID(uniqueName())
	first := r.dial(id)
	s := r.session(first, jms.AutoAck)
	r.consumer(s, topic, jms.WithDurable("unshared"))
	r.consumer(s, topic, jms.WithSharedDurable("shared"))
	r.ok(first.Close(r.ctx))

	s = r.session(r.dial(id), jms.AutoAck)
	r.put(s, topic, "a")
	r.is(errorOf(s.NewConsumer(r.ctx, topic, jms.WithSharedDurable("unshared"))), jms.ErrIllegalState)
	r.only(r.consumer(s, topic, jms.WithDurable("unshared")), "a")
	r.only(r.consumer(s, topic, jms.WithSharedDurable("shared")), "a")
}

func TestUnsubscribeSeesOtherConnections(t *testing.T) {
	r := on(t, "artemis")
	topic, name, s := r.topic(), uniqueName(), r.session(r.dial(), jms.AutoAck)
	member := r.consumer(r.session(r.dial(), jms.AutoAck), topic, jms.WithSharedDurable(name))
	r.is(s.Unsubscribe(r.ctx, name), jms.ErrIllegalState)
	r.put(s, topic, "a")
	r.only(member, "a")
	r.ok(member.Close(r.ctx))
	r.ok(s.Unsubscribe(r.ctx, name))
}

func TestNoLocalWithAQuoteAndAnOr(t *testing.T) {
	onBoth(t, func(r *rig) {
		topic := r.topic()
		own, other := r.session(r.dial(jms.WithClientID("o'"+uniqueName())), jms.AutoAck), r.session(r.dial(), jms.AutoAck)
		c := r.consumer(own, topic, jms.WithNoLocal(), jms.WithSelector("a IS NULL OR b = 1"))
		r.put(own, topic, "own")
		r.put(other, topic, "other")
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
		queue, topic, s := r.queue(), r.topic(), r.session(r.dial(n.option()), jms.AutoAck)
		wanted := jms.WithSelector("JMSType = 'wanted'")
		r.is(errorOf(s.NewConsumer(r.ctx, queue, wanted)), jms.ErrNotSupported)

		c := r.consumer(s, topic, wanted, jms.WithPrefetch(0))
		for range 2 {
			r.put(s, topic, "a", "b", "c")
			r.ok(s.Send(r.ctx, topic, &jms.Message{Body: jms.Text("d"), Type: "wanted"}))
		}
		if m, err := c.TryReceive(r.ctx); err != nil || m.Body != jms.Text("d") {
			r.Fatalf("got %v and %v behind messages that do not match", m, err)
		}
		r.only(c, "d")
	})
}

func TestQueueDeletedUnderAConsumer(t *testing.T) {
	r := on(t, "artemis")
	queue, out, conn := r.queue(), r.queue(), r.dial()
	s, tx := r.session(conn, jms.AutoAck), r.session(conn, jms.Transacted)
	r.put(s, queue, "doomed")
	c := r.consumer(tx, queue)
	r.want(c, "doomed")
	r.put(tx, out, "result")
	r.ok(r.dial().DeleteDestination(r.ctx, queue))
	r.is(tx.Commit(r.ctx), jms.ErrRolledBack)
	r.only(r.consumer(s, out))

	r.put(s, queue, "after")
	r.only(c, "after")
}

// Both brokers mishandle a drain that follows one which messages used up.
func TestTryReceiveMissesNothing(t *testing.T) {
	onBoth(t, func(r *rig) {
		const count = 100
		conn := r.dial(jms.WithClientID(uniqueName()))
		s, tx := r.session(conn, jms.DupsOKAck), r.session(conn, jms.Transacted)
		for _, c := range []*jms.Consumer{
			r.consumer(s, r.queue(), jms.WithPrefetch(0)),
			r.consumer(s, r.topic(), jms.WithPrefetch(0)),
			r.consumer(s, r.topic(), jms.WithPrefetch(0), jms.WithDurable("d")),
		} {
			for _, batch := range []int{count, 1, 1, 2, 3, 1} {
				for i := range batch {
					r.put(tx, c.Destination(), strconv.Itoa(i))
				}
				r.ok(tx.Commit(r.ctx))
				for i := range batch {
					if m, err := c.TryReceive(r.ctx); err != nil || m.Body != jms.Text(strconv.Itoa(i)) {
						r.Fatalf("%v, message %d of %d: got %v, %v", c.Destination(), i, batch, m, err)
					}
				}
			}
			r.put(s, c.Destination(), "waited for")
			r.only(c, "waited for")
			r.ok(c.Close(r.ctx))
		}
		r.ok(s.Unsubscribe(r.ctx, "d"))
	})
}

// Classic loads one page of a queue for each flow frame or acknowledgement.
func TestLongBacklogWithNoAcknowledgement(t *testing.T) {
	onBoth(t, func(r *rig) {
		texts := slices.Repeat([]string{"a"}, 1000)
		queue, conn := r.queue(), r.dial()
		s := r.session(conn, jms.Transacted)
		r.put(s, queue, texts...)
		r.ok(s.Commit(r.ctx))
		browsed := 0
		for _, err := range s.Browse(r.ctx, queue, "") {
			r.ok(err)
			browsed++
		}
		if browsed == 400 && conn.Info().Product == "ActiveMQ Classic" {
			r.await(jms.EventWarning)
		} else if browsed != len(texts) {
			r.Errorf("browsed %d of %d messages", browsed, len(texts))
		}
		r.only(r.consumer(s, queue, jms.WithPrefetch(5000)), texts...)
		r.ok(s.Commit(r.ctx))
	})
}

func TestSlowWorkersShareABacklog(t *testing.T) {
	onBoth(t, func(r *rig) {
		const workers = 8
		queue, conn := r.queue(), r.dial()
		r.put(r.session(conn, jms.AutoAck), queue, slices.Repeat([]string{"job"}, 2*workers)...)
		ctx, stop := context.WithCancel(r.ctx)
		defer stop()
		var mu sync.Mutex
		busy := 0
		r.ok(conn.Serve(ctx, queue, func(context.Context, *jms.Session, *jms.Message) error {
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
		queue, s := r.queue(), r.session(r.dial(), jms.AutoAck)
		json := "application/json"
		r.putPlain(queue,
			&amqp.Message{Value: "no id, no header"},
			&amqp.Message{Data: [][]byte{[]byte(`{"a":1}`)}, Properties: &amqp.MessageProperties{ContentType: &json}},
			&amqp.Message{Data: [][]byte{{1, 2}}, ApplicationProperties: map[string]any{"x-death": []any{map[string]any{"count": int64(1)}}}},
			&amqp.Message{Value: map[string]any{"at": time.UnixMilli(5), "nested": []any{"a"}}},
		)
		c := r.consumer(s, queue)
		if m := r.want(c, "no id, no header"); m.Priority() != 4 || m.DeliveryMode() != jms.NonPersistent {
			r.Errorf("the headers are %+v", m.Headers())
		}
		r.want(c, `{"a":1}`)
		for _, want := range []jms.Message{
			{Body: jms.Bytes{1, 2}, Properties: map[string]any{"x-death": `[{"count":1}]`}},
			{Body: jms.Map{"at": int64(5), "nested": `["a"]`}},
		} {
			if m := r.receive(c); !reflect.DeepEqual(m.Body, want.Body) || fmt.Sprint(m.Properties) != fmt.Sprint(want.Properties) {
				r.Errorf("got %#v with %v, want %#v with %v", m.Body, m.Properties, want.Body, want.Properties)
			}
		}
		r.ok(c.Close(r.ctx))

		const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
		r.ok(s.Send(r.ctx, queue, &jms.Message{Body: jms.Text("back"), Type: "kind", Properties: map[string]any{"traceparent": parent}}))
		receiver, err := r.plain().NewReceiver(r.ctx, queue.Name(), nil)
		r.ok(err)
		m, err := receiver.Receive(r.ctx, nil)
		r.ok(err)
		if m.Value != "back" || !m.Header.Durable || *m.Properties.Subject != "kind" || m.ApplicationProperties["traceparent"] != parent {
			r.Errorf("the plain program got %+v", m)
		}
		r.ok(receiver.AcceptMessage(r.ctx, m))
	})
}

func TestUndecodableMessageIsDeadLettered(t *testing.T) {
	onBoth(t, func(r *rig) {
		var deep any = "core"
		for range 100 {
			deep = []any{deep}
		}
		queue, dead := r.queue(), r.queue()
		s := r.session(r.dial(jms.WithRedelivery(jms.RedeliveryPolicy{DeadLetter: dead})), jms.AutoAck)
		r.putPlain(queue, &amqp.Message{Value: deep}, &amqp.Message{Value: "behind it"})
		r.only(r.consumer(s, queue), "behind it")
		m := r.receive(r.consumer(s, dead))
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
	s := r.session(r.dial(jms.WithRedelivery(jms.RedeliveryPolicy{RejectToBroker: true})), jms.IndividualAck)
	letters := r.consumer(s, dead)
	r.put(s, queue, "bad")
	c := r.consumer(s, queue)
	r.ok(r.want(c, "bad").Reject(r.ctx, fmt.Errorf("refused")))
	r.want(letters, "bad")
	r.only(c)
}
