package amqp10_test

import (
	"context"
	"log"

	"github.com/polyjms/polyjms/drivers/amqp10"
	"github.com/polyjms/polyjms/jms"
)

func ExampleConfig() {
	ctx := context.Background()
	config := amqp10.Config{Hosts: []string{"broker1", "broker2:5673"}, Clustered: true}
	conn, err := jms.Connect(ctx, config, jms.WithCredentials("app", "secret"))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close(ctx)
	log.Println("connected to", conn.Info().Product)
}
