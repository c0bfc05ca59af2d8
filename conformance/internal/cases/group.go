package cases

import (
	"context"
	"slices"
	"strings"

	"github.com/polyjms/polyjms/conformance/internal/rig"
	"github.com/polyjms/polyjms/jms"
)

const groupArrives = "no message is lost, but another consumer may get a group's later messages first"

var groups = []Case{{
	ID: "group.order", Slow: true,
	Doc:    "With no option, no consumer gets a message while another holds an earlier one of the same `GroupID`, on a queue or a shared subscription. When the holder closes or loses its connection, another continues the group in order.",
	Weaker: groupArrives,
	Run: func(t *rig.T) {
		takeOver(t, !t.Differs(), []handover{{onQueue, byClosing}, {onQueue, byCut}, {onSubscription, byCut}})
	},
}, {
	ID: "group.order.commit", Slow: true,
	Doc:    "That order also holds when the holder loses its connection in the middle of a commit.",
	Weaker: groupArrives,
	Run: func(t *rig.T) {
		takeOver(t, !t.Differs(), []handover{{onQueue, byCutCommit}})
	},
}, {
	ID:     "group.order.returned",
	Doc:    "That order also holds when a consumer closes after taking only some of the messages that its predecessor returned.",
	Weaker: groupArrives,
	Run: func(t *rig.T) {
		q, texts := t.Queue(), numbered("a", 6)
		putGrouped(t, q, texts...)
		for _, taken := range [][]string{texts, texts[:2]} {
			c := t.Session(jms.ClientAck).Consumer(q, jms.WithPrefetch(0))
			if got := c.Take(len(taken)); !t.Differs() {
				t.InOrder(got, taken...)
			}
			t.Do(c.Session.Close)
		}
		if got := t.Left(q, texts...); !t.Differs() {
			t.InOrder(got, texts...)
		}
	},
}, {
	ID: "group.order.demanded", Slow: true, Remedies: []string{"group.order", "group.order.commit"},
	Doc: "With `WithGroupOrder`, `group.order` and `group.order.commit` hold in full, even where they otherwise differ. A consumer that stands by takes over by itself. A backend that differs on one of those two may instead refuse the option with `ErrNotSupported`.",
	Run: func(t *rig.T) {
		takeOver(t, true, []handover{{onQueue, byClosing}, {onQueue, byCut}, {onQueue, byCutCommit}, {onSubscription, byCut}}, jms.WithGroupOrder())
	},
}, {
	ID:  "group.order.pool",
	Doc: "Within one `Serve`, the messages of one `GroupID` are handled one at a time and in order, redeliveries included, and their sends keep that order. Different groups are handled side by side.",
	Run: func(t *rig.T) {
		q, out, handled := t.Queue(), t.Consumer(t.Queue()), t.Inbox()
		var texts, attempts []string
		for _, n := range numbered("", 4) {
			texts = append(texts, "a"+n, "b"+n, "c"+n)
		}
		fails := func(s string) bool { return s == "a2" || s == "b1" || s == "c3" }
		for _, s := range texts {
			if attempts = append(attempts, s); fails(s) {
				attempts = append(attempts, s, s)
			}
		}
		putGrouped(t, q, texts...)
		gates := map[string]*rig.Gate{"a1": t.Gate(), "b1": t.Gate(), "c1": t.Gate()}
		conn := t.Dial(redelivery(t, jms.RedeliveryPolicy{Delay: rig.Moment / 10}))
		stop := serve(t, conn, q, func(ctx context.Context, s *jms.Session, m *jms.Message) error {
			_ = handled.Add(ctx, m)
			if gate := gates[rig.TextOf(m)]; gate != nil {
				gate.Hold()
			}
			if err := s.Send(ctx, out.From, grouped(rig.TextOf(m))); err != nil || !fails(rig.TextOf(m)) || m.DeliveryCount() > 2 {
				return err
			}
			return errListener
		}, jms.WithConcurrency(6))
		got := handled.Take(len(gates))
		t.AnyOrder(got, "a1", "b1", "c1")
		t.Sleep(rig.Moment)
		handled.None()
		for _, gate := range gates {
			gate.Open()
		}
		sent := out.Take(len(texts))
		stop()
		inGroupOrder(t, append(got, handled.Rest()...), attempts)
		inGroupOrder(t, append(sent, out.Rest()...), texts)
	},
}, {
	ID:  "group.stuck",
	Doc: "A group whose handler does not return holds up no other group, and no message without a group, that is queued behind its backlog.",
	Run: func(t *rig.T) {
		q, out, gate, stuck := t.Queue(), t.Consumer(t.Queue()), t.Gate(), numbered("a", 20)
		putGrouped(t, q, append(slices.Clone(stuck), "b1", "b2")...)
		t.Put(q, "no group")
		stop := serve(t, t.Dial(), q, func(ctx context.Context, s *jms.Session, m *jms.Message) error {
			if m.GroupID == "a" {
				gate.Hold()
			}
			return s.Send(ctx, out.From, grouped(rig.TextOf(m)))
		}, jms.WithConcurrency(2))
		t.AnyOrder(out.Take(3), "b1", "b2", "no group")
		gate.Open()
		out.Want(stuck...)
		stop()
		t.Left(q)
	},
}}

// grouped makes a message whose group is the first letter of its text.
func grouped(body string) *jms.Message { return &jms.Message{Body: jms.Text(body), GroupID: body[:1]} }

// putGrouped sends the texts as [grouped] messages, in one transaction.
func putGrouped(t *rig.T, to jms.Destination, texts ...string) {
	tx := t.Sender().Conn.Session(jms.Transacted)
	for _, s := range texts {
		tx.Post(to, grouped(s))
	}
	t.Do(tx.Commit, tx.Close)
}

// inGroupOrder requires just these [grouped] texts, in this order within each group.
func inGroupOrder(t *rig.T, got []*jms.Message, want []string) {
	byGroup := func(a, b string) int { return strings.Compare(a[:1], b[:1]) }
	got = slices.SortedStableFunc(slices.Values(got), func(a, b *jms.Message) int { return byGroup(rig.TextOf(a), rig.TextOf(b)) })
	t.InOrder(got, slices.SortedStableFunc(slices.Values(want), byGroup)...)
}
