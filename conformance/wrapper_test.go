package conformance_test

import (
	"context"
	"iter"
	"regexp"
	"testing"
	"testing/synctest"

	"github.com/polyjms/polyjms/conformance"
	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms/driver"
)

// A twist changes how mem behaves, at the driver interfaces. Each hook is optional.
type twist struct {
	declared []driver.Difference

	// These change what passes through.
	options  func(o *driver.Options)
	outgoing func(m *driver.Message) // a copy, in a send or a commit
	incoming func(d *driver.Delivery)
	source   func(src *driver.Source)

	// These replace a call.
	send        func(ctx context.Context, s driver.Session, m *driver.Message, r driver.Receipt) error
	settle      func(ctx context.Context, s driver.Session, o driver.Outcome, tags []driver.Tag) error
	commit      func(ctx context.Context, s driver.Session, b driver.Batch) error
	subscribe   func(ctx context.Context, s driver.Session, src driver.Source, sink driver.Sink) (driver.Consumer, error)
	unsubscribe func(ctx context.Context, c driver.Conn, name string) error
	remove      func(ctx context.Context, c driver.Conn, d driver.Destination) error
}

// on makes a backend of the broker, as w changes it.
func (w twist) on(broker *mem.Broker) conformance.Backend {
	return conformance.Backend{
		Connector: twistedLink{broker.NewLink(), &w},
		NewLink:   func() conformance.Link { return twistedLink{broker.NewLink(), &w} },
		Restart: func(context.Context) error {
			broker.Restart()
			return nil
		},
	}
}

// runRows runs the rows that match, on a clock that jumps ahead whenever
// everything is blocked. So a case that waits in vain costs no time.
func runRows(t *testing.T, pattern string, backend func(*mem.Broker) conformance.Backend) (report *conformance.Report) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		report = conformance.Run(t.Context(), backend(mem.New()), conformance.Options{Filter: regexp.MustCompile(pattern)})
	})
	return report
}

func runRow(t *testing.T, id string, backend func(*mem.Broker) conformance.Backend) conformance.Result {
	t.Helper()
	results := runRows(t, "^"+regexp.QuoteMeta(id)+"$", backend).Results
	if len(results) != 1 {
		t.Fatalf("%d results for %s", len(results), id)
	}
	return results[0]
}

type twistedLink struct {
	*mem.Link
	w *twist
}

func (l twistedLink) Connect(ctx context.Context, o driver.Options) (driver.Conn, error) {
	if l.w.options != nil {
		l.w.options(&o)
	}
	conn, err := l.Link.Connect(ctx, o)
	if err != nil {
		return nil, err
	}
	return twistedConn{conn, l.w}, nil
}

type twistedConn struct {
	driver.Conn
	w *twist
}

func (c twistedConn) Info() driver.Info {
	info := c.Conn.Info()
	info.Differences = c.w.declared
	return info
}

func (c twistedConn) NewSession(ctx context.Context, transacted bool) (driver.Session, error) {
	s, err := c.Conn.NewSession(ctx, transacted)
	return twistedSession{s, c.w}, err
}

func (c twistedConn) Browse(ctx context.Context, src driver.Source) iter.Seq2[driver.Delivery, error] {
	if c.w.source != nil {
		c.w.source(&src)
	}
	return c.Conn.Browse(ctx, src)
}

func (c twistedConn) Unsubscribe(ctx context.Context, name string) error {
	if c.w.unsubscribe != nil {
		return c.w.unsubscribe(ctx, c.Conn, name)
	}
	return c.Conn.Unsubscribe(ctx, name)
}

func (c twistedConn) Delete(ctx context.Context, d driver.Destination) error {
	if c.w.remove != nil {
		return c.w.remove(ctx, c.Conn, d)
	}
	return c.Conn.Delete(ctx, d)
}

type twistedSession struct {
	driver.Session
	w *twist
}

func (s twistedSession) rewrite(m *driver.Message) *driver.Message {
	changed := *m
	if s.w.outgoing != nil {
		s.w.outgoing(&changed)
	}
	return &changed
}

func (s twistedSession) Send(ctx context.Context, m *driver.Message, r driver.Receipt) error {
	if s.w.send != nil {
		return s.w.send(ctx, s.Session, s.rewrite(m), r)
	}
	return s.Session.Send(ctx, s.rewrite(m), r)
}

func (s twistedSession) Settle(ctx context.Context, o driver.Outcome, tags []driver.Tag, confirm bool) error {
	if s.w.settle != nil {
		return s.w.settle(ctx, s.Session, o, tags)
	}
	return s.Session.Settle(ctx, o, tags, confirm)
}

func (s twistedSession) Commit(ctx context.Context, b driver.Batch) error {
	sends := b.Sends
	b.Sends = nil
	for _, m := range sends {
		b.Sends = append(b.Sends, s.rewrite(m))
	}
	if s.w.commit != nil {
		return s.w.commit(ctx, s.Session, b)
	}
	return s.Session.Commit(ctx, b)
}

func (s twistedSession) Subscribe(ctx context.Context, src driver.Source, sink driver.Sink) (driver.Consumer, error) {
	if s.w.source != nil {
		s.w.source(&src)
	}
	if s.w.incoming != nil {
		sink = twistedSink{sink, s.w}
	}
	if s.w.subscribe != nil {
		return s.w.subscribe(ctx, s.Session, src, sink)
	}
	return s.Session.Subscribe(ctx, src, sink)
}

type twistedSink struct {
	driver.Sink
	w *twist
}

func (s twistedSink) Deliver(d driver.Delivery) {
	changed := *d.Message
	d.Message = &changed
	s.w.incoming(&d)
	s.Sink.Deliver(d)
}

// unheard is a receipt that nobody waits for.
type unheard struct{}

func (unheard) Done(error) {}
