package amqp10_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"go.uber.org/goleak"

	"github.com/polyjms/polyjms/drivers/amqp10"
	"github.com/polyjms/polyjms/internal/test/brokertest"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is one test's way to a real broker. Its methods fail the test on any error.
type rig struct {
	drivertest.Rig
	test   *testing.T
	parsed *driver.URL
	events drivertest.Events
	admin  driver.Conn
	warned chan error // the warnings of admin
}

func on(t *testing.T, broker string) *rig { return at(t, brokertest.URL(t, broker)) }

func at(t *testing.T, url string) *rig {
	r := &rig{test: t, Rig: drivertest.New(t, url, 4*time.Minute), events: drivertest.NewEvents(), warned: make(chan error, 1)}
	var err error
	r.parsed, err = driver.ParseURL(url)
	r.Check(err)
	return r
}

func onBoth(t *testing.T, test func(*rig)) {
	for _, broker := range []string{"artemis", "classic"} {
		t.Run(broker, func(t *testing.T) { test(on(t, broker)) })
	}
}

func (r *rig) dial(opts ...jms.DialOption) *jms.Conn {
	r.Helper()
	return r.Dial(append(opts, r.events.Option())...)
}

func uniqueName() string { return "amqp10test." + rand.Text()[:12] }

func (r *rig) queue() jms.Destination { return r.removed(jms.Queue(uniqueName())) }
func (r *rig) topic() jms.Destination { return r.removed(jms.Topic(uniqueName())) }

// removed has d deleted when the test ends, where the broker can.
func (r *rig) removed(d jms.Destination) jms.Destination {
	admin := r.driverConn()
	r.Cleanup(func() {
		if err := admin.Delete(r.Ctx, driver.Destination{Name: d.Name(), Topic: d.IsTopic()}); !errors.Is(err, driver.ErrNotSupported) && err != nil {
			r.Logf("%v is left on the broker: %v", d, err)
		}
	})
	return d
}

// driverConn is a connection below package jms.
func (r *rig) driverConn() driver.Conn {
	r.Helper()
	if r.admin == nil {
		conn, err := amqp10.Config{Hosts: r.parsed.Hosts}.Connect(r.Ctx, driver.Options{
			User: r.parsed.User, Password: r.parsed.Password,
			Notify: func(n driver.Notice) {
				select {
				case r.warned <- n.Reason:
				default:
				}
			},
		})
		r.Check(err)
		r.Cleanup(func() { _ = conn.Close(r.Ctx) })
		r.admin = conn
	}
	return r.admin
}

func (r *rig) manage(result any, resource, operation string, args ...any) {
	r.Helper()
	r.Check(amqp10.Manage(r.Ctx, r.driverConn(), result, resource, operation, args...))
}

// createQueue creates a queue on Artemis as an operator does.
func (r *rig) createQueue(q jms.Destination) {
	r.Helper()
	r.manage(nil, "broker", "createQueue", fmt.Sprintf(`{"name":%q,"routing-type":"ANYCAST"}`, q.Name()))
}

// only wants these messages, and then none.
func (r *rig) only(c *jms.Consumer, texts ...string) {
	r.Helper()
	r.Want(c, texts...)
	r.WantNothing(c)
}

// plain opens a session of go-amqp alone, as a program that knows nothing of JMS would.
func (r *rig) plain() *amqp.Session {
	r.Helper()
	conn, err := amqp.Dial(r.Ctx, r.URL, nil)
	r.Check(err)
	r.Cleanup(func() { _ = conn.Close() })
	s, err := conn.NewSession(r.Ctx, nil)
	r.Check(err)
	return s
}

func (r *rig) putPlain(queue jms.Destination, messages ...*amqp.Message) {
	r.Helper()
	sender, err := r.plain().NewSender(r.Ctx, queue.Name(), &amqp.SenderOptions{TargetCapabilities: []string{"queue"}})
	r.Check(err)
	for _, m := range messages {
		r.Check(sender.Send(r.Ctx, m, nil))
	}
}

// A sink passes deliveries on to a test.
type sink chan driver.Delivery

func (s sink) Deliver(ds ...driver.Delivery) {
	for _, d := range ds {
		s <- d
	}
}

func (sink) Revoke([]driver.Tag) {}
func (sink) Fail(error)          {}

// subscribeBelow opens a consumer below package jms, for at most 100 deliveries.
func (r *rig) subscribeBelow(d jms.Destination) (driver.Session, driver.Consumer, sink) {
	r.Helper()
	s, err := r.driverConn().NewSession(r.Ctx, false)
	r.Check(err)
	got := make(sink, 100)
	c, err := s.Subscribe(r.Ctx, driver.Source{Destination: driver.Destination{Name: d.Name(), Topic: d.IsTopic()}}, got)
	r.Check(err)
	return s, c, got
}

func (r *rig) next(from sink) (d driver.Delivery) {
	r.Helper()
	select {
	case d = <-from:
	case <-r.Ctx.Done():
		r.Fatal("no delivery came")
	}
	return d
}
