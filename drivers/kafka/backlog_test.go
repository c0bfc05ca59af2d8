package kafka_test

import (
	"strconv"
	"strings"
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

// The backlog is several times the caches, so its memory is used again and again
// while two views of one connection read from it.
func TestALongBacklogComesWholeAndByPriority(t *testing.T) {
	t.Parallel()
	const messages = 1200
	r := newRig(t, endlessLease)
	q, conn := jms.Queue(r.name()), r.dial()
	body := func(i int) string { return strings.Repeat(strconv.Itoa(1000+i), 4000) }
	sender := r.session(conn, jms.AutoAck)
	for i := range messages {
		m := &jms.Message{Body: jms.Bytes(body(i)), Properties: map[string]any{"half": i % 2}}
		r.check(sender.Send(r.ctx, q, m, jms.WithPriority(i/(messages/2)), jms.WithDeliveryMode(jms.NonPersistent)))
	}
	r.check(sender.Flush(r.ctx))
	var halves [2]*jms.Consumer
	for half := range halves {
		halves[half] = r.consumer(r.session(conn, jms.DupsOKAck), q, jms.WithPrefetch(200), jms.WithSelector("half = "+strconv.Itoa(half)))
	}
	for n := range messages {
		i := (n + messages/2) % messages
		if _, got := r.receive(halves[i%2]); got != body(i) {
			t.Fatalf("in place of message %d came one that begins with %.20q", i, got)
		}
	}
}

// A fast consumer has a claim under way while it delivers the one before.
func TestClosingAFastConsumerKeepsOrderAndCounts(t *testing.T) {
	t.Parallel()
	const rounds, each = 8, 700
	r := newRig(t, endlessLease)
	q, conn := jms.Queue(r.name()), r.dial()
	r.fill(conn, q, rounds*each)
	s := r.session(conn, jms.DupsOKAck)
	for round := range rounds {
		c := r.consumer(s, q, jms.WithPrefetch(1000))
		for i := range each {
			if m := r.expect(c, strconv.Itoa(round*each+i)); m.Redelivered() {
				t.Fatalf("message %d is flagged", round*each+i)
			}
		}
		r.check(c.Close(r.ctx))
	}
	r.expectNone(r.consumer(s, q))
}

// Each finds the other's records between its own, and so cannot go by the broker's receipts.
func TestTwoConnectionsTakeTurnsInTheClaimLog(t *testing.T) {
	t.Parallel()
	const messages = 60
	r := newRig(t, endlessLease)
	q, conn := jms.Queue(r.name()), r.dial()
	r.fill(conn, q, messages)
	var consumers [2]*jms.Consumer
	for i := range consumers {
		consumers[i] = r.consumer(r.session(r.dial(), jms.ClientAck), q)
	}
	for i := range messages {
		r.check(r.expect(consumers[i/3%2], strconv.Itoa(i)).Ack(r.ctx))
	}
	r.expectNone(consumers[0])
}
