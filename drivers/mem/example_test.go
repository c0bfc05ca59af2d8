package mem_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms"
)

var jobs = jms.Queue("jobs")

func connect(ctx context.Context, link *mem.Link) (*jms.Conn, *jms.Session) {
	conn, err := jms.Connect(ctx, link, jms.WithEvents(func(jms.Event) {}))
	if err != nil {
		log.Fatal(err)
	}
	session, err := conn.NewSession(ctx, jms.ClientAck)
	if err != nil {
		log.Fatal(err)
	}
	return conn, session
}

// A message that was not acknowledged comes again after a cut.
func ExampleLink_Cut() {
	ctx, link := context.Background(), mem.New().NewLink()
	conn, session := connect(ctx, link)
	defer conn.Close(ctx)
	if err := session.Send(ctx, jobs, &jms.Message{Body: jms.Text("job")}); err != nil {
		log.Fatal(err)
	}
	consumer, err := session.NewConsumer(ctx, jobs)
	if err != nil {
		log.Fatal(err)
	}

	for range 2 {
		m, err := consumer.Receive(ctx)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(m.Body, m.Redelivered())
		link.Cut()
	}
	// Output:
	// job false
	// job true
}

// A send that gets no answer in time is in doubt.
func ExampleLink_Stall() {
	ctx, link := context.Background(), mem.New().NewLink()
	conn, session := connect(ctx, link)
	defer conn.Close(ctx)

	link.Stall()
	defer link.Resume()
	soon, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	fmt.Println(errors.Is(session.Send(soon, jobs, &jms.Message{}), jms.ErrInDoubt))
	// Output: true
}
