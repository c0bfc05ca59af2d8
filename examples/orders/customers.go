package main

import (
	"context"
	"fmt"
	"time"

	"github.com/polyjms/polyjms/jms"
)

const offerTTL = 200 * time.Millisecond

var basket = []struct {
	id       string
	item     string
	cents    int
	priority int
	ttl      time.Duration // zero for no limit
}{
	{"A-1", "notebook", 450, 4, 0},
	{"A-2", "desk lamp", 3900, 4, 0},
	{"A-3", "flash offer", 100, 9, offerTTL},
	{"A-4", "express toner", 6250, 9, 0},
	{"A-5", "paper clips", 120, 1, 0},
}

// billable is how many orders of the basket outlast the wait.
const billable = 4

// placeOrders sends the basket in one transaction: all of it arrives, or none.
func (s *shop) placeOrders(ctx context.Context) error {
	fmt.Fprintln(s.out, "Placing orders")
	err := s.withSession(ctx, jms.Transacted, func(session *jms.Session) error {
		for _, o := range basket {
			m := &jms.Message{CorrelationID: o.id, Body: jms.Map{"item": o.item, "cents": o.cents}}
			if err := session.Send(ctx, s.orders, m, jms.WithPriority(o.priority), jms.WithTTL(o.ttl)); err != nil {
				return err
			}
			note := ""
			if o.ttl > 0 {
				note = fmt.Sprint(", expires after ", o.ttl)
			}
			fmt.Fprintf(s.out, "  %s %s, priority %d%s\n", o.id, o.item, o.priority, note)
		}
		return session.Commit(ctx)
	})
	if err == nil {
		time.Sleep(2 * offerTTL) // the service starts too late for the flash offer
	}
	return err
}
