package rabbitmq_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/internal/ctxtime"
	"github.com/polyjms/polyjms/internal/isolation"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
)

// fillGroup sends n numbered messages of one group.
func (r *rig) fillGroup(q jms.Destination, n int) {
	r.Helper()
	for _, text := range numbers(0, n) {
		r.publish("", q.Name(), amqp.Publishing{ContentType: "text/plain", Body: []byte(text), Headers: amqp.Table{"JMSXGroupID": "account"}})
	}
	r.awaitReady(q, n)
}

// returnAll has a plain consumer take the n messages of q and end, so many times.
func (r *rig) returnAll(q jms.Destination, n, times int) {
	r.Helper()
	for range times {
		ch := r.channel()
		deliveries, err := ch.Consume(q.Name(), "", false, false, false, false, nil)
		r.Check(err)
		for range n {
			<-deliveries
		}
		r.Check(ch.Close())
		r.awaitReady(q, n)
	}
}

// lowLimit is a policy for queues whose arguments, in [timingOut], show no limit that matters.
const lowLimit = `{"delivery-limit":2}`

func timingOut() amqp.Table {
	return amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(1_000_000_000_000), "x-consumer-timeout": int32(3000)}
}

// awaitDrop returns when the broker has dropped a message that a plain consumer keeps, as
// its timeouts have passed the limit of the policy with this mark.
func (r *rig) awaitDrop(mark string) {
	r.Helper()
	q := r.declared(mark, timingOut())
	r.fill(q, 1)
	for left := 2; left >= 0; left-- {
		ch := r.channel()
		closed := ch.NotifyClose(make(chan *amqp.Error, 1))
		r.Check(drivertest.ErrorOf(ch.Consume(q.Name(), "", false, false, false, false, nil)))
		select {
		case e := <-closed:
			if e == nil || !strings.Contains(e.Reason, "timed out") {
				r.Fatalf("the channel closed with %v", e)
			}
		case <-r.within(time.Minute).Done():
			r.Fatal("the broker's timeout did not apply")
		}
		r.awaitReady(q, min(left, 1))
	}
}

// flow keeps the channel of q's consumer busy with the settlements of other messages.
func (r *rig) flow(q jms.Destination) (stop func()) {
	ctx, cancel := context.WithCancel(r.Ctx)
	ch := r.channel()
	var running sync.WaitGroup
	running.Go(func() {
		for ctxtime.Sleep(ctx, 5*time.Millisecond) {
			_ = ch.Publish("", q.Name(), false, false, amqp.Publishing{Type: "other"})
		}
	})
	stop = func() { cancel(); running.Wait() }
	r.Cleanup(stop)
	return stop
}

// A cutAtTimeout ends when it has read of a consumer timeout.
type cutAtTimeout struct{ net.Conn }

func (c cutAtTimeout) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if bytes.Contains(p[:n], []byte("timed out")) {
		_ = c.Close()
	}
	return n, err
}

// consumesWithNoMarker has a busy consumer time out while a message waits, and its user lack a
// permission for the marker. The timeout may take the connection along, and with cut it does.
func consumesWithNoMarker(r *rig, configure, write, read string, cut bool) {
	q := r.existing(timingOut())
	r.fill(q, 1)
	r.asUser(configure, write, read)
	events, option := newEvents()
	conn := r.Dial(option, dialer(func(c net.Conn) net.Conn {
		if cut {
			return cutAtTimeout{c}
		}
		return c
	}))
	c := r.Consumer(r.Session(conn, jms.IndividualAck), q, jms.WithPrefetch(10), jms.WithConsumerRedelivery(jms.RedeliveryPolicy{MaxDeliveries: -1}))
	r.Want(c, "0")
	r.flow(q)
	for deadline := r.within(time.Minute); ; {
		m, err := c.Receive(deadline)
		r.Check(err)
		if m.Type != "other" {
			r.Check(drivertest.ErrorOf(c.Receive(deadline)))
			break
		}
		_ = m.Ack(r.Ctx) // which fails at the timeout
	}
	for deadline := r.within(30 * time.Second); ; {
		select {
		case e := <-events:
			if errors.Is(e.Err, jms.ErrSecurity) && e.Kind != jms.EventWarning {
				r.Fatalf("%s: %v", e.Kind, e.Err)
			} else if e.Kind == jms.EventWarning && strings.Contains(e.Err.Error(), "polyjms.v1.marker.*") {
				return
			}
		case <-deadline.Done():
			r.Fatal("no warning tells of the missing marker")
		}
	}
}

