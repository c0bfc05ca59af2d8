package rabbitmq_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/names"
	"github.com/polyjms/polyjms/jms"
)

func TestPrefetchZeroTakesNothingUnasked(t *testing.T) {
	eachType(t, func(r *rig) {
		q, s := r.queue(), r.session(jms.AutoAck)
		c := r.consumer(s, q, jms.WithPrefetch(0))
		r.fails(errorOf(c.Receive(r.within(20*time.Millisecond))), context.DeadlineExceeded)
		r.wantNothing(c)
		r.fill(q, 60)
		r.want(c, numbers(0, 50)...)
		next := r.consumer(r.session(jms.AutoAck), q)
		for _, body := range numbers(50, 60) {
			if r.want(next, body).Redelivered() {
				r.Errorf("%s had been taken", body)
			}
		}
	})
}

func TestSlowWorkersDoNotHoard(t *testing.T) {
	eachType(t, func(r *rig) {
		const workers = 8
		q, conn := r.queue(), r.dial(once)
		r.check(errorOf(r.sessionOn(conn, jms.AutoAck).NewProducer(r.ctx, q)))
		r.fill(q, 2*workers)
		ctx, stop := context.WithCancel(r.ctx)
		defer stop()
		var once sync.Once
		busy := make(chan struct{}, 2*workers)
		r.check(conn.Serve(ctx, q, func(context.Context, *jms.Session, *jms.Message) error {
			if busy <- struct{}{}; len(busy) >= workers {
				once.Do(stop)
			}
			<-ctx.Done() // nobody finishes until all work
			return nil
		}, jms.WithConcurrency(workers)))
		if r.ctx.Err() != nil {
			r.Errorf("only %d workers got a message", len(busy))
		}
	})
}

// Each refill of the credit is another AMQP consumer, which a quorum queue
// settles separately.
func TestManyUnsettledMessagesAreSettledAtOnce(t *testing.T) {
	eachType(t, func(r *rig) {
		const n = 400
		q := r.queue()
		s := r.session(jms.ClientAck)
		c := r.consumer(s, q, jms.WithPrefetch(2))
		r.fill(q, n+10)
		r.want(c, numbers(0, n)...)
		r.check(s.Close(r.ctx))

		conn := r.dial(once)
		r.check(r.want(r.consumer(r.sessionOn(conn, jms.ClientAck), q, jms.WithPrefetch(2)), numbers(0, n)...).Ack(r.ctx))
		r.check(conn.Close(r.ctx))

		c = r.consumer(r.session(jms.AutoAck), q)
		r.want(c, numbers(n, n+10)...)
		r.wantNothing(c)
	})
}

func TestAcknowledgementsHoldWhenTheConnectionClosesAtOnce(t *testing.T) {
	eachType(t, func(r *rig) {
		const n = 400
		q, conn := r.queue(), r.dial(once)
		s := r.sessionOn(conn, jms.ClientAck)
		c := r.consumer(s, q, jms.WithPrefetch(2))
		r.fill(q, n)
		last := r.want(c, numbers(0, n)...)
		r.check(c.Close(r.ctx))
		r.check(last.Ack(r.ctx))
		r.check(conn.Close(r.ctx))
		c = r.consumer(r.session(jms.AutoAck), q)
		r.fill(q, 1)
		r.want(c, "0")
		r.wantNothing(c)
	})
}

func TestSelectorsAndBrowsersKeepTheOrderOfALongQueue(t *testing.T) {
	eachType(t, func(r *rig) {
		const n = 2500
		q, s := r.queue(), r.session(jms.AutoAck)
		r.wantListed(s, q, nil)
		r.fill(q, n)
		r.wantListed(s, q, numbers(0, n))
		for _, err := range s.Browse(r.ctx, q, "") {
			r.check(err)
			break
		}
		c := r.consumer(s, q, jms.WithSelector("n < 2 OR n = 2499"), jms.WithPrefetch(0))
		r.want(c, "0", "1", "2499")
		r.wantNothing(c)
		r.wantListed(s, q, numbers(2, n-1))
	})
}

func TestAnIdleSelectorStarvesNobody(t *testing.T) {
	r := newRig(t)
	const n = 10_000
	q, s := r.existing(nil), r.session(jms.DupsOKAck)
	r.fill(q, n)
	idle := r.consumer(r.session(jms.AutoAck), q, jms.WithSelector("n < 0"), jms.WithPrefetch(10))
	r.want(r.consumer(s, q, jms.WithSelector("n = 9999"), jms.WithPrefetch(0)), "9999")
	r.publish("", q.Name(), amqp.Publishing{ContentType: "text/plain", Body: []byte("wanted"), Headers: amqp.Table{"n": int32(-1)}})
	r.want(idle, "wanted")
	c, got := r.consumer(s, q), map[jms.Body]bool{}
	for range n - 1 {
		got[r.receive(c).Body] = true
	}
	if len(got) != n-1 {
		t.Errorf("%d different messages came", len(got))
	}
}

