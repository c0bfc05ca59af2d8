package rabbitmq

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/amqpconn"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/consume"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/names"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/publish"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/settle"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/topology"
	"github.com/polyjms/polyjms/jms/driver"
)

// A driver.Tag has the number of its channel above the broker's delivery tag.
const (
	channelStep driver.Tag = 1 << 40
	tagMask                = channelStep - 1
)

// A session implements [driver.Session]. It has a receiving channel for each consumer,
// or one for all if they are committed together.
type session struct {
	conn       *conn
	transacted bool
	publisher  *publish.Publisher

	// confirmNext has the next commit confirm each send. A transaction does not say which was
	// refused, and a reply to a requester whose node has died would fail it for ever.
	confirmNext atomic.Bool

	replayed sync.Map // by queue, the result of [session.prepareReplay]

	sharedMu    sync.Mutex // guards the next three fields, and is held while the shared channel is opened
	shared      numberedChannel
	firstSource string // the first that the shared channel was wanted for
	closed      bool

	mu        sync.Mutex // guards the fields below
	channels  map[driver.Tag]*settle.Channel
	lastBase  driver.Tag
	settled   chan struct{}    // closed when the latest Settle has ended
	forbidden map[string]error // by source: see [session.Subscribe]
}

type numberedChannel struct {
	*settle.Channel
	base driver.Tag
}

func (c *conn) NewSession(_ context.Context, transacted bool) (driver.Session, error) {
	if err := c.Err(); err != nil {
		return nil, err
	}
	s := &session{
		conn: c, transacted: transacted, publisher: publish.New(c.client, c.topology),
		channels: map[driver.Tag]*settle.Channel{}, settled: make(chan struct{}), forbidden: map[string]error{},
	}
	close(s.settled)
	return s, nil
}

func (s *session) Resolve(ctx context.Context, d driver.Destination) error {
	t := s.conn.topology
	a, err := t.Locate(d)
	if err == nil && (d.Temporary || !t.Known(a, false)) {
		err = s.conn.client.Run(ctx, func() error { return t.Ensure(d, a) })
	}
	if err != nil || s.transacted {
		return err
	}
	return s.publisher.Open(ctx)
}

func (s *session) Send(ctx context.Context, m *driver.Message, r driver.Receipt) error {
	return s.publisher.Send(ctx, m, r)
}

// Subscribe asks for no message, so it may succeed for ever where the user may not read.
// The attempt that follows such a refusal therefore reports it.
func (s *session) Subscribe(ctx context.Context, src driver.Source, sink driver.Sink) (driver.Consumer, error) {
	if src.GroupOrder && consume.Selects(src) {
		return nil, fmt.Errorf("%w: RabbitMQ cannot filter a queue, and selectors hide messages from each other, so they cannot have group order; "+
			"use a queue for each kind of message, or a shared subscription with the selector", driver.ErrNotSupported)
	}
	if src.Destination.Topic && src.Subscription == "" {
		src.GroupOrder = false // its queue ends with its only consumer
	}
	key := sourceKey(src)
	s.mu.Lock()
	err := s.forbidden[key]
	delete(s.forbidden, key)
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	config := consume.Config{Client: s.conn.client, Topology: s.conn.topology, Source: src, Forbidden: func(err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.forbidden[key] = err
	}}
	discard := func(c *consume.Consumer) { _ = c.Close(ctx) } // which goes on if ctx has ended
	c, err := amqpconn.Await(ctx, s.conn.client, func() (*consume.Consumer, error) { return s.startConsumer(config) }, discard)
	if err != nil {
		return nil, err
	}
	if err := c.SetSink(sink); err != nil {
		discard(c)
		return nil, err
	}
	return c, nil
}

func sourceKey(src driver.Source) string { return src.Destination.String() + src.Subscription }

func (s *session) startConsumer(config consume.Config) (c *consume.Consumer, err error) {
	t, src := s.conn.topology, config.Source
	var ch numberedChannel
	if s.transacted {
		ch, err = s.sharedChannel(sourceKey(src))
	} else {
		ch, err = s.openChannel(topology.ReadingRole(src.Destination), sourceKey(src))
	}
	if err != nil {
		return nil, err
	}
	var leave func() error
	switch {
	case src.Destination.Topic:
		config.Queue, leave, err = t.Subscribe(src, ch.Connection())
	case consume.Selects(src):
		config.Queue, err = t.Open(src.Destination, topology.Select)
	default:
		config.Queue, err = t.Open(src.Destination, topology.Consume)
	}
	letExpire := func() {}
	if err == nil && src.GroupOrder { // The active consumer keeps the queue alive, and a keep-alive would count as a rival.
		err = t.CheckActiveLock(config.Queue)
	} else if err == nil {
		letExpire = t.KeepAlive(ch.Connection(), config.Queue)
	}
	config.Channel, config.TagBase = ch.Channel, ch.base
	config.Release = func() (err error) {
		letExpire()
		if !s.transacted {
			err = s.closeChannel(ch)
		}
		if leave != nil && err == nil {
			err = leave()
		}
		return err
	}
	if err == nil {
		c, err = consume.Start(config)
	}
	if err != nil {
		_ = config.Release()
	}
	return c, err
}

