package cases

import (
	"bytes"
	"cmp"
	"errors"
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
	ID:  "limit.incoming",
	Doc: "A message that arrives with a body over `Limits.MessageSize` gives one receive `ErrTooLarge`. It stays on its queue, whole, and the messages behind it are delivered.",
	Run: func(t *rig.T) {
		q, big := t.Queue(), sized(4*smallSize)
		t.Post(q, big)
		for _, mode := range []jms.AckMode{jms.AutoAck, jms.ClientAck, jms.Transacted} {
			t.Stepf("in %s mode", mode)
			t.Put(q, "behind")
			c := t.Session(mode, smallLimit).Consumer(q)
			m, first := c.Receive(t.Ctx)
			later, second := c.Receive(t.Ctx)
			// A message that was given back may have lost its place.
			t.Check(first == nil || second == nil, "neither of two receives got a message: %w", errors.Join(first, second))
			t.Is("receiving the large message", cmp.Or(first, second), jms.ErrTooLarge)
			m = cmp.Or(m, later)
			t.Equal("the other message", rig.TextOf(m), "behind")
			switch mode {
			case jms.ClientAck:
				t.Do(m.Ack)
			case jms.Transacted:
				t.Do(c.Session.Commit)
			}
			t.Do(c.Session.Conn.Close)
		}
		sameBytes(t, t.Left(q, rig.TextOf(big))[0], big)
		t.Left(t.DeadLetters())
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
}, {
	ID: "create.off", NoCreate: true,
	Doc:    "With `create=false`, a missing queue or topic gives `ErrInvalidDestination` to sends, commits, consumers and dead letters, and stays missing. Existing ones, temporaries and subscriptions work.",
	Weaker: "this holds for queues; every topic exists, and its subscriptions get what is sent to it",
	Run: func(t *rig.T) {
		conn := t.DialNoCreate()
		s, tx := conn.Session(jms.AutoAck), conn.Session(jms.Transacted)
		// Each step would succeed if the one before had created the destination.
		for _, d := range []jms.Destination{t.Queue(), t.Topic()} {
			t.Stepf("with %v", d)
			if !d.IsTopic() || !t.Differs() {
				t.Is("Send", s.Send(t.Ctx, d, text("refused")), jms.ErrInvalidDestination)
				t.Is("a commit", errors.Join(tx.Send(t.Ctx, d, text("refused")), tx.Commit(t.Ctx)), jms.ErrInvalidDestination)
				t.Is("NewConsumer", errorOf(s.TryConsumer(d)), jms.ErrInvalidDestination)
				t.Is("NewProducer", errorOf(s.NewProducer(t.Ctx, d)), jms.ErrInvalidDestination)
				t.Is("Send on another connection", t.DialNoCreate().Session(jms.AutoAck).Send(t.Ctx, d, text("refused")), jms.ErrInvalidDestination)
			}

			c := s.Consumer(t.Created(d))
			s.Put(d, "sent")
			c.Want("sent") // The sends of two sessions have no order.
			tx.Put(d, "committed")
			t.Do(tx.Commit)
			c.Only("committed")
		}

		t.Stepf("with a temporary queue and a durable subscription")
		subscriber := t.DialNoCreate(t.As("a")).Session(jms.AutoAck).Subscribe(t.Created(t.Topic()), t.Durable("sub"))
		for _, c := range []*rig.Consumer{s.Consumer(conn.TempQueue()), subscriber} {
			s.Put(c.From, "a")
			c.Want("a")
		}

		t.Stepf("with the missing %v for dead letters", t.DeadLetters())
		c := conn.Session(jms.IndividualAck).Consumer(filled(t, "rejected"))
		t.Is("Reject", c.Want("rejected").Reject(t.Ctx, errListener), jms.ErrInvalidDestination)
		t.Do(conn.Close)
		t.Left(c.From, "rejected")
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
