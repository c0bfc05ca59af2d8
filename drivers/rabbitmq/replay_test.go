package rabbitmq_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/names"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

var errPoison = errors.New("poison")

func (r *rig) replay(conn *jms.Conn, dead jms.Destination, want int) {
	r.Helper()
	r.awaitReady(dead, want)
	if n, err := conn.Replay(r.Ctx, dead, ""); n != want || err != nil {
		r.Fatalf("replayed %d, %v; want %d", n, err, want)
	}
}

func (r *rig) wantLeft(conn *jms.Conn, dead jms.Destination, target error, words ...string) {
	r.Helper()
	r.awaitReady(dead, 1)
	r.Fails(drivertest.ErrorOf(conn.Replay(r.Ctx, dead, "")), target, words...)
	r.awaitReady(dead, 1)
}

func TestReplayOfWhatTheBrokerDeadLettered(t *testing.T) {
	eachType(t, func(r *rig) {
		dead := r.existing(nil)
		args := ofType(r.parsedURL().Query().Get("queueType"))
		args["x-dead-letter-exchange"], args["x-dead-letter-routing-key"] = "", dead.Name()
		q, conn := r.existing(args), r.Dial()
		r.publish("", q.Name(), amqp.Publishing{MessageId: "foreign", Expiration: "0", Body: []byte("a"), Headers: amqp.Table{"n": uint8(7)}})
		for range 2 { // expired, and then rejected
			r.replay(conn, dead, 1)
			d := r.hold(q)
			if d.MessageId != "foreign" || d.Expiration != "" || d.Redelivered || d.Headers["n"] != uint8(7) || len(d.Headers) != 1 {
				r.Errorf("got %+v", d)
			}
			r.Check(d.Reject(false))
		}
		r.awaitReady(dead, 1)
		r.remove(q)
		r.wantLeft(conn, dead, jms.ErrInvalidDestination)
		r.Fails(drivertest.ErrorOf(conn.Stats(r.Ctx, q)), jms.ErrInvalidDestination)
	})
}

