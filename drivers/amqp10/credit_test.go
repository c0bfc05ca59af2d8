package amqp10_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/polyjms/polyjms/jms"
)

func TestReceiveWithNoPrefetchTakesOne(t *testing.T) {
	onBoth(t, func(r *rig) {
		queue, s := r.queue(), r.session(r.dial(), jms.DupsOKAck)
		a, b := r.consumer(s, queue, jms.WithPrefetch(0)), r.consumer(s, queue, jms.WithPrefetch(0))
		for range 20 {
			r.put(s, queue, "first", "second")
			r.want(a, "first")
			r.want(b, "second")
			a, b = b, a
		}
	})
}

// Classic may assign a consumer that polls the next message too. That one must
// come when the consumer asks again, or to another when it closes.
func TestPollWithNoPrefetch(t *testing.T) {
	onBoth(t, func(r *rig) {
		const rounds = 40
		queue, conn := r.queue(), r.dial()
		s, overdrawn := r.session(conn, jms.DupsOKAck), 0
		for round := range rounds {
			a, b := r.consumer(s, queue, jms.WithPrefetch(0)), r.consumer(s, queue, jms.WithPrefetch(0))
			r.put(s, queue, "first", "second")
			r.polls(a, "first")
			switch m, err := b.TryReceive(r.ctx); {
			case err == nil && m.Body == jms.Text("second"):
			case !errors.Is(err, jms.ErrNoMessage) || conn.Info().Product != "ActiveMQ Classic":
				r.Fatalf("got %v and %v, want the second message", m, err)
			case round%2 == 0:
				overdrawn++
				r.polls(a, "second")
			default:
				overdrawn++
				r.ok(a.Close(r.ctx))
				r.want(b, "second")
			}
			r.ok(a.Close(r.ctx))
			r.ok(b.Close(r.ctx))
		}
		r.only(r.consumer(s, queue))
		r.Logf("%d of %d polls took a second message", overdrawn, rounds)
	})
}

// On Classic the end of a drain can wait in a durable subscription, and use up
// the credit of the next consumer.
func TestDurableSubscriptionAfterAPoll(t *testing.T) {
	onBoth(t, func(r *rig) {
		s := r.session(r.dial(jms.WithClientID(uniqueName())), jms.DupsOKAck)
		topic := r.topic()
		open := func() *jms.Consumer { return r.consumer(s, topic, jms.WithDurable("d"), jms.WithPrefetch(0)) }
		for round := range 12 {
			c := open()
			r.is(errorOf(c.TryReceive(r.ctx)), jms.ErrNoMessage)
			r.put(s, topic, "a", "b", "c", "d", "e")
			r.polls(c, "a")
			r.polls(c, "b")
			r.ok(c.Close(r.ctx))

			c = open()
			for _, body := range []string{"c", "d", "e"} {
				if round%2 == 1 {
					r.polls(c, body)
					continue
				}
				ctx, cancel := context.WithTimeout(r.ctx, 30*time.Second)
				m, err := c.Receive(ctx)
				cancel()
				if err != nil || m.Body != jms.Text(body) {
					r.Fatalf("round %d: got %v and %v, want %q", round, m, err, body)
				}
			}
			r.ok(c.Close(r.ctx))
		}
		r.ok(s.Unsubscribe(r.ctx, "d"))
	})
}

func (r *rig) polls(c *jms.Consumer, body string) {
	r.Helper()
	if m, err := c.TryReceive(r.ctx); err != nil || m.Body != jms.Text(body) {
		r.Fatalf("got %v and %v, want %q", m, err, body)
	}
}
