package rabbitmq_test

import (
	"context"
	"log"

	"github.com/polyjms/polyjms/drivers/rabbitmq"
	"github.com/polyjms/polyjms/jms"
)

// This needs a broker, so it is compiled but not run.
func ExampleConfig() {
	ctx := context.Background()
	config := rabbitmq.Config{Hosts: []string{"node1", "node2"}, VirtualHost: "shop", QueueType: rabbitmq.Quorum}
	conn, err := jms.Connect(ctx, config, jms.WithCredentials("shop", "secret"))
	if err != nil {
		log.Print(err)
		return
	}
	defer conn.Close(ctx)

	session, err := conn.NewSession(ctx, jms.AutoAck)
	if err == nil {
		// A missing queue is created, as a quorum queue.
		err = session.Send(ctx, jms.Queue("orders"), &jms.Message{Body: jms.Text("order 17")})
	}
	if err != nil {
		log.Print(err)
	}
}
