// Pubsub publishes prices to a topic with three subscribers: one that takes
// everything, one with a selector, and a durable one that is away meanwhile.
//
// It runs on the in-process broker, or on the one that JMS_URL names.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	_ "github.com/polyjms/polyjms/drivers/all"
	"github.com/polyjms/polyjms/jms"
)

func main() {
	if err := run(cmp.Or(os.Getenv("JMS_URL"), "mem://"), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "pubsub:", err)
		os.Exit(1)
	}
}

func run(url string, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()

	// The names are new for each run, so that nothing else on a broker is touched.
	name := "example-" + rand.Text()[:8]
	prices := jms.Topic(name + ".prices")
	conn, err := jms.Dial(ctx, url, jms.WithClientID(name)) // a durable subscription needs a client id
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close(ctx)) }()
	session, err := conn.NewSession(ctx, jms.AutoAck)
	if err != nil {
		return err
	}

	// A subscription gets only what is published after it is made.
	ticker, err := session.NewConsumer(ctx, prices)
	if err != nil {
		return err
	}
	alarm, err := session.NewConsumer(ctx, prices, jms.WithSelector("cents > 500"))
	if err != nil {
		return err
	}
	archive, err := session.NewConsumer(ctx, prices, jms.WithDurable("archive"))
	if err != nil {
		return err
	}
	if err := archive.Close(ctx); err != nil { // the subscription stays, and collects
		return err
	}

	for _, p := range []struct {
		item  string
		cents int
	}{{"tea", 320}, {"saffron", 990}, {"salt", 60}} {
		m := &jms.Message{Body: jms.Text(p.item), Properties: map[string]any{"cents": p.cents}}
		if err := session.Send(ctx, prices, m); err != nil {
			return err
		}
	}

	if archive, err = session.NewConsumer(ctx, prices, jms.WithDurable("archive")); err != nil {
		return err
	}
	err = errors.Join(show(ctx, out, "ticker", ticker, 3), show(ctx, out, "alarm", alarm, 1), show(ctx, out, "archive", archive, 3))

	err = errors.Join(err, session.Unsubscribe(ctx, "archive"))
	if failure := conn.DeleteDestination(ctx, prices); !errors.Is(failure, jms.ErrNotSupported) {
		err = errors.Join(err, failure)
	}
	return err
}

// show prints the next n messages of c, and closes it.
func show(ctx context.Context, out io.Writer, who string, c *jms.Consumer, n int) error {
	for range n {
		m, err := c.Receive(ctx)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s: %s at %d\n", who, m.Body, m.Properties["cents"])
	}
	return c.Close(ctx)
}
