package java_test

import (
	"strings"
	"testing"

	"github.com/polyjms/polyjms/internal/interop/java/peer"
	"github.com/polyjms/polyjms/jms"
)

const orderSelector = "region = 'Köln' AND items BETWEEN 2 AND 5 AND cents > 4000000000 AND weight < 1.5 AND urgent" +
	" AND JMSType = 'order' AND JMSCorrelationID LIKE 'shop-%' AND JMSPriority = 6"

// An order is a message that orderSelector tests.
type order struct {
	name        string
	properties  samples
	label, shop string
	priority    int
}

// orders returns an order that misses for each term of orderSelector, and last
// the one that matches. None has a lower priority than it, so any that a
// selector let through would come first.
func orders() []order {
	good := samples{
		{"region", "Köln", "String:Köln"},
		{"items", int32(3), "Integer:3"},
		{"cents", int64(5e9), "Long:5000000000"},
		{"weight", 0.5, "Double:0.5"},
		{"urgent", true, "Boolean:true"},
	}
	var list []order
	for _, bad := range (samples{
		{"region", "Koln", "String:Koln"},
		{"items", "3", "String:3"},
		{"cents", int32(5), "Integer:5"},
		{"weight", float32(1.5), "Float:1.5"},
		{"urgent", false, "Boolean:false"},
	}) {
		list = append(list, order{"wrong " + bad.name, append(good[:len(good):len(good)], bad), "order", "shop-1", 6})
	}
	return append(list,
		order{"wrong type", good, "refund", "shop-1", 6},
		order{"wrong correlation", good, "order", "web-1", 6},
		order{"wrong priority", good, "order", "shop-1", 7},
		order{"match", good, "order", "shop-1", 6})
}

// javaSelector returns what Java must write for a selector. On a topic, Artemis
// knows the priority only by its own name, which Qpid JMS does not put in.
func (b *bench) javaSelector(d jms.Destination, selector string) string {
	if b.pairing == artemisQpid && d.IsTopic() {
		return strings.ReplaceAll(selector, "JMSPriority", "AMQPriority")
	}
	return selector
}

func TestSelector(t *testing.T) {
	for name, create := range map[string]func(*bench) jms.Destination{"queue": (*bench).queue, "topic": (*bench).topic} {
		t.Run(name+"-in-java", func(t *testing.T) {
			each(t, all, func(b *bench) {
				d := create(b)
				c := b.java.Consume(peer.Source{From: d.String(), Selector: b.javaSelector(d, orderSelector)})
				for _, o := range orders() {
					m := &jms.Message{Body: jms.Text(o.name), Properties: o.properties.goMap(), Type: o.label, CorrelationID: o.shop}
					b.send(d, m, jms.WithPriority(o.priority))
				}
				same(b, "selected", c.Receive().Text, "match")
			})
		})
		t.Run(name+"-in-go", func(t *testing.T) {
			each(t, all, func(b *bench) {
				d := create(b)
				c := b.consume(d, jms.WithSelector(orderSelector))
				for _, o := range orders() {
					m := peer.Message{Kind: peer.TextMessage, Text: o.name, Properties: o.properties.javaMap(), Type: o.label, CorrelationID: o.shop}
					b.java.SendWith(d.String(), m, peer.SendOptions{Priority: o.priority})
				}
				same(b, "selected", b.receiveText(c), "match")
			})
		})
	}
}

func TestGoSelectsByJavaMessageID(t *testing.T) {
	each(t, all, func(b *bench) {
		q := b.queue()
		b.java.Send(q.String(), javaText("other"))
		id := b.java.Send(q.String(), javaText("match")).ID
		c := b.consume(q, jms.WithSelector("JMSMessageID = "+jms.SelectorString(id)))
		same(b, "selected", b.receiveText(c), "match")
	})
}
