package amqp10_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/polyjms/polyjms/drivers/amqp10"
	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
	"github.com/polyjms/polyjms/jms"
)

func TestNewNameIsAnAnycastQueue(t *testing.T) {
	r := on(t, "artemis")
	queue := r.queue()
	r.put(r.session(r.dial(), jms.AutoAck), queue, "a")
	var routing string
	var count int
	r.manage(&routing, "queue."+queue.Name(), "getRoutingType")
	r.manage(&count, "queue."+queue.Name(), "getDurableMessageCount")
	if routing != "ANYCAST" || count != 1 {
		t.Errorf("the queue is %s with %d durable messages, want ANYCAST with 1", routing, count)
	}
}

func TestQueueAndTopicOfOneName(t *testing.T) {
	onBoth(t, func(r *rig) {
		queue, conn := r.queue(), r.dial()
		topic, s := r.removed(jms.Topic(queue.Name())), r.session(conn, jms.AutoAck)
		r.put(s, queue, "queued")
		subscriber := r.consumer(s, topic)
		r.put(s, topic, "published")
		r.only(subscriber, "published")
		r.ok(subscriber.Close(r.ctx))
		if err := conn.DeleteDestination(r.ctx, topic); !errors.Is(err, jms.ErrNotSupported) {
			r.ok(err)
		}
		r.only(r.consumer(s, queue), "queued")
	})
}

func (r *rig) exists(address string) bool {
	r.Helper()
	var addresses []string
	r.manage(&addresses, "broker", "getAddressNames")
	return slices.Contains(addresses, address)
}

func TestDelete(t *testing.T) {
	r := on(t, "artemis")
	queue, topic, conn := r.queue(), r.topic(), r.dial()
	s := r.session(conn, jms.AutoAck)
	r.ok(r.consumer(s, topic, jms.WithSharedDurable(uniqueName())).Close(r.ctx))
	for _, d := range []jms.Destination{queue, topic} {
		r.put(s, d, "a")
		if !r.exists(d.Name()) {
			t.Fatalf("%v was not created", d)
		}
		r.ok(conn.DeleteDestination(r.ctx, d))
		r.ok(conn.DeleteDestination(r.ctx, d))
		if r.exists(d.Name()) {
			t.Errorf("%v is still there", d)
		}
	}
}

func TestDeleteLeavesTheOtherKind(t *testing.T) {
	r := on(t, "artemis")
	topic, conn := r.topic(), r.dial()
	r.manage(nil, "broker", "createAddress", topic.Name(), "MULTICAST")
	r.ok(conn.DeleteDestination(r.ctx, jms.Queue(topic.Name())))
	if !r.exists(topic.Name()) {
		t.Error("deleting a queue removed the topic of that name")
	}
}

func TestLateReplyLeavesNoQueue(t *testing.T) {
	r := on(t, "artemis")
	owner, s := r.dial(), r.session(r.dial(), jms.AutoAck)
	temporary, err := owner.NewTemporaryQueue(r.ctx)
	r.ok(err)
	r.put(s, temporary, "in time")
	r.put(r.session(r.dial(jms.WithClientID(uniqueName()+"|odd")), jms.AutoAck), temporary, "from an odd client id")
	r.ok(owner.DeleteTemporary(r.ctx, temporary))
	r.is(s.Send(r.ctx, temporary, text("late")), jms.ErrInvalidDestination)
	if r.exists(temporary.Name()) {
		t.Error("the late send created an address")
	}

	r.url += "?clustered=true"
	r.put(r.session(r.dial(), jms.AutoAck), temporary, "unchecked")
	left := r.removed(jms.Queue(temporary.Name()))

	// The broker now attaches the link that asks, which must take and delete nothing.
	r.put(s, temporary, "checked", "again")
	r.only(r.consumer(s, left), "unchecked", "checked", "again")
}

func TestConcurrentRepliesLeaveFewLinks(t *testing.T) {
	const sessions, replies = 8, 25
	r := on(t, "artemis")
	var links atomic.Int64
	n := network{edit: func(f *wire.Frame) {
		switch f.Body.Code {
		case wire.Attach:
			links.Add(1)
		case wire.Detach:
			links.Add(-1)
		}
	}}
	owner, responder := r.dial(), r.dial(n.option())
	live, err := owner.NewTemporaryQueue(r.ctx)
	r.ok(err)
	ended, err := owner.NewTemporaryQueue(r.ctx)
	r.ok(err)
	r.ok(owner.DeleteTemporary(r.ctx, ended))
	before := links.Load()
	var sending sync.WaitGroup
	for range sessions {
		s := r.session(responder, jms.AutoAck)
		sending.Go(func() {
			for range replies {
				if err := s.Send(r.ctx, live, text("m")); err != nil {
					t.Errorf("a send to the live queue gave %v", err)
				}
				if err := s.Send(r.ctx, ended, text("m")); !errors.Is(err, jms.ErrInvalidDestination) {
					t.Errorf("a send to the ended queue gave %v", err)
				}
			}
		})
	}
	sending.Wait()
	if left := links.Load() - before; left > 2*sessions { // for each, a sender and its last question
		t.Errorf("%d links are left", left)
	}
	r.only(r.consumer(r.session(owner, jms.AutoAck), live), slices.Repeat([]string{"m"}, sessions*replies)...)
	if r.exists(ended.Name()) {
		t.Error("the late sends created an address")
	}
}