// openChannel opens a receiving channel, with a marker if the last one for that source needed one.
func (s *session) openChannel(r amqpconn.Role, source string) (numberedChannel, error) {
	timedOut := &s.conn.timedOut
	open := func() (*settle.Channel, error) {
		return settle.Open(s.conn.client, r, func() { timedOut.Store(source, true) })
	}
	ch, err := open()
	if err == nil && timedOut.CompareAndDelete(source, true) {
		if err = s.takeMarker(ch); err != nil { // Messages are consumed all the same.
			s.conn.client.Warn(fmt.Errorf("messages that wait for a retry keep meeting the broker's consumer_timeout, which counts towards a quorum queue's delivery limit; "+
				"raise that timeout, or let the driver use the queues %s: %w", names.Marker("*"), err))
			_ = ch.Close() // A refusal may have closed it already.
			ch, err = open()
		}
	}
	if err != nil {
		return numberedChannel{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastBase += channelStep
	s.channels[s.lastBase] = ch
	return numberedChannel{ch, s.lastBase}, nil
}

func (s *session) takeMarker(ch *settle.Channel) error {
	queue, remove, err := s.conn.topology.NewMarker(ch.Connection())
	if err != nil {
		return err
	}
	return ch.TakeMarker(queue, remove)
}

func (s *session) closeChannel(ch numberedChannel) error {
	s.mu.Lock()
	delete(s.channels, ch.base)
	s.mu.Unlock()
	return ch.Close()
}

// sharedChannel returns the receiving channel of a transacted session, which it
// replaces if the broker has closed it. The source is empty for a commit.
func (s *session) sharedChannel(source string) (_ numberedChannel, err error) {
	s.sharedMu.Lock()
	defer s.sharedMu.Unlock()
	if s.closed {
		return numberedChannel{}, publish.ErrClosed
	}
	s.firstSource = cmp.Or(s.firstSource, source)
	if s.shared.Channel != nil {
		if !s.shared.IsClosed() {
			return s.shared, nil
		}
		_ = s.closeChannel(s.shared)
	}
	s.shared, err = s.openChannel(amqpconn.Committing, s.firstSource)
	return s.shared, err
}

// channelTags is some of the deliveries of one channel.
type channelTags struct {
	channel *settle.Channel
	tags    []uint64
}

// byChannel sorts tags by channel. It fails if any has been revoked.
func (s *session) byChannel(tags []driver.Tag) ([]channelTags, error) {
	if err := s.conn.Err(); err != nil {
		return nil, err
	}
	var groups []channelTags
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, tag := range tags {
		ch := s.channels[tag&^tagMask]
		i := slices.IndexFunc(groups, func(g channelTags) bool { return g.channel == ch })
		if i < 0 {
			i, groups = len(groups), append(groups, channelTags{channel: ch})
		}
		groups[i].tags = append(groups[i].tags, uint64(tag&tagMask))
	}
	for _, g := range groups {
		if g.channel == nil || !g.channel.Holds(g.tags) {
			return nil, settle.ErrRevoked
		}
	}
	return groups, nil
}

func (s *session) Settle(ctx context.Context, o driver.Outcome, tags []driver.Tag, confirm bool) error {
	select { // Only the last call may be undone, so each waits for the one before.
	case <-s.lastSettlement():
	case <-ctx.Done():
		return ctx.Err()
	}
	groups, err := s.byChannel(tags)
	if err != nil {
		return driver.NotSettled(err)
	}
	var settlements []func() error
	for _, g := range groups {
		settlements = append(settlements, g.channel.QueueSettlement(o, g.tags))
	}
	done := make(chan struct{})
	var failure error
	applyAll := func() {
		defer close(done)
		for _, apply := range settlements {
			failure = cmp.Or(failure, apply())
		}
	}
	if !s.conn.client.Go(applyAll) {
		applyAll() // which fails as soon as the sockets have closed, and frees the channels
		return s.conn.Err()
	}
	s.mu.Lock()
	s.settled = done
	s.mu.Unlock()
	if !confirm {
		return nil
	}
	select {
	case <-done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if failure != nil && s.conn.Err() == nil {
		return fmt.Errorf("%w: %w", settle.ErrRevoked, failure)
	}
	return failure
}

func (s *session) lastSettlement() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.settled
}

func (s *session) Close(ctx context.Context) error {
	return s.conn.client.RunAlways(ctx, func() error {
		<-s.lastSettlement()
		s.publisher.Close()
		s.sharedMu.Lock()
		defer s.sharedMu.Unlock()
		s.closed = true
		if s.shared.Channel == nil {
			return nil
		}
		return s.closeChannel(s.shared)
	})
}
