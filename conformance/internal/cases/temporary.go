package cases

import (
	"context"
	"slices"
	"strconv"

	"github.com/polyjms/polyjms/conformance/internal/rig"
	"github.com/polyjms/polyjms/jms"
)

var temporaries = []Case{{
	ID:     "temp.owner",
	Doc:    "No two temporary destinations are the same. Any connection may send to one; consuming on any but its own gives `ErrInvalidDestination`.",
	Weaker: "temporary destinations are distinct and anyone can send to them, but the broker does not keep other consumers out",
	Run: func(t *rig.T) {
		owner, other := t.Dial(), t.Dial()
		var consumers []*rig.Consumer
		for _, d := range []jms.Destination{owner.TempQueue(), owner.TempQueue(), owner.TempTopic(), owner.TempTopic()} {
			t.Check(d.IsTemporary() && d != other.TempQueue() && d != other.TempTopic(), "%v is not a temporary destination of its own", d)
			consumers = append(consumers, owner.Session(jms.AutoAck).Consumer(d))
			if !t.Differs() {
				t.Is("consuming on another connection", errorOf(t.Sender().TryConsumer(d)), jms.ErrInvalidDestination)
			}
		}
		for i, c := range consumers {
			t.Put(c.From, strconv.Itoa(i))
		}
		for i, c := range consumers {
			c.Only(strconv.Itoa(i))
		}
	},
}, {
	ID:     "temp.lifetime",
	Doc:    "A temporary destination belongs to its connection: sessions may come and go, and `Close` deletes it with its messages.",
	Weaker: "it outlives its sessions and cannot be consumed from after the close, but the broker may keep it for a time",
	Run: func(t *rig.T) {
		s := t.Session(jms.AutoAck)
		d := s.Conn.TempQueue()
		s.Put(d, "a", "b")
		s.Consumer(d).Want("a")
		t.Do(s.Close)
		c := s.Conn.Session(jms.AutoAck).Consumer(d)
		c.Want("b")
		t.Do(c.Close)
		t.Put(d, "left behind")
		t.Do(s.Conn.Close)
		t.Is("consuming after the close", errorOf(t.Sender().TryConsumer(d)), jms.ErrInvalidDestination)
		if t.Differs() || refusedAsEnded(t, t.Session(jms.AutoAck), d) {
			return
		}
		// The broker took the send, so it must have made a new queue of that name.
		remade := t.Consumer(jms.Queue(d.Name()))
		t.Check(!slices.Contains(rig.Texts(remade.Rest()), "left behind"), "the queue kept its messages after the close")
	},
}, {
	ID:  "temp.delete",
	Doc: "`DeleteTemporary` gives `ErrIllegalState` while the destination has a consumer, and works once it has none.",
	Run: func(t *rig.T) {
		s := t.Session(jms.AutoAck)
		for _, d := range []jms.Destination{s.Conn.TempQueue(), s.Conn.TempTopic()} {
			c := s.Consumer(d)
			t.Is("deleting with a consumer open", s.Conn.DeleteTemporary(t.Ctx, d), jms.ErrIllegalState)
			t.Put(d, "a")
			c.Want("a")
			t.Do(c.Close)
			t.OK(s.Conn.DeleteTemporary(t.Ctx, d))
			t.Is("consuming after the deletion", errorOf(s.TryConsumer(d)), jms.ErrInvalidDestination)
		}
	},
}, {
	ID:     "temp.gone",
	Doc:    "A send to a temporary destination that was deleted, or whose connection has closed, gives `ErrInvalidDestination`.",
	Weaker: "the send is refused, or is accepted and reaches no other temporary destination; the session goes on working",
	Run: func(t *rig.T) {
		owner, s := t.Dial(), t.Session(jms.AutoAck)
		deleted, used, unused, topic := owner.TempQueue(), owner.TempQueue(), owner.TempQueue(), owner.TempTopic()
		s.Put(deleted, "in time")
		s.Put(used, "in time")
		t.OK(owner.DeleteTemporary(t.Ctx, deleted))
		t.Check(refusedAsEnded(t, s, deleted) || t.Differs(), "a send to a deleted temporary queue succeeded")
		t.Do(owner.Close)
		bystander := s.Consumer(s.Conn.TempQueue())
		for _, d := range []jms.Destination{used, unused, topic} {
			t.Check(refusedAsEnded(t, s, d) || t.Differs(), "a send to %v succeeded after its connection had closed", d)
		}
		s.Put(bystander.From, "a")
		bystander.Only("a")
	},
}, {
	ID:  "reply.round-trip",
	Doc: "`Reply` sends to the request's `ReplyTo`, and the requester finds the request's id as the reply's correlation id.",
	Run: func(t *rig.T) {
		responder, requester := t.Consumer(t.Queue()), t.Session(jms.AutoAck)
		for _, replyTo := range []jms.Destination{requester.Conn.TempQueue(), t.Queue()} {
			replies := requester.Consumer(replyTo)
			request := requester.Post(responder.From, &jms.Message{Body: jms.Text("question"), ReplyTo: replyTo})
			t.OK(responder.Session.Reply(t.Ctx, responder.Want("question"), text("answer")))
			t.Equal("the reply's correlation id", replies.Want("answer").CorrelationID, request.ID())
		}
	},
}, {
	ID:  "reply.helper",
	Doc: "`Request` sends a message with a temporary `ReplyTo`, and blocks until the reply to it comes.",
	Run: func(t *rig.T) {
		responder, conn := t.Consumer(t.Queue()), t.Dial()
		var reply *jms.Message
		call := t.Begin("Request", func(ctx context.Context) (err error) {
			reply, err = conn.Request(ctx, responder.From, text("question"))
			t.OK(err)
			return nil
		})
		call.Blocked("there was a reply")
		request := responder.Want("question")
		t.Check(request.ReplyTo.IsTemporary(), "the reply destination %q is not temporary", request.ReplyTo)
		t.OK(responder.Session.Reply(t.Ctx, request, text("answer")))
		t.OK(call.Result())
		t.Equal("the reply", rig.TextOf(reply), "answer")
	},
}, {
	ID:  "reply.gone",
	Doc: "A transaction that replies to a requester who has disconnected commits all the same, and only once.",
	Run: func(t *rig.T) {
		requests, out, requester := t.Queue(), t.Queue(), t.Session(jms.AutoAck)
		replyTo := requester.Conn.TempQueue()
		requester.Post(requests, &jms.Message{Body: jms.Text("question"), ReplyTo: replyTo})
		t.Do(requester.Conn.Close)
		tx := t.Session(jms.Transacted)
		defer func() {
			if !tx.Conn.Reported(jms.EventReplyDropped) {
				ownRemade(t, replyTo)
			}
		}()
		t.OK(tx.Reply(t.Ctx, tx.Consumer(requests).Want("question"), text("answer")))
		tx.Put(out, "work done")
		t.Do(tx.Commit, tx.Conn.Close)
		t.Left(requests)
		t.Left(out, "work done")
	},
}}

// refusedAsEnded sends to a temporary destination that has ended, and reports
// whether that gave ErrInvalidDestination. The only other outcome is success.
func refusedAsEnded(t *rig.T, s *rig.Session, d jms.Destination) bool {
	err := s.Send(t.Ctx, d, text("late"))
	if err == nil {
		ownRemade(t, d)
		return false
	}
	t.Is("a send to a temporary destination that has ended", err, jms.ErrInvalidDestination)
	return true
}

// ownRemade has the case remove what a broker may make of a late send to d.
func ownRemade(t *rig.T, d jms.Destination) {
	if d.IsTopic() {
		t.Own(jms.Topic(d.Name()))
	} else {
		t.Own(jms.Queue(d.Name()))
	}
}
