package java_test

import (
	"cmp"
	"regexp"
	"testing"
	"time"

	"github.com/polyjms/polyjms/internal/interop/java/peer"
	"github.com/polyjms/polyjms/jms"
)

func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

// headersOf returns the headers of a Go message as Java would report them.
func headersOf(m *jms.Message) peer.Headers {
	return peer.Headers{
		ID:           m.ID(),
		Destination:  m.Destination().String(),
		Persistent:   m.DeliveryMode() == jms.Persistent,
		Priority:     m.Priority(),
		Timestamp:    millis(m.Timestamp()),
		Expiration:   millis(m.Expiration()),
		DeliveryTime: millis(m.DeliveryTime()),
		Redelivered:  m.Redelivered(),
	}
}

// checkInJava checks the headers that Java finds on a message from Go.
func (b *bench) checkInJava(got peer.Message, sent *jms.Message) {
	b.Helper()
	want := headersOf(sent)
	if b.client == peer.Core {
		// A Core id is a UUID. Artemis makes one up, and moves ours to a property.
		same(b, "NATIVE_MESSAGE_ID", got.Properties["NATIVE_MESSAGE_ID"], peer.Value("String:"+want.ID))
		same(b, "the id is a UUID", coreID.MatchString(got.ID), true)
		want.ID = got.ID
	}
	// OpenWire carries no delivery time, and Core only that of a delayed message.
	if b.client == peer.OpenWire || b.client == peer.Core && want.DeliveryTime == want.Timestamp {
		want.DeliveryTime = 0
	}
	same(b, "headers in Java", got.Headers, want)
}

var coreID = regexp.MustCompile(`^ID:[0-9a-f-]{36}$`)

// checkInGo checks the headers that Go finds on a message from Java.
func (b *bench) checkInGo(got *jms.Message, sent peer.Headers) {
	b.Helper()
	sent.DeliveryTime = cmp.Or(sent.DeliveryTime, sent.Timestamp)
	same(b, "headers in Go", headersOf(got), sent)
}

func TestDefaultHeaders(t *testing.T) {
	each(t, all, func(b *bench) {
		sent := goText("x")
		got := b.toJava(sent)
		b.checkInJava(got, sent)
		same(b, "persistent in Java", got.Persistent, true)
		same(b, "unset headers in Java", []string{got.CorrelationID, got.ReplyTo, got.Type}, []string{"", "", ""})
		same(b, "delivery count in Java", got.Properties["JMSXDeliveryCount"], "Integer:1")

		q := b.queue()
		stamped := b.java.Send(q.String(), javaText("x"))
		m := b.receive(b.consume(q))
		b.checkInGo(m, stamped)
		same(b, "unset headers in Go", []string{m.CorrelationID, m.ReplyTo.String(), m.Type, m.GroupID}, []string{"", "", "", ""})
		same(b, "delivery count in Go", m.DeliveryCount(), 1)
		same(b, "properties in Go", m.Properties, nil)
	})
}

func TestChosenHeaders(t *testing.T) {
	for _, c := range []struct {
		name     string
		create   func(*bench) jms.Destination
		priority int
	}{{"queue", (*bench).queue, 9}, {"topic", (*bench).topic, 0}} {
		t.Run(c.name, func(t *testing.T) {
			each(t, all, func(b *bench) {
				to, replyTo := c.create(b), c.create(b)
				labels := []string{"order №7", replyTo.String(), "order.créé"}

				inJava := b.java.Consume(peer.Source{From: to.String()})
				sent := &jms.Message{Body: jms.Text("x"), CorrelationID: labels[0], ReplyTo: replyTo, Type: labels[2]}
				b.send(to, sent, jms.WithDeliveryMode(jms.NonPersistent), jms.WithPriority(c.priority), jms.WithTTL(time.Hour))
				got := inJava.Receive()
				inJava.Close()
				b.checkInJava(got, sent)
				same(b, "labels in Java", []string{got.CorrelationID, got.ReplyTo, got.Type}, labels)

				inGo := b.consume(to)
				stamped := b.java.SendWith(to.String(),
					peer.Message{Kind: peer.TextMessage, CorrelationID: labels[0], ReplyTo: labels[1], Type: labels[2]},
					peer.SendOptions{NonPersistent: true, Priority: c.priority, TTL: time.Hour})
				m := b.receive(inGo)
				b.checkInGo(m, stamped)
				same(b, "labels in Go", []string{m.CorrelationID, m.ReplyTo.String(), m.Type}, labels)
			})
		})
	}
}

