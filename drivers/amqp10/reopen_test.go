package amqp10_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/polyjms/polyjms/jms"
)

// durableBacklog fills a durable subscription of a new session, and gives a way to open it.
func (r *rig) durableBacklog(mode jms.AckMode) (s *jms.Session, subscribe func(prefetch int) *jms.Consumer, texts []string) {
	topic, conn := r.topic(), r.dial(jms.WithClientID(uniqueName()))
	s = r.Session(conn, mode)
	subscribe = func(prefetch int) *jms.Consumer {
		return r.Consumer(s, topic, jms.WithDurable("d"), jms.WithPrefetch(prefetch))
	}
	r.Check(subscribe(0).Close(r.Ctx))
	return s, subscribe, r.putGroups(conn, topic, 300, func(int) string { return "" })
}

func (r *rig) unsubscribe(s *jms.Session, c *jms.Consumer) {
	r.Check(c.Close(r.Ctx))
	r.Check(s.Recover(r.Ctx))
	r.Check(s.Unsubscribe(r.Ctx, "d"))
}

// Each subscriber continues on the link of the last, as the session has acknowledged nothing. It closes
// while messages are on their way, and Classic puts those that are released behind the others.
func TestADurableSubscriberThatIsReopenedKeepsTheOrder(t *testing.T) {
	t.Parallel()
	for _, prefetches := range [][]int{{100}, {100, 0}} {
		t.Run(fmt.Sprint("prefetch ", prefetches), func(t *testing.T) {
			onBoth(t, func(r *rig) {
				s, subscribe, texts := r.durableBacklog(jms.ClientAck)
				const reopenings = 40
				for i, text := range texts[:reopenings] {
					prefetch := prefetches[i%len(prefetches)]
					c := subscribe(prefetch)
					r.Want(c, text)
					if prefetch == 0 {
						time.Sleep(10 * time.Millisecond) // It would release what it did not ask for in the background.
					}
					r.Check(c.Close(r.Ctx))
				}
				r.Check(s.Recover(r.Ctx))
				c := subscribe(100)
				r.only(c, texts...)
				r.unsubscribe(s, c)
			})
		})
	}
}

func TestAReopenedDurableSubscriberBeginsWithWhatWasReleasedMeanwhile(t *testing.T) {
	t.Parallel()
	onBoth(t, func(r *rig) {
		s, subscribe, texts := r.durableBacklog(jms.IndividualAck)
		c := subscribe(100)
		first := r.Want(c, texts[0])
		r.Want(c, texts[1:50]...)
		r.Check(c.Close(r.Ctx))
		r.Check(first.Release(r.Ctx))
		c = subscribe(100)
		r.Want(c, texts[0])
		r.only(c, texts[50:]...)
		r.unsubscribe(s, c)
	})
}
