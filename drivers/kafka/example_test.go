package kafka_test

import (
	"context"
	"log"

	"github.com/polyjms/polyjms/drivers/kafka"
	"github.com/polyjms/polyjms/jms"
)

// This is kafka://broker1,broker2?destinations=native&group=billing in typed form.
func ExampleConfig() {
	ctx := context.Background()
	conn, err := jms.Connect(ctx, kafka.Config{Hosts: []string{"broker1", "broker2"}, Native: true, Group: "billing"})
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close(ctx)
}
