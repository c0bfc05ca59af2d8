package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

const (
	// maxCopies is how often one message is moved before that counts as a circle. A
	// dead-letter queue can hold a copy from each of a topic's subscriptions, and each
	// turn of a real circle repeats the message for any other reader of the target.
	maxCopies = 10

	// maxRemembered bounds the messages that are counted. The first are the first to come back.
	maxRemembered = 100_000
)

// sendTimeout is how long the target has to take a message, since a full broker may just not answer.
var sendTimeout = 30 * time.Second

// A moveCommand holds the arguments of the move command, and its counts.
type moveCommand struct {
	from, to jms.Destination
	selector string
	count    int
	confirm  confirmation

	moved  int
	copies map[messageIdentity]int
}

// A messageIdentity is what a message keeps wherever it is sent.
type messageIdentity struct {
	id   string
	sent int64
}

func newMoveCommand() *cobra.Command {
	m := moveCommand{copies: map[messageIdentity]int{}}
	cmd := &cobra.Command{
		Use:   "move URL FROM TO",
		Short: "Move a queue's messages to another destination on the same broker",
		Long: `Move the messages of the queue FROM to the queue or topic TO, until FROM is empty
or --count is reached. Each keeps its id, headers, properties and body, and is
removed only after the broker has stored it in TO. FROM must exist.

A topic drops what no subscription takes. So if TO is a topic, it must exist, and
move asks for confirmation.

If TO refuses a message, move says why and stops with exit code 1. That message
and the rest stay on FROM. To move messages between brokers, use bridge.
To send dead letters back to where they failed, use replay.`,
		Example: `  jmsctl move amqp://localhost queue:ordres queue:orders
  jmsctl move rabbitmq://localhost queue:orders queue:parked --selector "region = 'EU'" --count 10`,
		Args:              wantArgs(3, 3),
		ValidArgsFunction: completeMove,
		RunE:              m.run,
	}
	cmd.Flags().StringVar(&m.selector, "selector", "", "move only messages that match this JMS `SELECTOR`")
	cmd.Flags().IntVar(&m.count, "count", 0, "move at most `N` messages, and take no more from the broker")
	m.confirm.register(cmd)
	return cmd
}

func (m *moveCommand) run(cmd *cobra.Command, args []string) error {
	b, err := resolveBroker(args[0])
	if err != nil {
		return err
	}
	if m.from, err = parseDestination("FROM", args[1]); err != nil {
		return err
	}
	if m.to, err = parseDestination("TO", args[2]); err != nil {
		return err
	}
	opts := []jms.ConsumerOption{jms.WithSelector(m.selector)}
	switch {
	case m.from.IsTopic():
		return usagef("FROM must be a queue; to move a topic's subscription, use bridge with --durable")
	case m.to.IsPattern():
		return usagef("TO must be one queue or topic, not a pattern")
	case m.from == m.to:
		return usagef("FROM and TO are both %s, so there is nowhere to move to", m.from)
	case cmd.Flags().Changed("count"):
		if err := checkCount(m.count, b); err != nil {
			return err
		}
		opts = append(opts, jms.WithPrefetch(0))
	}

	b = b.withoutClientID()
	if m.to.IsTopic() {
		if err := m.confirmTopic(cmd, b); err != nil {
			return err
		}
	}

	// Only the target's connection may create, and it comes second, so a mistake in FROM leaves nothing behind.
	return withSession(cmd, b.withOption("create", "false"), jms.IndividualAck, func(in *jms.Session) error {
		consumer, err := in.NewConsumer(cmd.Context(), m.from, opts...)
		if errors.Is(err, driver.ErrMissingDestination) { // Its text blames an option that the user did not give.
			return fmt.Errorf("%s does not exist, so there is nothing to move", m.from)
		} else if err != nil {
			return err
		}
		return withSession(cmd, b, jms.AutoAck, func(out *jms.Session) error {
			producer, err := out.NewProducer(cmd.Context(), m.to, jms.WithOriginalHeaders())
			if err == nil {
				err = m.move(cmd.Context(), consumer, producer)
			}
			_, printErr := fmt.Fprintf(cmd.OutOrStdout(), "moved %s from %s to %s\n", messages(m.moved), escape(m.from.String()), escape(m.to.String()))
			return cmp.Or(err, printErr)
		}, jms.WithSendMode(jms.SendSync))
	}, jms.WithRedelivery(noDeliveryLimit))
}

// confirmTopic asks even if the topic has subscriptions, since their selectors may take nothing.
func (m *moveCommand) confirmTopic(cmd *cobra.Command, b brokerArg) error {
	if err := m.confirm.check(cmd); err != nil {
		return fmt.Errorf("%s drops what no subscription takes: %w", m.to, err)
	}
	return withConn(cmd.Context(), newConsole(cmd.ErrOrStderr()), b, func(conn *jms.Conn) error {
		return m.confirm.askAbout(cmd, conn, b, m.to, "A topic drops what no subscription takes. Move the messages there?")
	})
}

func (m *moveCommand) move(ctx context.Context, consumer *jms.Consumer, producer *jms.Producer) error {
	finishing, cancel := withGrace(ctx)
	defer cancel()
	var skipped oversized
	for m.count == 0 || m.moved < m.count {
		message, err := tryReceive(ctx, consumer)
		switch {
		case errors.Is(err, jms.ErrNoMessage):
			return skipped.err()
		case skipped.note(err):
			continue
		case err != nil && ctx.Err() != nil:
			return errInterrupted
		case err != nil:
			return err
		}
		if err := m.store(finishing, producer, message); err != nil {
			giveBack(ctx, message)
			return err
		}
		m.moved++
		if err := message.Ack(finishing); err != nil {
			return fmt.Errorf("message %s is in %s, and may still be on %s too: %w", message.ID(), m.to, m.from, err)
		}
	}
	return skipped.err()
}

// store returns nil once the target has the message.
func (m *moveCommand) store(ctx context.Context, producer *jms.Producer, message *jms.Message) error {
	key := messageIdentity{message.ID(), message.Timestamp().UnixMilli()}
	if m.copies[key] == maxCopies {
		return fmt.Errorf("message %s is on %s again after %d moves, so %s seems to lead back there; if those were all copies, run move again",
			key.id, m.from, maxCopies, m.to)
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	err := producer.Send(ctx, message)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the broker has not taken it for %v, and may be full: %w", sendTimeout, err)
	}
	switch {
	case errors.Is(err, jms.ErrInDoubt):
		return fmt.Errorf("message %s stays on %s, and may have reached %s too: %w", key.id, m.from, m.to, err)
	case err != nil:
		return fmt.Errorf("message %s stays on %s: %w", key.id, m.from, err)
	}
	if key.id = message.ID(); len(m.copies) < maxRemembered || m.copies[key] > 0 { // One that had no id has one now.
		m.copies[key]++
	}
	return nil
}
