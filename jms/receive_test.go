package jms_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/polyjms/polyjms/jms"
)

func TestAMessageThatExpiresInThePrefetchIsReported(t *testing.T) {
	withRig(t, func(r *rig) {
		_, c := r.consume(jms.AutoAck, jms.WithPrefetch(10))
		check(r.direct.Send(r.ctx, inbox, textMessage("brief"), jms.WithTTL(time.Second)))
		r.put("lasting")
		time.Sleep(time.Minute)
		r.expect(c, "lasting")
		if r.count(jms.EventExpired) != 1 || textOf(r.events[0].Message) != "brief" {
			r.t.Errorf("the events are %v", r.events)
		}
	})
}

func TestAnOversizedMessageStaysOnTheBrokerAndBlocksNothing(t *testing.T) {
	large := strings.Repeat("x", 101)
	limit := jms.WithLimits(jms.Limits{MessageSize: 100})
	t.Run("receive", func(t *testing.T) {
		withRig(t, func(r *rig) {
			r.put(large[1:], large, "b")
			var last error
			for _, last = range must(r.conn.NewSession(r.ctx, jms.AutoAck)).Browse(r.ctx, inbox, "") {
			}
			r.is(last, jms.ErrTooLarge)
			s, c := r.consume(jms.ClientAck)
			r.expect(c, large[1:])
			if _, err := c.Receive(r.ctx); !errors.Is(err, jms.ErrTooLarge) || !strings.Contains(err.Error(), "Limits.MessageSize") {
				r.t.Errorf("got %v", err)
			}
			check(r.expect(c, "b").Ack(r.ctx))
			check(s.Close(r.ctx))
			r.holds(inbox, large)
			r.holds(dlq)
		}, limit)
	})
	t.Run("listener", func(t *testing.T) {
		withRig(t, func(r *rig) {
			r.put(large, "b")
			f := r.serve()
			time.Sleep(time.Minute)
			check(f.end())
			r.holds(inbox, large)
			r.holds(outbox, "b")
			if n := r.count(jms.EventWarning); n != 1 {
				r.t.Errorf("%d warnings", n)
			}
		}, limit)
	})
}

func TestADriverThatRanOutOfRoomIsToldWhenThereIsSome(t *testing.T) {
	withRig(t, func(r *rig) {
		r.put("small")
		_, c := r.consume(jms.AutoAck, jms.WithPrefetch(100))
		r.expect(c, "small")
		synctest.Wait()
		large := strings.Repeat("x", 600<<10)
		r.put(large, large)
		synctest.Wait()
		fake := r.consumer(0)
		if n := fake.room(); n > 0 {
			r.t.Fatalf("room for %d bytes behind a full window", n)
		}
		fake.starved.Store(true)
		grants := 0
		r.always("Grant", func(call func() error) error { grants++; return call() })
		if r.expect(c, large); grants != 0 {
			r.t.Error("a Grant came with the window over half full")
		}
		if r.expect(c, large); grants != 1 || fake.room() <= 0 {
			r.t.Errorf("%d Grants and room for %d bytes, with the window empty", grants, fake.room())
		}
	}, jms.WithLimits(jms.Limits{PrefetchBytes: 1 << 20}))
}

func TestRefusedDeadLettersCountTowardsPrefetchBytes(t *testing.T) {
	withRig(t, func(r *rig) {
		const backlog = 40
		for range backlog {
			r.put(strings.Repeat("x", 300<<10))
		}
		r.always("Send", refuse(errFull))
		_, c := r.consume(jms.AutoAck)
		check(c.Listen(func(context.Context, *jms.Message) error { return jms.Permanent(errBoom) }))
		time.Sleep(time.Minute)
		if n := r.consumer(0).deliveries.Load(); n > 8 {
			r.t.Errorf("the consumer holds %d messages", n)
		}
		r.always("Send", nil)
		time.Sleep(time.Minute)
		if n := len(r.waiting(dlq)); n != backlog {
			r.t.Errorf("%d dead letters", n)
		}
	}, jms.WithLimits(jms.Limits{PrefetchBytes: 1 << 20}))
}

func TestALateReplyIsReported(t *testing.T) {
	withRig(t, func(r *rig) {
		_, err := r.conn.Request(r.within(time.Second), inbox, textMessage("question"))
		r.is(err, context.DeadlineExceeded)
		request := r.expect(must(r.direct.NewConsumer(r.ctx, inbox)), "question")
		check(r.direct.Reply(r.ctx, request, textMessage("late")))
		if r.count(jms.EventReplyDropped) != 1 || textOf(r.events[0].Message) != "late" {
			r.t.Errorf("the events are %v", r.events)
		}
	})
}

func TestARefusedRequestDoesNotWaitForAReply(t *testing.T) {
	withRig(t, func(r *rig) {
		r.once("Receipt", refuse(jms.ErrSecurity))
		ctx := r.within(time.Hour)
		_, err := r.conn.Request(ctx, inbox, textMessage("question"))
		r.is(err, jms.ErrSecurity)
		if ctx.Err() != nil {
			r.t.Error("the refusal was reported only when the context ended")
		}
	})
}

func TestRepliesKeepComingBeyondThePrefetch(t *testing.T) {
	withRig(t, func(r *rig) {
		check(must(r.direct.NewConsumer(r.ctx, inbox)).Listen(func(ctx context.Context, m *jms.Message) error {
			return r.direct.Reply(ctx, m, &jms.Message{Body: m.Body})
		}))
		for i := range 2500 {
			question := strings.Repeat("?", i%7)
			if answer := textOf(must(r.conn.Request(r.within(time.Minute), inbox, textMessage(question)))); answer != question {
				r.t.Fatalf("request %d, %q, got the reply %q", i, question, answer)
			}
		}
	})
}

func TestLargeDupsOKMessagesAreAcknowledgedWithoutWaitingForABatch(t *testing.T) {
	withRig(t, func(r *rig) {
		large := strings.Repeat("x", 300<<10)
		r.put("small", large)
		_, c := r.consume(jms.DupsOKAck, jms.WithPrefetch(0))
		unsettledAfter := func(text string) int {
			r.expect(c, text)
			synctest.Wait()
			return len(r.consumer(0).tags())
		}
		if first, second := unsettledAfter("small"), unsettledAfter(large); first != 1 || second != 0 {
			r.t.Errorf("%d and then %d deliveries are unsettled, want 1 and 0", first, second)
		}
	}, jms.WithLimits(jms.Limits{PrefetchBytes: 1 << 20}))
}

func TestALateMessageThatItsDriverWantsKeptIsNotGivenBack(t *testing.T) {
	for kind, back := range map[string][]string{"": {"a"}, "keep": nil} {
		withRig(t, func(r *rig) {
			check(r.direct.Send(r.ctx, inbox, &jms.Message{Type: kind, Body: jms.Text("a")}))
			_, c := r.consume(jms.AutoAck, jms.WithPrefetch(0))
			r.once("Drain", slow(time.Minute))
			r.once("Grant", slow(time.Minute))
			_, err := c.TryReceive(r.within(time.Second))
			r.is(err, context.DeadlineExceeded)
			time.Sleep(10 * time.Minute)
			r.holds(inbox, back...)
			r.expect(c, "a")
		})
	}
}
