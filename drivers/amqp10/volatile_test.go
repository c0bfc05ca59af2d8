package amqp10_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/polyjms/polyjms/jms"
)

func TestSharedSubscriptionNeverMeetsItsPredecessor(t *testing.T) {
	r := on(t, "artemis")
	topic, s := r.topic(), r.Session(r.dial(jms.WithClientID(uniqueName())), jms.AutoAck)
	var lives []string
	for range 2 {
		a, b := r.Consumer(s, topic, jms.WithShared("x")), r.Consumer(s, topic, jms.WithShared("x"))
		var queues []string
		r.manage(&queues, "address."+topic.Name(), "getQueueNames")
		queues = slices.DeleteFunc(queues, func(q string) bool { return slices.Contains(lives, q) })
		if len(queues) != 1 || !strings.HasSuffix(queues[0], ":shared-volatile") {
			t.Fatalf("after %q the new queues are %q, want one for both consumers", lives, queues)
		}
		lives = append(lives, queues[0])
		r.Check(a.Close(r.Ctx))
		r.Check(b.Close(r.Ctx))
	}
}
