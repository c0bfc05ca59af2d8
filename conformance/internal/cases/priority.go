package cases

import (
	"fmt"
	"slices"

	"github.com/polyjms/polyjms/conformance/internal/rig"
	"github.com/polyjms/polyjms/jms"
)

var priorities = []Case{{
	ID: "priority.value", Core: true,
	Doc: "The receiver sees the priority of the send, for each of 0 to 9.",
	Run: func(t *rig.T) {
		for p := range 10 {
			t.Equal("the priority", t.Echo(text("a"), jms.WithPriority(p)).Priority(), p)
		}
	},
}, {
	ID:  "priority.range",
	Doc: "The default priority is 4. A send with one below 0 or above 9 is refused.",
	Run: func(t *rig.T) {
		q := t.Queue()
		for _, p := range []int{-1, 10, 260} {
			t.Refused(fmt.Sprintf("a send with priority %d", p), t.Sender().Send(t.Ctx, q, text("bad"), jms.WithPriority(p)))
		}
		t.Put(q, "a")
		t.Equal("the default priority", t.Left(q, "a")[0].Priority(), 4)
	},
}, {
	ID: "priority.backlog", Core: true, Waivable: true,
	Doc:    "A new consumer gets a queue's backlog highest priority first, and oldest first within a priority, however small its prefetch.",
	Weaker: "every message is delivered once, oldest first within its priority",
	Run: func(t *rig.T) {
		priority := func(i int) int { return i * 7 % 10 }
		texts := numbered("", 150)
		c := t.Session(jms.ClientAck).Consumer(backlog(t, texts, priority), jms.WithPrefetch(5))
		got := append(c.Take(len(texts)), c.Available()...)
		if t.Differs() {
			slices.SortStableFunc(got, func(a, b *jms.Message) int { return b.Priority() - a.Priority() })
		}
		var want []string
		for p := 9; p >= 0; p-- {
			for i, s := range texts {
				if priority(i) == p {
					want = append(want, s)
				}
			}
		}
		t.InOrder(got, want...)
		t.Do(got[0].Ack)
	},
}}

func samePriority(int) int { return 4 }
