// Orders is a small shop: customers place orders on a queue, a service bills
// them in transactions, and an auditor reads the invoices from a topic later.
//
// It runs on the in-process broker, or on the one that JMS_URL names, and prints
// the same on each.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"time"

	_ "github.com/polyjms/polyjms/drivers/all"
	"github.com/polyjms/polyjms/jms"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, cmp.Or(os.Getenv("JMS_URL"), "mem://shop"), os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "orders:", err)
		os.Exit(1)
	}
}

// A shop is what the three parts of the program share.
type shop struct {
	conn     *jms.Conn
	orders   jms.Destination // a queue
	invoices jms.Destination // a topic
	out      io.Writer
}

func run(ctx context.Context, url string, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()

	// A real service has fixed names. These are new for each run, so that the
	// example touches nothing else on a shared broker.
	name := "example-" + rand.Text()[:8]
	conn, err := jms.Dial(ctx, url, jms.WithClientID(name))
	if err != nil {
		return err
	}
	s := &shop{conn: conn, orders: jms.Queue(name + ".orders"), invoices: jms.Topic(name + ".invoices"), out: out}
	defer func() { err = errors.Join(err, s.close()) }()

	for _, step := range []func(context.Context) error{s.subscribeAuditor, s.placeOrders, s.billOrders, s.audit} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// close removes what the run made on the broker. It has a context of its own,
// so that it also works after Ctrl-C.
func (s *shop) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	return errors.Join(
		s.unsubscribeAuditor(ctx),
		s.remove(ctx, s.orders),
		s.remove(ctx, s.invoices),
		s.conn.Close(ctx),
	)
}

// remove deletes a destination or, on a broker that cannot, says that it stays.
func (s *shop) remove(ctx context.Context, d jms.Destination) error {
	err := s.conn.DeleteDestination(ctx, d)
	if errors.Is(err, jms.ErrNotSupported) {
		fmt.Fprintln(os.Stderr, "orders: left on the broker:", err)
		return nil
	}
	return err
}

// withSession calls f with a new session, which it then closes, even if ctx has ended.
func (s *shop) withSession(ctx context.Context, mode jms.AckMode, f func(*jms.Session) error) error {
	session, err := s.conn.NewSession(ctx, mode)
	if err != nil {
		return err
	}
	err = f(session)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	return errors.Join(err, session.Close(ctx))
}
