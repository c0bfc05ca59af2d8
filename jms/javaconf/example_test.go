package javaconf_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/polyjms/polyjms/drivers/mem"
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

func ExampleWithEnv() {
	config, err := javaconf.Load("testdata/application.yml", javaconf.WithEnv([]string{"SPRING_ARTEMIS_USER=billing"}))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(config.URL())
	// Output: amqp://billing@localhost:61616
}

func ExampleConfig_Err() {
	config, err := javaconf.ParseURL("tcp://localhost:61616?preAcknowledge=true")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(errors.Is(config.Err(), jms.ErrNotSupported))
	fmt.Println(config.Err())
	// Output:
	// true
	// javaconf: not supported: preAcknowledge: pre-acknowledged messages may be lost, and polyjms has no such mode
}

func ExampleConfig_Listener() {
	ctx := context.Background()
	config, err := javaconf.Load("testdata/application.yml")
	if err != nil {
		log.Fatal(err)
	}
	listener, err := config.Listener("orders", "")
	if err != nil {
		log.Fatal(err)
	}
	conn, err := jms.Connect(ctx, mem.New()) // For the file's own broker: config.Dial(ctx).
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close(ctx)
	session, err := conn.NewSession(ctx, jms.AutoAck)
	if err != nil {
		log.Fatal(err)
	}
	if err := session.Send(ctx, listener.From, &jms.Message{Body: jms.Text("two pizzas")}, config.SendOptions()...); err != nil {
		log.Fatal(err)
	}

	serving, stop := context.WithCancel(ctx)
	defer stop()
	err = conn.Serve(serving, listener.From, func(_ context.Context, _ *jms.Session, m *jms.Message) error {
		fmt.Println(m.Body, "from", m.Destination())
		stop()
		return nil
	}, listener.Options...)
	if err != nil {
		log.Fatal(err)
	}
	// Output: two pizzas from queue:orders
}
