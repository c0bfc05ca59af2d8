package jms

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/polyjms/polyjms/jms/driver"
)

// Unknown is a count that the broker, or the user's permissions, do not tell.
const Unknown = driver.Unknown

type (
	// Stats is the result of [Conn.Stats]: the counts Ready, Delayed, InFlight and Consumers, the time
	// of the Oldest ready message, and a topic's durable Subscriptions. [driver.Stats] describes the
	// fields.
	Stats = driver.Stats
	// SubscriptionStats describes one durable subscription in [Stats].
	SubscriptionStats = driver.SubscriptionStats
	// A Subscription identifies a subscription to a topic by its name, client id and kind.
	Subscription = driver.Subscription
	// A Finding is the result of one check of [Conn.Check]. [driver.Finding] describes the fields.
	Finding = driver.Finding
	// A Severity tells how much a [Finding] matters.
	Severity = driver.Severity
)

// The severities of a [Finding], from the least.
const (
	SeverityOK      = driver.SeverityOK      // the check passed
	SeverityUnknown = driver.SeverityUnknown // the broker or a permission does not allow the check
	SeverityWarning = driver.SeverityWarning // a feature will not work, or a guarantee is weaker
	SeverityError   = driver.SeverityError   // messages can be lost, or ordinary use will fail
)

// Destinations yields the broker's queues and then its topics, each sorted by name. It leaves
// out temporary destinations, and those that the broker or polyjms keeps for itself. It fails
// with [ErrNotSupported] if the broker gives no list. An error is the last thing yielded.
func (c *Conn) Destinations(ctx context.Context) iter.Seq2[Destination, error] {
	return func(yield func(Destination, error) bool) {
		var all []Destination
		err := withAbility(ctx, c, func(l driver.Lister) error {
			all = nil
			for d, err := range l.Destinations(ctx) {
				if err != nil {
					return err
				}
				all = append(all, Destination{d})
			}
			return nil
		})
		if err != nil {
			yield(Destination{}, opError("list destinations", err))
			return
		}
		slices.SortFunc(all, func(a, b Destination) int { return cmp.Compare(a.String(), b.String()) })
		for _, d := range all {
			if !yield(d, nil) {
				return
			}
		}
	}
}

// Stats counts the messages and consumers of a queue, or of a topic's durable subscriptions,
// without reading the backlog. A count that the broker does not tell is [Unknown], never 0, and
// so are all of them with an error.
//
// It creates and changes nothing: a missing destination gives [ErrInvalidDestination].
func (c *Conn) Stats(ctx context.Context, d Destination) (Stats, error) {
	var stats Stats
	err := d.check()
	if err == nil {
		err = withAbility(ctx, c, func(r driver.StatsReader) (err error) {
			stats, err = r.Stats(ctx, c.temporaries.brokerName(d.d))
			return err
		})
	}
	if err != nil {
		return driver.UnknownStats(), opErrorOn("get the statistics of", d, err)
	}
	slices.SortFunc(stats.Subscriptions, func(a, b SubscriptionStats) int {
		return cmp.Or(cmp.Compare(a.ClientID, b.ClientID), cmp.Compare(a.Name, b.Name))
	})
	return stats, nil
}

// Purge removes the messages that wait on a queue, for good, and returns how many, or
// [Unknown]. Messages that consumers hold stay, prefetched ones included. Delayed messages go
// too, where the broker can remove them.
//
// A missing queue gives [ErrInvalidDestination]. Purge is not repeated if the connection is
// lost meanwhile, as that would remove messages that were sent later.
func (c *Conn) Purge(ctx context.Context, queue Destination) (int, error) {
	n, err := c.purge(ctx, queue)
	return n, opErrorOn("purge", queue, err)
}

func (c *Conn) purge(ctx context.Context, queue Destination) (int, error) {
	if queue.IsTopic() {
		return 0, fmt.Errorf("%w: only a queue can be purged; Unsubscribe removes a subscription with its backlog", ErrInvalidDestination)
	}
	if err := queue.check(); err != nil {
		return 0, err
	}
	dc, err := c.awaitDriverConn(ctx)
	if err != nil {
		return 0, err
	}
	p, ok := dc.conn.(driver.Purger)
	if !ok {
		return 0, errDriverLacks
	}
	return p.Purge(ctx, c.temporaries.brokerName(queue.d))
}

// Check examines how the broker is set up, and these queues and topics on it, for what would
// lose messages or make a feature fail. It sends to none of the destinations, and creates none.
// A problem is a [Finding] that names its fix: an error means that Check itself failed.
func (c *Conn) Check(ctx context.Context, destinations ...Destination) ([]Finding, error) {
	names := make([]driver.Destination, len(destinations))
	for i, d := range destinations {
		if err := d.check(); err != nil {
			return nil, opErrorOn("check", d, err)
		}
		names[i] = c.temporaries.brokerName(d.d)
	}
	var findings []Finding
	err := withAbility(ctx, c, func(checker driver.Checker) (err error) {
		findings, err = checker.Check(ctx, names)
		return err
	})
	return findings, opError("check the set-up", err)
}

var errDriverLacks = fmt.Errorf("%w by this driver; use the broker's own tools", ErrNotSupported)

// withAbility is withDriverConn for an optional interface A of the driver connection.
func withAbility[A any](ctx context.Context, c *Conn, f func(A) error) error {
	return c.withDriverConn(ctx, func(dc *driverConn) error {
		able, ok := dc.conn.(A)
		if !ok {
			return errDriverLacks
		}
		return f(able)
	})
}
