// Quickstart is the README's program. It uses the queue "quickstart" of the
// in-process broker, or of the one that JMS_URL names.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"

	_ "github.com/polyjms/polyjms/drivers/all"
	"github.com/polyjms/polyjms/jms"
)

func main() {
	ctx, queue := context.Background(), jms.Queue("quickstart")
	conn, err := jms.Dial(ctx, cmp.Or(os.Getenv("JMS_URL"), "mem://")) // or amqp://, rabbitmq://, kafka://
	check(err)
	defer conn.Close(ctx)
	session, err := conn.NewSession(ctx, jms.Transacted)
	check(err)

	check(session.Send(ctx, queue, &jms.Message{Body: jms.Text("standard")}))
	check(session.Send(ctx, queue, &jms.Message{Body: jms.Text("express")}, jms.WithPriority(9)))
	check(session.Commit(ctx)) // both arrive, or neither

	consumer, err := session.NewConsumer(ctx, queue)
	check(err)
	for range 2 {
		m, err := consumer.Receive(ctx)
		check(err)
		fmt.Println(m.Body) // express, then standard
	}
	check(session.Commit(ctx)) // until now, a crash would have brought both back
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
