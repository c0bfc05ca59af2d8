package bridge_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/bridge"
)

func must[T any](v T, err error) T {
	orExit(err)
	return v
}

func orExit(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	source := must(jms.Connect(ctx, mem.New())) // such as jms.Dial(ctx, "amqp://old")
	defer source.Close(ctx)
	target := must(jms.Connect(ctx, mem.New()))
	defer target.Close(ctx)
	session := must(source.NewSession(ctx, jms.AutoAck))
	orExit(session.Send(ctx, jms.Queue("ORDERS"), &jms.Message{Body: jms.Text("two pizzas")}))

	b := must(bridge.New(source, target, bridge.Config{
		Routes: []bridge.Route{{From: jms.Queue("ORDERS"), To: jms.Queue("orders")}},
	}))
	unseen := must(b.Drain(ctx)) // or Run, to go on until ctx ends
	fmt.Println("moved:", b.Status()[0].Moved)
	fmt.Println("not seen:", unseen[0])
	// Output:
	// moved: 1
	// not seen: Delayed messages that are not yet due.
}

// A request on one broker is answered from the other.
func ExampleBridge_Run() {
	ctx := context.Background()
	source, target := must(jms.Connect(ctx, mem.New())), must(jms.Connect(ctx, mem.New()))
	defer source.Close(ctx)
	defer target.Close(ctx)
	quotes := jms.Queue("quotes")
	responder := must(target.NewSession(ctx, jms.AutoAck))
	orExit(must(responder.NewConsumer(ctx, quotes)).Listen(func(ctx context.Context, m *jms.Message) error {
		return responder.Reply(ctx, m, &jms.Message{Body: jms.Text("9.50")})
	}))

	b := must(bridge.New(source, target, bridge.Config{Routes: []bridge.Route{{From: quotes}}}))
	running, stop := context.WithCancel(ctx)
	stopped := make(chan error)
	go func() { stopped <- b.Run(running) }()

	fmt.Println(must(source.Request(ctx, quotes, &jms.Message{Body: jms.Text("A-1")})).Body)
	stop()
	orExit(<-stopped)
	// Output: 9.50
}

func ExampleBridge_DryRun() {
	ctx := context.Background()
	source, target := must(jms.Connect(ctx, mem.New())), must(jms.Connect(ctx, mem.New()))
	defer source.Close(ctx)
	defer target.Close(ctx)
	session := must(source.NewSession(ctx, jms.AutoAck))
	for _, region := range []string{"EU", "US", "EU"} {
		orExit(session.Send(ctx, jms.Queue("orders"), &jms.Message{Properties: map[string]any{"region": region}}))
	}

	b := must(bridge.New(source, target, bridge.Config{
		Routes: []bridge.Route{{From: jms.Queue("orders"), Selector: "region = 'EU'"}},
	}))
	for _, plan := range must(b.DryRun(ctx)) {
		fmt.Println(plan.From, "has", plan.Depth)
	}
	// Output: queue:orders has 2
}

func ExampleRoute_twoWay() {
	ctx := context.Background()
	oldBroker, newBroker, prices := mem.New(), mem.New(), jms.Topic("prices")
	// The bridge has connections of its own, as it leaves out all that they publish.
	source, target := must(jms.Connect(ctx, oldBroker)), must(jms.Connect(ctx, newBroker))
	defer source.Close(ctx)
	defer target.Close(ctx)
	b := must(bridge.New(source, target, bridge.Config{Routes: []bridge.Route{{From: prices, TwoWay: true}}}))
	running, stop := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	go func() { stopped <- b.Run(running) }()
	select {
	case <-b.Ready():
	case err := <-stopped:
		orExit(err)
	}

	oldApp, newApp := must(jms.Connect(ctx, oldBroker)), must(jms.Connect(ctx, newBroker))
	defer oldApp.Close(ctx)
	defer newApp.Close(ctx)
	subscriber := must(must(oldApp.NewSession(ctx, jms.AutoAck)).NewConsumer(ctx, prices))
	orExit(must(newApp.NewSession(ctx, jms.AutoAck)).Send(ctx, prices, &jms.Message{Body: jms.Text("9.50")}))
	fmt.Println(must(subscriber.Receive(ctx)).Body)
	stop()
	orExit(<-stopped)
	// Output: 9.50
}

func ExampleConfig_park() {
	ctx := context.Background()
	source := must(jms.Connect(ctx, mem.New()))
	defer source.Close(ctx)
	target := must(jms.Connect(ctx, mem.New(), jms.WithLimits(jms.Limits{MessageSize: 1000})))
	defer target.Close(ctx)
	session := must(source.NewSession(ctx, jms.AutoAck))
	orExit(session.Send(ctx, jms.Queue("orders"), &jms.Message{Body: jms.Text(strings.Repeat("pizza ", 500))}))

	b := must(bridge.New(source, target, bridge.Config{
		Routes: []bridge.Route{{From: jms.Queue("orders")}},
		Park:   jms.Queue("refused"),
		Warn:   func(error) {}, // By default each is logged.
	}))
	must(b.Drain(ctx))
	m := must(must(session.NewConsumer(ctx, jms.Queue("refused"))).Receive(ctx))
	fmt.Println(b.Status()[0].Parked, "parked, from", m.Properties[jms.PropDeadLetterOrigin])
	// Output: 1 parked, from queue:orders
}
