package mem

import (
	"fmt"
	"slices"

	"github.com/polyjms/polyjms/jms/driver"
)

// This file routes messages. All of it needs the broker's mutex.

// A subscription collects a topic's messages.
type subscription struct {
	key   subscriptionKey
	src   driver.Source
	queue *queue
}

type subscriptionKey struct {
	clientID, name string
	durable        bool
}

// check fails for a temporary destination that has ended. Others always exist.
func (b *Broker) check(d driver.Destination) error {
	if d.Temporary && b.temporaries[d] == nil {
		return fmt.Errorf("%w: %v has ended", driver.ErrInvalidDestination, d)
	}
	return nil
}

func (b *Broker) queue(d driver.Destination) *queue {
	q := b.queues[d]
	if q == nil {
		q = &queue{mu: &b.mu}
		b.queues[d] = q
	}
	return q
}

func (b *Broker) publish(m *driver.Message) error {
	if err := b.check(m.Destination); err != nil {
		return err
	}
	if !m.Destination.Topic {
		b.queue(m.Destination).add(m)
		return nil
	}
	for _, sub := range b.topics[m.Destination] {
		if sub.src.Match == nil || sub.src.Match(m) {
			sub.queue.add(m)
		}
	}
	return nil
}

// subscribe finds, replaces or makes the subscription that src describes.
func (b *Broker) subscribe(clientID string, src driver.Source) (*subscription, error) {
	key := subscriptionKey{clientID, src.Subscription, src.Durable}
	if old := b.subscriptions[key]; old != nil {
		same := old.src.Destination == src.Destination && old.src.Selector == src.Selector && old.src.NoLocal == src.NoLocal
		switch inUse := len(old.queue.consumers) > 0; {
		case old.src.Shared != src.Shared:
			return nil, fmt.Errorf("%w: %q cannot name both a shared and an unshared durable subscription", driver.ErrIllegalState, key.name)
		case inUse && (!same || !src.Shared):
			return nil, fmt.Errorf("%w: the subscription %q is in use, alone or with another topic or selector", driver.ErrIllegalState, key.name)
		case same:
			return old, nil
		}
		b.drop(old)
	}
	sub := &subscription{key: key, src: src, queue: &queue{mu: &b.mu}}
	b.topics[src.Destination] = append(b.topics[src.Destination], sub)
	if key.name != "" {
		b.subscriptions[key] = sub
	}
	return sub, nil
}

func (b *Broker) unsubscribe(key subscriptionKey) error {
	sub := b.subscriptions[key]
	switch {
	case sub == nil:
		return fmt.Errorf("%w: there is no such durable subscription", driver.ErrInvalidDestination)
	case len(sub.queue.consumers) > 0:
		return fmt.Errorf("%w: the subscription has a consumer", driver.ErrIllegalState)
	}
	b.drop(sub)
	return nil
}

func (b *Broker) drop(sub *subscription) {
	topic := sub.src.Destination
	b.topics[topic] = slices.DeleteFunc(b.topics[topic], func(other *subscription) bool { return other == sub })
	if len(b.topics[topic]) == 0 {
		delete(b.topics, topic)
	}
	delete(b.subscriptions, sub.key)
	sub.queue.destroy(topic)
}

func (b *Broker) delete(d driver.Destination) {
	delete(b.temporaries, d)
	if q := b.queues[d]; q != nil {
		delete(b.queues, d)
		q.destroy(d)
	}
	for _, sub := range slices.Clone(b.topics[d]) {
		b.drop(sub)
	}
}
