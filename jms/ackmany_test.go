package jms_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"

	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms"
)

func ExampleSession_Ack() {
	ctx := context.Background()
	conn, err := jms.Connect(ctx, mem.New())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close(ctx)
	s, _ := conn.NewSession(ctx, jms.IndividualAck)
	c, _ := s.NewConsumer(ctx, jms.Queue("orders"))
	var got []*jms.Message
	for _, text := range []jms.Text{"a", "b", "c"} {
		_ = s.Send(ctx, jms.Queue("orders"), &jms.Message{Body: text})
		m, _ := c.Receive(ctx)
		got = append(got, m)
	}
	fmt.Println(s.Ack(ctx, got[0], got[2]))
	fmt.Println(errors.Is(s.Ack(ctx, got[0], got[1]), jms.ErrIllegalState)) // and so b stays

	_ = s.Recover(ctx)
	again, _ := c.Receive(ctx)
	fmt.Println(again.Body)
	// Output:
	// <nil>
	// true
	// b
}

// The rig fails the test if the driver gets its tags out of order.
func TestAckTakesMessagesInAnyOrder(t *testing.T) {
	withRig(t, func(r *rig) {
		r.put("a", "b", "c", "d")
		s, c := r.consume(jms.IndividualAck)
		a, b, _, d := r.expect(c, "a"), r.expect(c, "b"), r.expect(c, "c"), r.expect(c, "d")
		check(s.Ack(r.ctx, d, a, b))
		check(s.Close(r.ctx))
		r.holds(inbox, "c")
	})
}
