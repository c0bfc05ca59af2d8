package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/polyjms/polyjms/jms"
)

// answerTimeout is how long the broker has to say that it holds no message.
const answerTimeout = 30 * time.Second

// receiver holds the flags of the receive command.
type receiver struct {
	given func(flag string) bool

	count                       int
	timeout                     time.Duration
	selector, durable, clientID string
	json                        bool
}

func newReceiveCommand() *cobra.Command {
	var r receiver
	cmd := &cobra.Command{
		Use:   "receive URL DEST",
		Short: "Take messages from a queue or topic and print them",
		Long: `Take messages from a queue or topic and print them. Each is acknowledged, and so
removed, only after it has been written, and for a file synced to its disk. What
a pipe has taken is lost if its reader fails: to move messages, use bridge. To
look without removing, use browse.

It runs until Ctrl-C, --count or --timeout. The exit code is 1 if the timeout
comes before --count messages have.

Opening a durable subscription with another topic or --selector than it was
made with discards its backlog, as JMS requires.`,
		Example: `  jmsctl receive amqp://localhost queue:orders --count 1 --timeout 10s
  jmsctl receive amqp://localhost queue:DLQ --timeout 2s --json > dead.jsonl
  jmsctl receive kafka://localhost topic:prices --selector "sku LIKE 'A-%'"
  jmsctl receive rabbitmq://localhost topic:prices --durable audit --client-id office`,
		Args:              wantArgs(2, 2),
		ValidArgsFunction: completeTarget("queue:", "topic:"),
		RunE:              r.run,
	}
	f := cmd.Flags()
	r.given = f.Changed
	f.IntVar(&r.count, "count", 0, "stop after `N` messages, and take no more from the broker")
	f.DurationVar(&r.timeout, "timeout", 0, "stop when no message has come for this long; 0 takes only those already waiting")
	f.StringVar(&r.selector, "selector", "", "take only messages that match this JMS `SELECTOR`")
	f.StringVar(&r.durable, "durable", "", "use the topic's durable subscription `NAME`, creating it if need be; needs --client-id")
	f.StringVar(&r.clientID, "client-id", "", "the connection's client `ID`")
	f.BoolVar(&r.json, "json", false, "print JSON Lines, which send can read")
	return cmd
}

func (r *receiver) run(cmd *cobra.Command, args []string) error {
	b, from, err := parseTarget(args)
	if err != nil {
		return err
	}
	if err := r.checkFlags(b, from); err != nil {
		return err
	}
	opts := []jms.ConsumerOption{jms.WithSelector(r.selector)}
	if r.durable != "" {
		opts = append(opts, jms.WithDurable(r.durable))
	}
	if r.count > 0 {
		opts = append(opts, jms.WithPrefetch(0))
	}
	if b.option("maxDeliveries", "deadLetterQueue") == "" {
		// Somebody who reads a queue by hand wants every message, however often it has failed elsewhere.
		opts = append(opts, jms.WithConsumerRedelivery(jms.RedeliveryPolicy{MaxDeliveries: -1, Delay: -1}))
	}
	return withSession(cmd, b, jms.ClientAck, func(session *jms.Session) error {
		consumer, err := session.NewConsumer(cmd.Context(), from, opts...)
		if err != nil {
			return err
		}
		return r.receive(cmd.Context(), consumer, newPrinter(lasting(cmd.OutOrStdout()), r.json))
	}, withClientID(r.clientID)...)
}

func (r *receiver) checkFlags(b broker, from jms.Destination) error {
	switch {
	case r.given("count") && r.count < 1:
		return usagef("--count must be 1 or more")
	case r.given("count") && cmp.Or(b.option("prefetch"), "0") != "0":
		return usagef("--count fetches nothing ahead, so the URL cannot set prefetch")
	case r.timeout < 0:
		return usagef("--timeout must not be negative")
	case !r.given("durable"):
		return nil
	case r.durable == "":
		return usagef("--durable needs a name")
	case !from.IsTopic():
		return usagef("--durable is for topics; a queue keeps its messages anyway")
	case r.clientID == "" && b.clientID() == "":
		return usagef("--durable needs --client-id: the two together name the subscription")
	}
	return nil
}

func (r *receiver) receive(ctx context.Context, consumer *jms.Consumer, write printer) error {
	ackCtx, cancel := withGrace(ctx)
	defer cancel()
	for n := 0; ctx.Err() == nil && (r.count == 0 || n < r.count); n++ {
		m, err := r.next(ctx, consumer)
		switch {
		case err != nil && ctx.Err() != nil:
			return nil
		case errors.Is(err, jms.ErrNoMessage) && r.count > 0:
			return fmt.Errorf("timed out after %d of %s", n, messages(r.count))
		case errors.Is(err, jms.ErrNoMessage):
			return nil
		case err != nil:
			return err
		}
		if err := write(m); err != nil {
			return fmt.Errorf("message %s was not written, so it was not acknowledged: %w", m.ID(), err)
		}
		if err := m.Ack(ackCtx); err != nil {
			return fmt.Errorf("message %s was written but may come again: %w", m.ID(), err)
		}
	}
	return nil
}

// next returns the next message, or ErrNoMessage once --timeout has passed.
func (r *receiver) next(ctx context.Context, consumer *jms.Consumer) (*jms.Message, error) {
	if !r.given("timeout") {
		return consumer.Receive(ctx)
	}
	wait, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	m, err := consumer.Receive(wait)
	if !errors.Is(err, context.DeadlineExceeded) {
		return m, err
	}
	// A slow or absent broker must not pass for an empty queue, so ask it.
	ask, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	m, err = consumer.TryReceive(ask)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("the broker has not answered for %v: %w", answerTimeout, err)
	}
	return m, err
}

// A syncer is what an [os.File] is to lasting.
type syncer interface {
	io.Writer
	Stat() (fs.FileInfo, error)
	Sync() error
}

// lasting makes each write to a regular file wait for the disk, as the
// acknowledgement that follows removes the only other copy.
func lasting(w io.Writer) io.Writer {
	if file, ok := w.(syncer); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return syncedFile{file}
		}
	}
	return w
}

type syncedFile struct{ syncer }

func (f syncedFile) Write(b []byte) (int, error) {
	n, err := f.syncer.Write(b)
	if err != nil {
		return n, err
	}
	// Some file systems have no such thing.
	if err := f.Sync(); !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, syscall.EINVAL) {
		return n, err
	}
	return n, nil
}
