package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/go-multierror"

	"github.com/polyjms/polyjms/internal/bench"
	"github.com/polyjms/polyjms/jms"
)

// benchQueues keeps the same queues for all rounds of a run, as a broker that
// cannot delete them would otherwise be left with dozens.
type benchQueues struct {
	name string
	made []string
}

// entrant returns polyjms with a stage that leaves its queues for remove.
func (q *benchQueues) entrant(dial bench.Dial) bench.Entrant {
	e := bench.Polyjms(dial)
	create := e.Stage.Create
	e.Stage.Create = func(ctx context.Context, name string) error {
		if slices.Contains(q.made, name) {
			return nil
		}
		q.made = append(q.made, name)
		// A creation that was cut short could end after the removal.
		ctx, cancel := withGrace(ctx)
		defer cancel()
		return create(ctx, name)
	}
	e.Stage.Delete = func(context.Context, string) error { return nil }
	return e
}

// remove deletes the queues. Where the broker has no way to, it empties and names them.
func (q *benchQueues) remove(ctx context.Context, conn *jms.Conn, stderr *console) error {
	var failures *multierror.Error
	var emptied []string
	for _, name := range q.made {
		err := conn.DeleteDestination(ctx, jms.Queue(name))
		if errors.Is(err, jms.ErrNotSupported) {
			if err = purge(ctx, conn, jms.Queue(name)); err == nil {
				emptied = append(emptied, name)
			}
		}
		if err != nil {
			failures = multierror.Append(failures, fmt.Errorf("the queue %s may be left on the broker, with messages: %w", name, err))
		}
	}
	if emptied != nil {
		stderr.tell("this broker lets no client delete a queue, so these are left, empty: " + strings.Join(emptied, ", "))
	}
	return failures.ErrorOrNil()
}

func purge(ctx context.Context, conn *jms.Conn, queue jms.Destination) error {
	const prefetch = 1000
	s, err := conn.NewSession(ctx, jms.DupsOKAck)
	if err != nil {
		return err
	}
	c, err := s.NewConsumer(ctx, queue, jms.WithPrefetch(prefetch))
	for err == nil {
		_, err = c.TryReceive(ctx)
	}
	if errors.Is(err, jms.ErrNoMessage) {
		err = nil
	}
	return errors.Join(err, s.Close(ctx))
}
