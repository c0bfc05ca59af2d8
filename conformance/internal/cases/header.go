package cases

import (
	"strings"
	"time"

	"github.com/polyjms/polyjms/conformance/internal/rig"
	"github.com/polyjms/polyjms/jms"
)

var headers = []Case{{
	ID: "header.destination", Core: true,
	Doc: "`Destination` gives the queue or topic of the send, on the sender's message and on the receiver's.",
	Run: func(t *rig.T) {
		for _, d := range []jms.Destination{t.Queue(), t.Topic()} {
			c := t.Consumer(d)
			t.Equal("the sender's destination", t.Post(d, text("a")).Destination(), d)
			t.Equal("the receiver's destination", c.Want("a").Destination(), d)
		}
	},
}, {
	ID: "header.mode", Core: true,
	Doc: "The receiver sees the delivery mode that was used. The default is persistent.",
	Run: func(t *rig.T) {
		t.Equal("the default mode", t.Echo(text("a")).DeliveryMode(), jms.Persistent)
		for _, mode := range []jms.DeliveryMode{jms.NonPersistent, jms.Persistent} {
			t.Equal("the mode", t.Echo(text("b"), jms.WithDeliveryMode(mode)).DeliveryMode(), mode)
		}
	},
}, {
	ID: "header.id", Core: true,
	Doc: "Each send gives the message a new id that starts with `ID:`, also when one message is sent twice. Both ends see the same id.",
	Run: func(t *rig.T) {
		m, seen := text("a"), map[string]bool{}
		for range 3 {
			got := t.Echo(m)
			t.Check(strings.HasPrefix(m.ID(), "ID:"), "the id %q does not begin with ID:", m.ID())
			t.Check(!seen[m.ID()], "the id %q was given twice", m.ID())
			t.Equal("the receiver's id", got.ID(), m.ID())
			seen[m.ID()] = true
		}
	},
}, {
	ID: "header.timestamp", Core: true,
	Doc: "The timestamp is read from the sender's clock during the send, in whole milliseconds, and arrives unchanged.",
	Run: func(t *rig.T) {
		c := t.Consumer(t.Queue())
		for range 2 {
			t.Sleep(7 * time.Millisecond) // at most one of the two falls on a whole second
			before := time.Now().Truncate(time.Millisecond)
			stamp := t.Sender().Post(c.From, text("a")).Timestamp()
			t.Check(!stamp.Before(before) && !stamp.After(time.Now()), "the timestamp %v is outside the send, begun at %v", stamp, before)
			t.Equal("the timestamp", stamp, stamp.Truncate(time.Millisecond))
			t.Equal("the receiver's timestamp", c.Want("a").Timestamp(), stamp)
		}
	},
}, {
	ID: "header.preset-ignored", Core: true,
	Doc: "A received message that is sent on gets the destination, mode, id, timestamp, expiration, priority and delivery time of the new send.",
	Run: func(t *rig.T) {
		first, second := t.Consumer(t.Queue()), t.Consumer(t.Queue())
		p := t.Session(jms.AutoAck, jms.WithSendMode(jms.SendSync)).Producer(first.From, nonPersistent, jms.WithPriority(8), jms.WithTTL(time.Hour))
		if !offersDelay(t, p.Send(t.Ctx, text("a"), jms.WithDelay(time.Millisecond))) {
			t.OK(p.Send(t.Ctx, text("a")))
		}
		m := first.Want("a")
		old := m.Headers()
		t.Sleep(5 * time.Millisecond)
		t.Post(second.From, m)
		t.Check(m.ID() != old.ID && m.Timestamp().After(old.Timestamp), "the message kept its id or timestamp")
		want := jms.Headers{ID: m.ID(), Destination: second.From, Priority: 4, Timestamp: m.Timestamp(), DeliveryTime: m.Timestamp()}
		t.SameHeaders(m, want)
		t.SameHeaders(second.Want("a"), want)
	},
}, {
	ID: "header.correlation", Core: true,
	Doc: "The correlation id arrives as set, whether it is any text or the id of a message.",
	Run: func(t *rig.T) {
		for _, id := range []string{"order 17/größe", "ID:other-host-1:1:1", t.Echo(text("request")).ID()} {
			t.Equal("the correlation id", t.Echo(&jms.Message{CorrelationID: id}).CorrelationID, id)
		}
	},
}, {
	ID:  "header.correlation.bytes",
	Doc: "Bytes given to `SetCorrelationIDBytes` come out of the receiver's `CorrelationIDBytes`.",
	Run: func(t *rig.T) {
		id, m := []byte{0, 1, 'I', 0x80, 0xff, 0}, text("a")
		m.SetCorrelationIDBytes(id)
		t.Equal("the correlation id", t.Echo(m).CorrelationIDBytes(), id)
	},
}, {
	ID: "header.reply-to", Core: true,
	Doc: "`ReplyTo` keeps its name and its kind: queue, topic, temporary queue or temporary topic.",
	Run: func(t *rig.T) {
		conn := t.Sender().Conn
		for _, d := range []jms.Destination{jms.Queue(t.Name("a")), jms.Topic(t.Name("b")), conn.TempQueue(), conn.TempTopic()} {
			t.Equal("the reply destination", t.Echo(&jms.Message{ReplyTo: d}).ReplyTo, d)
		}
	},
}, {
	ID: "header.type", Core: true,
	Doc: "`Type` arrives as set.",
	Run: func(t *rig.T) {
		for _, label := range []string{"order.placed", "Größe 2"} {
			t.Equal("the type", t.Echo(&jms.Message{Body: jms.Text("a"), Type: label}).Type, label)
		}
	},
}, {
	ID:  "header.unset",
	Doc: "The correlation id, reply destination and type are empty at the receiver if the sender left them so.",
	Run: func(t *rig.T) {
		t.Echo(furnished(t, jms.Text("before")))
		t.SameContent(t.Echo(text("a")), text("a"))
	},
}, {
	ID: "header.options", Core: true,
	Doc: "The mode, priority and time to live given to `NewProducer` are defaults, which the options of one send override for that send.",
	Run: func(t *rig.T) {
		c := t.Consumer(t.Queue())
		p := t.Sender().Producer(c.From, nonPersistent, jms.WithPriority(7), jms.WithTTL(time.Hour))
		sends := func(mode jms.DeliveryMode, priority int, ttl time.Duration, opts ...jms.SendOption) {
			t.OK(p.Send(t.Ctx, text("a"), opts...))
			m := c.Want("a")
			t.Equal("mode, priority and time to live", []any{m.DeliveryMode(), m.Priority(), m.Expiration().Sub(m.Timestamp())}, []any{mode, priority, ttl})
		}
		sends(jms.NonPersistent, 7, time.Hour)
		sends(jms.Persistent, 2, 2*time.Hour, jms.WithDeliveryMode(jms.Persistent), jms.WithPriority(2), jms.WithTTL(2*time.Hour))
		sends(jms.NonPersistent, 0, time.Hour, jms.WithPriority(0))
		sends(jms.NonPersistent, 7, time.Hour)
	},
}}
