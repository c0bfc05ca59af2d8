package unittest

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/jmstest"
)

func order(cents int) *jms.Message { return &jms.Message{Properties: map[string]any{"cents": cents}} }

// Code that only reads a message needs no broker: jmstest sets the headers that a broker would.
func TestChargeIsKeyedByTheOrder(t *testing.T) {
	var charged string
	b := Billing{Charge: func(_ context.Context, key string, _ int64) error {
		charged = key
		return nil
	}}
	invoice, err := b.bill(t.Context(), jmstest.Received(order(450), func(h *jms.Headers) { h.ID, h.DeliveryCount = "ID:7", 2 }))
	if err != nil || charged != "ID:7" || invoice.Body != jms.Text("450 cents, attempt 2") {
		t.Errorf("charged %q, and got %v, %v", charged, invoice, err)
	}
}

// Under synctest the delays between redeliveries, about 25 s here, take no time.
func TestAnOrderOutlastsABusyProvider(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		session := start(t, Billing{Charge: func(context.Context, string, int64) error {
			if calls++; calls < 10 {
				return errors.New("busy")
			}
			return nil
		}})
		check(t, session.Send(t.Context(), orders, order(450)))
		if got := receive(t, session, invoices).Body; got != jms.Text("450 cents, attempt 10") {
			t.Errorf("the invoice is %v", got)
		}
	})
}

func TestAnOrderWithNoPriceIsDeadLettered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session := start(t, Billing{})
		check(t, session.Send(t.Context(), orders, order(0)))
		dead := receive(t, session, jms.Queue("DLQ"))
		if got := dead.Properties[jms.PropDeadLetterReason]; got != "the order has no price" {
			t.Errorf("the reason is %q", got)
		}
	})
}

// start runs the service on a broker of the test's own, and returns a session there.
func start(t *testing.T, b Billing) *jms.Session {
	conn, err := jms.Connect(t.Context(), mem.New())
	check(t, err)
	served := make(chan error, 1)
	go func() { served <- b.Serve(t.Context(), conn) }()
	t.Cleanup(func() { check(t, errors.Join(<-served, conn.Close(context.Background()))) })
	session, err := conn.NewSession(t.Context(), jms.AutoAck)
	check(t, err)
	return session
}

// receive waits for a message. If none can come, synctest fails the test as a deadlock.
func receive(t *testing.T, s *jms.Session, from jms.Destination) *jms.Message {
	t.Helper()
	consumer, err := s.NewConsumer(t.Context(), from)
	check(t, err)
	m, err := consumer.Receive(t.Context())
	check(t, err)
	return m
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
