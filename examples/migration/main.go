// Migration moves a ported Spring service to a new broker while orders keep
// coming, by the steps of docs/porting.md. Run it from the repository's root.
//
// Both brokers are in the process, unless JMS_OLD_URL and JMS_URL name real ones.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	_ "github.com/polyjms/polyjms/drivers/all"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/bridge"
	"github.com/polyjms/polyjms/jms/javaconf"
)

func main() {
	oldURL, newURL := cmp.Or(os.Getenv("JMS_OLD_URL"), "mem://old"), cmp.Or(os.Getenv("JMS_URL"), "mem://new")
	if err := run("examples/migration/application.yml", oldURL, newURL, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "migration:", err)
		os.Exit(1)
	}
}

func run(configFile, oldURL, newURL string, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	config, err := javaconf.Load(configFile)
	if err != nil {
		return err
	}
	if err := config.Err(); err != nil {
		return err
	}
	// The names are new for each run, so that nothing else on a broker is touched.
	prefix := "example-" + rand.Text()[:8]
	service := billing{config, jms.Queue(prefix + ".orders"), jms.Queue(prefix + ".invoices")}

	oldBroker, err := jms.Dial(ctx, oldURL) // With the file's own broker, this is config.Dial(ctx).
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, leave(oldBroker, service.orders)) }()
	newBroker, err := jms.Dial(ctx, newURL)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, leave(newBroker, service.orders, service.invoices)) }()

	fmt.Fprintln(out, "1. The service starts on the new broker.")
	group, ctx := errgroup.WithContext(ctx)
	serving, stop := context.WithCancel(ctx)
	group.Go(func() error { return service.serve(serving, newBroker) })
	group.Go(func() error {
		defer stop()
		if err := cutOver(ctx, oldBroker, newBroker, service.orders, out); err != nil {
			return err
		}
		return printInvoices(ctx, newBroker, service.invoices, out)
	})
	return group.Wait()
}

func cutOver(ctx context.Context, oldBroker, newBroker *jms.Conn, orders jms.Destination, out io.Writer) error {
	fmt.Fprintln(out, "2. The shop still sends to the old broker.")
	if err := placeOrders(ctx, oldBroker, orders, 1, 2, 3); err != nil {
		return err
	}
	fmt.Fprintln(out, "3. The shop moves to the new one.")
	if err := placeOrders(ctx, newBroker, orders, 4, 5); err != nil {
		return err
	}
	b, err := bridge.New(oldBroker, newBroker, bridge.Config{Routes: []bridge.Route{{From: orders}}})
	if err != nil {
		return err
	}
	// A real cut-over has a bridge in Run from step 1 on, so that no order waits.
	if _, err := b.Drain(ctx); err != nil {
		return err
	}
	fmt.Fprintf(out, "4. The bridge has drained the old queue of %d orders.\n", b.Status()[0].Moved)
	return nil
}

func placeOrders(ctx context.Context, conn *jms.Conn, orders jms.Destination, numbers ...int) error {
	s, err := conn.NewSession(ctx, jms.AutoAck)
	if err != nil {
		return err
	}
	for _, n := range numbers {
		order := &jms.Message{CorrelationID: fmt.Sprint("A-", n), Body: jms.Map{"quantity": n, "price": 250}}
		if err := s.Send(ctx, orders, order); err != nil {
			return err
		}
	}
	return s.Close(ctx)
}

func printInvoices(ctx context.Context, conn *jms.Conn, invoices jms.Destination, out io.Writer) error {
	s, err := conn.NewSession(ctx, jms.AutoAck)
	if err != nil {
		return err
	}
	consumer, err := s.NewConsumer(ctx, invoices)
	if err != nil {
		return err
	}
	var lines []string
	for range 5 {
		m, err := consumer.Receive(ctx)
		if err != nil {
			return err
		}
		lines = append(lines, fmt.Sprintf("   %s, priority %d", m.Body, m.Priority()))
	}
	slices.Sort(lines) // Two workers finish in any order.
	fmt.Fprintln(out, "5. Every order was billed:")
	for _, line := range lines {
		fmt.Fprintln(out, line)
	}
	return s.Close(ctx)
}

// leave removes the example's queues, and closes the connection.
func leave(conn *jms.Conn, queues ...jms.Destination) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	for _, q := range queues {
		if err := conn.DeleteDestination(ctx, q); err != nil {
			fmt.Fprintln(os.Stderr, "migration: left behind:", err)
		}
	}
	return conn.Close(ctx)
}