func TestSenderLinksAreBounded(t *testing.T) {
	r := on(t, "artemis")
	var attached, detached atomic.Int64
	n := network{edit: func(f *wire.Frame) {
		switch f.Body.Code {
		case wire.Attach:
			attached.Add(1)
		case wire.Detach:
			detached.Add(1)
		}
	}}
	conn := r.dial(n.option())
	s := r.session(conn, jms.AutoAck)
	topics := make([]jms.Destination, amqp10.MaxSenders+10)
	for i := range topics {
		var err error
		topics[i], err = conn.NewTemporaryTopic(r.ctx)
		r.ok(err)
	}
	attached.Store(0)
	for _, topic := range topics {
		r.put(s, topic, "a")
		r.put(s, topics[0], "often")
	}
	for detached.Load() < 10 {
		r.ok(conn.Ping(r.ctx))
	}
	if a, d := attached.Load(), detached.Load(); a != int64(len(topics)) || d != 10 {
		t.Errorf("%d links were attached and %d detached, want %d and 10", a, d, len(topics))
	}
}

func TestFramesAreGathered(t *testing.T) {
	r := on(t, "artemis")
	const count = 2000
	var n network
	queue, s := r.queue(), r.session(r.dial(n.option()), jms.Transacted)
	r.put(s, queue, slices.Repeat([]string{"a"}, count)...)
	r.ok(s.Commit(r.ctx))
	if writes := n.writes.Load(); writes > count/2 {
		t.Errorf("%d messages took %d writes", count, writes)
	}
}

func TestLargeMessages(t *testing.T) {
	onBoth(t, func(r *rig) {
		queue, s := r.queue(), r.session(r.dial(), jms.Transacted)
		c := r.consumer(s, queue)
		for _, size := range []int{0, 100, 128<<10 - 300, 128 << 10, 5 << 20} {
			body := strings.Repeat("0123456", size/7+1)[:size]
			r.put(s, queue, body)
			r.ok(s.Commit(r.ctx))
			if r.receive(c).Body != jms.Text(body) {
				r.Errorf("a text of %d bytes was changed", size)
			}
			r.ok(s.Send(r.ctx, queue, &jms.Message{Body: jms.Bytes(body)}))
			r.ok(s.Commit(r.ctx))
			if got, _ := r.receive(c).Body.(jms.Bytes); string(got) != body {
				r.Errorf("a body of %d bytes was changed", size)
			}
		}
		r.ok(s.Commit(r.ctx))
	})
}

func TestHeadersBeyondTheJournalAreTooLarge(t *testing.T) {
	r := on(t, "artemis")
	queue, s := r.queue(), r.session(r.dial(), jms.AutoAck)
	r.is(s.Send(r.ctx, queue, &jms.Message{Properties: map[string]any{"p": strings.Repeat("x", 1<<20)}}), jms.ErrTooLarge)
	r.put(s, queue, "next")
	r.only(r.consumer(s, queue), "next")
}

// limited gives a queue that holds about 20 kB, with this policy beyond that.
func (r *rig) limited(policy string) jms.Destination {
	queue := r.queue()
	r.manage(nil, "broker", "addAddressSettings", queue.Name(), fmt.Sprintf(`{"pageSizeBytes":10000,"maxSizeBytes":20000,"addressFullMessagePolicy":%q}`, policy))
	r.Cleanup(func() { r.manage(nil, "broker", "removeAddressSettings", queue.Name()) })
	return queue
}

