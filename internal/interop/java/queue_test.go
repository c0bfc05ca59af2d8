package java_test

import (
	"testing"

	"github.com/polyjms/polyjms/internal/interop/java/peer"
	"github.com/polyjms/polyjms/jms"
)

// Unless told otherwise, Artemis makes a topic of a new name, and drops what is
// sent to it before anybody subscribes.
func TestNewNameIsAQueueThatJavaReads(t *testing.T) {
	each(t, all, func(b *bench) {
		name := "orders.eu." + unique()
		q := b.own(jms.Queue(name))
		b.send(q, goText("first"))
		b.send(q, goText("second"))

		c := b.java.Consume(peer.Source{From: "queue:" + name})
		got := c.Receive()
		c.Close()
		same(b, "body in Java", bodyOf(got), javaText("first"))
		same(b, "destination in Java", got.Destination, "queue:"+name)
		same(b, "what Java left", b.receiveText(b.consume(q)), "second")
	})
}
