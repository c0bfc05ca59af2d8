package rabbitmq_test

import (
	"context"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/jms"
)

func singleWithLimit(limit int32) amqp.Table {
	return amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true, "x-delivery-limit": limit}
}

func TestConsumersThatCloseOftenRunNothingIntoADeliveryLimit(t *testing.T) {
	r := newRig(t)
	const n = 8
	q, s := r.existing(singleWithLimit(3)), r.session(jms.AutoAck)
	r.fill(q, n)
	for _, body := range numbers(0, n) {
		c := r.consumer(s, q, jms.WithPrefetch(0))
		r.want(c, body)
		r.check(c.Close(r.ctx))
	}
}

// Such a consumer stays attached, so it gets a message after its receive has ended.
func TestShortReceivesRunNothingIntoADeliveryLimit(t *testing.T) {
	r := newRig(t)
	q := r.existing(singleWithLimit(0))
	c := r.consumer(r.session(jms.AutoAck), q, jms.WithPrefetch(0))
	r.wantNothing(c)
	r.fails(errorOf(c.Receive(r.within(20*time.Millisecond))), context.DeadlineExceeded)
	r.wantNothing(c)
	r.fails(errorOf(c.Receive(r.within(20*time.Millisecond))), context.DeadlineExceeded)
	r.fill(q, 1)
	r.awaitReady(q, 0)
	if r.want(c, "0").Redelivered() {
		t.Error("the message had been returned")
	}
}

// The documented order on a quorum queue is that of the returns.
func TestMessagesThatGoBackSeparately(t *testing.T) {
	for queueType, want := range map[string][]string{"classic": {"0", "1"}, "quorum": {"1", "0"}} {
		r := newRig(t).with("queueType=" + queueType)
		q, s := r.queue(), r.session(jms.ClientAck)
		c := r.consumer(s, q, jms.WithPrefetch(10))
		r.fill(q, 2)
		r.want(c, "0")
		r.awaitReady(q, 0)
		r.check(c.Close(r.ctx))
		r.awaitReady(q, 1)
		r.check(s.Close(r.ctx))
		r.want(r.consumer(r.session(jms.AutoAck), q), want...)
	}
}

// With a prefetch of 0 each message is a command of its own to a quorum queue, whose
// channel reorders those that come while it has many outstanding. A transaction
// cannot be paced, so the returns follow such a burst.
func TestReturnsKeepTheirOrderAfterManySettlements(t *testing.T) {
	for _, mode := range []jms.AckMode{jms.ClientAck, jms.Transacted} {
		r := newRig(t)
		const settled, returned = 100, 60
		q, s := r.existing(amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(5)}), r.session(mode)
		r.fill(q, settled+returned+1)
		c := r.consumer(s, q, jms.WithPrefetch(0))
		if last := r.want(c, numbers(0, settled)...); mode == jms.ClientAck {
			r.check(last.Ack(r.ctx))
		} else {
			r.check(s.Commit(r.ctx))
		}
		r.want(c, numbers(settled, settled+returned)...)
		r.check(s.Close(r.ctx))

		c = r.consumer(r.session(jms.AutoAck), q)
		r.want(c, numbers(settled, settled+returned)...)
		if r.want(c, numbers(settled+returned, settled+returned+1)...).Redelivered() {
			t.Error("waiting for the queue took a message from it")
		}
	}
}
