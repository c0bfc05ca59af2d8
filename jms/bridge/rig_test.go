package bridge_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/bridge"
	"github.com/polyjms/polyjms/jms/driver"
)

var (
	orders = jms.Queue("orders")
	prices = jms.Topic("prices")
	parked = jms.Queue("bridge.parked")
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A client is an application on one broker.
type client struct {
	t       testing.TB
	ctx     context.Context
	conn    *jms.Conn
	session *jms.Session
}

func newClient(ctx context.Context, t testing.TB, conn *jms.Conn) *client {
	t.Helper()
	session, err := conn.NewSession(ctx, jms.AutoAck)
	check(t, err)
	return &client{t, ctx, conn, session}
}

func (c *client) send(to jms.Destination, m *jms.Message, opts ...jms.SendOption) *jms.Message {
	c.t.Helper()
	check(c.t, c.session.Send(c.ctx, to, m, opts...))
	return m
}

func (c *client) put(to jms.Destination, texts ...string) {
	c.t.Helper()
	for _, s := range texts {
		c.send(to, text(s))
	}
}

func (c *client) consume(from jms.Destination, opts ...jms.ConsumerOption) *jms.Consumer {
	c.t.Helper()
	consumer, err := c.session.NewConsumer(c.ctx, from, opts...)
	check(c.t, err)
	return consumer
}

func (c *client) receive(from *jms.Consumer) *jms.Message {
	c.t.Helper()
	m, err := from.Receive(c.ctx)
	check(c.t, err)
	return m
}

func (c *client) temporary() jms.Destination {
	c.t.Helper()
	d, err := c.conn.NewTemporaryQueue(c.ctx)
	check(c.t, err)
	return d
}

// drain takes all that waits for a consumer, and closes it.
func (c *client) drain(from *jms.Consumer) (all []*jms.Message) {
	c.t.Helper()
	for {
		m, err := from.TryReceive(c.ctx)
		if errors.Is(err, jms.ErrNoMessage) {
			check(c.t, from.Close(c.ctx))
			return all
		}
		check(c.t, err)
		all = append(all, m)
	}
}

// has empties a queue, and checks the texts of its messages.
func (c *client) has(queue jms.Destination, want ...string) []*jms.Message {
	c.t.Helper()
	return c.gets(c.consume(queue), want...)
}

func (c *client) gets(from *jms.Consumer, want ...string) []*jms.Message {
	c.t.Helper()
	all := c.drain(from)
	if got := texts(all); !slices.Equal(got, want) {
		c.t.Fatalf("%s has %.20q, want %.20q", from.Destination(), got, want)
	}
	return all
}

func text(s string) *jms.Message { return &jms.Message{Body: jms.Text(s)} }

func texts(list []*jms.Message) (all []string) {
	for _, m := range list {
		s, _ := m.Body.(jms.Text)
		all = append(all, string(s))
	}
	return all
}

func numbers(n int) (all []string) {
	for i := range n {
		all = append(all, strconv.Itoa(i))
	}
	return all
}

// An end is an in-process broker, an application on it, and the bridge's way to it.
type end struct {
	*client
	broker *mem.Broker
	link   *mem.Link
	info   driver.Info
	acks   chan struct{} // if set, the bridge's settlements wait until it is closed

	mu     sync.Mutex                  // guards refuse
	refuse func(*driver.Message) error // has the first word on the bridge's sends
}

func (e *end) setRefuse(f func(*driver.Message) error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.refuse = f
}

func (e *end) Connect(ctx context.Context, o driver.Options) (driver.Conn, error) {
	conn, err := e.link.Connect(ctx, o)
	if err != nil {
		return nil, err
	}
	return faultyConn{conn, e}, nil
}

type faultyConn struct {
	driver.Conn
	end *end
}

func (c faultyConn) Info() driver.Info { return c.end.info }

func (c faultyConn) NewSession(ctx context.Context, transacted bool) (driver.Session, error) {
	s, err := c.Conn.NewSession(ctx, transacted)
	if err != nil {
		return nil, err
	}
	return faultySession{s, c.end}, nil
}

type faultySession struct {
	driver.Session
	end *end
}

// Send refuses as a broker does, a little later, when further sends have left.
func (s faultySession) Send(ctx context.Context, m *driver.Message, r driver.Receipt) error {
	var err error
	s.end.mu.Lock()
	if s.end.refuse != nil {
		err = s.end.refuse(m)
	}
	s.end.mu.Unlock()
	if err == nil {
		return s.Session.Send(ctx, m, r)
	}
	time.AfterFunc(time.Millisecond, func() { r.Done(err) })
	return nil
}

func (s faultySession) Settle(ctx context.Context, o driver.Outcome, tags []driver.Tag, confirm bool) error {
	if s.end.acks != nil {
		<-s.end.acks
	}
	return s.Session.Settle(ctx, o, tags, confirm)
}

// A rig is two brokers on a fake clock, where a deadlock or a leaked goroutine fails.
type rig struct {
	*testing.T
	ctx      context.Context
	src, dst *end
	clientID string
	conns    []*jms.Conn

	mu       sync.Mutex // guards warnings
	warnings []error
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 48*time.Hour)
		defer cancel()
		r := &rig{T: t, ctx: ctx}
		defer func() {
			cancel()
			synctest.Wait()
			for _, conn := range r.conns {
				_ = conn.Close(t.Context())
			}
		}()
		r.src, r.dst = r.newEnd(), r.newEnd()
		test(r)
	})
}

func (r *rig) newEnd() *end {
	broker := mem.New()
	return &end{client: newClient(r.ctx, r.T, r.connect(broker)), broker: broker, link: broker.NewLink()}
}

func (r *rig) connect(c driver.Connector, opts ...jms.DialOption) *jms.Conn {
	r.Helper()
	conn, err := jms.Connect(r.ctx, c, append(opts, jms.WithEvents(func(jms.Event) {}))...)
	check(r, err)
	r.conns = append(r.conns, conn)
	return conn
}

// A run is a bridge with connections of its own.
type run struct {
	*bridge.Bridge
	source, target *jms.Conn
	cancel         context.CancelFunc
	result         chan error
}

func (r *rig) build(c bridge.Config) *run {
	r.Helper()
	var opts []jms.DialOption
	if r.clientID != "" {
		opts = append(opts, jms.WithClientID(r.clientID))
	}
	c.Warn = func(err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.warnings = append(r.warnings, err)
	}
	b := &run{source: r.connect(r.src, opts...), target: r.connect(r.dst, opts...), result: make(chan error, 1)}
	var err error
	b.Bridge, err = bridge.New(b.source, b.target, c)
	check(r, err)
	return b
}

func (r *rig) start(c bridge.Config) *run {
	r.Helper()
	b := r.build(c)
	var ctx context.Context
	ctx, b.cancel = context.WithCancel(r.ctx)
	go func() { b.result <- b.Run(ctx) }()
	select {
	case <-b.Ready():
	case err := <-b.result:
		r.Fatal("the bridge did not start:", err)
	}
	return b
}

func (r *rig) stop(b *run) error {
	b.cancel()
	return errors.Join(<-b.result, b.source.Close(r.ctx), b.target.Close(r.ctx))
}

func (r *rig) drain(c bridge.Config) (*run, []string) {
	r.Helper()
	b := r.build(c)
	unseen, err := b.Drain(r.ctx)
	check(r, err)
	return b, unseen
}

func routes(list ...bridge.Route) bridge.Config { return bridge.Config{Routes: list} }

// pass lets the fake clock run on.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
