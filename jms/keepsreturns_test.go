package jms_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/polyjms/polyjms/jms"
)

// A durableRig has a durable subscription on a driver that sets KeepsReturns.
type durableRig struct {
	*rig
	session *jms.Session
}

// withDurableRig gives test a subscriber that has prefetched a, b and c.
func withDurableRig(t *testing.T, test func(durableRig, *jms.Consumer)) {
	t.Helper()
	withRig(t, func(r *rig) {
		check(r.conn.Close(r.ctx))
		r.keepsReturns = true
		r.conn = must(jms.Connect(r.ctx, r, jms.WithEvents(r.record), jms.WithClientID("client")))
		d := durableRig{r, must(r.conn.NewSession(r.ctx, jms.IndividualAck))}
		c := must(d.subscribe())
		for _, text := range []string{"a", "b", "c"} {
			check(r.direct.Send(r.ctx, c.Destination(), textMessage(text)))
		}
		synctest.Wait()
		test(d, c)
	})
}

func (r durableRig) subscribe() (*jms.Consumer, error) {
	return r.session.NewConsumer(r.ctx, jms.Topic("news"), jms.WithDurable("d"), jms.WithPrefetch(10))
}

func TestASubscriberThatEndsAsItsKeptPrefetchGoesBackSparesTheConnection(t *testing.T) {
	withDurableRig(t, func(r durableRig, c *jms.Consumer) {
		m := r.expect(c, "a")
		check(c.Close(r.ctx))
		r.once("Settle", func(acknowledge func() error) error {
			r.once("Settle", func(release func() error) error {
				r.consumer(0).end()
				return release()
			})
			return acknowledge()
		})
		check(m.Ack(r.ctx))
		r.wantEvents(jms.EventLost, 0)
		c = must(r.subscribe())
		r.expect(c, "b")
		r.expect(c, "c")
	})
}

func TestASubscriptionIsInUseWhileItsPrefetchGoesBack(t *testing.T) {
	withDurableRig(t, func(r durableRig, c *jms.Consumer) {
		r.once("Settle", slow(time.Minute))
		r.is(c.Close(r.within(time.Second)), context.DeadlineExceeded)
		_, err := r.subscribe()
		r.is(err, jms.ErrIllegalState)
		check(c.Close(r.ctx))
		r.expect(must(r.subscribe()), "a")
	})
}
