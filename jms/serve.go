package jms

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A TxHandler processes one message in a transaction, which also holds whatever it sends on
// s. Returning nil commits. An error or a panic rolls back, and the message is redelivered
// as the [RedeliveryPolicy] says, unless the error is marked by [Permanent], [Transient] or
// [RetryAfter]. Its context ends only when [Conn.Close] runs out of time.
//
// The session lasts for this call, and gives [ErrClosed] afterwards. A [Producer] made from it
// can be kept: given the context of a later call, it sends in that call's transaction. The
// handler may end its transaction early with Commit or Rollback, whose context then does not
// bound the wait for the broker. NewConsumer and Close give [ErrIllegalState].
type TxHandler func(ctx context.Context, s *Session, m *Message) error

// A BatchHandler is a [TxHandler] for one or more messages, which are in the order of delivery.
type BatchHandler func(ctx context.Context, s *Session, ms []*Message) error

// A ServeOption configures [Conn.Serve] or [Conn.ServeBatch]: it is [WithConcurrency],
// [WithBatch] or any [ConsumerOption].
type ServeOption interface{ applyServe(*serveConfig) }

type serveConfig struct {
	workers   int
	batchSize int
	batchWait time.Duration
	batched   bool // WithBatch was given
	consumer  []ConsumerOption
}

func (o ConsumerOption) applyServe(c *serveConfig) { c.consumer = append(c.consumer, o) }

type concurrency int

func (n concurrency) applyServe(c *serveConfig) { c.workers = int(n) }

// WithConcurrency runs up to n handlers at a time, which share one consumer. The default is 1.
func WithConcurrency(n int) ServeOption { return concurrency(n) }

type batching struct {
	size int
	wait time.Duration
}

func (b batching) applyServe(c *serveConfig) {
	c.batchSize, c.batchWait, c.batched = b.size, b.wait, true
}

const defaultBatchSize = 100

// WithBatch gives a handler of [Conn.ServeBatch] up to size messages. A worker that finds fewer
// waits up to wait for more, unless they fill [Limits.PrefetchBytes]. The default is 100 with
// no wait, so that batches grow with the load and a lone message is not delayed. [Conn.Serve]
// refuses this option.
func WithBatch(size int, wait time.Duration) ServeOption { return batching{size, wait} }

// Serve calls h for each message of from, in a transaction, until ctx ends. It
// then takes no more messages, lets running handlers finish and commit, and returns nil. It
// keeps running through a lost connection or consumer, and returns an error only if it cannot
// go on: the broker refuses its first subscription, say, or the connection is closed under it,
// which gives [ErrClosed]. [Conn.Ping] reports both a lost consumer and such an end.
//
// With one worker, messages are handled in order, redeliveries included. With more, that holds
// for the messages of each GroupID, and one that fails holds up only its own group. See
// [WithGroupOrder] for the order across processes. At most one message for each worker goes
// through the delays of the [RedeliveryPolicy] at a time, and others that fail wait for those.
//
// Handlers that finish during a commit share the next one. Each message's sends and
// acknowledgement still take effect together, and a worker takes no other message until they
// have. If the broker refuses a shared commit, only the message at fault fails.
//
// A commit that fails is reported as an [EventWarning]. If a target is full or unavailable,
// the message backs off, and that does not count towards
// dead-lettering. A commit that lacks a permission ends Serve with [ErrSecurity], and one
// that the backend cannot make with [ErrNotSupported]; the message stays on the broker. With
// [WithCredentialsFunc] the former is retried too, as the next credentials may be accepted, and
// Ping fails meanwhile.
//
// A message that keeps killing its process is dead-lettered too, where the broker lets Serve record
// its attempts: see docs/failures.md.
//
// A handler's context has the values of ctx.
func (c *Conn) Serve(ctx context.Context, from Destination, h TxHandler, opts ...ServeOption) error {
	var one BatchHandler
	if h != nil {
		one = func(ctx context.Context, s *Session, ms []*Message) error { return h(ctx, s, ms[0]) }
	}
	return c.serve(ctx, from, one, false, opts)
}

// ServeBatch is [Conn.Serve] with one transaction for each batch of messages: see [WithBatch].
// A batch may hold several messages of a group, and no other batch has that group meanwhile.
//
// If the handler or the commit fails, with whatever error, each message is handled again in a
// batch of its own. Only a failure there counts against it.
func (c *Conn) ServeBatch(ctx context.Context, from Destination, h BatchHandler, opts ...ServeOption) error {
	return c.serve(ctx, from, h, true, opts)
}

func (c *Conn) serve(ctx context.Context, from Destination, h BatchHandler, batches bool, opts []ServeOption) error {
	p := &pool{serveConfig: serveConfig{workers: 1, batchSize: 1}, handler: h}
	if batches {
		p.batchSize = defaultBatchSize
	}
	for _, o := range opts {
		o.applyServe(&p.serveConfig)
	}
	consumer := c.consumerConfig(p.consumer)
	source := servedSource{from, consumer.subscription, consumer.selector}
	c.noteServe(ctx, source, nil)
	var err error
	switch {
	case h == nil:
		err = errors.New("the handler is nil")
	case p.workers < 1:
		err = fmt.Errorf("a concurrency of %d is under 1", p.workers)
	case p.batched && !batches:
		err = errors.New("WithBatch needs a handler of batches (use Conn.ServeBatch)")
	case p.batchSize < 1 || p.batchWait < 0:
		err = fmt.Errorf("WithBatch(%d, %v) needs a size of at least 1, and a wait that is not negative", p.batchSize, p.batchWait)
	default:
		p.batchSize = min(p.batchSize, maxBatchSize)
		err = c.runPool(ctx, from, consumer, p)
	}
	c.noteServe(ctx, source, err)
	return opErrorOn("serve", from, err)
}

// maxBatchSize keeps the products of a batch size from overflowing.
const maxBatchSize = 1 << 20

// serveGrace is how long Serve waits, after its last commit, for the broker to take back
// what it prefetched. That then goes on in the background. The broker's answer ends the
// wait; the timeout only keeps a silent broker from holding up Serve after its context has
// ended.
const serveGrace = 2 * time.Second

// runPool runs p until ctx ends or its consumer fails.
func (c *Conn) runPool(ctx context.Context, from Destination, config consumerConfig, p *pool) error {
	s, err := c.newSession(ctx, Transacted, false)
	if err == nil {
		p.session = s
		defer p.joinProcess(ctx)()
		err = s.serve(ctx, from, config, p)
		mine := s.beginClose()
		_ = s.awaitListener(c.abortCtx)
		grace, cancel := context.WithTimeout(context.Background(), serveGrace)
		defer cancel()
		if await(grace, s.closeDone) == nil && mine && s.closeErr != nil {
			return s.closeErr
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (s *Session) serve(ctx context.Context, from Destination, config consumerConfig, p *pool) error {
	s.mu.Lock()
	p.dispatcher = newDispatcher()
	p.ready.L, p.committer.finished.L = &s.mu, &s.mu
	p.committer.targets.byKey = map[string]*refusedTarget{}
	s.pool = p
	s.mu.Unlock()
	c, err := s.newConsumer(ctx, from, config)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p.startLocked(ctx, c.state)
	_ = s.changed.waitUntil(ctx, &s.mu, func() bool { return c.checkUsableLocked() != nil })
	return c.checkUsableLocked()
}
