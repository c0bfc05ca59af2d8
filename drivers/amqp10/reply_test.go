package amqp10_test

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
	"github.com/polyjms/polyjms/internal/test/brokertest"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
)

const lateText = "too late"

// A responder replies to temporary queues, and counts the frames that this takes.
type responder struct {
	*rig
	network
	conn    *jms.Conn
	session *jms.Session

	attaches atomic.Int64 // of which each check is one
	lateSent atomic.Bool
	held     sync.RWMutex // while it is locked, no frame leaves
}

func newResponder(r *rig) *responder {
	p := &responder{rig: r}
	p.edit = func(f *wire.Frame) {
		p.held.RLock()
		defer p.held.RUnlock()
		if f.Body.Code == wire.Attach {
			p.attaches.Add(1)
		}
		if bytes.Contains(f.Payload, []byte(lateText)) {
			p.lateSent.Store(true)
		}
	}
	p.conn = r.dial(p.option())
	p.session = r.Session(p.conn, jms.AutoAck)
	return p
}

func (p *responder) reply(to jms.Destination, text string) {
	p.Helper()
	p.Check(p.session.Reply(p.Ctx, &jms.Message{ReplyTo: to, CorrelationID: "request"}, drivertest.Text(text)))
}

// replyUntilUnchecked returns the number of replies, of which the last 50 took no check.
func (p *responder) replyUntilUnchecked(to jms.Destination) (sent int) {
	p.Helper()
	for run := 0; run < 50; sent++ {
		before := p.attaches.Load()
		p.reply(to, "in time")
		if run++; p.attaches.Load() != before {
			run = 0
		}
		if sent == 20_000 {
			p.Fatal("the replies are still being checked")
		}
	}
	return sent
}

// replyLate returns a temporary queue that got a reply after its end. It tries again if the
// driver learned of the end first.
func (p *responder) replyLate(owner *jms.Conn) (ended jms.Destination) {
	p.Helper()
	for !p.lateSent.Load() {
		var err error
		ended, err = owner.NewTemporaryQueue(p.Ctx)
		p.Check(err)
		p.replyUntilUnchecked(ended)
		p.Check(owner.DeleteTemporary(p.Ctx, ended))
		p.reply(ended, lateText)
	}
	return ended
}

func (p *responder) awaitDropped(to jms.Destination) {
	p.Helper()
	for {
		if e := p.Await(p.events, jms.EventReplyDropped); e.Destination == to && e.Message != nil && e.Message.Body == jms.Text(lateText) {
			return
		}
	}
}

func TestBusyTemporaryQueueGetsRepliesUnchecked(t *testing.T) {
	t.Parallel()
	r := on(t, "artemis")
	owner, p := r.dial(), newResponder(r)
	queue, err := owner.NewTemporaryQueue(r.Ctx)
	r.Check(err)
	sent := p.replyUntilUnchecked(queue)
	r.Check(p.conn.Close(r.Ctx)) // Its last lookup must leave a live queue alone.
	replies := r.Consumer(r.Session(owner, jms.DupsOKAck), queue)
	for range sent {
		r.Want(replies, "in time")
	}
	r.WantNothing(replies)
}

func TestQueueOfAnUncheckedLateReplyIsRemoved(t *testing.T) {
	t.Parallel()
	for name, then := range map[string]func(*responder, jms.Destination){
		"while the responder runs": func(*responder, jms.Destination) {},
		"after a lost connection":  func(p *responder, _ jms.Destination) { _ = p.latest.Load().Close() },
		"before Close returns": func(p *responder, ended jms.Destination) {
			p.Check(p.conn.Close(p.Ctx))
			if p.exists(ended.Name()) {
				p.Error("the queue is still there")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := on(t, "artemis")
			p := newResponder(r)
			ended := p.replyLate(r.dial())
			then(p, ended)
			p.awaitDropped(ended)
			r.Eventually("the queue is removed", func() bool { return !r.exists(ended.Name()) })
		})
	}
}