func TestFullAddressRefuses(t *testing.T) {
	r := on(t, "artemis")
	full, in, out, conn := r.limited("FAIL"), r.queue(), r.queue(), r.dial()
	s, tx := r.session(conn, jms.AutoAck), r.session(conn, jms.Transacted)
	r.put(s, in, "order")
	c := r.consumer(tx, in)
	r.want(c, "order")
	r.put(tx, out, "half")
	r.put(tx, full, slices.Repeat([]string{strings.Repeat("x", 10000)}, 10)...)
	r.is(tx.Commit(r.ctx), jms.ErrRolledBack)

	if m := r.want(c, "order"); m.DeliveryCount() != 2 {
		t.Errorf("the delivery count is %d after one rollback", m.DeliveryCount())
	}
	r.put(tx, out, "whole")
	r.ok(tx.Commit(r.ctx))
	r.ok(tx.Close(r.ctx))
	r.only(r.consumer(s, out), "whole")
	r.only(r.consumer(s, in))

	// The link gives up its credit when asked, and gets more once there is room.
	accepted := 0
	var err error
	for ; err == nil && accepted < 100; accepted++ {
		err = s.Send(r.ctx, full, text(strings.Repeat("x", 10000)))
	}
	if err == nil || errors.Is(err, jms.ErrInDoubt) {
		t.Fatalf("a send to a full address gave %v", err)
	}
	reader := r.consumer(s, full)
	for range accepted - 1 {
		r.receive(reader)
	}
	r.only(reader)
	r.put(s, full, "room")
	r.only(reader, "room")
}

func TestFullAddressBlocks(t *testing.T) {
	r := on(t, "artemis")
	full, conn := r.limited("BLOCK"), r.dial()
	r.put(r.session(conn, jms.AutoAck), full, strings.Repeat("x", 50000))
	s := r.session(conn, jms.AutoAck)

	ctx, cancel := context.WithCancel(r.ctx)
	result := make(chan error, 1)
	go func() { result <- s.Send(ctx, full, text("never")) }()
	r.await(jms.EventBlocked)
	cancel()
	if err := <-result; !errors.Is(err, context.Canceled) || errors.Is(err, jms.ErrInDoubt) {
		t.Fatalf("a send that never left gave %v", err)
	}
	c := r.consumer(s, full)
	r.receive(c)
	r.put(s, full, "room")
	r.await(jms.EventUnblocked)
	r.only(c, "room")
}

func TestRefusedCommitKeepsItsDeliveries(t *testing.T) {
	r := on(t, "artemis")
	in, out, conn := r.queue(), r.queue(), r.dial()
	s, tx := r.session(conn, jms.AutoAck), r.session(conn, jms.Transacted)
	once := &jms.Message{Body: jms.Text("once"), Properties: map[string]any{"_AMQ_DUPL_ID": "id"}}
	r.ok(s.Send(r.ctx, out, once))
	r.put(s, in, "order")
	c := r.consumer(tx, in)
	r.want(c, "order")
	r.ok(tx.Send(r.ctx, out, once))
	r.is(tx.Commit(r.ctx), jms.ErrRolledBack)

	rival := r.consumer(s, in)
	r.only(rival)
	r.want(c, "order")
	r.ok(tx.Commit(r.ctx))
	r.ok(tx.Close(r.ctx))
	r.only(rival)
	r.only(r.consumer(s, out), "once")
}

func TestDelayWithNoSchedulerIsRefused(t *testing.T) {
	r := on(t, "classic")
	// The scheduler passes on a message with a job id untouched, as if there were no scheduler.
	n := network{edit: func(f *wire.Frame) {
		var sections []any
		for v, rest, err := wire.Decode(f.Payload); err == nil; v, rest, err = wire.Decode(rest) {
			sections = append(sections, v)
		}
		f.Payload = nil
		for _, v := range sections {
			if d, ok := v.(wire.Described); ok && d.Descriptor == wire.ApplicationProperties {
				properties, _ := d.Value.(wire.Map)
				d.Value = append(properties, wire.Entry{Key: "scheduledJobId", Value: "none"})
				v = d
			}
			f.Payload = wire.Append(f.Payload, v)
		}
	}}
	queue, conn := r.queue(), r.dial(n.option())
	s, tx := r.session(conn, jms.AutoAck), r.session(conn, jms.Transacted)
	r.is(s.Send(r.ctx, queue, text("later"), jms.WithDelay(time.Hour)), jms.ErrNotSupported)
	r.put(tx, queue, "with it")
	r.ok(tx.Send(r.ctx, queue, text("later"), jms.WithDelay(time.Hour)))
	err := tx.Commit(r.ctx)
	r.is(err, jms.ErrRolledBack)
	r.is(err, jms.ErrNotSupported)
	r.put(s, queue, "now")
	r.only(r.consumer(s, queue), "now")
}

func TestDelayedMessageKeepsItsHeaders(t *testing.T) {
	onBoth(t, func(r *rig) {
		queue, s, sent := r.queue(), r.session(r.dial(), jms.AutoAck), text("later")
		r.ok(s.Send(r.ctx, queue, sent, jms.WithDelay(300*time.Millisecond), jms.WithTTL(time.Hour)))
		got := r.want(r.consumer(s, queue), "later")
		want := sent.Headers()
		if want.DeliveryCount = 1; got.Headers() != want || len(got.Properties) > 0 {
			r.Errorf("got %+v with %v, want %+v", got.Headers(), got.Properties, want)
		}
	})
}
