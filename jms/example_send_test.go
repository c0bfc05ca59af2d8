package jms_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms"
)

func ExampleWithDelay() {
	ctx := context.Background()
	conn := must(jms.Connect(ctx, mem.New()))
	defer conn.Close(ctx)
	session := must(conn.NewSession(ctx, jms.AutoAck))
	check(session.Send(ctx, jms.Queue("reminders"), &jms.Message{}, jms.WithDelay(20*time.Millisecond), jms.WithTTL(time.Hour)))

	m := must(must(session.NewConsumer(ctx, jms.Queue("reminders"))).Receive(ctx))
	fmt.Println(m.DeliveryTime().Sub(m.Timestamp()), m.Expiration().Sub(m.Timestamp()), time.Now().Before(m.DeliveryTime()))
	// Output: 20ms 1h0m0s false
}

func ExampleWithSendMode() {
	ctx := context.Background()
	conn := must(jms.Connect(ctx, mem.New(), jms.WithSendMode(jms.SendAsync)))
	defer conn.Close(ctx)
	session := must(conn.NewSession(ctx, jms.AutoAck))

	for n := range 100 {
		check(session.Send(ctx, jms.Queue("readings"), &jms.Message{Body: jms.Stream{n}})) // does not wait
	}
	fmt.Println(session.Flush(ctx)) // nil: the broker has them all
	// Output: <nil>
}

func ExampleWithOriginalHeaders() {
	ctx := context.Background()
	conn := must(jms.Connect(ctx, mem.New()))
	defer conn.Close(ctx)
	session := must(conn.NewSession(ctx, jms.AutoAck))
	sent := &jms.Message{Body: jms.Text("order 7")}
	check(session.Send(ctx, jms.Queue("in"), sent, jms.WithPriority(9)))

	m := must(must(session.NewConsumer(ctx, jms.Queue("in"))).Receive(ctx))
	check(session.Send(ctx, jms.Queue("out"), m, jms.WithOriginalHeaders()))
	fmt.Println(m.Destination(), m.Priority(), m.ID() == sent.ID())
	// Output: queue:out 9 true
}

func ExampleMessage_Metadata() {
	ctx := context.Background()
	conn := must(jms.Connect(ctx, mem.New()))
	defer conn.Close(ctx)
	session := must(conn.NewSession(ctx, jms.AutoAck))
	gzipped := &jms.Message{Body: jms.Bytes("\x1f\x8b\x08...")} // as from other software
	check(jms.RestoreMetadata(gzipped, jms.Metadata{ContentType: "application/json", ContentEncoding: "gzip"}))
	check(session.Send(ctx, jms.Queue("events"), gzipped))
	consumer := must(session.NewConsumer(ctx, jms.Queue("events")))

	m := must(consumer.Receive(ctx))
	md := m.Metadata() // also RoutingKey on RabbitMQ, and Partition, Offset and Key on Kafka
	fmt.Printf("%q %q\n", md.ContentType, md.ContentEncoding)

	m.Body = jms.Bytes(`{"order":7}`) // uncompressed, so it goes on without the encoding
	check(session.Send(ctx, jms.Queue("events"), m))
	md = must(consumer.Receive(ctx)).Metadata()
	fmt.Printf("%q %q\n", md.ContentType, md.ContentEncoding)
	// Output:
	// "application/json" "gzip"
	// "application/json" ""
}

func ExampleConn_NewTemporaryQueue() {
	ctx := context.Background()
	conn := must(jms.Connect(ctx, mem.New()))
	defer conn.Close(ctx)
	session := must(conn.NewSession(ctx, jms.AutoAck))
	answers := must(conn.NewTemporaryQueue(ctx))
	check(session.Send(ctx, jms.Queue("questions"), &jms.Message{ReplyTo: answers, CorrelationID: "q1"}))

	question := must(must(session.NewConsumer(ctx, jms.Queue("questions"))).Receive(ctx))
	check(session.Reply(ctx, question, &jms.Message{Body: jms.Text("yes")}))

	answer := must(must(session.NewConsumer(ctx, answers)).Receive(ctx))
	fmt.Println(answer.CorrelationID, answer.Body)
	// Output: q1 yes
}

func ExampleLimits() {
	ctx := context.Background()
	conn := must(jms.Connect(ctx, mem.New(), jms.WithLimits(jms.Limits{MessageSize: 1000})))
	defer conn.Close(ctx)

	err := must(conn.NewSession(ctx, jms.AutoAck)).Send(ctx, jms.Queue("scans"), &jms.Message{Body: make(jms.Bytes, 1001)})
	fmt.Println(errors.Is(err, jms.ErrTooLarge))
	fmt.Println(err)
	// Output:
	// true
	// jms: send to queue "scans": too large: the message has 1001 bytes, and Limits.MessageSize is 1000
}

func ExampleAs() {
	properties := map[string]any{"count": int16(3), "total": "12.5", "id": int64(7)}
	fmt.Println(jms.As[int64](properties["count"]))
	fmt.Println(jms.As[float64](properties["total"]))
	_, err := jms.As[int32](properties["id"]) // never narrows
	fmt.Println(errors.Is(err, jms.ErrFormat))
	// Output:
	// 3 <nil>
	// 12.5 <nil>
	// true
}

func ExampleConn_Request() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute) // which bounds the wait for the reply
	defer cancel()
	conn := must(jms.Connect(ctx, mem.New()))
	defer conn.Close(ctx)
	session := must(conn.NewSession(ctx, jms.AutoAck))
	check(must(session.NewConsumer(ctx, jms.Queue("stock"))).Listen(func(ctx context.Context, request *jms.Message) error {
		return session.Reply(ctx, request, &jms.Message{Body: jms.Text("12 in stock")})
	}))

	fmt.Println(must(conn.Request(ctx, jms.Queue("stock"), &jms.Message{Body: jms.Text("tea")})).Body)
	// Output: 12 in stock
}

func ExamplePrepareSend() {
	ctx, orders := context.Background(), jms.Queue("orders")
	order := &jms.Message{Body: jms.Text("tea")}
	stored := must(jms.PrepareSend(orders, order, jms.Limits{}, jms.WithPriority(7))) // An outbox would save this.

	conn := must(jms.Connect(ctx, mem.New()))
	defer conn.Close(ctx)
	session := must(conn.NewSession(ctx, jms.AutoAck))
	check(session.Send(ctx, orders, jms.PreparedMessage(stored), jms.WithOriginalHeaders()))

	m := must(must(session.NewConsumer(ctx, orders)).Receive(ctx))
	fmt.Println(m.Body, m.Priority(), m.ID() == order.ID())
	// Output: tea 7 true
}
