package driver

import (
	"context"
	"iter"
	"time"
)

// Unknown is a count that the broker, or the user's permissions, do not tell.
const Unknown = -1

// A Lister is a [Conn] that can list the broker's destinations.
type Lister interface {
	// Destinations yields each queue and topic once, in any order, and changes nothing. It
	// leaves out temporary destinations, the queues behind subscriptions, and those that the
	// broker or the driver keeps for itself. The sequence ends after an error, which matches
	// [ErrNotSupported] if the broker, as it is set up, gives no list.
	Destinations(ctx context.Context) iter.Seq2[Destination, error]
}

// A StatsReader is a [Conn] that can count what a destination holds.
type StatsReader interface {
	// Stats describes a queue or a topic, without reading its backlog. It creates and changes
	// nothing: a missing destination is [ErrMissingDestination].
	Stats(ctx context.Context, d Destination) (Stats, error)
}

// Stats describes a queue, or a topic with its durable subscriptions. A count is [Unknown]
// where the broker does not tell it. Those of a topic are the totals of its subscriptions.
type Stats struct {
	// Ready messages wait for a consumer, Delayed ones for their delivery time, and InFlight
	// ones for the consumer that holds them to settle them. Each message counts once.
	Ready, Delayed, InFlight int

	// Consumers is how many consumers are open, in all processes.
	Consumers int

	// Oldest is when the oldest ready message was sent or stored. It is zero if there is
	// none, or if the broker does not tell.
	Oldest time.Time

	// AtMost is set if Ready and the age of Oldest are only upper bounds, as the broker cannot
	// tell the ready messages from others without reading them.
	AtMost bool

	// Subscriptions are a topic's durable subscriptions, as far as the broker names them. There
	// may be others if Ready is [Unknown].
	Subscriptions []SubscriptionStats
}

// SubscriptionStats describes a durable subscription, with the counts of [Stats].
type SubscriptionStats struct {
	Subscription
	Ready, Delayed, InFlight, Consumers int
	Oldest                              time.Time
	AtMost                              bool
}

// A Subscription identifies a subscription to a topic.
type Subscription struct {
	// Name counts within ClientID, which is empty for a connection that had none. Where the
	// broker does not keep the application's name, Name is the broker's own for it.
	Name, ClientID  string
	Durable, Shared bool
}

// UnknownStats returns the statistics of a destination of which nothing is known.
func UnknownStats() Stats {
	return Stats{Ready: Unknown, Delayed: Unknown, InFlight: Unknown, Consumers: Unknown}
}

// TopicStats returns the statistics of a topic that has exactly these durable subscriptions.
// A total is [Unknown] if any part of it is.
func TopicStats(subscriptions []SubscriptionStats) Stats {
	total := Stats{Subscriptions: subscriptions}
	add := func(sum *int, n int) {
		if *sum == Unknown || n == Unknown {
			*sum = Unknown
		} else {
			*sum += n
		}
	}
	ageKnown := true
	for _, s := range subscriptions {
		add(&total.Ready, s.Ready)
		add(&total.Delayed, s.Delayed)
		add(&total.InFlight, s.InFlight)
		add(&total.Consumers, s.Consumers)
		total.AtMost = total.AtMost || s.AtMost
		if s.Oldest.IsZero() {
			ageKnown = ageKnown && s.Ready == 0
		} else if total.Oldest.IsZero() || s.Oldest.Before(total.Oldest) {
			total.Oldest = s.Oldest
		}
	}
	if !ageKnown {
		total.Oldest = time.Time{}
	}
	return total
}

// A Purger is a [Conn] that can empty a queue.
type Purger interface {
	// Purge removes the queue's ready messages, and its delayed ones where the broker can. It
	// returns how many it removed, also with an error, or [Unknown]. Messages that consumers
	// hold stay, and so do the queue, its consumers, and whatever is sent after Purge returns.
	// It creates nothing: a missing queue is [ErrMissingDestination]. It refuses the
	// driver's own destinations with [ErrInvalidDestination].
	Purge(ctx context.Context, queue Destination) (int, error)
}