// outagesBeyondAPolicysLimit keeps messages waiting, each in its own way, for longer than it takes
// the broker's timeouts to drop one.
func outagesBeyondAPolicysLimit(r *rig) {
	const n = 3
	mark, errDown := r.policy(lowLimit), errors.New("the database is down")
	var over atomic.Bool
	dead := r.existing(nil)
	dial := func() *jms.Conn {
		return r.Dial(jms.WithRedelivery(jms.RedeliveryPolicy{DeadLetter: dead}), jms.WithEvents(func(jms.Event) {}))
	}
	ctx, cancel := context.WithCancel(r.Ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	serve := func(q jms.Destination, h jms.TxHandler, opts ...jms.ServeOption) {
		conn := dial()
		running.Go(func() { _ = conn.Serve(isolation.NewContext(ctx), q, h, append(opts, jms.WithPrefetch(10))...) })
	}
	forward := func(out jms.Destination, failure error) jms.TxHandler {
		return func(ctx context.Context, s *jms.Session, m *jms.Message) error {
			switch {
			case m.Type == "other":
				return nil
			case !over.Load():
				return failure
			}
			return s.Send(ctx, out, m)
		}
	}
	receive := func(q, out jms.Destination, mode jms.AckMode, wait func(*jms.Session, *jms.Message)) {
		s := r.Session(dial(), mode)
		c := r.Consumer(s, q, jms.WithPrefetch(10), jms.WithConsumerRedelivery(jms.RedeliveryPolicy{MaxDeliveries: 1000, MaxDelay: time.Second, DeadLetter: dead}))
		running.Go(func() {
			for m, err := range c.Messages(ctx) {
				if err == nil && !over.Load() {
					wait(s, m)
				} else if err == nil && s.Send(ctx, out, m) == nil && m.Ack(ctx) == nil && mode == jms.Transacted {
					_ = s.Commit(ctx) // A failure shows as a missing message.
				}
			}
		})
	}
	var stopFlow func()
	transient, later := jms.Transient(errDown), jms.RetryAfter(jms.Transient(errDown), time.Second)
	kinds := map[string]func(q, out jms.Destination){
		"Transient":   func(q, out jms.Destination) { serve(q, forward(out, transient)) },
		"group order": func(q, out jms.Destination) { serve(q, forward(out, transient), jms.WithGroupOrder()) },
		"RetryAfter":  func(q, out jms.Destination) { serve(q, forward(out, later)) },
		"among others": func(q, out jms.Destination) {
			serve(q, forward(out, later), jms.WithGroupOrder(), jms.WithConcurrency(4))
			stopFlow = r.flow(q)
		},
		"full target": func(q, out jms.Destination) {
			full := r.existing(amqp.Table{"x-max-length": int32(0), "x-overflow": "reject-publish"})
			serve(q, func(ctx context.Context, s *jms.Session, m *jms.Message) error {
				if !over.Load() {
					return s.Send(ctx, full, m)
				}
				return s.Send(ctx, out, m)
			})
		},
		"listener": func(q, out jms.Destination) {
			s := r.Session(dial(), jms.AutoAck)
			r.Check(r.Consumer(s, q, jms.WithPrefetch(10)).Listen(func(ctx context.Context, m *jms.Message) error { return forward(out, transient)(ctx, s, m) }))
		},
		"Release": func(q, out jms.Destination) {
			receive(q, out, jms.IndividualAck, func(_ *jms.Session, m *jms.Message) { _ = m.Release(ctx) })
		},
		"Rollback": func(q, out jms.Destination) {
			receive(q, out, jms.Transacted, func(s *jms.Session, _ *jms.Message) { _ = s.Rollback(ctx) })
		},
		"bridge": func(q, out jms.Destination) { // which keeps what it has received, and repeats its sends
			s := r.Session(dial(), jms.IndividualAck)
			c := r.Consumer(s, q, jms.WithPrefetch(10), jms.WithConsumerRedelivery(jms.RedeliveryPolicy{MaxDeliveries: -1}))
			running.Go(func() {
				for m, err := range c.Messages(ctx) {
					for !over.Load() && ctxtime.Sleep(ctx, 100*time.Millisecond) {
					}
					if err == nil && m.Ack(ctx) == nil { // which fails if the broker has taken it back
						_ = s.Send(ctx, out, m)
					}
				}
			})
		},
	}
	outs := map[string]jms.Destination{}
	for kind, start := range kinds {
		q := r.declared(mark, timingOut())
		r.attemptLog(q)
		r.fillGroup(q, n)
		outs[kind] = r.existing(nil)
		start(q, outs[kind])
	}
	r.awaitDrop(mark)
	stopFlow()
	over.Store(true)
	deadline := r.within(time.Minute)
	for kind, out := range outs {
		got := map[string]bool{} // A timeout just after the outage can repeat some.
		for len(got) < n && (r.ready(out) > 0 || ctxtime.Sleep(deadline, 50*time.Millisecond)) {
			for range r.ready(out) {
				got[string(r.get(out).Body)] = true
			}
		}
		if len(got) < n {
			r.Errorf("%s: %v of %d messages came through", kind, got, n)
		}
	}
	if r.ready(dead) > 0 {
		r.Error("a message was dead-lettered")
	}
}

// One more lost connection would have the broker delete these messages.
func TestMessagesThatLostConnectionsBroughtToAKnownLimitAreMoved(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, options := range [][]jms.ServeOption{nil, {jms.WithGroupOrder()}} {
		const n, limit = 3, 4
		q, dead, out := r.existing(amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(limit)}), r.existing(nil), r.existing(nil)
		r.attemptLog(q)
		r.fillGroup(q, n)
		r.returnAll(q, n, limit)
		conn := r.Dial(jms.WithRedelivery(jms.RedeliveryPolicy{DeadLetter: dead}), jms.WithEvents(func(jms.Event) {}))
		stop := r.serveApart(conn, q, func(ctx context.Context, s *jms.Session, m *jms.Message) error { return s.Send(ctx, out, m) }, options...)
		r.Eventually("all have left the queue", func() bool { return r.ready(out)+r.ready(dead) == n })
		stop()
		if want := n * len(options); r.ready(dead) != want { // With group order, a copy cannot take a message's place.
			t.Errorf("%d messages were dead-lettered, want %d", r.ready(dead), want)
		}
	}
}