func TestASubscriptionGetsPastManyUnselectedMessages(t *testing.T) {
	r := newRig(t)
	topic, s := jms.Topic(unique()), r.session(jms.Transacted)
	c := r.consumer(s, topic, jms.WithSelector("wanted"))
	r.publish("amq.topic", topic.Name(), make([]amqp.Publishing, 3000)...)
	r.publish("amq.topic", topic.Name(), amqp.Publishing{ContentType: "text/plain", Body: []byte("a"), Headers: amqp.Table{"wanted": true}})
	r.want(c, "a")
	r.check(s.Rollback(r.ctx))
	r.want(c, "a")
}

func TestASubscriptionKeepsItsBacklogWhenTheQueueTypeChanges(t *testing.T) {
	for before, after := range map[string]string{"classic": "quorum", "quorum": "classic"} {
		topic, name := jms.Topic(unique()), unique()
		r := newRig(t).with("queueType=" + before)
		s := r.session(jms.AutoAck)
		r.check(r.consumer(s, topic, jms.WithSharedDurable(name)).Close(r.ctx))
		r.send(s, topic, "kept")
		r.send(s, topic, "discarded")

		r = newRig(t).with("queueType=" + after)
		s = r.session(jms.AutoAck)
		c := r.consumer(s, topic, jms.WithSharedDurable(name))
		r.want(c, "kept")
		r.check(c.Close(r.ctx))
		c = r.consumer(s, topic, jms.WithSharedDurable(name), jms.WithSelector("TRUE"))
		r.wantNothing(c)
		r.check(c.Close(r.ctx))
		r.check(s.Unsubscribe(r.ctx, name))
	}
}

func TestMembersComeAndGoAtOnce(t *testing.T) {
	r := newRig(t)
	topic, name := jms.Topic(unique()), unique()
	var members sync.WaitGroup
	for range 4 {
		s := r.session(jms.AutoAck)
		members.Go(func() {
			for range 5 {
				c, err := s.NewConsumer(r.ctx, topic, jms.WithShared(name))
				if err == nil {
					err = c.Close(r.ctx)
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	members.Wait()
	id := names.Subscription{Name: name, Shared: true}
	for _, queue := range []string{id.Queue(), id.Members(), id.Lock()} {
		if _, err := r.channel().QueueDeclarePassive(queue, false, false, false, false, nil); err == nil {
			t.Errorf("%s is left", queue)
		}
	}
}

func TestADelayOfThirtyDaysWaitsInTheCascade(t *testing.T) {
	r := newRig(t)
	top := jms.Queue(names.Delay("31")) // 2^31 ms are 24.9 days
	q, s := r.queue(), r.session(jms.AutoAck)
	r.send(s, q, "in a month", jms.WithDelay(30*24*time.Hour))
	r.send(s, q, "soon", jms.WithDelay(10*time.Millisecond))
	c := r.consumer(s, q)
	r.want(c, "soon")
	r.wantNothing(c)

	ch := r.channel()
	for {
		d, found, err := ch.Get(top.Name(), false)
		if r.check(err); !found {
			t.Fatal("the message is not in the top level")
		}
		if d.RoutingKey != q.Name() {
			continue
		}
		r.check(d.Ack(false))
		var total time.Duration
		for level := range 32 {
			if d.Headers["polyjms-delay-"+strconv.Itoa(level)] == true {
				total += time.Millisecond << level
			}
		}
		if short := 30*24*time.Hour - total; short < 0 || short > time.Minute {
			t.Errorf("its levels add up to %v", total)
		}
		return
	}
}

// A level retries a message that reaches no queue, and works on only a few at a time.
func TestDelayedMessagesWithNowhereToGoHoldUpNoOthers(t *testing.T) {
	r := newRig(t)
	gone, q, s := r.queue(), r.queue(), r.session(jms.Transacted)
	r.send(s, q, "first", jms.WithDelay(512*time.Millisecond))
	r.check(s.Commit(r.ctx))
	for range 50 {
		r.send(s, gone, "lost", jms.WithDelay(512*time.Millisecond))
		r.send(s, jms.Topic(gone.Name()), "unheard", jms.WithDelay(512*time.Millisecond))
	}
	r.check(s.Commit(r.ctx))
	r.remove(gone)
	r.send(s, q, "last", jms.WithDelay(600*time.Millisecond))
	r.check(s.Commit(r.ctx))
	r.want(r.consumer(s, q), "first", "last")
}

// The connection's reader rests between the reads of a backlog.
func TestALoneMessageFollowsABacklogThatWasReadInBulk(t *testing.T) {
	const n = 5000
	r := newRig(t)
	q, other, conn := r.existing(nil), r.queue(), r.dial(once)
	r.fill(q, n)
	bulk, single := r.consumer(r.sessionOn(conn, jms.DupsOKAck), q, jms.WithPrefetch(1000)), r.consumer(r.sessionOn(conn, jms.AutoAck), other)
	s := r.session(jms.AutoAck)
	for from := 0; from < n; from += 1000 {
		r.want(bulk, numbers(from, from+1000)...)
		r.send(s, other, "beside")
		r.want(single, "beside")
	}
	r.send(s, q, "lone")
	r.want(bulk, "lone")
	r.check(conn.Close(r.ctx))
	r.wantNothing(r.consumer(s, q))
}
