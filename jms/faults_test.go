package jms_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

// A rig is a mem broker behind a driver that injects faults, and that fails the
// test when jms breaks a promise of the driver contract. As mem calls sinks and
// receipts from within Grant, Settle, Commit and Send, a lock held there hangs.
type rig struct {
	t      *testing.T
	ctx    context.Context
	broker *mem.Broker
	link   *mem.Link
	conn   *jms.Conn    // through the faults
	direct *jms.Session // around them
	open   atomic.Int32 // driver connections

	keepsReturns bool // for the next connection's Info

	mu        sync.Mutex // guards the rest
	faults    map[string]fault
	consumers []*rigConsumer
	events    []jms.Event
}

// A fault stands in for a call of the driver, which it may make.
type fault func(call func() error) error

var (
	inbox   = jms.Queue("inbox")
	outbox  = jms.Queue("outbox")
	dlq     = jms.Queue("DLQ")
	errBoom = errors.New("boom")
)

// withRig runs test on a fake clock, where a deadlock or a leaked goroutine fails.
func withRig(t *testing.T, test func(*rig), opts ...jms.DialOption) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		r := &rig{t: t, ctx: ctx, broker: mem.New(), faults: map[string]fault{}}
		r.link = r.broker.NewLink()
		direct := must(jms.Connect(ctx, r.broker))
		r.direct = must(direct.NewSession(ctx, jms.AutoAck))
		r.conn = must(jms.Connect(ctx, r, append([]jms.DialOption{jms.WithEvents(r.record)}, opts...)...))
		defer func() {
			if err := r.conn.Close(ctx); errors.Is(err, context.DeadlineExceeded) {
				t.Error(err)
			}
			check(direct.Close(context.Background()))
			if n := r.open.Load(); n != 0 {
				t.Errorf("%d driver connections were not closed", n)
			}
		}()
		test(r)
	})
}

func (r *rig) record(e jms.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, e)
}

// count returns how many events of a kind have come.
func (r *rig) count(kind jms.EventKind) (n int) {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.events {
		if e.Kind == kind {
			n++
		}
	}
	return n
}

// always puts f in the place of every call of op; nil takes it away.
func (r *rig) always(op string, f fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faults[op] = f
}

func (r *rig) once(op string, f fault) {
	r.always(op, func(call func() error) error {
		r.always(op, nil)
		return f(call)
	})
}

func refuse(err error) fault { return func(func() error) error { return err } }

func slow(d time.Duration) fault {
	return func(call func() error) error {
		time.Sleep(d)
		return call()
	}
}

// loseAnswer lets the broker apply a call, and then ends the connection a moment
// after the call has failed.
func (r *rig) loseAnswer(call func() error) error {
	_ = call()
	time.AfterFunc(time.Millisecond, r.link.Cut)
	return driver.ErrConnectionLost
}

func (r *rig) do(op string, call func() error) error {
	r.mu.Lock()
	f := r.faults[op]
	r.mu.Unlock()
	if f == nil {
		return call()
	}
	return f(call)
}

// consumer returns the driver's consumer that was opened last but n, or nil.
func (r *rig) consumer(n int) *rigConsumer {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n >= len(r.consumers) {
		return nil
	}
	return r.consumers[len(r.consumers)-1-n]
}

func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, d)
	r.t.Cleanup(cancel)
	return ctx
}

func (r *rig) put(texts ...string) {
	for _, text := range texts {
		check(r.direct.Send(r.ctx, inbox, textMessage(text)))
	}
}

func (r *rig) consume(mode jms.AckMode, opts ...jms.ConsumerOption) (*jms.Session, *jms.Consumer) {
	s := must(r.conn.NewSession(r.ctx, mode))
	return s, must(s.NewConsumer(r.ctx, inbox, opts...))
}

func (r *rig) expect(c *jms.Consumer, text string) *jms.Message {
	r.t.Helper()
	m, err := c.Receive(r.within(time.Minute))
	if err != nil {
		r.t.Fatalf("waiting for %q: %v", text, err)
	}
	if textOf(m) != text {
		r.t.Fatalf("received %q, want %q", textOf(m), text)
	}
	return m
}

func (r *rig) waiting(queue jms.Destination) (texts []string) {
	for m, err := range r.direct.Browse(r.ctx, queue, "") {
		if errors.Is(err, driver.ErrMissingDestination) {
			break
		}
		texts = append(texts, textOf(must(m, err)))
	}
	return texts
}

func (r *rig) holds(queue jms.Destination, want ...string) {
	r.t.Helper()
	if got := r.waiting(queue); !slices.Equal(got, want) {
		r.t.Errorf("%v holds %q, want %q", queue, got, want)
	}
}

// is checks that err matches want, and promises no outcome that want does not.
func (r *rig) is(err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Errorf("got %v, want %v", err, want)
	}
	if errors.Is(err, jms.ErrInDoubt) && errors.Is(err, jms.ErrRolledBack) {
		r.t.Errorf("%v is both in doubt and rolled back", err)
	}
}