func TestQueueInUseIsNoLeftover(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		create    func(*rig, jms.Destination)
		consumers int
	}{
		// Some requesters do this after a reconnection, which creates a permanent queue.
		"a consumer attaches to the old name": {func(r *rig, q jms.Destination) { r.subscribeBelow(q) }, 1},
		"an operator creates the queue":       {(*rig).createQueue, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := on(t, "artemis")
			owner, p := r.dial(), newResponder(r)
			temporary, err := owner.NewTemporaryQueue(r.Ctx)
			r.Check(err)
			successor := r.removed(jms.Queue(temporary.Name()))
			p.replyUntilUnchecked(temporary)
			func() {
				p.held.Lock()
				defer p.held.Unlock()
				r.Check(owner.DeleteTemporary(r.Ctx, temporary))
				tc.create(r, successor)
				r.Put(r.Session(owner, jms.AutoAck), successor, "awaited")
			}()
			r.Check(p.conn.Close(r.Ctx))
			var messages, consumers int
			r.manage(&messages, "queue."+successor.Name(), "getMessageCount")
			r.manage(&consumers, "queue."+successor.Name(), "getConsumerCount")
			if messages != 1 || consumers != tc.consumers {
				t.Errorf("the queue has %d messages and %d consumers, want 1 and %d", messages, consumers, tc.consumers)
			}
			for len(r.events) > 0 {
				if e := <-r.events; e.Kind == jms.EventReplyDropped {
					t.Errorf("a reply was reported as dropped: %v", e.Err)
				}
			}
		})
	}
}

func TestTemporaryQueueEndsAmidReplies(t *testing.T) {
	t.Parallel()
	r := on(t, "artemis")
	owner, p := r.dial(), newResponder(r)
	sessions := []*jms.Session{p.session, r.Session(p.conn, jms.AutoAck), r.Session(p.conn, jms.AutoAck)}
	var queue jms.Destination
	for unchecked := false; !unchecked; { // A stall may end the watch, and a check can miss the end.
		var err error
		queue, err = owner.NewTemporaryQueue(r.Ctx)
		r.Check(err)
		r.removed(jms.Queue(queue.Name()))
		request := &jms.Message{ReplyTo: queue, CorrelationID: "request"}
		for _, s := range sessions {
			r.Check(s.Reply(r.Ctx, request, drivertest.Text("to attach the link")))
		}
		p.replyUntilUnchecked(queue)
		before := p.attaches.Load()
		replying, stop := context.WithCancel(r.Ctx)
		var repliers sync.WaitGroup
		for _, s := range sessions {
			repliers.Go(func() {
				for replying.Err() == nil {
					_ = s.Reply(r.Ctx, request, drivertest.Text(lateText)) // The broker may refuse one while it deletes.
				}
			})
		}
		r.Check(owner.DeleteTemporary(r.Ctx, queue))
		if unchecked = p.attaches.Load() == before; unchecked {
			p.awaitDropped(queue)
		}
		stop()
		repliers.Wait()
	}
	r.Check(p.conn.Close(r.Ctx))
	if r.exists(queue.Name()) {
		t.Error("the replies left a queue")
	}
}

func TestRepliesStayCheckedWithoutManagement(t *testing.T) {
	t.Parallel()
	r := on(t, "artemis")
	owner, p := r.dial(), newResponder(at(t, brokertest.ArtemisAppURL(t)))
	queue, err := owner.NewTemporaryQueue(r.Ctx)
	r.Check(err)
	const replies = 200
	for range replies {
		p.reply(queue, "in time")
	}
	if n := p.attaches.Load(); n < replies {
		t.Errorf("%d replies took %d checks at most", replies, n)
	}
	r.Check(owner.DeleteTemporary(r.Ctx, queue))
	p.reply(queue, lateText)
	p.awaitDropped(queue)
	if p.lateSent.Load() || r.exists(queue.Name()) {
		t.Error("the late reply was sent")
	}
}
