package amqp10_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/polyjms/polyjms/internal/test/brokertest"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

// brokerDeadLetters makes a queue the dead-letter address of those that fit match.
func (r *rig) brokerDeadLetters(conn *jms.Conn, match string) jms.Destination {
	r.Helper()
	dead := r.queue()
	r.subscribeDurably(conn, dead)
	r.manage(nil, "broker", "addAddressSettings", match, fmt.Sprintf(`{"deadLetterAddress":%q}`, dead.Name()))
	return dead
}

// rejectToBroker has the broker dead-letter the next message, which it returns.
func (r *rig) rejectToBroker(conn *jms.Conn, from jms.Destination, text string, opts ...jms.ConsumerOption) *jms.Message {
	r.Helper()
	s := r.Session(conn, jms.IndividualAck)
	m := r.Want(r.Consumer(s, from, append(opts, jms.WithConsumerRedelivery(jms.RedeliveryPolicy{RejectToBroker: true}))...), text)
	r.Check(m.Reject(r.Ctx, fmt.Errorf("no good")))
	r.Check(s.Close(r.Ctx))
	return m
}

func (r *rig) replayOne(conn *jms.Conn, dead jms.Destination) {
	r.Helper()
	r.awaitCounts(conn, dead, counts{1, 0, 0, 0})
	if n, err := conn.Replay(r.Ctx, dead, ""); n != 1 || err != nil {
		r.Fatalf("replayed %d: %v", n, err)
	}
}

func TestReplayOfArtemisDeadLettersReachesOneSubscription(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"topic", "selector", "pattern"} {
		t.Run(kind, func(t *testing.T) {
			r := on(t, "artemis")
			conn, operator, base := r.dial(jms.WithClientID(uniqueName())), r.dial(), uniqueName()
			topic := r.removed(jms.Topic(base + ".eu"))
			from, opts := topic, []jms.ConsumerOption{jms.WithDurable("failing.one")}
			switch kind {
			case "selector":
				opts = append(opts, jms.WithSelector("JMSPriority = 4"))
			case "pattern":
				from = jms.TopicPattern(base + ".*")
			}
			dead := r.brokerDeadLetters(operator, base+".#")
			r.subscribeDurably(conn, from, opts...)
			s := r.Session(conn, jms.AutoAck)
			other := r.Consumer(s, topic, jms.WithDurable("other"))
			r.Put(s, topic, "a")
			r.Want(other, "a")
			var id string
			for range 2 { // The second record is that of a message that was sent to one queue.
				id = r.rejectToBroker(conn, from, "a", opts...).ID()
				r.replayOne(operator, dead)
			}
			m := r.Want(r.Consumer(s, from, opts...), "a")
			if m.ID() != id || m.Redelivered() || m.Destination() != topic || strings.Contains(fmt.Sprint(m.Metadata().Fields), "ORIG") {
				t.Errorf("got %+v with %v", m, m.Metadata().Fields)
			}
			r.WantNothing(other)
			r.Check(s.Close(r.Ctx))
			r.Check(r.Session(conn, jms.AutoAck).Unsubscribe(r.Ctx, "failing.one"))
		})
	}
}