// A Target is where a dead letter failed: a queue, or one subscription to a topic. It comes
// from a message, and so from other software.
type Target struct {
	// Destination is the queue, or the topic or pattern that the subscription was made on. It
	// is never temporary.
	Destination Destination

	// Subscription is zero for a queue. Otherwise it is durable, shared or both.
	Subscription Subscription

	// Selector and NoLocal are those that the subscription had, as far as the dead letter tells.
	// They are for a driver that can recognise a subscription only by its whole definition.
	Selector string
	NoLocal  bool

	// Queue is set only by an [OriginReader]. It is the broker's name for the queue behind the
	// subscription, and then decides, as that name may not tell all of Subscription.
	Queue string
}

// A Replayer is a [Session] that can send a dead letter back to where it failed. Package jms
// uses it on sessions that are not transacted.
type Replayer interface {
	// CheckTarget returns nil if Replay can reach t, and creates and changes nothing. It fails
	// with [ErrMissingDestination] if the queue or the subscription does not exist, or if the
	// subscription is now on another topic; with [ErrInvalidDestination] for a name that the
	// broker cannot take literally, or one that the broker or the driver keeps for itself;
	// and with [ErrNotSupported] if the broker cannot send to t alone. The subscription's
	// client id need not be that of the connection. No failure ends the session.
	CheckTarget(ctx context.Context, t Target) error

	// Replay is [Session.Send] to a target that CheckTarget has passed, and to nothing else.
	// It creates nothing, and the receipt is told nil only if t has the message. Consumers get
	// it with m.Destination, which is the queue or the message's own topic, and a Count of 1.
	//
	// The copy is without the broker's own record of the dead-lettering. An [AttemptStore]
	// must load zero for it, so one that uses [AttemptKey] first forgets that of t's client id
	// and [Target.Source].
	Replay(ctx context.Context, t Target, m *Message, r Receipt) error
}

// Source returns what the consumers of t subscribe to, without any selector.
func (t Target) Source() Source {
	s := t.Subscription
	return Source{Destination: t.Destination, Subscription: s.Name, Durable: s.Durable, Shared: s.Shared}
}

// An OriginReader is a [Conn] whose broker records where it dead-lettered a message from.
type OriginReader interface {
	// DeadLetterOrigin reads the broker's record of the origin from a delivered message, with no I/O.
	// For a subscription, it sets as much of Subscription as the record tells, and Queue. Package jms
	// takes the answer unless polyjms wrote the dead letter, which then stays if the two disagree. So
	// leave out a record that is known to be older than the dead letter.
	DeadLetterOrigin(m *Message) (t Target, ok bool)
}

// A Checker is a [Conn] that can examine how its broker is set up.
type Checker interface {
	// Check examines the broker, and these queues and topics on it. It sends to none of them,
	// and creates and changes nothing that outlasts it. What it cannot examine is a finding,
	// not an error.
	Check(ctx context.Context, destinations []Destination) ([]Finding, error)
}

// A Finding is the result of one check of a set-up.
type Finding struct {
	Severity Severity

	// Check names the check for scripts, in lower case with hyphens, such as "replicas".
	Check string

	// Subject is what was examined: a destination as [Destination.String] gives it, or empty
	// for the broker.
	Subject string

	// Text says what was found, in a sentence. Fix says what to do, and is empty if nothing.
	Text, Fix string
}

// A Severity tells how much a [Finding] matters.
type Severity string

// The severities, from the least.
const (
	SeverityOK      Severity = "ok"      // the check passed
	SeverityUnknown Severity = "unknown" // the broker or a permission does not allow the check
	SeverityWarning Severity = "warning" // a feature will not work, or a guarantee is weaker
	SeverityError   Severity = "error"   // messages can be lost, or ordinary use will fail
)
