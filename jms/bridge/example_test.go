package bridge_test

import (
	"context"
	"fmt"
	"log"

	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/bridge"
)

func Example() {
	ctx := context.Background()
	source, err := jms.Connect(ctx, mem.New()) // such as jms.Dial(ctx, "amqp://old")
	if err != nil {
		log.Fatal(err)
	}
	defer source.Close(ctx)
	target, err := jms.Connect(ctx, mem.New())
	if err != nil {
		log.Fatal(err)
	}
	defer target.Close(ctx)

	session, err := source.NewSession(ctx, jms.AutoAck)
	if err != nil {
		log.Fatal(err)
	}
	if err := session.Send(ctx, jms.Queue("ORDERS"), &jms.Message{Body: jms.Text("two pizzas")}); err != nil {
		log.Fatal(err)
	}

	b, err := bridge.New(source, target, bridge.Config{
		Routes: []bridge.Route{{From: jms.Queue("ORDERS"), To: jms.Queue("orders")}},
	})
	if err != nil {
		log.Fatal(err)
	}
	unseen, err := b.Drain(ctx) // or Run, to go on until ctx ends
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("moved:", b.Status()[0].Moved)
	fmt.Println("not seen:", unseen[0])
	// Output:
	// moved: 1
	// not seen: Delayed messages that are not yet due.
}
