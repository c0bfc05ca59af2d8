package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/polyjms/polyjms/jms"
)

// billOrders takes each order and publishes its invoice in one transaction. The
// most urgent orders come first, and an expired one never comes.
func (s *shop) billOrders(ctx context.Context) error {
	fmt.Fprintln(s.out, "Billing")
	return s.withSession(ctx, jms.Transacted, func(session *jms.Session) error {
		consumer, err := session.NewConsumer(ctx, s.orders)
		if err != nil {
			return err
		}
		for billed := 0; billed < billable; {
			order, err := consumer.Receive(ctx)
			if err != nil {
				return err
			}
			if err := s.sendInvoice(ctx, session, order); err != nil {
				return err
			}
			if failure := charge(order); failure != nil {
				// The invoice is discarded, and the order comes again.
				if err := session.Rollback(ctx); err != nil {
					return err
				}
				fmt.Fprintf(s.out, "  %s rolled back: %v\n", order.CorrelationID, failure)
				continue
			}
			if err := session.Commit(ctx); err != nil {
				return err
			}
			fmt.Fprintf(s.out, "  %s committed (priority %d, delivery %d)\n", order.CorrelationID, order.Priority(), order.DeliveryCount())
			billed++
		}
		return nil
	})
}

func (s *shop) sendInvoice(ctx context.Context, session *jms.Session, order *jms.Message) error {
	fields, ok := order.Body.(jms.Map)
	if !ok {
		return fmt.Errorf("order %s is not a map message", order.CorrelationID)
	}
	cents, err := jms.As[int64](fields["cents"])
	if err != nil {
		return err
	}
	return session.Send(ctx, s.invoices, &jms.Message{
		CorrelationID: order.CorrelationID,
		Body:          jms.Text(fmt.Sprintf("%s, %d.%02d EUR", fields["item"], cents/100, cents%100)),
	})
}

// charge stands in for a payment provider, which fails once.
func charge(order *jms.Message) error {
	if order.CorrelationID == "A-2" && !order.Redelivered() {
		return errors.New("the payment provider is busy")
	}
	return nil
}
