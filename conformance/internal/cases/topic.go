package cases

import (
	"github.com/polyjms/polyjms/conformance/internal/rig"
	"github.com/polyjms/polyjms/jms"
)

var topics = []Case{{
	ID: "topic.fan-out", Core: true,
	Doc: "A published message is copied to each subscription that the topic has at that moment.",
	Run: func(t *rig.T) {
		topic, s := t.Topic(), t.Session(jms.AutoAck)
		subscribers := []*rig.Consumer{s.Consumer(topic), s.Consumer(topic), t.Consumer(topic)}
		t.Put(topic, "a", "b")
		for _, c := range subscribers {
			c.Only("a", "b")
		}
	},
}, {
	ID: "topic.no-subscriber", Core: true,
	Doc: "A topic accepts messages when nobody subscribes, in a transaction too.",
	Run: func(t *rig.T) {
		topic, tx := t.Topic(), t.Session(jms.Transacted)
		t.Put(topic, "a")
		t.Post(topic, text("b"), nonPersistent)
		tx.Put(topic, "c")
		t.Do(tx.Commit)
	},
}, {
	ID: "topic.no-history", Core: true,
	Doc: "A subscription starts empty: earlier messages of the topic are not in it.",
	Run: func(t *rig.T) {
		topic := t.Topic()
		t.Put(topic, "before all")
		first := t.Consumer(topic)
		t.Put(topic, "between")
		second := t.Consumer(topic)
		durable := t.Session(jms.AutoAck, t.As("a")).Subscribe(topic, t.Durable("sub"))
		t.Put(topic, "after")
		first.Only("between", "after")
		second.Only("after")
		durable.Only("after")
	},
}, {
	ID:  "topic.independent",
	Doc: "Subscriptions do not affect each other, whether one acknowledges, recovers or stops reading.",
	Run: func(t *rig.T) {
		topic, conn, texts := t.Topic(), t.Dial(), numbered("", 12)
		acking, recovering := conn.Session(jms.ClientAck).Consumer(topic), conn.Session(jms.ClientAck).Consumer(topic)
		stalled := conn.Session(jms.ClientAck).Consumer(topic, jms.WithPrefetch(1))
		t.Put(topic, texts...)
		recovering.Want(texts...)
		t.Do(acking.Want(texts...).Ack, recovering.Session.Recover)
		recovering.Want(texts...)
		acking.Only()
		got := stalled.Take(len(texts))
		t.InOrder(got, texts...)
		t.Fresh(got...)
	},
}, {
	ID:  "topic.ends-on-close",
	Doc: "A plain subscription ends with its consumer. The next consumer does not get what it left unread.",
	Run: func(t *rig.T) {
		topic, s := t.Topic(), t.Session(jms.AutoAck)
		c := s.Consumer(topic)
		t.Put(topic, "a", "b", "c")
		c.Want("a")
		t.Do(c.Close)
		s.Consumer(topic).Only()
	},
}, {
	ID:  "topic.recover",
	Doc: "`Recover` and `Rollback` replay unacknowledged messages to an open non-durable subscriber.",
	Run: func(t *rig.T) {
		for _, mode := range replayModes {
			t.Stepf("in %s mode", mode)
			c := t.Session(mode).Consumer(t.Topic())
			t.Put(c.From, "a", "b")
			c.Want("a", "b")
			t.Do(replay(c.Session))
			c.Only("a", "b")
		}
	},
}, {
	ID:  "nolocal.own",
	Doc: "With `WithNoLocal` a subscriber gets the messages of other connections, and none from any session of its own.",
	Run: func(t *rig.T) {
		topic, s := t.Topic(), t.Session(jms.AutoAck)
		noLocal, plain := s.Consumer(topic, jms.WithNoLocal()), s.Consumer(topic)
		s.Put(topic, "same session")
		s.Conn.Session(jms.AutoAck).Put(topic, "same connection")
		t.Put(topic, "other connection")
		noLocal.Only("other connection")
		plain.Until("same session", "same connection", "other connection")
	},
}, {
	ID:  "nolocal.durable",
	Doc: "For a durable subscription, `WithNoLocal` leaves out what any connection with the same client id publishes, past or future.",
	Run: func(t *rig.T) {
		topic, sub := t.Topic(), t.Durable("sub")
		first := t.Session(jms.AutoAck, t.As("a"))
		t.Do(first.Subscribe(topic, sub, jms.WithNoLocal()).Close)
		first.Put(topic, "from the first")
		t.Do(first.Conn.Close)
		t.Put(topic, "from another")
		second := t.Session(jms.AutoAck, t.As("a"))
		second.Put(topic, "from the second, before it attached")
		c := second.Subscribe(topic, sub, jms.WithNoLocal())
		second.Put(topic, "from the second")
		c.Only("from another")
	},
}}
