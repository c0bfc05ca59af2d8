package main

import (
	"crypto/rand"
	"errors"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/polyjms/polyjms/drivers/kafka"
	"github.com/polyjms/polyjms/internal/test/brokertest"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

// shareKafkaQueues has the release receive from queues that the present code has used, as
// during a rolling upgrade.
func shareKafkaQueues(t *testing.T, program string) {
	for name, c := range map[string]struct {
		destinations, group string
		attempts            driver.Attempts
		shared, refused     bool
	}{
		"managed":               {destinations: "auto"},
		"managed with attempts": {destinations: "auto", attempts: driver.Attempts{Count: 1}},
		"managed with an index": {destinations: "auto", shared: true},
		"managed with groups":   {destinations: "auto", group: "a", refused: true},
		"native with groups":    {destinations: "native", group: "a"},
		"native with attempts":  {destinations: "native", attempts: driver.Attempts{Count: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			r := drivertest.New(t, drivertest.With(brokertest.URL(t, "kafka"), "destinations="+c.destinations), 3*time.Minute)
			prefix, conn := "release"+rand.Text()[:8]+"-", r.Dial()
			q, s := jms.Queue(prefix+"shared"), r.Session(conn, jms.AutoAck)
			var peers []*jms.Consumer
			for c.shared && len(peers) < 2 { // The second sees that it is not alone.
				peers = append(peers, r.Consumer(r.Session(r.Dial(), jms.AutoAck), q, jms.WithPrefetch(0)))
				r.Put(s, q, "earlier")
				r.Want(peers[len(peers)-1], "earlier")
			}
			r.Check(s.Send(r.Ctx, q, &jms.Message{GroupID: c.group, Body: jms.Text("kept")}))
			attemptAndRelease(r, q, c.attempts)

			out, err := exec.CommandContext(r.Ctx, program, r.URL, prefix, "receive").CombinedOutput()
			switch text := string(out); {
			case !c.refused && (err != nil || text != "kept\n"):
				t.Errorf("the release gave %v: %s", err, out)
			case c.refused && (!strings.Contains(text, jms.ErrNotSupported.Error()) || !strings.Contains(text, "this release reads version 1")):
				t.Errorf("the release did not refuse the queue: %v: %s", err, out)
			case c.refused:
				if m := r.Receive(r.Consumer(s, q)); m.Body != jms.Text("kept") {
					t.Errorf("received %v", m.Body)
				}
			}
			for _, peer := range peers {
				r.WantNothing(peer)
				r.Check(peer.Close(r.Ctx))
			}
			r.Check(s.Close(r.Ctx))
			r.Check(conn.DeleteDestination(r.Ctx, q))
		})
	}
}

// replayPastTheRelease replays to one subscription while the release consumes another. The
// release cannot tell whose the record is, and must dead-letter it rather than deliver it.
func replayPastTheRelease(t *testing.T, program string) {
	r, prefix := drivertest.New(t, brokertest.URL(t, "kafka"), 3*time.Minute), "release"+rand.Text()[:8]+"-"
	topic, dead, conn := jms.Topic(prefix+"topic"), jms.Queue(prefix+"dead"), r.Dial(deadLetters(prefix))
	s := r.Session(conn, jms.IndividualAck)
	failing := r.Consumer(s, topic, jms.WithSharedDurable(prefix+"failing"))
	r.Put(s, topic, "replayed")
	r.Check(r.Want(failing, "replayed").Reject(r.Ctx, errors.New("refused")))
	other := r.Dial(jms.WithClientID(prefix + "client"))
	r.Consumer(r.Session(other, jms.AutoAck), topic, jms.WithDurable("own"))
	r.Check(other.Close(r.Ctx))
	r.Check(drivertest.ErrorOf(conn.Replay(r.Ctx, dead, "")))
	r.Put(s, topic, "next")

	if out, err := exec.CommandContext(r.Ctx, program, r.URL, prefix, "subscribe").Output(); err != nil || string(out) != "next\nreplayed\n" {
		t.Errorf("the release gave %v: %s", err, out)
	}
	r.Want(failing, "replayed", "next")
	r.Check(errors.Join(s.Close(r.Ctx), conn.DeleteDestination(r.Ctx, topic), conn.DeleteDestination(r.Ctx, dead)))
}

type tagSink chan driver.Tag

func (s tagSink) Deliver(ds ...driver.Delivery) { s <- ds[0].Tag }
func (tagSink) Revoke([]driver.Tag)             {}
func (tagSink) Fail(error)                      {}

// attemptAndRelease takes a message, stores its attempts and gives it back.
func attemptAndRelease(r drivertest.Rig, q jms.Destination, a driver.Attempts) {
	host, _, _ := strings.Cut(strings.TrimPrefix(r.URL, "kafka://"), "?")
	conn, err := kafka.Config{Hosts: []string{host}}.Connect(r.Ctx, driver.Options{Notify: func(driver.Notice) {}})
	r.Check(err)
	s, err := conn.NewSession(r.Ctx, false)
	r.Check(err)
	src, sink := driver.Source{Destination: driver.Destination{Name: q.Name()}}, make(tagSink, 1)
	c, err := s.Subscribe(r.Ctx, src, sink)
	r.Check(err)
	c.Grant(1)
	select {
	case tag := <-sink:
		if a != (driver.Attempts{}) {
			r.Check(s.(driver.AttemptStore).StoreAttempts(r.Ctx, src, driver.Delivery{Tag: tag}, a))
		}
		r.Check(errors.Join(s.Settle(r.Ctx, driver.Released, []driver.Tag{tag}, true), c.Close(r.Ctx), conn.Close(r.Ctx)))
	case <-r.Ctx.Done():
		r.Fatal("received nothing")
	}
}