func textMessage(text string) *jms.Message { return &jms.Message{Body: jms.Text(text)} }
func textOf(m *jms.Message) string         { return string(must(m.Data())) }

func (r *rig) Connect(ctx context.Context, o driver.Options) (driver.Conn, error) {
	c := &rigConn{rig: r}
	err := r.do("Connect", func() (err error) {
		c.Conn, err = r.link.Connect(ctx, o)
		return err
	})
	if err != nil {
		return nil, err
	}
	if r.open.Add(1) > 1 {
		r.t.Error("Connect before the last connection was closed")
	}
	return c, nil
}

type rigConn struct {
	driver.Conn
	rig    *rig
	closed atomic.Bool
}

func (c *rigConn) Info() driver.Info {
	return driver.Info{Product: "rig", Rejects: true, KeepsReturns: c.rig.keepsReturns}
}

func (c *rigConn) Close(ctx context.Context) error {
	if c.closed.Swap(true) {
		c.rig.t.Error("Conn.Close was called twice")
	}
	c.rig.open.Add(-1)
	return c.Conn.Close(ctx)
}

func (c *rigConn) NewSession(ctx context.Context, transacted bool) (driver.Session, error) {
	s := &rigSession{
		rig: c.rig, conn: c, transacted: transacted, applying: make(chan struct{}, 1),
		held: map[driver.Tag]*rigConsumer{}, revoked: map[driver.Tag]bool{},
	}
	return s, c.rig.do("NewSession", func() (err error) {
		s.inner, err = c.Conn.NewSession(ctx, transacted)
		return err
	})
}

type rigSession struct {
	rig        *rig
	conn       *rigConn
	inner      driver.Session
	transacted bool
	applying   chan struct{} // holds a token while tags are settled or revoked

	calls, consumers atomic.Int32
	settling, closed atomic.Bool

	mu      sync.Mutex // guards the rest and the consumers' credit, and orders calls of sinks
	held    map[driver.Tag]*rigConsumer
	revoked map[driver.Tag]bool
}

// breach reports a broken promise, unless the connection has ended.
func (s *rigSession) breach(format string, args ...any) {
	if s.conn.Err() == nil {
		s.rig.t.Errorf("driver contract: "+format, args...)
	}
}

func (s *rigSession) do(op string, call func() error) error {
	s.calls.Add(1)
	defer s.calls.Add(-1)
	if s.closed.Load() {
		s.breach("%s after Session.Close", op)
	}
	return s.rig.do(op, call)
}

func (s *rigSession) Resolve(ctx context.Context, d driver.Destination) error {
	return s.do("Resolve", func() error { return s.inner.Resolve(ctx, d) })
}

// Send reports a fault of "Receipt" through the receipt, a second later.
func (s *rigSession) Send(ctx context.Context, m *driver.Message, r driver.Receipt) error {
	if err := s.do("Receipt", func() error { return nil }); err != nil {
		time.AfterFunc(time.Second, func() { r.Done(err) })
		return nil
	}
	return s.do("Send", func() error { return s.inner.Send(ctx, m, r) })
}

func (s *rigSession) Settle(ctx context.Context, o driver.Outcome, tags []driver.Tag, confirm bool) error {
	return s.spend("Settle", tags, driver.ErrConnectionLost, func() error { return s.inner.Settle(ctx, o, tags, confirm) })
}

func (s *rigSession) Commit(ctx context.Context, b driver.Batch) error {
	if !s.transacted {
		s.breach("Commit on a session that is not transacted")
	}
	return s.spend("Commit", b.Acks, driver.ErrRolledBack, func() error { return s.inner.Commit(ctx, b) })
}

func (s *rigSession) spend(op string, tags []driver.Tag, ifRevoked error, call func() error) error {
	if s.settling.Swap(true) {
		s.breach("%s overlaps a Settle or Commit", op)
	}
	defer s.settling.Store(false)
	return s.do(op, func() error {
		s.applying <- struct{}{}
		defer func() { <-s.applying }()
		if !s.checkTags(op, tags) {
			return ifRevoked
		}
		err := call()
		s.mu.Lock()
		defer s.mu.Unlock()
		for i := 0; err == nil && i < len(tags); i++ {
			delete(s.held, tags[i])
		}
		return err
	})
}

// checkTags reports whether no tag was revoked.
func (s *rigSession) checkTags(op string, tags []driver.Tag) bool {
	s.mu.Lock()
	held, revoked := maps.Clone(s.held), slices.ContainsFunc(tags, func(tag driver.Tag) bool { return s.revoked[tag] })
	s.mu.Unlock()
	last := map[*rigConsumer]driver.Tag{}
	for _, tag := range tags {
		if c := held[tag]; !revoked && (c == nil || tag <= last[c]) {
			s.breach("%s of %v: %d is spent or out of order", op, tags, tag)
		}
		last[held[tag]] = tag
	}
	return !revoked
}

