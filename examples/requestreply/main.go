// Requestreply runs a stock service on a queue, and asks it three questions.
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
		fmt.Fprintln(os.Stderr, "requestreply:", err)
		os.Exit(1)
	}
}

func run(url string, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()

	// The name is new for each run, so that nothing else on a broker is touched.
	requests := jms.Queue("example-" + rand.Text()[:8] + ".stock")
	conn, err := jms.Dial(ctx, url)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close(ctx)) }()

	// The service would normally be another process.
	serving, stop := context.WithCancel(ctx)
	served := make(chan error, 1)
	go func() {
		defer stop() // so that nobody waits for a service that has failed
		served <- conn.Serve(serving, requests, answer)
	}()
	err = ask(serving, conn, requests, out)
	stop()
	err = errors.Join(err, <-served)

	if failure := conn.DeleteDestination(ctx, requests); !errors.Is(failure, jms.ErrNotSupported) {
		err = errors.Join(err, failure)
	}
	return err
}

var stock = map[string]int{"tea": 12, "salt": 40}

// answer consumes a request and sends its reply in one transaction.
func answer(ctx context.Context, s *jms.Session, request *jms.Message) error {
	item, ok := request.Body.(jms.Text)
	if !ok {
		return jms.Permanent(errors.New("a request must be text")) // dead-lettered, with no retry
	}
	return s.Reply(ctx, request, &jms.Message{Body: jms.Map{"count": stock[string(item)]}})
}

func ask(ctx context.Context, conn *jms.Conn, requests jms.Destination, out io.Writer) error {
	for _, item := range []string{"tea", "saffron", "salt"} {
		// The time to live keeps the service from answering long after we have given up.
		reply, err := conn.Request(ctx, requests, &jms.Message{Body: jms.Text(item)}, jms.WithTTL(2*time.Minute))
		if err != nil {
			return err
		}
		fields, _ := reply.Body.(jms.Map)
		count, err := jms.As[int64](fields["count"])
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s: %d in stock\n", item, count)
	}
	return nil
}
