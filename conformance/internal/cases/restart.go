package cases

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/polyjms/polyjms/conformance/internal/rig"
	"github.com/polyjms/polyjms/jms"
)

var restarts = []Case{{
	ID: "restart.persistent", Core: true, Restarts: true,
	Doc: "Once confirmed, a persistent message survives a broker crash until it is acknowledged, also if a consumer had it.",
	Run: func(t *rig.T) {
		q, tx := established(t), t.Session(jms.Transacted)
		t.Put(q, "delivered", "waiting")
		t.Session(jms.ClientAck).Consumer(q, jms.WithPrefetch(0)).Want("delivered")
		tx.Put(q, "committed")
		t.Do(tx.Commit)
		t.Restart()
		t.Left(q, "delivered", "waiting", "committed")
	},
}, {
	ID: "restart.non-persistent", Core: true, Restarts: true,
	Doc: "A crash may lose a non-persistent message, but never brings back one that a committed transaction received.",
	Run: func(t *rig.T) {
		q, tx := established(t), t.Session(jms.Transacted)
		t.Post(q, text("consumed"), nonPersistent)
		tx.Consumer(q).Want("consumed")
		t.Do(tx.Commit, tx.Close)
		t.Post(q, text("waiting"), nonPersistent)
		t.Restart()
		if got := t.Consumer(q).Rest(); len(got) > 0 {
			t.InOrder(got, "waiting")
		}
	},
}, {
	ID: "restart.settled", Restarts: true,
	Doc:    "A crash neither brings back acknowledged messages nor delivers the sends of an open transaction.",
	Weaker: "uncommitted sends never appear, and an acknowledged message that comes back is flagged as redelivered",
	Run: func(t *rig.T) {
		q, client, tx := established(t), t.Session(jms.ClientAck), t.Session(jms.Transacted)
		t.Put(q, "acknowledged")
		t.Do(client.Consumer(q).Want("acknowledged").Ack, client.Close)
		t.Put(q, "committed", "open")
		c := tx.Consumer(q)
		c.Want("committed")
		t.Do(tx.Commit)
		c.Want("open")
		tx.Put(q, "uncommitted")
		t.Restart()
		c = t.Consumer(q)
		for _, m := range append(c.Until("open"), c.Rest()...) {
			if body := rig.TextOf(m); body != "open" {
				t.Check(t.Differs() && body != "uncommitted", "%q appeared after the restart", body)
				t.Flagged(m)
			}
		}
	},
}, {
	ID: "restart.atomic", Restarts: true,
	Doc:    "A commit that a crash interrupts is applied in full or not at all.",
	Weaker: "the sends of every commit that returned nil survive, but any part of the interrupted one may be applied",
	Run: func(t *rig.T) {
		left, right := t.Queue(), t.Queue()
		t.Left(left)
		t.Left(right)
		q, tx := established(t), t.Session(jms.Transacted)
		t.Put(q, "0")
		// Move n takes n from q, copies it to both sides, and puts n+1 on q.
		c, moved := tx.Consumer(q), []string(nil)
		move := func(ctx context.Context) error {
			m, err := c.Receive(ctx)
			if err != nil {
				return err
			}
			next := text(strconv.Itoa(len(moved) + 1))
			if err := errors.Join(tx.Send(ctx, left, m), tx.Send(ctx, q, next), tx.Send(ctx, right, m), tx.Commit(ctx)); err != nil {
				return err
			}
			moved = append(moved, rig.TextOf(m))
			return nil
		}
		t.Do(move)
		moves := t.Begin("moving", func(ctx context.Context) (err error) {
			for ; err == nil; err = move(ctx) {
				time.Sleep(time.Duration(len(moved)) * 10 * time.Microsecond) // so that a late crash finds few
			}
			return err
		})
		t.Restart()
		_ = moves.Result() // the crash has ended them
		last := strconv.Itoa(len(moved))
		applied := func(side jms.Destination) bool {
			c := t.Consumer(side)
			got := append(c.Until(moved...), c.Rest()...)
			if len(got) == len(moved) {
				return false
			}
			t.AnyOrder(got, append(slices.Clip(moved), last)...)
			return true
		}
		onLeft, onRight := applied(left), applied(right)
		if t.Differs() {
			return
		}
		t.Check(onLeft == onRight, "the interrupted commit reached one of its two queues")
		want, other := last, strconv.Itoa(len(moved)+1)
		if onLeft {
			want, other = other, want
		}
		c = t.Consumer(q)
		got := rig.Texts(append(c.Until(want), c.Rest()...))
		t.Check(!slices.Contains(got, other), "the interrupted commit was applied in part: both %s and %s are on its queue", want, other)
	},
}, {
	ID: "restart.durable", Restarts: true,
	Doc: "Durable subscriptions survive a crash with their selectors and persistent messages. Delayed messages survive it with their delivery times.",
	Run: func(t *rig.T) {
		topic, sub, s := t.Topic(), t.Durable("sub"), t.Session(jms.AutoAck, t.As("a"))
		selector := jms.WithSelector("unwanted IS NULL")
		t.Do(s.Subscribe(topic, sub, selector).Close, s.Conn.Close)
		q, delayed := established(t), text("delayed")
		publish := func(body string) {
			t.Post(topic, with("unwanted", "unwanted", true))
			t.Put(topic, body)
		}
		publish("before")
		delays := offersDelay(t, t.Sender().Send(t.Ctx, q, delayed, jms.WithDelay(t.RestartTime())))
		t.Restart()
		if due := delayed.DeliveryTime(); delays {
			t.Allow(4) // a broker may retry a delivery that fell due while it was down only after minutes
			c := t.Consumer(q)
			if time.Now().After(due) {
				t.Notef("the restart outlasted the delay of %v, so an early delivery could not have shown", t.RestartTime())
			}
			t.Equal("the delivery time", c.Want("delayed").DeliveryTime(), due)
			notBefore(t, "the delayed message was received", due)
			if late := time.Since(due); late > time.Minute {
				t.Notef("the delayed message came %v late", late.Round(time.Second))
			}
		}
		publish("after")
		t.Session(jms.AutoAck, t.As("a")).Subscribe(topic, sub, selector).Only("before", "after")
	},
}, {
	ID: "restart.flag", Restarts: true,
	Doc:    "A message that a consumer held unacknowledged at a crash has `Redelivered` set when it comes again.",
	Weaker: "the message comes again, perhaps without the flag",
	Run: func(t *rig.T) {
		q := established(t)
		t.Put(q, "a")
		t.Session(jms.ClientAck).Consumer(q).Want("a")
		t.Restart()
		if again := t.Left(q, "a"); !t.Differs() {
			t.Flagged(again...)
		}
	},
}}

// established makes a queue and lets it age. These rows are about messages, and
// a broker may not yet have stored a queue that was made a moment before a crash.
func established(t *rig.T) jms.Destination {
	q := t.Queue()
	t.Left(q)
	t.Sleep(t.RestartTime() / 8)
	return q
}
