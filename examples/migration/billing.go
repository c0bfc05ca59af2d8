package main

import (
	"context"
	"fmt"

	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/javaconf"
)

// billing is the port of this Spring service:
//
//	@JmsListener(destination = "orders")
//	public void bill(MapMessage order) throws JMSException {
//	    int cents = order.getInt("quantity") * order.getInt("price");
//	    String id = order.getJMSCorrelationID();
//	    jmsTemplate.convertAndSend("invoices", id + ": " + cents + " cents");
//	}
type billing struct {
	config           *javaconf.Config
	orders, invoices jms.Destination
}

// serve is the listener container. It runs until ctx ends, on whichever broker
// conn leads to.
func (b billing) serve(ctx context.Context, conn *jms.Conn) error {
	listener, err := b.config.Listener(b.orders.Name(), "")
	if err != nil {
		return err
	}
	return conn.Serve(ctx, listener.From, b.bill, listener.Options...)
}

func (b billing) bill(ctx context.Context, s *jms.Session, m *jms.Message) error {
	order, _ := m.Body.(jms.Map)
	quantity, err := jms.As[int](order["quantity"])
	if err != nil {
		return jms.Permanent(fmt.Errorf("quantity: %w", err)) // No retry would help.
	}
	price, err := jms.As[int](order["price"])
	if err != nil {
		return jms.Permanent(fmt.Errorf("price: %w", err))
	}
	invoice := fmt.Sprintf("%s: %d cents", m.CorrelationID, quantity*price)
	return s.Send(ctx, b.invoices, &jms.Message{Body: jms.Text(invoice)}, b.config.SendOptions()...)
}
