package rabbitmq_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/jms"
)

func TestAWaitThatOutlastsTheConsumerTimeout(t *testing.T) {
	broker := newRig(t)
	if version := broker.Dial().Info().Version; strings.HasPrefix(version, "3.") {
		t.Skipf("a queue cannot have a timeout of its own on RabbitMQ %s", version)
	}
	broker.ctl("eval", "application:set_env(rabbit, channel_tick_interval, 100).")
	t.Cleanup(func() { broker.ctl("eval", "application:set_env(rabbit, channel_tick_interval, 60000).") })
	errBusy := errors.New("busy")

	t.Run("goes on", func(t *testing.T) {
		t.Parallel()
		r := newRig(t)
		const wait = 8 * time.Second
		q := r.existing(amqp.Table{"x-consumer-timeout": int32(3000)})
		r.attemptLog(q)
		r.publish("", q.Name(), amqp.Publishing{Headers: amqp.Table{"JMSXGroupID": "account"}})
		var first time.Time
		waited := make(chan time.Duration, 100)
		events := r.serve(q, func(context.Context, *jms.Session, *jms.Message) error {
			if first.IsZero() {
				first = time.Now()
				return jms.RetryAfter(errBusy, wait)
			}
			waited <- time.Since(first)
			return nil
		})
		if err := r.Await(events, jms.EventConsumerLost).Err; !strings.Contains(err.Error(), "timed out") {
			t.Fatalf("the consumer was lost with %v", err)
		}
		select {
		case d := <-waited:
			if d < wait-100*time.Millisecond {
				t.Errorf("it was retried after %v", d)
			}
		case <-r.Ctx.Done():
			t.Fatal("it was never retried")
		}
	})

	t.Run("loses nothing at a policy's delivery limit", func(t *testing.T) {
		t.Parallel()
		outagesBeyondAPolicysLimit(newRig(t))
	})

	const all, own = ".*", `^(test-|amq\.default$)`
	for lacking, may := range map[string][3]string{"configure": {own, all, all}, "write": {all, "^$", all}, "read": {all, all, own}} {
		t.Run("goes on with no permission to "+lacking+" a marker", func(t *testing.T) {
			t.Parallel()
			consumesWithNoMarker(newRig(t), may[0], may[1], may[2], lacking == "write")
		})
	}

	// The timeout still applies to a handler that hangs, and here takes its message to the limit.
	for kind, options := range map[jms.EventKind][]jms.ConsumerOption{jms.EventWarning: nil, jms.EventDeadLettered: {jms.WithGroupOrder()}} {
		t.Run("ends with a move at a known limit/"+string(kind), func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			args, hung := timingOut(), make(chan struct{})
			defer close(hung)
			args["x-delivery-limit"] = int32(3)
			q := r.existing(args)
			r.fillGroup(q, 1)
			r.returnAll(q, 1, 2)
			events, option := newEvents()
			s := r.session(jms.AutoAck, option, jms.WithRedelivery(jms.RedeliveryPolicy{DeadLetter: r.existing(nil)}))
			r.Check(r.Consumer(s, q, append(options, jms.WithPrefetch(10))...).Listen(func(context.Context, *jms.Message) error { <-hung; return nil }))
			r.Await(events, jms.EventConsumerLost)
			if err := r.Await(events, kind).Err; !strings.Contains(err.Error(), "delivery limit") || strings.Contains(err.Error(), "may be lost") {
				t.Errorf("the event has %v", err)
			}
		})
	}
}
