package jms

import (
	"errors"
	"fmt"
	"strings"

	"github.com/polyjms/polyjms/internal/selector"
	"github.com/polyjms/polyjms/jms/driver"
)

// A ConsumerOption configures a consumer. Each is a [ServeOption] too.
type ConsumerOption struct{ apply func(*consumerConfig) }

type consumerConfig struct {
	selector        string
	subscription    string
	subscriptions   int // how many options named one
	durable, shared bool
	noLocal         bool
	groupOrder      bool
	prefetch        int
	redelivery      RedeliveryPolicy
}

// WithSelector delivers only the messages whose headers and properties satisfy
// s, a condition in the SQL-like syntax of JMS: "region = 'EU' AND total > 100".
// An empty selector selects everything. Put a user's text into one with
// [SelectorString].
func WithSelector(s string) ConsumerOption {
	return ConsumerOption{func(c *consumerConfig) { c.selector = s }}
}

// SelectorString returns s as a string literal of a selector, so that no
// character in it has a meaning: "customer = " + SelectorString(name).
func SelectorString(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }

// WithDurable makes a topic subscription that collects messages while it has no
// consumer, until [Session.Unsubscribe]. It needs a client id, and has one
// consumer at a time. Opening it with another topic, selector or no-local
// setting discards its backlog.
func WithDurable(name string) ConsumerOption { return withSubscription(name, true, false) }

// WithShared joins a topic subscription whose consumers, on any connection with
// the same client id or with none, share its messages. It ends with the last.
func WithShared(name string) ConsumerOption { return withSubscription(name, false, true) }

// WithSharedDurable is [WithShared] for a subscription that lasts until
// [Session.Unsubscribe].
func WithSharedDurable(name string) ConsumerOption { return withSubscription(name, true, true) }

func withSubscription(name string, durable, shared bool) ConsumerOption {
	return ConsumerOption{func(c *consumerConfig) {
		c.subscription, c.durable, c.shared = name, durable, shared
		c.subscriptions++
	}}
}

// WithNoLocal leaves out what this connection publishes, and what any other with
// its client id has published. It is for unshared topic subscriptions.
func WithNoLocal() ConsumerOption {
	return ConsumerOption{func(c *consumerConfig) { c.noLocal = true }}
}

// WithGroupOrder demands that the messages of one GroupID keep their order across consumers
// and processes: none is delivered while another consumer holds an earlier one. Every consumer
// of the source must use it. A backend or a source that cannot give that order refuses with
// [ErrNotSupported].
//
// Kafka and mem keep that order without the option. ActiveMQ does with exceptions, such as a
// consumer that dies or loses its connection on Artemis. There and on RabbitMQ the option makes one
// consumer the only active one, with the others on stand-by.
//
// On ActiveMQ the option is accepted, and yet cannot keep the order, in these cases:
//   - Classic: a consumer ends before it has fetched all that its predecessor returned, as
//     with two crashes or cuts in quick succession. The next one gets the rest first.
//   - Artemis: the address has a redelivery-delay, and a consumer returns a message.
//   - Artemis: the broker is in a cluster, or does not keep groups together on the address
//     polyjms.locks. Only a user with the manage permission is refused then.
func WithGroupOrder() ConsumerOption {
	return ConsumerOption{func(c *consumerConfig) { c.groupOrder = true }}
}

// WithPrefetch fetches up to n messages ahead of the application, from the
// moment that the consumer opens. With 0, nothing is taken from the broker until
// it is asked for, except where the driver's page says that the broker prevents
// it: ActiveMQ Classic, native Kafka topics, and RabbitMQ's quorum queues and some
// existing ones.
//
// By default a consumer fetches nothing before its first receive, and then as much as it
// handles in about 50 ms, from 1 to 1,000 messages, or to 4,000 on Kafka. Messages
// prefetched are kept from other consumers, and are not overtaken by more urgent ones.
//
// The workers of [Conn.Serve] share one prefetch, and also fetch what the idle ones need.
func WithPrefetch(n int) ConsumerOption {
	return ConsumerOption{func(c *consumerConfig) { c.prefetch = max(n, -1) }}
}

// WithConsumerRedelivery replaces the connection's redelivery policy for this
// consumer, whole: a zero field means its default, whatever the connection has.
func WithConsumerRedelivery(p RedeliveryPolicy) ConsumerOption {
	return ConsumerOption{func(c *consumerConfig) { c.redelivery = p }}
}

func (c *Conn) consumerConfig(opts []ConsumerOption) consumerConfig {
	config := consumerConfig{prefetch: c.config.prefetch, redelivery: c.config.redelivery}
	for _, o := range opts {
		if o.apply != nil {
			o.apply(&config)
		}
	}
	return config
}

// source checks the configuration, and describes what it reads.
func (c *Conn) source(from Destination, config *consumerConfig) (src driver.Source, err error) {
	if err := c.checkSource(from, config); err != nil {
		return src, err
	}
	compiled, err := selector.Compile(config.selector)
	if err != nil {
		return src, err
	}
	src = driver.Source{
		Destination: from.d, Subscription: config.subscription,
		Durable: config.durable, Shared: config.shared, NoLocal: config.noLocal, GroupOrder: config.groupOrder,
	}
	if compiled != nil {
		src.Selector, src.Match = config.selector, compiled.Match
	}
	if origin := c.options.Origin; config.noLocal {
		src.Match = func(m *driver.Message) bool { return m.Origin != origin && (compiled == nil || compiled.Match(m)) }
	}
	if from.d.HasWildcard() {
		src.Match = matchPattern(from.d, src.Match)
	}
	return src, nil
}

func (c *Conn) checkSource(from Destination, config *consumerConfig) error {
	if err := from.checkName(); err != nil {
		return err
	}
	named := config.subscriptions > 0
	switch {
	case config.prefetch < 0 && config.prefetch != adaptivePrefetch:
		return errors.New("the prefetch is negative")
	case config.subscriptions > 1:
		return errors.New("give only one of WithDurable, WithShared and WithSharedDurable")
	case (named || config.noLocal) && !from.IsTopic():
		return fmt.Errorf("%w: durable, shared and no-local subscriptions need a topic", ErrInvalidDestination)
	case config.durable && from.IsTemporary():
		return fmt.Errorf("%w: a temporary topic cannot have a durable subscription", ErrInvalidDestination)
	case from.Matches(config.redelivery.DeadLetter):
		return fmt.Errorf("%w: the pattern covers RedeliveryPolicy.DeadLetter, so dead letters would come back; use a queue", ErrInvalidDestination)
	case config.shared && config.noLocal:
		return fmt.Errorf("%w: a shared subscription cannot be no-local", ErrIllegalState)
	case config.durable && !config.shared && c.ClientID() == "":
		return fmt.Errorf("%w: a durable subscription needs a client id (use jms.WithClientID)", ErrIllegalState)
	}
	if err := checkName(config.subscription); named && err != nil {
		return fmt.Errorf("%w: the subscription's name %w", ErrInvalidDestination, err)
	}
	if from.IsTemporary() && c.temporaries.find(from.d) == nil {
		return errNotOwner
	}
	return nil
}
