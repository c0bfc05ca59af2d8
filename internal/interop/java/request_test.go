package java_test

import (
	"context"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/polyjms/polyjms/internal/interop/java/peer"
	"github.com/polyjms/polyjms/jms"
)

// temporaryInGo returns Go's text for a temporary destination of Java's.
// Qpid JMS leaves Classic's prefix in the name.
func (b *bench) temporaryInGo(java string) string {
	if b.pairing != classicQpid {
		return java
	}
	kind, _, _ := strings.Cut(java, ":")
	return strings.Replace(java, kind+"://", "", 1)
}

// Java responders correlate in either of two ways, and Request must take both.
func TestGoRequestsJavaReplies(t *testing.T) {
	for name, correlation := range map[string]func(peer.Message) string{
		"by-correlation-id": func(m peer.Message) string { return m.CorrelationID },
		"by-message-id":     func(m peer.Message) string { return m.ID },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, all, func(b *bench) {
				q := b.queue()
				requests := b.java.Consume(peer.Source{From: q.String()})
				ctx, cancel := context.WithCancel(b.ctx())
				var requester errgroup.Group
				b.Cleanup(func() {
					cancel()
					_ = requester.Wait() // checked below, unless the test has failed already
				})
				var reply *jms.Message
				requester.Go(func() (err error) {
					reply, err = b.conn.Request(ctx, q, goText("ping"))
					return err
				})

				request := requests.Receive()
				same(b, "request", request.Text, "ping")
				replyTo, err := jms.ParseDestination(request.ReplyTo)
				b.check(err)
				same(b, "Java sees a TemporaryQueue", replyTo.IsTemporary() && !replyTo.IsTopic(), true)
				b.java.Send(request.ReplyTo, peer.Message{Kind: peer.TextMessage, Text: "pong", CorrelationID: correlation(request)})

				b.check(requester.Wait())
				same(b, "reply", reply.Body, jms.Body(jms.Text("pong")))
			})
		})
	}
}

func TestJavaRequestsGoReplies(t *testing.T) {
	for name, temporary := range map[string]func(*peer.Conn) string{
		"queue": (*peer.Conn).TemporaryQueue,
		"topic": (*peer.Conn).TemporaryTopic,
	} {
		t.Run(name, func(t *testing.T) {
			each(t, all, func(b *bench) {
				q, replyTo := b.queue(), temporary(b.java)
				replies := b.java.Consume(peer.Source{From: replyTo})
				requests := b.consume(q)
				for _, correlation := range []string{"", "quote-7"} {
					sent := b.java.Send(q.String(), peer.Message{Kind: peer.TextMessage, Text: "ping", ReplyTo: replyTo, CorrelationID: correlation})
					request := b.receive(requests)
					same(b, "ReplyTo in Go", request.ReplyTo.String(), b.temporaryInGo(replyTo))
					b.check(b.session.Reply(b.ctx(), request, goText("pong")))

					reply := replies.Receive()
					same(b, "reply", reply.Text, "pong")
					if correlation == "" {
						correlation = sent.ID
					}
					same(b, "correlation id", reply.CorrelationID, correlation)
				}
			})
		})
	}
}

func TestJavaRepliesToGoTemporaryTopic(t *testing.T) {
	each(t, all, func(b *bench) {
		replyTo, err := b.conn.NewTemporaryTopic(b.ctx())
		b.check(err)
		replies := b.consume(replyTo)
		request := b.toJava(&jms.Message{Body: jms.Text("ping"), ReplyTo: replyTo})
		same(b, "ReplyTo in Java", b.temporaryInGo(request.ReplyTo), replyTo.String())
		b.java.Send(request.ReplyTo, javaText("pong"))
		reply := b.receive(replies)
		same(b, "reply", reply.Body, jms.Body(jms.Text("pong")))
		same(b, "destination", reply.Destination(), replyTo)
	})
}
