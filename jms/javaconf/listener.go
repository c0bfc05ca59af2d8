package javaconf

import (
	"errors"

	"github.com/polyjms/polyjms/jms"
)

// A Listener holds the arguments for [jms.Conn.Serve] that match a listener of the Java service.
type Listener struct {
	// From is the queue or topic to serve.
	From jms.Destination

	// Options are ConsumerOptions and the concurrency.
	Options []jms.ServeOption

	// ConsumerOptions hold the subscription, the prefetch and the destination's own options.
	ConsumerOptions []jms.ConsumerOption

	// AckMode is [jms.Transacted], as Serve always is, unless spring.jms.listener.session.transacted
	// is false. It is then the configured acknowledge mode. For that, open a session of your own,
	// make a consumer with ConsumerOptions, and use [jms.Consumer.Listen].
	AckMode jms.AckMode
}

// Listener returns the settings of a listener on a destination, which is named as
// for [Config.Destination]. Subscription is needed, and used, only if
// spring.jms.subscription-durable is set, which also makes the destination a topic.
func (c *Config) Listener(destination, subscription string) (Listener, error) {
	u := c.usage
	prefetch := u.topicPrefetch
	if u.durable { // which in Spring's listener container implies a topic
		u.topics, prefetch = true, u.durablePrefetch
	}
	from, options, err := u.resolve(destination, prefetch)
	if err != nil {
		return Listener{}, err
	}
	if u.durable && from.IsTopic() {
		if subscription == "" {
			return Listener{}, errors.New("javaconf: a durable subscription needs its name, which in Spring is by default that of the listener's class and method")
		}
		options = append(options, jms.WithDurable(subscription))
	}
	l := Listener{From: from, ConsumerOptions: options, AckMode: u.ackMode}
	for _, o := range options {
		l.Options = append(l.Options, o)
	}
	if u.workers > 1 && !from.IsTopic() {
		l.Options = append(l.Options, jms.WithConcurrency(u.workers))
	}
	return l, nil
}
