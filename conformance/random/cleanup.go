package random

import (
	"context"
	"errors"
	"fmt"

	"github.com/polyjms/polyjms/jms"
)

// cleanUp closes the program's connections and removes what it made, also after
// ctx has ended. It returns what is left, each with the reason.
func (m *machine) cleanUp(ctx context.Context) (leftovers []string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), m.Timeout)
	defer cancel()
	for _, conn := range m.conns {
		if conn != nil {
			_ = conn.Close(ctx) // open only after a divergence or an interrupt, which is the news
		}
	}
	note := func(what any, err error) {
		if err != nil && !errors.Is(err, jms.ErrInvalidDestination) {
			leftovers = append(leftovers, fmt.Sprintf("%v: %v", what, err))
		}
	}
	for d := range m.durables {
		note("subscription "+m.prefix+d.name, m.using(ctx, d.clientID, func(conn *jms.Conn) error {
			s, err := conn.NewSession(ctx, jms.AutoAck)
			if err != nil {
				return err
			}
			return s.Unsubscribe(ctx, m.prefix+d.name)
		}))
	}
	for d := range m.dests {
		note(d, m.using(ctx, "", func(conn *jms.Conn) error { return conn.DeleteDestination(ctx, d) }))
	}
	return leftovers
}

func (m *machine) using(ctx context.Context, clientID string, f func(*jms.Conn) error) error {
	conn, err := m.connect(ctx, clientID)
	if err != nil {
		return err
	}
	return errors.Join(f(conn), conn.Close(ctx))
}