func TestReplayToASubscriptionThatTheBrokerNames(t *testing.T) {
	eachManagedType(t, func(r *rig) {
		vhost, dead, topic := r.inVirtualHost(), jms.Queue("dead"), jms.Topic("prices.eu")
		r.Check(drivertest.ErrorOf(r.channel().QueueDeclare(dead.Name(), true, false, false, false, nil)))
		r.api(http.MethodPut, object{"pattern": "durable", "definition": object{"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}}, "policies", vhost, "dead")
		s := r.session(jms.IndividualAck, jms.WithClientID("shop"), jms.WithRedelivery(jms.RedeliveryPolicy{RejectToBroker: true}))
		exact := r.Consumer(s, topic, jms.WithDurable("a name that the label cannot show"))
		pattern := r.Consumer(s, jms.TopicPattern("prices.*"), jms.WithDurable("all"))
		managed, plain := r.Dial(), r.managedBy("").Dial()
		r.send(s, topic, "a", jms.WithDelay(20*time.Millisecond))

		m := r.Want(exact, "a")
		for _, conn := range []*jms.Conn{plain, managed} {
			r.Check(m.Reject(r.Ctx, errPoison))
			r.replay(conn, dead, 1)
			m = r.Want(exact, "a")
		}
		m = r.Want(pattern, "a")
		r.WantNothing(pattern)
		for range 2 { // The second time, its routing key is the queue's name.
			r.Check(m.Reject(r.Ctx, errPoison))
			r.wantLeft(plain, dead, jms.ErrNotSupported, "management=")
			r.replay(managed, dead, 1)
			if m = r.Want(pattern, "a"); m.Destination() != topic || m.Redelivered() || len(m.Properties) > 0 {
				r.Errorf("got %v with %v, redelivered: %t", m.Destination(), m.Properties, m.Redelivered())
			}
		}
		r.WantNothing(exact)

		r.Check(m.Reject(r.Ctx, errPoison))
		r.awaitReady(dead, 1)
		r.Check(pattern.Close(r.Ctx))
		r.Consumer(s, jms.TopicPattern("orders.*"), jms.WithDurable("all"))
		r.wantLeft(managed, dead, jms.ErrInvalidDestination, "another topic")
	})
}

func TestReplayVerifiesASubscriptionOverAMQP(t *testing.T) {
	eachType(t, func(r *rig) {
		dead, topic, name := r.existing(nil), jms.Topic(unique()), unique()
		conn := r.Dial(jms.WithRedelivery(jms.RedeliveryPolicy{DeadLetter: dead}))
		s := r.Session(conn, jms.IndividualAck)
		c := r.Consumer(s, topic, jms.WithShared(name), jms.WithSelector("n IS NULL"))
		r.Put(s, topic, "a")
		r.Check(r.Want(c, "a").Reject(r.Ctx, errPoison))
		r.replay(conn, dead, 1)
		r.Check(r.Want(c, "a").Reject(r.Ctx, errPoison))

		r.Check(c.Close(r.Ctx)) // A quorum queue remains, and its next member would empty it.
		r.wantLeft(conn, dead, jms.ErrInvalidDestination)
		c = r.Consumer(s, jms.Topic(unique()), jms.WithShared(name), jms.WithSelector("n IS NULL"))
		r.wantLeft(conn, dead, jms.ErrNotSupported, "another topic")
		r.WantNothing(c)
	})
}

func TestReplayForgetsRecordedAttempts(t *testing.T) {
	r := newRig(t)
	dead := r.existing(nil)
	q := r.existing(amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead.Name()})
	log, conn := r.attemptLog(q), r.Dial()
	r.publish("", q.Name(), amqp.Publishing{MessageId: "ID:1", ContentType: "text/plain", Body: []byte("a")})
	r.Check(r.hold(q).Reject(false))
	r.replay(conn, dead, 1)
	if _, err := r.channel().QueueDeclarePassive(log.Name(), false, false, false, false, nil); err == nil {
		r.Error("the replay created a log")
	}

	store, _ := r.attemptStore()
	ds := []driver.Delivery{{Message: &driver.Message{ID: "ID:1", Body: driver.Body{Kind: driver.TextBody, Text: "a"}}}}
	r.Check(store.StoreAttempts(r.Ctx, sourceOf(q), ds[0], driver.Attempts{Count: 5}))
	r.wantAttempts(store, sourceOf(q), ds, []driver.Attempts{{Count: 5}})
	r.Check(r.hold(q).Reject(false))
	r.replay(conn, dead, 1)
	r.wantAttempts(store, sourceOf(q), ds, []driver.Attempts{{}})
}

func TestADeadLetterCannotNameTheDriversOwnQueues(t *testing.T) {
	r := newRig(t)
	conn, own := r.Dial(once), r.attemptLog(jms.Queue(unique()))
	r.Check(drivertest.ErrorOf(r.channel().QueueDeclare(own.Name(), true, false, false, false, nil)))
	for _, queue := range []string{own.Name(), names.Prefix + "durable." + strings.Repeat("x.", 200), "amq.rabbitmq.reply-to.x"} {
		dead := r.existing(nil)
		r.publish("", dead.Name(), amqp.Publishing{Headers: amqp.Table{"polyjms-escaped": amqp.Table{
			"x-death": `string:[{"queue":"` + queue + `","exchange":"amq.topic","routing-keys":["key"]}]`,
		}}})
		r.wantLeft(conn, dead, jms.ErrInvalidDestination)
	}
	r.awaitReady(own, 0)
}

func TestReplayLeavesAMovedDeadLetterThatDiedAgain(t *testing.T) {
	r := newRig(t)
	first, dead := r.existing(nil), r.existing(nil)
	second := r.existing(amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead.Name()})
	r.publish("", second.Name(), amqp.Publishing{Expiration: "0", Headers: amqp.Table{
		jms.PropDeadLetterOrigin: first.String(), jms.PropDeadLetterCount: int32(1),
	}})
	r.wantLeft(r.Dial(), dead, jms.ErrInvalidDestination, "disagree")
}

func TestReplayFollowsNoStaleOrigin(t *testing.T) {
	r := newRig(t)
	conn := r.Dial(jms.WithEvents(func(jms.Event) {}))
	s := r.Session(conn, jms.IndividualAck)
	take := func(from jms.Destination, policy jms.RedeliveryPolicy, f func(*jms.Message) error) {
		c := r.Consumer(s, from, jms.WithConsumerRedelivery(policy))
		r.Check(f(r.Want(c, "a")))
		r.Check(c.Close(r.Ctx))
	}
	reject := func(m *jms.Message) error { return m.Reject(r.Ctx, errPoison) }
	move := func(from, to jms.Destination) {
		take(from, jms.RedeliveryPolicy{}, func(m *jms.Message) error { return errors.Join(s.Send(r.Ctx, to, m), m.Ack(r.Ctx)) })
	}
	byBroker, dead := jms.RedeliveryPolicy{RejectToBroker: true}, r.existing(nil)
	route := amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead.Name()}
	first, second := r.existing(route), r.existing(route)
	start := func() (last jms.Destination) {
		r.Put(s, first, "a")
		return r.existing(nil)
	}

	// The broker's record is the later one, and has been moved since.
	last := start()
	take(first, jms.RedeliveryPolicy{DeadLetter: second}, reject)
	take(second, byBroker, reject)
	move(dead, last)
	r.wantLeft(conn, last, jms.ErrInvalidDestination, "disagree")

	// Both are the broker's.
	last = start()
	take(first, byBroker, reject)
	move(dead, second)
	take(second, byBroker, reject)
	move(dead, last)
	r.replay(conn, last, 1)
	r.awaitReady(second, 1)

	// Ours is the later one, and the letter keeps the broker's.
	take(second, byBroker, reject)
	move(dead, first)
	var record any
	take(first, jms.RedeliveryPolicy{DeadLetter: last}, func(m *jms.Message) error { record = m.Properties["x-death"]; return reject(m) })
	for m, err := range s.Browse(r.Ctx, last, "") {
		if r.Check(err); record == nil || m.Properties["x-death"] != record {
			t.Errorf("the message had the x-death %v, and its dead letter has %v", record, m.Properties["x-death"])
		}
	}
	r.replay(conn, last, 1)
	r.awaitReady(first, 1)

	// The broker has replaced the record that ours followed.
	take(first, byBroker, reject)
	move(dead, first)
	take(first, jms.RedeliveryPolicy{DeadLetter: second}, reject)
	take(second, byBroker, reject)
	r.wantLeft(conn, dead, jms.ErrInvalidDestination, "disagree")

	// It was parked with no count, and nothing tells which is.
	r.Check(s.Send(r.Ctx, last, &jms.Message{Properties: map[string]any{
		jms.PropDeadLetterOrigin: first.String(), jms.PropDeadLetterReason: "jms: send: too large", "x-death": `[{"queue":"` + second.Name() + `"}]`,
	}}))
	r.wantLeft(conn, last, jms.ErrInvalidDestination, "disagree")
}
