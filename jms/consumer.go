package jms

import (
	"context"
	"slices"
)

// A Consumer receives from one queue or topic subscription, either by receive
// calls or through a listener.
type Consumer struct {
	session *Session
	state   *consumerState

	// The session's mutex guards listener.
	listener *listener
}

// NewConsumer opens a consumer on a queue or a topic, creating a missing one unless
// the URL has create=false, or on a [TopicPattern].
// When it returns, a topic subscription gets whatever is published from then on.
func (s *Session) NewConsumer(ctx context.Context, from Destination, opts ...ConsumerOption) (*Consumer, error) {
	c, err := s.newConsumer(ctx, from, s.conn.consumerConfig(opts))
	if from.IsTopic() {
		return c, opErrorOn("subscribe to", from, err)
	}
	return c, opErrorOn("consume from", from, err)
}

func (s *Session) newConsumer(ctx context.Context, from Destination, config consumerConfig) (*Consumer, error) {
	if s.call != nil {
		return nil, errHandlerSession
	}
	src, err := s.conn.source(from, &config)
	if err != nil {
		return nil, err
	}
	policy, err := config.redelivery.withDefaults()
	if err == nil {
		err = policy.supportedBy(s.conn.Info())
	}
	if err != nil {
		return nil, err
	}
	cs := &consumerState{session: s, src: src, policy: policy, window: newPrefetchWindow(config.prefetch, s.conn.adaptiveLimit, s.conn.config.limits.PrefetchBytes)}
	if p := s.pool; p != nil {
		cs.window.share(p.workers, p.batchSize)
	}
	cs.src.Window = cs.window.limit()
	c := &Consumer{session: s, state: cs}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkUsableLocked(); err != nil {
		return nil, err
	}
	if s.adoptSubscriptionLocked(c) {
		return c, nil
	}
	if err := s.conn.sources.add(src); err != nil {
		return nil, err
	}
	cs.consumer = c
	s.consumers = append(s.consumers, cs)
	if err := cs.openLocked(ctx, s.pool != nil); err != nil {
		cs.closeLocked()
		if !cs.opened { // It closes with no call of the driver, and leaves the source registry.
			s.changed.waitUninterruptibly(&s.mu, func() bool { return cs.phase == phaseClosed })
		}
		return nil, err
	}
	return c, nil
}

// adoptSubscriptionLocked gives c the durable subscription that a closed consumer of the
// session still occupies, because its messages are not settled. It reports whether there
// was one, and may then release s.mu meanwhile.
func (s *Session) adoptSubscriptionLocked(c *Consumer) bool {
	wanted := c.state
	i := slices.IndexFunc(s.consumers, func(cs *consumerState) bool {
		return cs.phase == phaseAwaitingSettlement && cs.driverConsumer != nil && cs.src.Durable && !cs.src.Shared && sameSource(cs.src, wanted.src)
	})
	if i < 0 {
		return false
	}
	cs := s.consumers[i]
	if cs.driverConsumer.session.info.KeepsReturns && !cs.keepsBufferLocked() { // What it is returning would come out of order.
		return false
	}
	cs.phase, cs.consumer, cs.policy, cs.window = phaseOpen, c, wanted.policy, wanted.window
	if limit := cs.src.Window; cs.window.limit() > limit { // The driver was promised no more.
		prefetch := limit
		if cs.window.prefetch == adaptivePrefetch && limit > 0 {
			prefetch = adaptivePrefetch
		}
		cs.window = newPrefetchWindow(prefetch, limit, cs.window.maxBytes)
	}
	c.state = cs
	cs.refillLocked(false)
	return true
}

// Destination returns what the consumer reads.
func (c *Consumer) Destination() Destination { return c.state.from() }

// closedLocked reports whether c has been closed. Its state may live on under another
// Consumer.
func (c *Consumer) closedLocked() bool { return c.state.consumer != c }

// Close waits for the consumer's running listener, ends waiting receives, and gives back
// the messages that were only prefetched. Those that the application has seen stay with the
// session, to be acknowledged, committed or given back as usual. Until then the consumer
// still occupies a durable or shared subscription: it does not end, and cannot be redefined
// or unsubscribed, and only this session can open an unshared durable one again. The
// subscription's prefetched and given-back messages may wait in the session meanwhile.
//
// A listener may close its own consumer, with its own context. If ctx ends first,
// closing goes on in the background. Closing again does no harm.
func (c *Consumer) Close(ctx context.Context) error {
	s, cs := c.session, c.state
	inside := scopeOf(ctx).consumer == c
	s.mu.Lock()
	defer s.mu.Unlock()
	if !c.closedLocked() {
		cs.closeLocked()
	}
	err := s.changed.waitUntil(ctx, &s.mu, func() bool {
		return (inside || s.listeners.running != c) && (cs.phase == phaseOpen || cs.quiescentLocked())
	})
	if err != nil && c.listener != nil {
		c.listener.cancel()
	}
	return opErrorOn("close consumer of", cs.from(), err)
}