func (s *rigSession) Close(ctx context.Context) error {
	if s.closed.Swap(true) || s.calls.Load() > 0 || s.consumers.Load() > 0 {
		s.breach("Session.Close twice, or with %d calls running and %d consumers open", s.calls.Load(), s.consumers.Load())
	}
	return s.inner.Close(ctx)
}

func (s *rigSession) Subscribe(ctx context.Context, src driver.Source, sink driver.Sink) (driver.Consumer, error) {
	c := &rigConsumer{session: s, sink: sink, window: max(src.Window, 1), room: src.Room}
	src.Room = nil
	err := s.do("Subscribe", func() (err error) {
		c.inner, err = s.inner.Subscribe(ctx, src, c)
		return err
	})
	if err != nil {
		return nil, err
	}
	s.consumers.Add(1)
	s.rig.mu.Lock()
	defer s.rig.mu.Unlock()
	s.rig.consumers = append(s.rig.consumers, c)
	return c, nil
}

// A rigConsumer is a consumer to jms, and a sink to mem.
type rigConsumer struct {
	session      *rigSession
	inner        driver.Consumer
	sink         driver.Sink
	window       int
	credit       int
	room         func() int
	starved      atomic.Bool // a test has seen that there is no room
	busy, closed atomic.Bool
	deliveries   atomic.Int32
}

func (c *rigConsumer) do(op string, call func() error) error {
	if c.busy.Swap(true) || c.closed.Load() {
		c.session.breach("%s overlaps another call of its consumer, or follows Close", op)
	}
	defer c.busy.Store(false)
	return c.session.do(op, call)
}

func (c *rigConsumer) Grant(n int) {
	c.session.mu.Lock()
	c.credit += n
	credit := c.credit
	c.session.mu.Unlock()
	if n < 0 || n == 0 && !c.starved.Swap(false) || credit > c.window {
		c.session.breach("Grant(%d) makes the credit %d, in a window of %d", n, credit, c.window)
	}
	_ = c.do("Grant", func() error { c.inner.Grant(n); return nil })
}

func (c *rigConsumer) cancel(op string, call func() error) error {
	err := c.do(op, call)
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	c.credit = 0
	return err
}

func (c *rigConsumer) Drain(ctx context.Context) error {
	return c.cancel("Drain", func() error { return c.inner.Drain(ctx) })
}

func (c *rigConsumer) Stop(ctx context.Context) error {
	return c.cancel("Stop", func() error { return c.inner.Stop(ctx) })
}

func (c *rigConsumer) Close(ctx context.Context) error {
	defer c.session.consumers.Add(-1)
	defer c.closed.Store(true)
	if tags := c.tags(); len(tags) > 0 {
		c.session.breach("Consumer.Close with %v unsettled", tags)
	}
	return c.cancel("Close", func() error { return c.inner.Close(ctx) })
}

func (c *rigConsumer) tags() (tags []driver.Tag) {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	for tag, owner := range c.session.held {
		if owner == c {
			tags = append(tags, tag)
		}
	}
	slices.Sort(tags)
	return tags
}

func (c *rigConsumer) Deliver(ds ...driver.Delivery) {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	for i, d := range ds {
		c.credit--
		c.deliveries.Add(1)
		c.session.held[d.Tag] = c
		own := *d.Message // as a driver that decodes each delivery has
		own.Properties, own.Body.Data = maps.Clone(own.Properties), slices.Clone(own.Body.Data)
		ds[i].Message, ds[i].Exclusive = &own, true
		ds[i].Keep, ds[i].ReturnCounted = d.Message.Type == "keep", d.Message.Type == "return counted"
		if d.Message.Type == "garbled" {
			ds[i].Err = fmt.Errorf("%w: %w", driver.ErrFormat, errBoom)
		}
	}
	c.sink.Deliver(ds...)
}

func (c *rigConsumer) Revoke(tags []driver.Tag) { c.withdraw(tags, func() { c.sink.Revoke(tags) }) }
func (c *rigConsumer) Fail(err error)           { c.withdraw(c.tags(), func() { c.sink.Fail(err) }) }

func (c *rigConsumer) withdraw(tags []driver.Tag, tell func()) {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	for _, tag := range tags {
		delete(c.session.held, tag)
		c.session.revoked[tag] = true
	}
	tell()
}

// revoke has the broker take back the consumer's n oldest deliveries.
func (c *rigConsumer) revoke(n int) {
	c.session.applying <- struct{}{}
	defer func() { <-c.session.applying }()
	tags := c.tags()
	tags = tags[:min(n, len(tags))]
	c.Revoke(tags)
	_ = c.session.inner.Settle(context.Background(), driver.Released, tags, true)
}

// end has the broker end the consumer.
func (c *rigConsumer) end() {
	c.session.applying <- struct{}{}
	defer func() { <-c.session.applying }()
	_ = c.inner.Close(context.Background())
	tags := c.tags()
	c.Fail(errBoom)
	_ = c.session.inner.Settle(context.Background(), driver.Released, tags, true)
}
