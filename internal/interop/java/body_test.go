package java_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/polyjms/polyjms/internal/interop/java/peer"
	"github.com/polyjms/polyjms/jms"
)

const javaObject = "application/x-java-serialized-object"

// bodyOf returns m with only its kind and its body.
func bodyOf(m peer.Message) peer.Message {
	return peer.Message{Kind: m.Kind, Text: m.Text, Bytes: m.Bytes, Map: m.Map, Values: m.Values}
}

func TestBodies(t *testing.T) {
	octets := make([]byte, 256)
	for i := range octets {
		octets[i] = byte(i)
	}
	// Artemis streams a message of over 100 KiB from a file, by code of its own.
	largeText := strings.Repeat(unicodeText+awkwardText, 15_000)
	largeBytes := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(largeBytes) // never fails
	entries := slices.Concat(bodySamples, bytesSamples)

	for _, c := range []struct {
		name string
		Go   jms.Body
		Java peer.Message
	}{
		{"text", jms.Text(unicodeText + awkwardText), javaText(unicodeText + awkwardText)},
		{"empty-text", jms.Text(""), javaText("")},
		{"large-text", jms.Text(largeText), javaText(largeText)},
		{"bytes", jms.Bytes(octets), peer.Message{Kind: peer.BytesMessage, Bytes: octets}},
		{"empty-bytes", jms.Bytes{}, peer.Message{Kind: peer.BytesMessage}},
		{"large-bytes", jms.Bytes(largeBytes), peer.Message{Kind: peer.BytesMessage, Bytes: largeBytes}},
		{"map", jms.Map(entries.goMap()), peer.Message{Kind: peer.MapMessage, Map: entries.javaMap()}},
		{"empty-map", jms.Map{}, peer.Message{Kind: peer.MapMessage}},
		{"stream", jms.Stream(bodySamples.goList()), peer.Message{Kind: peer.StreamMessage, Values: bodySamples.javaList()}},
		{"empty-stream", jms.Stream{}, peer.Message{Kind: peer.StreamMessage}},
		{"none", nil, peer.Message{Kind: peer.PlainMessage}},
	} {
		t.Run(c.name, func(t *testing.T) {
			each(t, all, func(b *bench) {
				same(b, "in Java", bodyOf(b.toJava(&jms.Message{Body: c.Go})), c.Java)
				same(b, "in Go", b.toGo(c.Java).Body, c.Go)
			})
		})
	}
}

func TestJavaObjectPassesThroughGo(t *testing.T) {
	each(t, all, func(b *bench) {
		sent := peer.Message{Kind: peer.ObjectMessage, Values: slices.Concat(bodySamples, bytesSamples).javaList()}
		m := b.toGo(sent)
		object, ok := m.Body.(jms.Object)
		if !ok {
			b.Fatalf("Go got a %T, want a jms.Object", m.Body)
		}
		same(b, "content type", object.ContentType, javaObject)
		if !bytes.HasPrefix(object.Data, []byte{0xac, 0xed, 0, 5}) {
			b.Errorf("the data begins with %.8x, not as a Java object stream", object.Data)
		}
		same(b, "back in Java", bodyOf(b.toJava(m)), sent)
	})
}

// An ObjectMessage can hold only a Java object, so JSON comes as text.
func TestJSONObject(t *testing.T) {
	each(t, all, func(b *bench) {
		object, err := jms.JSONObject(map[string]int{"cents": 995})
		b.check(err)
		same(b, "in Java", bodyOf(b.toJava(&jms.Message{Body: object})), javaText(`{"cents":995}`))
	})
}

var javaBytesStream = peer.Message{Kind: peer.StreamMessage, Values: bytesSamples.javaList()}

func TestBytesInStreamToJava(t *testing.T) {
	each(t, all, func(b *bench) {
		got := b.toJava(&jms.Message{Body: jms.Stream(bytesSamples.goList())})
		if b.pairing != classicOpenWire {
			same(b, "in Java", bodyOf(got), javaBytesStream)
			return
		}
		// Classic fails to convert it, and passes on the encoded AMQP message.
		same(b, "kind in Java", got.Kind, peer.BytesMessage)
		same(b, "JMS_AMQP_NATIVE", got.Properties["JMS_AMQP_NATIVE"], "Boolean:true")
	})
}

func TestBytesInStreamToGo(t *testing.T) {
	each(t, all, func(b *bench) {
		if b.client == peer.Qpid {
			same(b, "in Go", b.toGo(javaBytesStream).Body, jms.Body(jms.Stream(bytesSamples.goList())))
			return
		}
		// Neither broker can write such a message of its own protocol as AMQP.
		q, sent := b.queue(), javaBytesStream
		sent.Type = unique()
		b.java.Send(q.String(), sent)
		b.java.Send(q.String(), javaText("next"))
		c := b.consume(q, jms.WithPrefetch(2)) // the failed message keeps one place
		same(b, "first in Go", b.receiveText(c), "next")
		b.check(c.Close(b.ctx()))

		keptOn := q
		if b.broker == "artemis" {
			keptOn = jms.Queue("DLQ")
		}
		kept := b.java.Consume(peer.Source{From: keptOn.String(), Selector: "JMSType = '" + sent.Type + "'"}).Receive()
		same(b, "kept by the broker", bodyOf(kept), javaBytesStream)
	})
}
