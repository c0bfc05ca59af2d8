package amqp10_test

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"go.uber.org/goleak"

	"github.com/polyjms/polyjms/drivers/amqp10"
	"github.com/polyjms/polyjms/internal/brokertest"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is one test's way to a real broker. Its methods fail the test on any error.
type rig struct {
	*testing.T
	ctx    context.Context
	url    string
	parsed *driver.URL
	events chan jms.Event
	admin  driver.Conn
}

func on(t *testing.T, broker string) *rig { return at(t, brokertest.URL(t, broker)) }

func at(t *testing.T, url string) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Minute)
	t.Cleanup(cancel)
	r := &rig{T: t, ctx: ctx, url: url, events: make(chan jms.Event, 1000)}
	var err error
	r.parsed, err = driver.ParseURL(url)
	r.ok(err)
	return r
}

func onBoth(t *testing.T, test func(*rig)) {
	for _, broker := range []string{"artemis", "classic"} {
		t.Run(broker, func(t *testing.T) { test(on(t, broker)) })
	}
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) is(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got the error %v, want %v", err, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func (r *rig) dial(opts ...jms.DialOption) *jms.Conn {
	r.Helper()
	report := func(e jms.Event) {
		select {
		case r.events <- e:
		default:
		}
	}
	conn, err := jms.Dial(r.ctx, r.url, append(opts, jms.WithEvents(report), jms.WithLogger(slog.New(slog.DiscardHandler)))...)
	r.ok(err)
	r.Cleanup(func() { _ = conn.Close(r.ctx) })
	return conn
}

func (r *rig) await(kind jms.EventKind) jms.Event {
	r.Helper()
	for {
		select {
		case e := <-r.events:
			if e.Kind == kind {
				return e
			}
		case <-r.ctx.Done():
			r.Fatalf("no event %q came", kind)
		}
	}
}

func (r *rig) session(conn *jms.Conn, mode jms.AckMode) *jms.Session {
	r.Helper()
	s, err := conn.NewSession(r.ctx, mode)
	r.ok(err)
	return s
}

func (r *rig) consumer(s *jms.Session, from jms.Destination, opts ...jms.ConsumerOption) *jms.Consumer {
	r.Helper()
	c, err := s.NewConsumer(r.ctx, from, opts...)
	r.ok(err)
	return c
}

func uniqueName() string { return "amqp10test." + rand.Text()[:12] }

func (r *rig) queue() jms.Destination { return r.removed(jms.Queue(uniqueName())) }
func (r *rig) topic() jms.Destination { return r.removed(jms.Topic(uniqueName())) }

// removed has d deleted when the test ends, where the broker can.
func (r *rig) removed(d jms.Destination) jms.Destination {
	admin := r.driverConn()
	r.Cleanup(func() {
		if err := admin.Delete(r.ctx, driver.Destination{Name: d.Name(), Topic: d.IsTopic()}); !errors.Is(err, driver.ErrNotSupported) && err != nil {
			r.Logf("%v is left on the broker: %v", d, err)
		}
	})
	return d
}

// driverConn is a connection below package jms.
func (r *rig) driverConn() driver.Conn {
	r.Helper()
	if r.admin == nil {
		conn, err := amqp10.Config{Hosts: r.parsed.Hosts}.Connect(r.ctx, driver.Options{
			User: r.parsed.User, Password: r.parsed.Password, Notify: func(driver.Notice) {},
		})
		r.ok(err)
		r.Cleanup(func() { _ = conn.Close(r.ctx) })
		r.admin = conn
	}
	return r.admin
}

func (r *rig) manage(result any, resource, operation string, args ...any) {
	r.Helper()
	r.ok(amqp10.Manage(r.ctx, r.driverConn(), result, resource, operation, args...))
}

func text(s string) *jms.Message { return &jms.Message{Body: jms.Text(s)} }

func (r *rig) put(s *jms.Session, to jms.Destination, texts ...string) {
	r.Helper()
	for _, body := range texts {
		r.ok(s.Send(r.ctx, to, text(body)))
	}
}

func (r *rig) receive(c *jms.Consumer) *jms.Message {
	r.Helper()
	m, err := c.Receive(r.ctx)
	r.ok(err)
	return m
}

func (r *rig) want(c *jms.Consumer, texts ...string) (last *jms.Message) {
	r.Helper()
	for _, body := range texts {
		if last = r.receive(c); last.Body != jms.Text(body) {
			r.Fatalf("received %#v, want %q", last.Body, body)
		}
	}
	return last
}

// only wants these messages, and then none.
func (r *rig) only(c *jms.Consumer, texts ...string) {
	r.Helper()
	r.want(c, texts...)
	r.is(errorOf(c.TryReceive(r.ctx)), jms.ErrNoMessage)
}

// plain opens a session of go-amqp alone, as a program that knows nothing of JMS would.
func (r *rig) plain() *amqp.Session {
	r.Helper()
	conn, err := amqp.Dial(r.ctx, r.url, nil)
	r.ok(err)
	r.Cleanup(func() { _ = conn.Close() })
	s, err := conn.NewSession(r.ctx, nil)
	r.ok(err)
	return s
}

func (r *rig) putPlain(queue jms.Destination, messages ...*amqp.Message) {
	r.Helper()
	sender, err := r.plain().NewSender(r.ctx, queue.Name(), &amqp.SenderOptions{TargetCapabilities: []string{"queue"}})
	r.ok(err)
	for _, m := range messages {
		r.ok(sender.Send(r.ctx, m, nil))
	}
}
