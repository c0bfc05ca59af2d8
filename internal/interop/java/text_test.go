package java_test

import (
	"testing"

	"github.com/polyjms/polyjms/internal/interop/java/peer"
	"github.com/polyjms/polyjms/jms"
)

// Classic keeps properties and map entries in Java's modified UTF-8, and reads
// them back as standard UTF-8. These tests show where that tells.

const awkwardValue peer.Value = "String:" + awkwardText

var javaAwkwardMap = peer.Message{
	Kind: peer.MapMessage, Map: map[string]peer.Value{"k": awkwardValue},
	Properties: map[string]peer.Value{"k": awkwardValue}, Type: awkwardText,
}

func TestAwkwardTextToGo(t *testing.T) {
	each(t, all, func(b *bench) {
		m := b.toGo(javaAwkwardMap)
		same(b, "map", m.Body, jms.Body(jms.Map{"k": awkwardText}))
		same(b, "properties", m.Properties, map[string]any{"k": awkwardText})
		same(b, "type", m.Type, awkwardText)
		m = b.toGo(peer.Message{Kind: peer.StreamMessage, Values: []peer.Value{awkwardValue}})
		same(b, "stream", m.Body, jms.Body(jms.Stream{awkwardText}))
	})
}

func TestAwkwardTextToJava(t *testing.T) {
	each(t, all, func(b *bench) {
		want := awkwardValue
		if b.pairing == classicOpenWire {
			want = "String:a\ufffd\ufffd\ufffd\ufffdé"
			q := b.queue()
			b.java.Send(q.String(), javaAwkwardMap)
			got := b.java.Consume(peer.Source{From: q.String()}).Receive()
			same(b, "from Java to Java", []peer.Value{got.Map["k"], got.Properties["k"]}, []peer.Value{want, want})
		}

		got := b.toJava(&jms.Message{Body: jms.Stream{awkwardText}, Properties: map[string]any{"k": awkwardText}, Type: awkwardText})
		same(b, "stream", got.Values, []peer.Value{awkwardValue})
		same(b, "property", got.Properties["k"], want)
		same(b, "type", got.Type, awkwardText)

		m := &jms.Message{Body: jms.Map{"k": awkwardText}, Type: unique()}
		if b.pairing != classicQpid {
			same(b, "map", b.toJava(m).Map["k"], want)
			return
		}
		// Qpid JMS refuses the map, and Classic dead-letters it.
		q := b.queue()
		b.send(q, m)
		b.send(q, goText("next"))
		same(b, "first in Java", b.java.Consume(peer.Source{From: q.String()}).Receive().Text, "next")
		dead := b.consume(jms.Queue("ActiveMQ.DLQ"), jms.WithSelector("JMSType = "+jms.SelectorString(m.Type)))
		same(b, "dead-lettered", b.receive(dead).Body, m.Body)
	})
}
