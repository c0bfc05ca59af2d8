package javaconf_test

import (
	"context"
	"fmt"
	"log"

	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/javaconf"
)

func ExampleParseURL() {
	config, err := javaconf.ParseURL("failover:(amqp://a,amqp://b)?jms.username=orders&jms.password=secret" +
		"&jms.redeliveryPolicy.maxRedeliveries=5&jms.closeTimeout=1000")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(config.URL())
	for _, s := range config.Report().Settings {
		fmt.Println(s.Status, s.Name)
	}
	// Output:
	// amqp://orders@a,b?maxDeliveries=6
	// applied URL
	// applied jms.username
	// applied jms.password
	// applied jms.redeliveryPolicy.maxRedeliveries
	// ignored jms.closeTimeout
}

func ExampleLoad() {
	config, err := javaconf.Load("testdata/application.yml", javaconf.WithProfiles("prod"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(config.URL())
	// Output: amqp://orders@a:61616,b:61616
}

func ExampleConfig_Destination() {
	config, err := javaconf.Load("testdata/jndi.properties")
	if err != nil {
		log.Fatal(err)
	}
	orders, options, err := config.Destination("orders")
	fmt.Println(orders, len(options), err)
	// Output: queue:ORDERS 1 <nil>
}

func ExampleConfig_Listener() {
	ctx := context.Background()
	config, err := javaconf.Load("application.yml")
	if err != nil {
		log.Fatal(err)
	}
	listener, err := config.Listener("orders", "")
	if err != nil {
		log.Fatal(err)
	}
	conn, err := config.Dial(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close(ctx)
	log.Print(conn.Serve(ctx, listener.From, func(ctx context.Context, s *jms.Session, m *jms.Message) error {
		return s.Send(ctx, jms.Queue("invoices"), m, config.SendOptions()...)
	}, listener.Options...))
}
