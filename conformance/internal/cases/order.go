package cases

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/polyjms/polyjms/conformance/internal/rig"
	"github.com/polyjms/polyjms/jms"
)

var ordering = []Case{{
	ID: "order.producer", Core: true,
	Doc: "One producer's messages to one destination keep their order if they have the same priority, mode and delay, with or without a transaction.",
	Run: func(t *rig.T) {
		texts, tx := numbered("", 20), t.Session(jms.Transacted)
		for _, c := range []*rig.Consumer{t.Consumer(t.Queue()), t.Consumer(t.Topic())} {
			for _, s := range []*rig.Session{t.Sender(), tx} {
				for _, mode := range []jms.DeliveryMode{jms.Persistent, jms.NonPersistent} {
					t.Stepf("sending to %v in %s mode, %v", c.From, s.Mode(), mode)
					p := s.Producer(c.From, jms.WithDeliveryMode(mode))
					for i, body := range texts {
						t.OK(p.Send(t.Ctx, text(body)))
						if s == tx && i%10 == 9 {
							t.Do(tx.Commit)
						}
					}
					c.Want(texts...)
				}
			}
		}
	},
}, {
	ID:     "order.subset",
	Doc:    "That order also holds within the part that one consumer gets, by a selector or in competition with others.",
	Weaker: "a subscription with a selector keeps the order; on a queue each message arrives once, but perhaps out of order",
	Run: func(t *rig.T) {
		const n = 30
		ordered := func(got []*jms.Message) bool {
			return slices.IsSortedFunc(got, func(a, b *jms.Message) int { return cmp.Compare(rig.TextOf(a), rig.TextOf(b)) })
		}
		divides := func(d jms.Destination, strict bool, selectors ...string) {
			t.Stepf("on %v with the selectors %q", d, selectors)
			all, parts := t.Inbox(), []*rig.Inbox{t.Inbox(), t.Inbox()}
			var consumers []*rig.Consumer
			for i, selector := range selectors {
				c, err := t.Session(jms.AutoAck).TryConsumer(d, jms.WithSelector(selector))
				if !t.Offered(err, "selectors on a queue", "selector.queue") {
					return
				}
				t.OK(c.Listen(func(ctx context.Context, m *jms.Message) error {
					return errors.Join(parts[i].Add(ctx, m), all.Add(ctx, m))
				}))
				consumers = append(consumers, c)
			}
			texts := numbered("", 100+n)[100:]
			for i, body := range texts {
				t.Post(d, with(body, "odd", i%2 == 1))
			}
			receivedOnce(t, all, consumers, texts)
			for _, part := range parts {
				got := part.Rest()
				t.Check(ordered(got) || !strict, "a consumer received %q", rig.Texts(got))
			}
		}
		divides(t.Topic(), true, "odd = TRUE", "odd = FALSE")
		divides(t.Queue(), !t.Differs(), "odd = TRUE", "odd = FALSE")
		divides(t.Queue(), !t.Differs(), "", "")
	},
}}
