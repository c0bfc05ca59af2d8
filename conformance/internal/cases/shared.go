package cases

import (
	"github.com/polyjms/polyjms/conformance/internal/rig"
	"github.com/polyjms/polyjms/jms"
)

var shared = []Case{{
	ID:     "shared.once",
	Doc:    "The consumers of a shared subscription, on any connections, divide its messages: each message goes to one.",
	Weaker: "consumers on one connection divide the messages",
	Run: func(t *rig.T) {
		for _, sub := range []rig.Subscription{t.Shared("a"), t.SharedDurable("b")} {
			topic, in, texts := t.Topic(), t.Inbox(), numbered("", 20)
			a, b := sharers(t)
			consumers := []*rig.Consumer{a.Subscribe(topic, sub), b.Subscribe(topic, sub)}
			for _, c := range consumers {
				t.OK(c.Listen(in.Add))
			}
			t.Put(topic, texts...)
			receivedOnce(t, in, consumers, texts)
		}
	},
}, {
	ID:     "shared.identity",
	Doc:    "A shared subscription is identified by its name together with the client id, which it need not have.",
	Weaker: "under client ids, different names or ids give separate subscriptions",
	Run: func(t *rig.T) {
		topic := t.Topic()
		sessions := []*rig.Session{t.Session(jms.AutoAck, t.As("a")), t.Session(jms.AutoAck, t.As("b"))}
		if !t.Differs() {
			sessions = append(sessions, t.Session(jms.AutoAck))
		}
		var consumers []*rig.Consumer
		for _, s := range sessions {
			for _, sub := range []rig.Subscription{t.Shared("x"), t.Shared("y"), t.SharedDurable("z")} {
				consumers = append(consumers, s.Subscribe(topic, sub))
			}
		}
		t.Put(topic, "a", "b")
		for _, c := range consumers {
			c.Want("a", "b")
		}
	},
}, {
	ID:     "shared.lifetime",
	Doc:    "A shared non-durable subscription, with its messages, lasts exactly as long as it has a consumer.",
	Weaker: "this holds among the consumers of one connection",
	Run: func(t *rig.T) {
		topic, sub := t.Topic(), t.Shared("sub")
		a, b := sharers(t)
		first := a.Subscribe(topic, sub, jms.WithPrefetch(0))
		t.Put(topic, "kept", "lost")
		second := b.Subscribe(topic, sub, jms.WithPrefetch(0))
		t.Do(first.Close)
		second.Want("kept")
		t.Do(second.Close)
		t.Put(topic, "missed")
		a.Subscribe(topic, sub).Only()
	},
}, {
	ID:     "shared.durable",
	Doc:    "A shared durable subscription collects messages with no consumer open, until `Unsubscribe` deletes it.",
	Weaker: "this holds under a client id",
	Run: func(t *rig.T) {
		var opts []jms.DialOption
		if t.Differs() {
			opts = append(opts, t.As("a"))
		}
		topic, sub, s := t.Topic(), t.SharedDurable("sub"), t.Session(jms.AutoAck, opts...)
		t.Do(s.Subscribe(topic, sub).Close, s.Conn.Close)
		t.Put(topic, "collected", "discarded")
		s = t.Session(jms.AutoAck, opts...)
		c := s.Subscribe(topic, sub)
		c.Want("collected")
		t.Do(c.Close)
		t.OK(s.Unsubscribe(t.Ctx, sub.Name))
		t.Put(topic, "missed")
		s.Subscribe(topic, sub).Only()
	},
}, {
	ID:     "shared.mismatch",
	Doc:    "While a shared subscription has a consumer, joining it with a different topic or selector gives `ErrIllegalState`.",
	Weaker: "this holds among the consumers of one connection",
	Run: func(t *rig.T) {
		topic, other := t.Topic(), t.Topic()
		for _, sub := range []rig.Subscription{t.Shared("a"), t.SharedDurable("b")} {
			a, b := sharers(t)
			c := a.Subscribe(topic, sub)
			t.Put(topic, "kept")
			t.Is("joining with another topic", errorOf(b.TrySubscribe(other, sub)), jms.ErrIllegalState)
			t.Is("joining with another selector", errorOf(b.TrySubscribe(topic, sub, jms.WithSelector("n = 1"))), jms.ErrIllegalState)
			c.Only("kept")
		}
	},
}, {
	ID:     "shared.name-clash",
	Doc:    "A client id's durable subscriptions, shared or not, have one set of names; a clash gives `ErrIllegalState`. Shared non-durable ones have another.",
	Weaker: "the clash is refused while the first subscription has a consumer",
	Run: func(t *rig.T) {
		topic, s := t.Topic(), t.Session(jms.AutoAck, t.As("a"))
		for _, sub := range []rig.Subscription{t.SharedDurable("x"), t.Durable("y")} {
			c := s.Subscribe(topic, sub)
			if !t.Differs() {
				t.Do(c.Close)
			}
			rival := rig.Subscription{Name: sub.Name, Durable: true, Shared: !sub.Shared}
			t.Is("a durable subscription of the other kind", errorOf(s.TrySubscribe(topic, rival)), jms.ErrIllegalState)
			volatile := s.Subscribe(topic, rig.Subscription{Name: sub.Name, Shared: true})
			t.Put(topic, "a")
			volatile.Want("a")
			t.Do(c.Close)
			s.Subscribe(topic, sub).Want("a")
		}
	},
}}

// sharers gives two sessions with no client id: on a connection each, or on one
// if the row differs.
func sharers(t *rig.T) (a, b *rig.Session) {
	a = t.Session(jms.AutoAck)
	if t.Differs() {
		return a, a.Conn.Session(jms.AutoAck)
	}
	return a, t.Session(jms.AutoAck)
}
