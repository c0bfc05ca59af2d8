package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/polyjms/polyjms/jms"
)

const subscription = "audit"

// subscribeAuditor makes the durable subscription and leaves. From now on the
// broker keeps invoices for it.
func (s *shop) subscribeAuditor(ctx context.Context) error {
	return s.withSession(ctx, jms.AutoAck, func(session *jms.Session) error {
		_, err := session.NewConsumer(ctx, s.invoices, jms.WithDurable(subscription))
		return err
	})
}

// audit reads what was published while the auditor was away: one invoice for
// each committed order, and none for the attempt that was rolled back.
func (s *shop) audit(ctx context.Context) error {
	fmt.Fprintln(s.out, "Invoices kept for the auditor")
	return s.withSession(ctx, jms.AutoAck, func(session *jms.Session) error {
		consumer, err := session.NewConsumer(ctx, s.invoices, jms.WithDurable(subscription))
		if err != nil {
			return err
		}
		for {
			invoice, err := consumer.TryReceive(ctx)
			if errors.Is(err, jms.ErrNoMessage) {
				return nil
			}
			if err != nil {
				return err
			}
			fmt.Fprintf(s.out, "  %s %s\n", invoice.CorrelationID, invoice.Body)
		}
	})
}

func (s *shop) unsubscribeAuditor(ctx context.Context) error {
	return s.withSession(ctx, jms.AutoAck, func(session *jms.Session) error {
		err := session.Unsubscribe(ctx, subscription)
		if errors.Is(err, jms.ErrInvalidDestination) {
			return nil // the run failed before it subscribed
		}
		return err
	})
}
