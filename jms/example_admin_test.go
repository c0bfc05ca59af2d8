package jms_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms"
)

func ExampleConn_Stats() {
	ctx := context.Background()
	conn := must(jms.Connect(ctx, mem.New()))
	defer conn.Close(ctx)
	check(must(conn.NewSession(ctx, jms.AutoAck)).Send(ctx, jms.Queue("orders"), &jms.Message{Body: jms.Text("tea")}))

	for d, err := range conn.Destinations(ctx) {
		check(err)
		if stats := must(conn.Stats(ctx, d)); stats.Ready != jms.Unknown {
			fmt.Println(d, "has", stats.Ready)
		}
	}
	fmt.Println("purged", must(conn.Purge(ctx, jms.Queue("orders"))))
	// Output:
	// queue:orders has 1
	// purged 1
}

func ExampleConn_Replay() {
	ctx := context.Background()
	conn := must(jms.Connect(ctx, mem.New(), jms.WithEvents(func(jms.Event) {})))
	defer conn.Close(ctx)
	session := must(conn.NewSession(ctx, jms.IndividualAck))
	orders := must(session.NewConsumer(ctx, jms.Queue("orders")))
	check(session.Send(ctx, jms.Queue("orders"), &jms.Message{Body: jms.Text("tea")}))
	check(must(orders.Receive(ctx)).Reject(ctx, errors.New("no such item")))

	for letter, err := range conn.DeadLetters(ctx, jms.Queue("DLQ"), "") { // a dry run
		check(err)
		fmt.Println(letter.Origin, "-", letter.Reason)
	}
	fmt.Println("replayed", must(conn.Replay(ctx, jms.Queue("DLQ"), "")))
	m := must(orders.Receive(ctx))
	fmt.Println(m.Body, m.DeliveryCount())
	// Output:
	// queue:orders - no such item
	// replayed 1
	// tea 1
}

func ExampleConn_Check() {
	ctx := context.Background()
	conn := must(jms.Connect(ctx, mem.Config{Broker: mem.New(), NoCreate: true}))
	defer conn.Close(ctx)

	for _, f := range must(conn.Check(ctx, jms.Queue("orders"))) {
		if f.Severity == jms.SeverityError {
			fmt.Println(f.Subject, f.Text, f.Fix)
		}
	}
	// Output: queue:orders It does not exist, and this connection does not create it. Create it, or correct the name.
}

func ExampleConn_ReplayEach() {
	ctx := context.Background()
	conn := must(jms.Connect(ctx, mem.New(), jms.WithEvents(func(jms.Event) {})))
	defer conn.Close(ctx)
	session := must(conn.NewSession(ctx, jms.IndividualAck))
	check(session.Send(ctx, jms.Queue("orders"), &jms.Message{}))
	check(must(must(session.NewConsumer(ctx, jms.Queue("orders"))).Receive(ctx)).Reject(ctx, errors.New("no such item")))
	check(session.Send(ctx, jms.Queue("DLQ"), &jms.Message{})) // It names no origin, and so stays.

	replayed, left := 0, 0
	for letter, err := range conn.ReplayEach(ctx, jms.Queue("DLQ"), "") {
		check(err)
		if letter.Err == nil {
			replayed++
		} else {
			left++
		}
	}
	fmt.Println(replayed, "replayed,", left, "left")
	// Output: 1 replayed, 1 left
}