// Artemis would confirm each of these messages, and drop it.
func TestReplayLeavesWhatArtemisWouldDrop(t *testing.T) {
	t.Parallel()
	r := on(t, "artemis")
	clientID := uniqueName()
	conn, topic, durable := r.dial(jms.WithClientID(clientID)), r.topic(), jms.WithDurable("s")
	dead := r.brokerDeadLetters(conn, topic.Name())
	r.subscribeDurably(conn, topic, durable)
	r.Put(r.Session(conn, jms.AutoAck), topic, "a")
	r.rejectToBroker(conn, topic, "a", durable)
	stays := func(by *jms.Conn, target error, words string) {
		t.Helper()
		r.awaitCounts(conn, dead, counts{1, 0, 0, 0})
		letters := 0
		for letter, err := range by.ReplayEach(r.Ctx, dead, "") {
			r.Check(err)
			r.Fails(letter.Err, target, words)
			letters++
		}
		if letters != 1 {
			t.Fatalf("saw %d letters", letters)
		}
	}
	stays(at(t, brokertest.ArtemisAppURL(t)).dial(), jms.ErrSecurity, "manage")
	r.manage(nil, "queue."+clientID+".s", "disable")
	stays(conn, jms.ErrInvalidDestination, "disabled")
	r.subscribeDurably(conn, topic, durable, jms.WithSelector("region = 'eu'"))
	stays(conn, jms.ErrNotSupported, "filter")
	r.subscribeDurably(conn, r.topic(), durable)
	stays(conn, jms.ErrInvalidDestination, "now on")
	r.Check(r.Session(conn, jms.AutoAck).Unsubscribe(r.Ctx, "s"))
	stays(conn, jms.ErrInvalidDestination, "")
	r.awaitCounts(conn, dead, counts{1, 0, 0, 0})
}

func TestReplayToAQueueNeedsNoManagement(t *testing.T) {
	t.Parallel()
	r := on(t, "artemis")
	conn, queue := r.dial(), r.queue()
	dead, s := r.brokerDeadLetters(conn, queue.Name()), r.Session(conn, jms.AutoAck)
	r.Put(s, queue, "a")
	r.rejectToBroker(conn, queue, "a")
	r.awaitCounts(conn, dead, counts{1, 0, 0, 0})
	r.Check(drivertest.ErrorOf(at(t, brokertest.ArtemisAppURL(t)).dial().Replay(r.Ctx, dead, "")))
	r.only(r.Consumer(s, queue), "a")
}

// Artemis itself cannot select on the origin that the driver shows.
func TestReplaySelectsArtemisDeadLettersByOrigin(t *testing.T) {
	t.Parallel()
	r := on(t, "artemis")
	conn, queue := r.dial(), r.queue()
	dead, s := r.brokerDeadLetters(conn, queue.Name()), r.Session(conn, jms.AutoAck)
	r.Put(s, queue, "a")
	r.rejectToBroker(conn, queue, "a")
	r.awaitCounts(conn, dead, counts{1, 0, 0, 0})
	if n, err := conn.Replay(r.Ctx, dead, fmt.Sprintf("%s = '%s'", jms.PropDeadLetterOrigin, queue)); n != 1 || err != nil {
		t.Fatalf("replayed %d: %v", n, err)
	}
	r.only(r.Consumer(s, queue), "a")
}

type receipt chan error

func (r receipt) Done(err error) { r <- err }

func TestReplayForgetsRecordedAttempts(t *testing.T) {
	t.Parallel()
	onBoth(t, func(r *rig) {
		queue := r.queue()
		r.Put(r.Session(r.dial(), jms.AutoAck), queue, "a")
		s, consumer, got := r.subscribeBelow(queue)
		consumer.Grant(1)
		d, target := r.next(got), driver.Target{Destination: driver.Destination{Name: queue.Name()}}
		recorded := func() int {
			attempts, err := s.(driver.AttemptStore).LoadAttempts(r.Ctx, target.Source(), []driver.Delivery{d})
			r.Check(err)
			return attempts[0].Count
		}
		r.Check(s.(driver.AttemptStore).StoreAttempts(r.Ctx, target.Source(), d, driver.Attempts{Count: 9}))
		if recorded() != 9 {
			r.Fatal("nothing was recorded")
		}
		confirmed := make(receipt, 1)
		r.Check(s.(driver.Replayer).CheckTarget(r.Ctx, target))
		r.Check(s.(driver.Replayer).Replay(r.Ctx, target, d.Message, confirmed))
		r.Check(<-confirmed)
		if n := recorded(); n != 0 {
			r.Errorf("%d attempts are recorded still", n)
		}
	})
}