func TestReplaysLeaveADeadLetterUnderAPolicysDeliveryLimit(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	dead, conn := r.declared(r.policy(`{"delivery-limit":1}`), amqp.Table{"x-queue-type": "quorum"}), r.Dial(jms.WithEvents(func(jms.Event) {}))
	r.fill(dead, 1)
	for range 5 {
		for deadline := r.within(20 * time.Second); r.ready(dead) == 0; {
			if !ctxtime.Sleep(deadline, 10*time.Millisecond) {
				t.Fatal("the dead letter is lost")
			}
		}
		r.Fails(drivertest.ErrorOf(conn.Replay(r.Ctx, dead, "")), jms.ErrInvalidDestination)
	}
	if got := string(r.get(dead).Body); got != "0" {
		t.Errorf("the dead letter is %q", got)
	}
}

// serveApart runs Serve as if it had a process of its own.
func (r *rig) serveApart(conn *jms.Conn, q jms.Destination, h jms.TxHandler, opts ...jms.ServeOption) (stop func()) {
	ctx, cancel := context.WithCancel(isolation.NewContext(r.Ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = conn.Serve(ctx, q, h, opts...) // It fails when its process dies.
	}()
	return func() {
		cancel()
		<-done
	}
}

// With group order each process holds all that was returned, so each death counts against all.
func TestTwoKillersLeaveTheirNeighboursBelowTheDeliveryLimit(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const n, killers = 6, 2
	q, dead := r.existing(amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(12)}), r.existing(nil)
	r.attemptLog(q)
	r.fillGroup(q, n)
	var handled []string
	for deadline := r.within(time.Minute); len(handled) < n-killers; {
		var sockets socketSet
		var died atomic.Bool
		seen := make(chan string, n+1)
		conn := r.Dial(once, dialer(sockets.add), jms.WithRedelivery(jms.RedeliveryPolicy{DeadLetter: dead}), jms.WithEvents(func(jms.Event) {}))
		stop := r.serveApart(conn, q, func(_ context.Context, _ *jms.Session, m *jms.Message) error {
			text := string(m.Body.(jms.Text))
			if i, _ := strconv.Atoi(text); i >= killers {
				seen <- text
				return nil
			}
			if !died.Swap(true) {
				sockets.cut()
				close(seen)
			}
			return jms.ErrConnectionLost
		}, jms.WithGroupOrder(), jms.WithPrefetch(10))
		for alive := true; alive && len(handled) < n-killers; {
			var text string
			select {
			case text, alive = <-seen:
				if alive {
					handled = append(handled, text)
				}
			case <-deadline.Done():
				t.Fatalf("only %q were handled, and %d dead-lettered", handled, r.ready(dead))
			}
		}
		stop()
	}
	if !slices.Equal(handled, numbers(killers, n)) {
		t.Errorf("handled %q", handled)
	}
	for range killers {
		if reason, _ := r.get(dead).Headers[jms.PropDeadLetterReason].(string); !strings.Contains(reason, "process died") {
			t.Errorf("the reason is %q", reason)
		}
	}
}
