package jms_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms"
)

func ExampleRetryAfter() {
	ctx, stop := context.WithCancel(context.Background())
	conn := must(jms.Connect(ctx, mem.New()))
	defer conn.Close(context.Background())
	session := must(conn.NewSession(ctx, jms.AutoAck))
	check(session.Send(ctx, jms.Queue("orders"), &jms.Message{Body: jms.Text("tea")}))
	check(session.Send(ctx, jms.Queue("orders"), &jms.Message{Body: jms.Text("milk")}))

	check(conn.Serve(ctx, jms.Queue("orders"), func(_ context.Context, _ *jms.Session, m *jms.Message) error {
		fmt.Println(m.Body, m.DeliveryCount())
		if m.Redelivered() {
			stop()
		} else if m.Body == jms.Text("tea") {
			return jms.RetryAfter(errors.New("out of stock"), 10*time.Millisecond)
		}
		return nil
	}))
	// Output:
	// tea 1
	// milk 1
	// tea 2
}

func ExampleTransient() {
	ctx, stop := context.WithCancel(context.Background())
	conn := must(jms.Connect(ctx, mem.New(), jms.WithEvents(func(jms.Event) {}), jms.WithRedelivery(jms.RedeliveryPolicy{MaxDeliveries: 1})))
	defer conn.Close(context.Background())
	check(must(conn.NewSession(ctx, jms.AutoAck)).Send(ctx, jms.Queue("orders"), &jms.Message{Body: jms.Text("tea")}))

	check(conn.Serve(ctx, jms.Queue("orders"), func(_ context.Context, _ *jms.Session, m *jms.Message) error {
		if !m.Redelivered() {
			return jms.Transient(errors.New("the database is away"))
		}
		fmt.Println("stored", m.Body)
		stop()
		return nil
	}))
	// Output: stored tea
}

func ExampleJSON() {
	type order struct{ Item string }
	ctx, stop := context.WithCancel(context.Background())
	conn := must(jms.Connect(ctx, mem.New()))
	defer conn.Close(context.Background())
	check(must(conn.NewSession(ctx, jms.AutoAck)).Send(ctx, jms.Queue("orders"), &jms.Message{Body: jms.Text(`{"item": "tea"}`)}))

	check(conn.Serve(ctx, jms.Queue("orders"), jms.JSON(func(_ context.Context, _ *jms.Session, _ *jms.Message, o order) error {
		fmt.Println(o.Item)
		stop()
		return nil
	})))
	// Output: tea
}

func ExampleMessage_Release() {
	ctx := context.Background()
	conn := must(jms.Connect(ctx, mem.New(), jms.WithRedelivery(jms.RedeliveryPolicy{MaxDeliveries: 1})))
	defer conn.Close(ctx)
	session := must(conn.NewSession(ctx, jms.IndividualAck))
	check(session.Send(ctx, jms.Queue("orders"), &jms.Message{Body: jms.Text("tea")}))
	orders := must(session.NewConsumer(ctx, jms.Queue("orders")))

	check(must(orders.Receive(ctx)).Release(ctx)) // Retry would dead-letter it, as one delivery is allowed.
	m := must(orders.Receive(ctx))
	fmt.Println(m.Body)
	check(m.Ack(ctx))
	// Output: tea
}
