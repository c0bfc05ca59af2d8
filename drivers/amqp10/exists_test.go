package amqp10_test

import (
	"strings"
	"testing"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
	"github.com/polyjms/polyjms/internal/test/brokertest"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

func (r *rig) browse(s *jms.Session, queue jms.Destination) (count int, err error) {
	for _, err := range s.Browse(r.Ctx, queue, "") {
		if err != nil {
			return count, err
		}
		count++
	}
	return count, nil
}

func TestBrowseCreatesNothing(t *testing.T) {
	test := func(r, user *rig) {
		queue, conn := r.queue(), user.dial()
		s := r.Session(conn, jms.AutoAck)
		for range 2 { // The second would find what the first had made.
			r.Fails(drivertest.ErrorOf(r.browse(s, queue)), jms.ErrInvalidDestination, "does not exist")
		}
		if conn.Info().Product == "ActiveMQ Artemis" && r.exists(queue.Name()) {
			r.Error("the address was created")
		}
		r.Check(drivertest.ErrorOf(s.NewProducer(r.Ctx, queue)))
		for want := range 2 {
			if count, err := r.browse(s, queue); count != want || err != nil {
				r.Errorf("got %d messages and %v, want %d", count, err, want)
			}
			r.Put(s, queue, "a")
		}
	}
	onBoth(t, func(r *rig) { test(r, r) })
	t.Run("without manage", func(t *testing.T) { test(on(t, "artemis"), at(t, brokertest.ArtemisAppURL(t))) })
}

func TestNoCreate(t *testing.T) {
	onBoth(t, func(r *rig) {
		creator := r.Session(r.dial(), jms.AutoAck)
		r.URL = drivertest.With(r.URL, "create=false")
		conn := r.dial(jms.WithClientID(uniqueName()))
		s, tx := r.Session(conn, jms.AutoAck), r.Session(conn, jms.Transacted)
		queue := r.queue()
		for _, d := range []jms.Destination{queue, r.removed(jms.Topic(queue.Name())), r.topic()} {
			r.Fails(s.Send(r.Ctx, d, drivertest.Text("a")), driver.ErrMissingDestination)
			r.Fails(drivertest.ErrorOf(s.NewConsumer(r.Ctx, d)), driver.ErrMissingDestination)
			err := tx.Send(r.Ctx, d, drivertest.Text("a"))
			if err == nil {
				err = tx.Commit(r.Ctx)
			}
			r.Fails(err, driver.ErrMissingDestination)

			r.Check(drivertest.ErrorOf(creator.NewProducer(r.Ctx, d)))
			c := r.Consumer(s, d)
			r.Put(s, d, "b")
			r.only(c, "b")
		}
		temporary, err := conn.NewTemporaryQueue(r.Ctx)
		r.Check(err)
		r.Put(s, temporary, "c")
		r.only(r.Consumer(s, temporary), "c")
	})
}

func TestNoCreateWithoutManage(t *testing.T) {
	r := on(t, "artemis")
	queue, topic := r.queue(), r.topic()
	user := at(t, drivertest.With(brokertest.ArtemisAppURL(t), "create=false"))
	s := r.Session(user.dial(), jms.AutoAck)
	r.Fails(s.Send(r.Ctx, queue, drivertest.Text("a")), driver.ErrMissingDestination)
	r.Fails(s.Send(r.Ctx, topic, drivertest.Text("a")), jms.ErrNotSupported, "manage", "createAddress")
	if r.exists(queue.Name()) || r.exists(topic.Name()) {
		t.Error("an address was created")
	}
	r.Put(r.Session(r.dial(), jms.AutoAck), queue, "a")
	r.Put(s, queue, "b")
	r.only(r.Consumer(s, queue), "a", "b")
}

func TestBrowseFindsAQueueOfAnotherName(t *testing.T) {
	r := on(t, "artemis")
	address, s := r.queue(), r.Session(r.dial(), jms.AutoAck)
	qualified := r.removed(jms.Queue(address.Name() + "::" + uniqueName()))
	r.createQueue(qualified)
	r.Put(s, address, "a")
	for _, queue := range []jms.Destination{address, qualified} {
		if count, err := r.browse(s, queue); count != 1 || err != nil {
			t.Errorf("%v gave %d messages and %v", queue, count, err)
		}
	}
}

// A consumer that came and went would have this queue deleted with its messages, or move its groups.
func TestLookingIsNoConsumer(t *testing.T) {
	r := on(t, "artemis")
	queue := r.queue()
	r.Put(r.Session(r.dial(), jms.AutoAck), queue, "a")
	r.URL = drivertest.With(r.URL, "create=false")
	s := r.Session(r.dial(), jms.AutoAck)
	about := jms.WithSelector("_AMQ_NotifType = 'CONSUMER_CREATED' AND _AMQ_Address = " + jms.SelectorString(queue.Name()))
	consumers := r.Consumer(s, jms.Topic("activemq.notifications"), about)
	r.Put(s, queue, "b")
	r.only(consumers)
	r.Consumer(s, queue)
	r.Receive(consumers)
}

func TestClassicWithoutAdvisories(t *testing.T) {
	r := on(t, "classic")
	n := network{edit: func(f *wire.Frame) { // The link that waits for them hears nothing.
		const source, address, capabilities = 5, 0, 10
		terminus := wire.AsComposite(f.Body.At(source))
		if f.Body.Code == wire.Attach && strings.Contains(wire.Field[string](terminus, address), "ActiveMQ.Advisory.") {
			terminus.Set(address, "topic://amqp10test.silent")
			terminus.Set(capabilities, nil)
			f.Body.Set(source, terminus)
		}
	}}
	missing, present, plain := r.queue(), r.queue(), r.Session(r.dial(), jms.AutoAck)
	r.Put(plain, present, "a")
	r.URL = drivertest.With(r.URL, "create=false")
	s := r.Session(r.dial(n.option()), jms.AutoAck)
	r.Fails(s.Send(r.Ctx, missing, drivertest.Text("a")), jms.ErrNotSupported, "advisorySupport")
	for want, queue := range []jms.Destination{missing, present} {
		if count, err := r.browse(s, queue); count != want || err != nil {
			t.Errorf("got %d messages and %v, want %d", count, err, want)
		}
		r.Await(r.events, jms.EventWarning)
	}
	r.Fails(drivertest.ErrorOf(r.browse(plain, missing)), driver.ErrMissingDestination)
}
