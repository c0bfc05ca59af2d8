package cases

import (
	"bytes"
	"cmp"
	"math/rand/v2"

	"github.com/polyjms/polyjms/conformance/internal/rig"
	"github.com/polyjms/polyjms/jms"
)

const smallSize = 4 << 10

var smallLimit = jms.WithLimits(jms.Limits{MessageSize: smallSize})

var limits = []Case{{
	ID:  "limit.size",
	Doc: "A message larger than `Limits.MessageSize`, or than the broker allows, gives `ErrTooLarge`. The session can still be used.",
	Run: func(t *rig.T) {
		q, limited := t.Queue(), t.Session(jms.AutoAck, smallLimit)
		t.Is("a send over the client's limit", limited.Send(t.Ctx, q, sized(smallSize+1)), jms.ErrTooLarge)
		limited.Put(q, "a")
		t.Left(q, "a")

		// A broker that tells no limit gets more than the usual ones, and must refuse or deliver it.
		const usual, clientDefault = 16 << 20, 64 << 20
		s := t.Session(jms.AutoAck)
		limit := s.Conn.Info().MaxMessageSize
		big := sized(min(cmp.Or(limit, usual), clientDefault) + 1)
		c := t.Consumer(q)
		if err := s.Send(t.Ctx, q, big); err == nil && limit == 0 {
			sameBytes(t, c.Next(), big)
		} else {
			t.Is("a send over the broker's limit", err, jms.ErrTooLarge)
		}
		s.Put(q, "b")
		c.Only("b")
	},
}, {
	ID:  "limit.large",
	Doc: "A body of 900 KiB is delivered intact.",
	Run: func(t *rig.T) { sameBytes(t, t.Echo(sized(900<<10)), sized(900<<10)) },
}, {
	ID:  "name.literal",
	Doc: "Names are never patterns. One with `.`, `/`, a space, `*`, `#` or letters beyond ASCII means a single destination, or gives `ErrInvalidDestination`.",
	Run: func(t *rig.T) {
		t.Allow(3) // sixteen destinations
		for kind, named := range map[string]func(string) jms.Destination{"queue": jms.Queue, "topic": jms.Topic} {
			var accepted []*rig.Consumer
			for _, tail := range []string{".a", ".a.b", "/a", " a", ".*", ".#", ".ä", ".ö"} {
				d := t.Own(named(t.Name(kind + tail)))
				c, err := t.Sender().TryConsumer(d)
				if err != nil {
					t.Is("consuming from "+d.String(), err, jms.ErrInvalidDestination)
					t.Is("sending to "+d.String(), t.Sender().Send(t.Ctx, d, text("refused")), jms.ErrInvalidDestination)
					continue
				}
				accepted = append(accepted, c)
			}
			for _, c := range accepted {
				t.Put(c.From, c.From.Name())
			}
			for _, c := range accepted {
				t.Equal("the destination", c.Want(c.From.Name()).Destination(), c.From)
				c.Only()
			}
		}
	},
}}

// sized makes a message of n bytes, always the same, that do not compress.
func sized(n int) *jms.Message {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	return &jms.Message{Body: jms.Bytes(data)}
}

func sameBytes(t *rig.T, got, want *jms.Message) {
	a, _ := got.Body.(jms.Bytes)
	b, _ := want.Body.(jms.Bytes)
	t.Check(bytes.Equal(a, b), "a body of %d bytes arrived changed, as %T with %d", len(b), got.Body, len(a))
}
