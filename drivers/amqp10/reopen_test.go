package amqp10_test

import (
	"testing"

	"github.com/polyjms/polyjms/jms"
)

// Each subscriber continues on the link of the last, as the session has acknowledged nothing. It closes
// while messages are on their way, and Classic puts those that are released behind the others.
func TestADurableSubscriberThatIsReopenedKeepsTheOrder(t *testing.T) {
	t.Parallel()
	onBoth(t, func(r *rig) {
		topic, conn := r.topic(), r.dial(jms.WithClientID(uniqueName()))
		s := r.Session(conn, jms.ClientAck)
		subscribe := func() *jms.Consumer { return r.Consumer(s, topic, jms.WithDurable("d"), jms.WithPrefetch(100)) }
		r.Check(subscribe().Close(r.Ctx))
		texts := r.putGroups(conn, topic, 300, func(int) string { return "" })
		const reopenings = 40
		for _, text := range texts[:reopenings] {
			c := subscribe()
			r.Want(c, text)
			r.Check(c.Close(r.Ctx))
		}
		r.Check(s.Recover(r.Ctx))
		c := subscribe()
		r.only(c, texts...)
		r.Check(c.Close(r.Ctx))
		r.Check(s.Recover(r.Ctx))
		r.Check(s.Unsubscribe(r.Ctx, "d"))
	})
}
