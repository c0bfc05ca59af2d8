package cases

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/polyjms/polyjms/conformance/internal/rig"
	"github.com/polyjms/polyjms/jms"
)

var asyncSends = []Case{{
	ID:  "async.completes",
	Doc: "`SendAsync` returns without waiting. Its callback is called once, with nil, after the broker has confirmed the message.",
	Run: func(t *rig.T) {
		w, done := warmed(t, t.Link(), jms.AutoAck), make(chan error, 2)
		w.link.Stall()
		t.OK(w.producer.SendAsync(t.Ctx, text("a"), func(_ context.Context, err error) { done <- err }))
		t.Sleep(rig.Moment)
		t.Check(len(done) == 0, "the callback was called before the broker could confirm")
		w.link.Resume()
		t.OK(rig.Await(t, "the callback", done))
		t.Do(w.session.Close)
		t.Check(len(done) == 0, "the callback was called twice")
		t.Left(w.queue, "a")
	},
}, {
	ID:  "async.fails",
	Doc: "When `SendAsync` fails, the error comes from the call or goes to the callback, but not both.",
	Run: func(t *rig.T) {
		w := warmed(t, t.Link(), jms.AutoAck, smallLimit, rig.NoReconnect())
		start := func(m *jms.Message) chan error {
			reports := make(chan error, 3)
			if err := w.producer.SendAsync(t.Ctx, m, func(_ context.Context, err error) { reports <- err }); err != nil {
				reports <- err
			}
			return reports
		}
		tooLarge := start(sized(2 * smallSize))
		t.Is("a send over the limit", rig.Await(t, "its failure", tooLarge), jms.ErrTooLarge)
		w.link.Stall()
		cut := start(text("a"))
		w.link.Sever(w.session.Conn)
		t.Check(rig.Await(t, "the failure of a send that was cut", cut) != nil, "a send that never reached the broker succeeded")
		_ = w.session.Conn.Close(t.Ctx) // only waits for further callbacks
		t.Equal("the number of further reports", len(tooLarge)+len(cut), 0)
	},
}, {
	ID:  "async.order",
	Doc: "A session's callbacks are called one after another, in the order of the sends. `Send` and `SendAsync` can be mixed without reordering messages.",
	Run: func(t *rig.T) {
		texts, q, called := numbered("", 30), t.Queue(), t.Inbox()
		p := t.Sender().Producer(q)
		var running atomic.Int32
		var async []string
		for i, body := range texts {
			if i%5 == 4 {
				t.OK(p.Send(t.Ctx, text(body)))
				continue
			}
			async = append(async, body)
			t.OK(p.SendAsync(t.Ctx, text(body), func(ctx context.Context, err error) {
				if running.Add(1) > 1 || err != nil {
					t.Errorf("the callback of %q ran beside another, or with an error: %v", body, err)
				}
				time.Sleep(time.Millisecond) // leaves room for an overlap
				running.Add(-1)
				_ = called.Add(ctx, text(body))
			}))
		}
		t.InOrder(called.Take(len(async)), async...)
		t.Consumer(q).Only(texts...)
	},
}, {
	ID:  "async.drains",
	Doc: "`Close`, `Commit` and `Rollback` first wait for pending sends and callbacks. With the context of such a callback they give `ErrIllegalState`.",
	Run: func(t *rig.T) {
		q := t.Queue()
		drains := func(what string, mode jms.AckMode, pick func(*rig.Session, *jms.Producer) func(context.Context) error) {
			t.Stepf("%s", what)
			s, gate, inside := t.Session(mode), t.Gate(), make(chan error, 2)
			p := s.Producer(q)
			t.OK(p.SendAsync(t.Ctx, text(what), func(ctx context.Context, _ error) {
				inside <- pick(s, p)(ctx)
				gate.Hold()
			}))
			t.Is("the call from a callback", rig.Await(t, "the callback", inside), jms.ErrIllegalState)
			call := t.Begin("the call", pick(s, p))
			call.Blocked("the callback did")
			gate.Open()
			t.OK(call.Result())
		}
		drains("Producer.Close", jms.AutoAck, func(_ *rig.Session, p *jms.Producer) func(context.Context) error { return p.Close })
		drains("Session.Close", jms.AutoAck, func(s *rig.Session, _ *jms.Producer) func(context.Context) error { return s.Close })
		drains("Conn.Close", jms.AutoAck, func(s *rig.Session, _ *jms.Producer) func(context.Context) error { return s.Conn.Close })
		drains("Commit", jms.Transacted, func(s *rig.Session, _ *jms.Producer) func(context.Context) error { return s.Commit })
		drains("Rollback", jms.Transacted, func(s *rig.Session, _ *jms.Producer) func(context.Context) error { return s.Rollback })
		t.Left(q, "Producer.Close", "Session.Close", "Conn.Close", "Commit")

		t.Stepf("with the send still under way")
		w := warmed(t, t.Link(), jms.AutoAck)
		w.waits(t, "Close", func(ctx context.Context) error {
			return errors.Join(w.producer.SendAsync(ctx, text("a"), nil), w.session.Close(ctx))
		})
		t.Left(w.queue, "a")
	},
}}
