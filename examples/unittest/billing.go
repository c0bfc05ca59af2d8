// Package unittest is a small service whose tests need no broker. Read
// billing_test.go, and run it with: go test -v ./examples/unittest
package unittest

import (
	"context"
	"errors"
	"fmt"

	"github.com/polyjms/polyjms/jms"
)

var (
	orders   = jms.Queue("orders")
	invoices = jms.Queue("invoices")
)

// Billing turns orders into invoices.
type Billing struct {
	// Charge takes the money. An order can come again, so the key tells a repeat.
	Charge func(ctx context.Context, key string, cents int64) error
}

// Serve bills orders until ctx ends.
func (b Billing) Serve(ctx context.Context, conn *jms.Conn) error {
	return conn.Serve(ctx, orders, func(ctx context.Context, s *jms.Session, order *jms.Message) error {
		invoice, err := b.bill(ctx, order)
		if err != nil {
			return err
		}
		return s.Send(ctx, invoices, invoice)
	})
}

func (b Billing) bill(ctx context.Context, order *jms.Message) (*jms.Message, error) {
	cents, err := jms.As[int64](order.Properties["cents"])
	if err != nil || cents <= 0 {
		return nil, jms.Permanent(errors.New("the order has no price"))
	}
	if err := b.Charge(ctx, order.ID(), cents); err != nil {
		return nil, err
	}
	return &jms.Message{CorrelationID: order.ID(), Body: jms.Text(fmt.Sprintf("%d cents, attempt %d", cents, order.DeliveryCount()))}, nil
}