func TestReplayReportsWhatClassicDoesNotShow(t *testing.T) {
	t.Parallel()
	r := on(t, "classic")
	conn, queue, dead := r.dial(), r.queue(), r.queue()
	r.subscribeDurably(conn, queue)
	s := r.Session(conn, jms.Transacted)
	for range 410 {
		m := &jms.Message{Body: jms.Text("a"), Properties: map[string]any{jms.PropDeadLetterOrigin: queue.String()}}
		r.Check(s.Send(r.Ctx, dead, m, jms.WithDeliveryMode(jms.NonPersistent)))
	}
	r.Check(s.Commit(r.Ctx))
	for _, selector := range []string{"region = 'eu'", ""} {
		if n, err := conn.Replay(r.Ctx, dead, selector); err == nil || !strings.Contains(err.Error(), "may remain") {
			t.Errorf("with %q: replayed %d: %v", selector, n, err)
		}
	}
	r.Check(drivertest.ErrorOf(conn.Replay(r.Ctx, dead, "")))
	r.WantNothing(r.Consumer(s, dead))
}

func TestReplayOfAMessageThatFailedInTwoPlaces(t *testing.T) {
	t.Parallel()
	r := on(t, "artemis")
	conn, first, second, dead := r.dial(), r.queue(), r.queue(), r.queue()
	s := r.Session(conn, jms.IndividualAck)

	// The broker's record is the later one.
	byBroker := r.brokerDeadLetters(conn, second.Name())
	r.subscribeDurably(conn, first)
	r.Check(s.Send(r.Ctx, second, &jms.Message{Body: jms.Text("a"), Properties: map[string]any{
		jms.PropDeadLetterOrigin: first.String(), jms.PropDeadLetterCount: int32(7),
	}}))
	r.rejectToBroker(conn, second, "a")
	r.awaitCounts(conn, byBroker, counts{1, 0, 0, 0})
	r.Fails(drivertest.ErrorOf(conn.Replay(r.Ctx, byBroker, "")), jms.ErrInvalidDestination, "disagree")

	// Ours is.
	c := r.Consumer(s, byBroker, jms.WithConsumerRedelivery(jms.RedeliveryPolicy{DeadLetter: dead}))
	r.Check(r.Want(c, "a").Reject(r.Ctx, fmt.Errorf("no good")))
	r.replayOne(conn, dead)
	r.Want(c, "a")
}

func TestReplayLeavesAMovedDeadLetterThatClassicDeadLettered(t *testing.T) {
	t.Parallel()
	r := on(t, "classic")
	conn, first, second, mark := r.dial(), r.queue(), r.queue(), uniqueName()
	dead, selector := jms.Queue("ActiveMQ.DLQ"), "mark = "+jms.SelectorString(mark)
	r.subscribeDurably(conn, first)
	s := r.Session(conn, jms.IndividualAck)
	outcome := func() error {
		for {
			for letter, err := range conn.ReplayEach(r.Ctx, dead, selector) {
				r.Check(err)
				return letter.Err
			}
		}
	}
	r.Check(s.Send(r.Ctx, second, &jms.Message{Body: jms.Text("a"), Properties: map[string]any{
		jms.PropDeadLetterOrigin: first.String(), jms.PropDeadLetterCount: int32(7), "mark": mark,
	}}))
	r.rejectToBroker(conn, second, "a")
	r.Fails(outcome(), jms.ErrInvalidDestination, "disagree")

	// A later failure that polyjms records is followed, also from that queue.
	c := r.Consumer(s, dead, jms.WithSelector(selector))
	m := r.Want(c, "a")
	r.Check(errors.Join(s.Send(r.Ctx, second, m), m.Ack(r.Ctx), c.Close(r.Ctx)))
	c = r.Consumer(s, second, jms.WithConsumerRedelivery(jms.RedeliveryPolicy{DeadLetter: dead}))
	r.Check(r.Want(c, "a").Reject(r.Ctx, fmt.Errorf("no good")))
	r.Check(outcome())
	r.Want(c, "a")
}
