package kafka_test

import (
	"testing"

	"github.com/polyjms/polyjms/jms"
)

// An unacknowledged message keeps the connection's view of the subscription
// alive, and that view lags behind the topic when the next consumer opens.
func TestResumedSubscriptionChoosesFromItsWholeBacklog(t *testing.T) {
	r := newRig(t)
	name := r.name()
	topic, conn := jms.Topic(name), r.dial(jms.WithClientID(name))
	s, sender := r.session(conn, jms.IndividualAck), r.session(conn, jms.AutoAck)
	c := r.consumer(s, topic, jms.WithDurable("x"))
	r.send(sender, topic, "held", "ordinary")
	r.expect(c, "held")
	for range 20 {
		r.check(c.Close(r.ctx))
		r.check(sender.Send(r.ctx, topic, &jms.Message{Body: jms.Text("urgent")}, jms.WithPriority(9)))
		c = r.consumer(s, topic, jms.WithDurable("x"))
		r.expect(c, "urgent")
	}
	r.check(s.Close(r.ctx))
	r.check(sender.Unsubscribe(r.ctx, "x"))
}
