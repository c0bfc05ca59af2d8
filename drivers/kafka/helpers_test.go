package kafka_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	_ "github.com/polyjms/polyjms/drivers/kafka"
	"github.com/polyjms/polyjms/internal/brokertest"
	"github.com/polyjms/polyjms/internal/kafkawire"
	"github.com/polyjms/polyjms/internal/kafkawire/kafkatest"
	"github.com/polyjms/polyjms/jms"
)

// brokerURL gives the URL of the real broker, with options such as "lease=1s".
func brokerURL(t testing.TB, options ...string) string {
	url := brokertest.URL(t, "kafka")
	if len(options) == 0 {
		return url
	}
	if strings.Contains(url, "?") {
		return url + "&" + strings.Join(options, "&")
	}
	return url + "?" + strings.Join(options, "&")
}

// A rig is one test's use of the real broker. Its methods end the test on failure.
type rig struct {
	testing.TB
	ctx  context.Context
	url  string
	wire *kafkawire.Client // stands for a program that knows nothing of the driver
}

func newRig(t testing.TB, options ...string) *rig {
	return &rig{t, kafkatest.Context(t), brokerURL(t, options...), kafkatest.Connect(t, kafkawire.Config{})}
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) refused(err, want error, says string) {
	r.Helper()
	if !errors.Is(err, want) || !strings.Contains(err.Error(), says) {
		r.Fatalf("got %v, want %v that says %q", err, want, says)
	}
}

// name gives a fresh name, whose topics are deleted with the test.
func (r *rig) name() string { return r.own(kafkatest.Name()) }

func (r *rig) own(name string) string {
	r.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), kafkatest.Patience)
		defer cancel()
		if err := r.wire.DeleteTopics(ctx, name, name+".jms-queue", name+".jms-topic"); err != nil {
			r.Error(err)
		}
	})
	return name
}

func (r *rig) dial(options ...jms.DialOption) *jms.Conn {
	r.Helper()
	c, err := jms.Dial(r.ctx, r.url, options...)
	r.check(err)
	r.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), kafkatest.Patience)
		defer cancel()
		if err := c.Close(ctx); err != nil {
			r.Log(err)
		}
	})
	return c
}

func (r *rig) session(c *jms.Conn, mode jms.AckMode) *jms.Session {
	r.Helper()
	s, err := c.NewSession(r.ctx, mode)
	r.check(err)
	return s
}

// consumer takes nothing from the broker until it is asked to, unless options say otherwise.
func (r *rig) consumer(s *jms.Session, from jms.Destination, options ...jms.ConsumerOption) *jms.Consumer {
	r.Helper()
	c, err := s.NewConsumer(r.ctx, from, append([]jms.ConsumerOption{jms.WithPrefetch(0)}, options...)...)
	r.check(err)
	return c
}

func (r *rig) send(s *jms.Session, to jms.Destination, texts ...string) {
	r.Helper()
	for _, text := range texts {
		r.check(s.Send(r.ctx, to, &jms.Message{Body: jms.Text(text)}))
	}
}

// fill sends the numbers below n, in transactions of 50 to 1,000.
func (r *rig) fill(c *jms.Conn, to jms.Destination, n int) {
	r.Helper()
	size := min(max(50, n/40), 1000)
	s := r.session(c, jms.Transacted)
	for i := range n {
		r.send(s, to, strconv.Itoa(i))
		if (i+1)%size == 0 {
			r.check(s.Commit(r.ctx))
		}
	}
	r.check(s.Commit(r.ctx))
	r.check(s.Close(r.ctx))
}

func (r *rig) receive(c *jms.Consumer) (*jms.Message, string) {
	r.Helper()
	m, err := c.Receive(r.ctx)
	r.check(err)
	data, err := m.Data()
	r.check(err)
	return m, string(data)
}

// expect receives messages with these bodies, and returns the last.
func (r *rig) expect(c *jms.Consumer, texts ...string) (m *jms.Message) {
	r.Helper()
	for _, want := range texts {
		var got string
		if m, got = r.receive(c); got != want {
			r.Fatalf("received %q, want %q", got, want)
		}
	}
	return m
}

func (r *rig) expectNone(c *jms.Consumer) {
	r.Helper()
	if m, err := c.TryReceive(r.ctx); !errors.Is(err, jms.ErrNoMessage) {
		r.Fatalf("received %v, %v; want nothing", m, err)
	}
}

func (r *rig) offset(topic string, mark kafkawire.Mark) int64 {
	r.Helper()
	offsets, err := r.wire.Offsets(r.ctx, mark, kafkawire.TopicPartition{Topic: topic})
	r.check(err)
	return offsets[0]
}

func (r *rig) exists(topic string) bool {
	r.Helper()
	found, err := r.wire.Metadata(r.ctx, topic)
	r.check(err)
	return found[0].Partitions > 0
}

func (r *rig) produce(topic string, record kafkawire.Record) {
	r.Helper()
	_, err := r.wire.NewProducer().ProduceSync(r.ctx, kafkawire.TopicPartition{Topic: topic}, record)
	r.check(err)
}

// eventually polls for a change on the broker, of which no client is told.
func (r *rig) eventually(what string, happened func() bool) {
	r.Helper()
	for !happened() {
		select {
		case <-time.After(50 * time.Millisecond):
		case <-r.ctx.Done():
			r.Fatalf("never happened: %s", what)
		}
	}
}

// events returns an option that collects events, and a function that waits for
// the next one of a kind.
func (r *rig) events() (jms.DialOption, func(jms.EventKind) jms.Event) {
	events := make(chan jms.Event, 1000)
	return jms.WithEvents(func(e jms.Event) { events <- e }), func(kind jms.EventKind) jms.Event {
		r.Helper()
		for {
			select {
			case e := <-events:
				if e.Kind == kind {
					return e
				}
			case <-r.ctx.Done():
				r.Fatalf("no %s event", kind)
			}
		}
	}
}

// freeze holds up all that a connection writes, from its first request for which
// at is true until thaw is called, as if its process had been stopped.
func (r *rig) freeze(n *kafkatest.Network, at func(protocol.ApiKey) bool) (frozen <-chan struct{}, thaw func()) {
	began, ended := make(chan struct{}), make(chan struct{})
	begin := sync.OnceFunc(func() { close(began) })
	thaw = sync.OnceFunc(func() { close(ended) })
	r.Cleanup(thaw)
	n.Judge(func(key protocol.ApiKey) kafkatest.Fault {
		if at(key) {
			begin()
			<-ended
		}
		return kafkatest.Pass
	})
	return began, thaw
}

func anyRequest(protocol.ApiKey) bool { return true }
