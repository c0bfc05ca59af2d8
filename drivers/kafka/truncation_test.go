package kafka_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client/kafkatest"
	"github.com/polyjms/polyjms/internal/test/brokertest"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
)

// cutLog removes a topic's batches from an offset on, in the folder of a broker that is down.
func (r *rig) cutLog(dir, topic string, from int64) {
	r.Helper()
	path := filepath.Join(dir, "data", topic+"-0", "00000000000000000000.log")
	log, err := os.ReadFile(path)
	r.Check(err)
	for at := 0; at < len(log); at += 12 + int(binary.BigEndian.Uint32(log[at+8:])) {
		if int64(binary.BigEndian.Uint64(log[at:])) == from {
			r.Check(os.Truncate(path, int64(at)))
			return
		}
	}
	r.Fatalf("%s has no batch at offset %d", path, from)
}

// awaitWarning waits for a warning that has all these words.
func (r *rig) awaitWarning(events drivertest.Events, words ...string) {
	r.Helper()
	for missing := true; missing; {
		text := r.Await(events, jms.EventWarning).Err.Error()
		missing = false
		for _, word := range words {
			missing = missing || !strings.Contains(text, word)
		}
	}
}

func numbered(prefix string, n int) (texts []string) {
	for i := range n {
		texts = append(texts, prefix+strconv.Itoa(i))
	}
	return texts
}

// An outage keeps clients from a broker that has restarted, until it is over.
type outage struct {
	begun atomic.Bool
	over  chan struct{}

	faults kafkatest.Network
}

// dialer can hide the end of its first socket, by which a client tells that the
// cluster is there. The client then goes on as it does when one broker of several fails.
func (o *outage) dialer(hide bool) jms.DialOption {
	var dialed atomic.Bool
	return jms.WithDialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		if o.begun.Load() {
			select {
			case <-o.over:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		conn, err := o.faults.DialContext(ctx, network, addr)
		if err != nil || !hide || dialed.Swap(true) {
			return conn, err
		}
		closed := make(chan struct{})
		return &quietConn{conn, closed, sync.OnceFunc(func() { close(closed) })}, nil
	})
}

type quietConn struct {
	net.Conn
	closed    chan struct{}
	setClosed func()
}

func (c *quietConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if err != nil {
		<-c.closed
	}
	return n, err
}

func (c *quietConn) Close() error {
	c.setClosed()
	return c.Conn.Close()
}

