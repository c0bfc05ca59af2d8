package java_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/polyjms/polyjms/internal/interop/java/peer"
	"github.com/polyjms/polyjms/jms"
)

// applicationProperties leaves out what Java's provider and the broker add.
func applicationProperties(m peer.Message) map[string]peer.Value {
	properties := maps.Clone(m.Properties)
	maps.DeleteFunc(properties, func(name string, _ peer.Value) bool {
		return strings.HasPrefix(name, "JMS") || name == "NATIVE_MESSAGE_ID"
	})
	return properties
}

func (b *bench) exchangeProperties(ss samples) {
	b.Helper()
	got := b.toJava(&jms.Message{Body: jms.Text("x"), Properties: ss.goMap()})
	same(b, "in Java", applicationProperties(got), ss.javaMap())
	m := b.toGo(peer.Message{Kind: peer.TextMessage, Text: "x", Properties: ss.javaMap()})
	same(b, "in Go", m.Properties, ss.goMap())
}

func TestPropertyTypes(t *testing.T) {
	each(t, all, func(b *bench) { b.exchangeProperties(propertySamples) })
}

func TestTraceContext(t *testing.T) {
	const (
		parent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
		state  = "shop=a1,bank=b2"
	)
	each(t, all, func(b *bench) {
		b.exchangeProperties(samples{{"traceparent", parent, "String:" + parent}, {"tracestate", state, "String:" + state}})
	})
}

func TestGoIntIsAnIntegerWhereItFits(t *testing.T) {
	each(t, all, func(b *bench) {
		got := b.toJava(&jms.Message{Body: jms.Text("x"), Properties: map[string]any{"small": 7, "big": 1 << 40}})
		same(b, "in Java", applicationProperties(got), map[string]peer.Value{"small": "Integer:7", "big": "Long:1099511627776"})
	})
}

func TestGroup(t *testing.T) {
	each(t, all, func(b *bench) {
		got := b.toJava(&jms.Message{Body: jms.Text("x"), GroupID: "order-7", Properties: map[string]any{"JMSXGroupSeq": int32(3)}})
		same(b, "JMSXGroupID in Java", got.Properties["JMSXGroupID"], "String:order-7")
		same(b, "JMSXGroupSeq in Java", got.Properties["JMSXGroupSeq"], "Integer:3")

		m := b.toGo(peer.Message{Kind: peer.TextMessage, Properties: map[string]peer.Value{"JMSXGroupID": "String:order-8", "JMSXGroupSeq": "Integer:4"}})
		same(b, "GroupID in Go", m.GroupID, "order-8")
		same(b, "properties in Go", m.Properties, map[string]any{"JMSXGroupSeq": int32(4)})
	})
}
