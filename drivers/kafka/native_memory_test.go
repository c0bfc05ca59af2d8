package kafka_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/polyjms/polyjms/jms"
)

// The driver reads into the same memory again and again, and gives bodies away.
func TestAReturnedMessageIsWholeAfterManyFetches(t *testing.T) {
	t.Parallel()
	const messages = 60
	r := newRig(t)
	q := jms.Queue(r.name())
	r.plant(q.Name())
	body := func(i int) string { return strings.Repeat(strconv.Itoa(100+i), 40_000) }
	conn := r.Dial()
	s := r.Session(conn, jms.IndividualAck)
	for i := range messages {
		r.Check(s.Send(r.Ctx, q, &jms.Message{Body: jms.Bytes(body(i))}))
	}
	c := r.consumer(s, q)
	for i := range messages {
		m, got := r.receive(c)
		if got != body(i) {
			t.Fatalf("message %d is damaged", i)
		}
		clear(m.Body.(jms.Bytes))
		if i != 3 {
			r.Check(m.Ack(r.Ctx))
		}
	}
	r.Check(s.Recover(r.Ctx))
	if _, got := r.receive(c); got != body(3) {
		t.Errorf("the returned message begins with %.20q", got)
	}
}