func TestCorrelationBytes(t *testing.T) {
	id := []byte{0, 0x7f, 0x80, 0xff}
	each(t, all, func(b *bench) {
		sent := goText("x")
		sent.SetCorrelationIDBytes(id)
		got := b.toJava(sent)
		if b.client != peer.OpenWire {
			same(b, "in Java", got.CorrelationBytes, id)
			same(b, "in Go", b.toGo(peer.Message{Kind: peer.TextMessage, CorrelationBytes: id}).CorrelationIDBytes(), id)
			return
		}
		// OpenWire has only text for a correlation id.
		same(b, "in Java", got.CorrelationID, "AMQP_BINARY:007F80FF")
		same(b, "copied back to Go", b.toGo(peer.Message{Kind: peer.TextMessage, CorrelationID: got.CorrelationID}).CorrelationIDBytes(), id)
		same(b, "in Go", b.toGo(peer.Message{Kind: peer.TextMessage, CorrelationBytes: id}).CorrelationID, "\x00\x7f\ufffd\ufffd")
	})
}

func TestDelay(t *testing.T) {
	const delay = 300 * time.Millisecond
	each(t, all, func(b *bench) {
		sent := goText("x")
		got := b.toJava(sent, jms.WithDelay(delay))
		if early := time.Until(sent.DeliveryTime()); early > 0 {
			b.Errorf("Java got the message %v early", early)
		}
		b.checkInJava(got, sent)

		q := b.queue()
		inGo := b.consume(q)
		request, options := javaText("x"), peer.SendOptions{Priority: 4, Delay: delay}
		if b.client == peer.OpenWire { // which lacks setDeliveryDelay
			request.Properties, options.Delay = map[string]peer.Value{"AMQ_SCHEDULED_DELAY": "Long:300"}, 0
		}
		stamped := b.java.SendWith(q.String(), request, options)
		m := b.receive(inGo)
		if early := time.Until(time.UnixMilli(stamped.Timestamp).Add(delay)); early > 0 {
			b.Errorf("Go got the message %v early", early)
		}
		if b.client == peer.OpenWire { // Classic's scheduler stamps the message anew
			stamped.ID, stamped.Timestamp, stamped.DeliveryTime = m.ID(), millis(m.Timestamp()), 0
		}
		b.checkInGo(m, stamped)
	})
}

func TestRedelivered(t *testing.T) {
	each(t, all, func(b *bench) {
		q := b.queue()
		b.java.Send(q.String(), javaText("x"))
		session, err := b.conn.NewSession(b.ctx(), jms.ClientAck)
		b.check(err)
		inGo, err := session.NewConsumer(b.ctx(), q)
		b.check(err)
		b.receive(inGo)
		b.check(session.Close(b.ctx()))
		inJava := b.java.Consume(peer.Source{From: q.String()})
		got := inJava.Receive()
		inJava.Close()
		same(b, "redelivered in Java", got.Redelivered, true)
		same(b, "delivery count in Java", got.Properties["JMSXDeliveryCount"], "Integer:2")

		b.send(q, goText("y"))
		inJava = b.java.Consume(peer.Source{From: q.String(), NoAck: true})
		inJava.Receive()
		b.java.Close()
		m := b.receive(b.consume(q))
		same(b, "body in Go", m.Body, jms.Body(jms.Text("y")))
		same(b, "redelivered in Go", m.Redelivered(), true)
		same(b, "delivery count in Go", m.DeliveryCount(), 2)
	})
}