// All cases share one crash. No consumer sees the log before it has grown past where they stood.
func TestMessagesAfterATruncationArrive(t *testing.T) {
	if !brokertest.CanCrash() {
		t.Skip("needs devbroker, to kill the broker")
	}
	r := &rig{Rig: drivertest.New(t, brokerURL(t, "lease=10m"), 3*time.Minute)} // nothing is trimmed meanwhile
	r.wire = newRig(t).wire
	type scenario struct {
		name     string
		from     jms.Destination
		open     func() *jms.Consumer
		consumer *jms.Consumer
		events   drivertest.Events
		cut      bool
	}
	network := outage{over: make(chan struct{})}
	var scenarios []*scenario
	var names []string
	t.Cleanup(func() { // after the consumers, which would create their topics again
		ctx := context.Background()
		wire, err := client.Connect(ctx, kafkatest.Addr(t), client.Config{Dial: new(kafkatest.Network).Dial})
		r.Check(err)
		defer wire.Close()
		r.Check(wire.DeleteTopics(ctx, names...))
	})
	for _, kind := range []string{"managed queue", "managed subscription", "native queue", "native subscription"} {
		for _, life := range []string{"starts later", "reconnects", "stays connected", "stays connected to a whole log"} {
			name := kafkatest.Name()
			s := &scenario{name: kind + " " + life, from: jms.Queue(name), events: drivertest.NewEvents(), cut: !strings.HasSuffix(life, "whole log")}
			names = append(names, name, name+".jms-queue", name+".jms-topic")
			var options []jms.ConsumerOption
			if strings.HasSuffix(kind, "subscription") {
				s.from, options = jms.Topic(name), append(options, jms.WithSharedDurable(name))
			}
			if strings.HasPrefix(kind, "native") {
				r.plant(name)
			}
			var conn *jms.Conn
			var session *jms.Session
			s.open = func() *jms.Consumer {
				conn = r.Dial(s.events.Option(), network.dialer(strings.HasPrefix(life, "stays")), jms.WithHeartbeat(time.Minute))
				session = r.Session(conn, jms.ClientAck)
				return r.Consumer(session, s.from, options...)
			}
			s.consumer = s.open()
			r.Put(session, s.from, numbered("old", 10)...)
			r.Check(r.Want(s.consumer, numbered("old", 10)...).Ack(r.Ctx))
			if life == "starts later" {
				r.Check(conn.Close(r.Ctx))
				s.consumer = nil
			}
			scenarios = append(scenarios, s)
		}
	}

	// The shared index says that the offsets to be lost hold nothing for this selector.
	indexed, selector := jms.Queue(kafkatest.Name()), jms.WithSelector("JMSPriority = 4")
	names = append(names, indexed.Name(), indexed.Name()+".jms-queue")
	var peers []*jms.Consumer
	for _, texts := range [][]string{{"a", "b"}, {"c", "d", "e"}} {
		s := r.Session(r.Dial(network.dialer(true), jms.WithHeartbeat(time.Minute)), jms.ClientAck)
		peers = append(peers, r.consumer(s, indexed, selector))
		r.Put(s, indexed, texts...)
		r.Check(r.Want(peers[len(peers)-1], texts...).Ack(r.Ctx))
	}
	for s := r.Session(r.Dial(network.dialer(false)), jms.AutoAck); r.offset(indexed.Name(), client.HighWatermark) < 10; {
		r.Check(s.Send(r.Ctx, indexed, &jms.Message{}, jms.WithPriority(1)))
	}
	r.Eventually("the index is shared", func() bool {
		for _, x := range r.queueState(indexed).Indexes {
			return x.Segments.Covers(claims.Span{5, 10}, nil)
		}
		return false
	})

	claimed, claimEvents := jms.Queue(kafkatest.Name()), drivertest.NewEvents()
	state := claimed.Name() + ".jms-queue"
	names = append(names, claimed.Name(), state)
	claimer := r.Session(r.Dial(claimEvents.Option(), network.dialer(true), jms.WithHeartbeat(time.Minute)), jms.IndividualAck)
	r.Put(claimer, claimed, "first", "acknowledged")
	claimConsumer := r.consumer(claimer, claimed)
	first, m := r.Want(claimConsumer, "first"), r.Want(claimConsumer, "acknowledged")
	// The first acknowledgement ends the last fetch, so the lost one is known only from its receipt.
	network.faults.Judge(func(key protocol.ApiKey) kafkatest.Fault {
		if key == protocol.Fetch && !network.begun.Load() {
			return kafkatest.Swallow
		}
		return kafkatest.Pass
	})
	r.Check(first.Ack(r.Ctx))
	beforeAck := r.offset(state, client.HighWatermark)
	r.Check(m.Ack(r.Ctx))
	r.WantNothing(claimConsumer)

	network.begun.Store(true)
	dir, err := brokertest.Kill(r.Ctx, "kafka")
	func() {
		defer func() { r.Check(brokertest.Start(context.Background(), "kafka")) }()
		r.Check(err)
		r.cutLog(dir, state, beforeAck)
		r.cutLog(dir, indexed.Name(), 5)
		for _, s := range scenarios {
			if s.cut {
				r.cutLog(dir, s.from.Name(), 5)
			}
		}
	}()
	r.wire = newRig(t).wire
	sender := r.Session(r.Dial(), jms.AutoAck)
	for _, s := range scenarios {
		r.Put(sender, s.from, numbered("new", 8)...)
		if end := r.offset(s.from.Name(), client.HighWatermark); s.cut && end != 13 {
			t.Fatalf("%s: the log ends at offset %d, so it was not cut", s.name, end)
		}
	}
	r.Put(sender, indexed, numbered("new", 8)...)
	for r.offset(state, client.HighWatermark) < beforeAck+3 {
		r.produce(state, client.Record{Value: []byte(`{"v":1,"by":"peer"}`)})
	}
	close(network.over)

	t.Run("claim log", func(t *testing.T) {
		r := &rig{Rig: drivertest.New(t, r.URL, time.Minute)}
		r.awaitWarning(claimEvents, state, "truncated")
		r.Want(claimConsumer, "acknowledged")
	})

	t.Run("shared index", func(t *testing.T) {
		r := &rig{Rig: drivertest.New(t, r.URL, time.Minute)}
		r.Check(r.Want(r.consumer(r.Session(r.Dial(), jms.ClientAck), indexed, selector), "new0", "new1").Ack(r.Ctx))
		r.Want(peers[1], numbered("new", 8)[2:]...)
	})

	for _, s := range scenarios {
		if s.consumer == nil {
			s.consumer = s.open()
		}
		t.Run(s.name, func(t *testing.T) {
			r := &rig{Rig: drivertest.New(t, r.URL, time.Minute)}
			r.Check(r.Want(s.consumer, numbered("new", 8)...).Ack(r.Ctx))
			r.WantNothing(s.consumer)
			if s.cut {
				r.awaitWarning(s.events, s.from.Name(), "truncated at offset 5")
			}
			for !s.cut && len(s.events) > 0 {
				if e := <-s.events; strings.Contains(fmt.Sprint(e.Err), "truncated") || e.Kind == jms.EventLost {
					t.Errorf("a new leader with the whole log gave %v", e)
				}
			}
		})
	}
}
