package jmstest_test

import (
	"context"
	"fmt"

	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/jmstest"
)

func ExampleReceived() {
	m := jmstest.Received(&jms.Message{Body: jms.Text("order 7")}, func(h *jms.Headers) {
		h.DeliveryCount = 3
	})
	fmt.Println(m.Destination(), m.Priority(), m.Redelivered(), m.DeliveryCount(), m.Ack(context.Background()))
	// Output: queue:test 4 true 3 <nil>
}
