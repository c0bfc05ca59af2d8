package kafka_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client/kafkatest"
	"github.com/polyjms/polyjms/drivers/kafka/internal/journal"
	"github.com/polyjms/polyjms/drivers/kafka/internal/managed"
	"github.com/polyjms/polyjms/drivers/kafka/internal/replica"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

// A byteCounter counts the bytes of the responses that name a queue's data topic, and of all others.
// Nearly all of those are about the claim log.
type byteCounter struct {
	topic      string
	dial       func(ctx context.Context, network, addr string) (net.Conn, error)
	data, rest atomic.Int64
}

func (c *byteCounter) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := c.dial(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &countedConn{Conn: conn, counter: c}, nil
}

type countedConn struct {
	net.Conn
	counter *byteCounter
	head    []byte // of the response that is being read
	left    int    // of that response, after its head
}

func (c *countedConn) Read(b []byte) (int, error) {
	const headSize = 100 // reaches beyond the name of the first topic
	n, err := c.Conn.Read(b)
	for got := b[:n]; len(got) > 0; {
		if c.left > 0 {
			skipped := min(c.left, len(got))
			got, c.left = got[skipped:], c.left-skipped
			continue
		}
		if c.head, got = append(c.head, got[0]), got[1:]; len(c.head) < 4 {
			continue
		}
		size := 4 + int(binary.BigEndian.Uint32(c.head))
		if len(c.head) < min(size, headSize) {
			continue
		}
		if bytes.Contains(c.head, []byte(c.counter.topic)) && !bytes.Contains(c.head, []byte(".jms-")) {
			c.counter.data.Add(int64(size))
		} else {
			c.counter.rest.Add(int64(size))
		}
		c.head, c.left = c.head[:0], size-len(c.head)
	}
	return n, err
}

// A workload is what many connections consume from one queue.
type workload struct {
	connections, messages, size int
	batch                       int           // messages in one transaction, and so in one record batch
	interval                    time.Duration // between batches; zero for a backlog
	mode                        string        // "dupsok", "autoack" or "serve"
	groups                      int
	priorities                  bool // the second half of the batches is urgent
	mixed                       bool // every tenth message is urgent
	selector                    bool // passes over every tenth message
}

func (w workload) selects(i int) bool { return !w.selector || i%10 != 9 }

func (w workload) priority(i int) int {
	if w.priorities && i >= w.messages/2 || w.mixed && i%10 == 0 {
		return 7
	}
	return 4
}

func (r *rig) send(w workload, q jms.Destination) {
	r.Helper()
	mode := jms.Transacted
	if w.batch == 1 {
		mode = jms.AutoAck
	}
	conn := r.Dial()
	s, body := r.Session(conn, mode), incompressible(w.size)
	for i := range w.messages {
		m := &jms.Message{Body: body, Properties: map[string]any{"n": strconv.Itoa(i), "wanted": strconv.FormatBool(w.selects(i))}}
		if w.groups > 0 {
			m.GroupID = strconv.Itoa(i % w.groups)
		}
		r.Check(s.Send(r.Ctx, q, m, jms.WithPriority(w.priority(i))))
		if (i+1)%w.batch == 0 || i+1 == w.messages {
			if mode == jms.Transacted {
				r.Check(s.Commit(r.Ctx))
			}
			time.Sleep(w.interval) // the pace of the stream
		}
	}
	r.Check(conn.Close(r.Ctx))
}

// consume runs a workload, and gives the bytes that the connections received for each byte of the
// bodies. It tells handle of each message, and of the connection that has it.
func (r *rig) consume(w workload, handle func(connection, message int)) (data, rest float64) {
	r.Helper()
	q := jms.Queue(r.name())
	r.touch(q)
	counter := &byteCounter{topic: q.Name(), dial: new(net.Dialer).DialContext}
	var options []jms.ConsumerOption
	if w.selector {
		options = append(options, jms.WithSelector("wanted = 'true'"))
	}
	var wanted, handled atomic.Int64
	for i := range w.messages {
		if w.selects(i) {
			wanted.Add(1)
		}
	}
	if w.interval == 0 {
		r.send(w, q)
	}
	conns := make([]*jms.Conn, w.connections)
	for i := range conns {
		conns[i] = r.Dial(jms.WithDialer(counter.DialContext))
	}
	ctx, stop := context.WithCancel(r.Ctx)
	var running, opened sync.WaitGroup
	defer running.Wait()
	defer stop()
	opened.Add(len(conns))
	for i, conn := range conns {
		got := func(m *jms.Message) {
			n, _ := strconv.Atoi(m.Properties["n"].(string))
			if handle(i, n); handled.Add(1) == wanted.Load() {
				stop()
			}
		}
		running.Go(func() {
			if err := w.receive(ctx, conn, q, options, opened.Done, got); err != nil && ctx.Err() == nil {
				r.Error(err)
				stop()
			}
		})
	}
	if opened.Wait(); w.interval > 0 {
		r.send(w, q)
	}
	if running.Wait(); handled.Load() != wanted.Load() {
		r.Fatalf("%d messages were handled, want %d", handled.Load(), wanted.Load())
	}
	for _, conn := range conns {
		r.Check(conn.Close(r.Ctx))
	}
	bodies := float64(wanted.Load()) * float64(w.size)
	return float64(counter.data.Load()) / bodies, float64(counter.rest.Load()) / bodies
}

func (w workload) receive(ctx context.Context, conn *jms.Conn, q jms.Destination, options []jms.ConsumerOption, opened func(), got func(*jms.Message)) error {
	opened = sync.OnceFunc(opened)
	defer opened()
	if w.mode == "serve" {
		serveOptions := []jms.ServeOption{jms.WithConcurrency(50)}
		for _, o := range options {
			serveOptions = append(serveOptions, o)
		}
		opened()
		return conn.Serve(ctx, q, func(_ context.Context, _ *jms.Session, m *jms.Message) error { got(m); return nil }, serveOptions...)
	}
	s, err := conn.NewSession(ctx, map[string]jms.AckMode{"dupsok": jms.DupsOKAck, "autoack": jms.AutoAck}[w.mode])
	if err != nil {
		return err
	}
	c, err := s.NewConsumer(ctx, q, options...)
	for opened(); err == nil; {
		var m *jms.Message
		if m, err = c.Receive(ctx); err == nil {
			got(m)
		}
	}
	return err
}

// patientLease makes followers wait two seconds for the indexer, so that a busy machine seldom ends their wait.
const patientLease = "lease=80s"

// Without the shared index, each connection would read all the data.
func TestManyConnectionsReadLittleMoreThanTheyConsume(t *testing.T) {
	t.Parallel()
	for name, w := range map[string]workload{
		"priorities": {mode: "autoack", mixed: true},
		"groups":     {mode: "serve", groups: 25},
		"live":       {mode: "serve", groups: 25, interval: time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w.connections, w.messages, w.size, w.batch, w.selector = 12, 300, 32<<10, 1, true
			var mu sync.Mutex
			seen, last := map[int]bool{}, map[int]int{} // by connection or by group
			data, rest := newRig(t, patientLease).consume(w, func(connection, n int) {
				mu.Lock()
				defer mu.Unlock()
				if seen[n] || !w.selects(n) {
					t.Errorf("message %d came twice, or is not selected", n)
				}
				within := connection
				if w.groups > 0 {
					within = n % w.groups
				}
				place := n - w.priority(n)*w.messages
				if before, known := last[within]; known && before > place {
					t.Errorf("message %d came out of order", n)
				}
				seen[n], last[within] = true, place
			})
			if t.Logf("for each byte consumed: %.1f of data, %.1f of the claim log", data, rest); data > 4 {
				t.Error("that is over 4 of data")
			}
		})
	}
}

func TestFollowersGoOnWithoutTheIndexer(t *testing.T) {
	t.Parallel()
	for _, fate := range []string{"stalls", "is cut off", "closes"} {
		t.Run(fate, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, patientLease)
			w, q := workload{messages: 300, size: 16 << 10, batch: 1}, jms.Queue(r.name())
			r.send(w, q)
			type member struct {
				network  kafkatest.Network
				counter  byteCounter
				session  *jms.Session
				consumer *jms.Consumer
			}
			members, seen := []*member{{}, {}, {}}, map[any]bool{}
			take := func(m *member) {
				got := r.Receive(m.consumer)
				n := got.Properties["n"]
				if seen[n] {
					t.Fatalf("message %v came twice", n)
				}
				if seen[n] = true; len(seen) <= len(members) { // so that the indexer holds nothing
					r.Check(got.Ack(r.Ctx))
				}
			}
			for _, m := range members {
				m.counter.topic, m.counter.dial = q.Name(), m.network.DialContext
				m.session = r.Session(r.Dial(jms.WithDialer(m.counter.DialContext)), jms.IndividualAck)
				m.consumer = r.consumer(m.session, q)
				take(m)
			}
			for _, m := range members[1:] {
				if read := m.counter.data.Load(); read > int64(w.messages*w.size/2) {
					t.Fatalf("a later connection has read %d bytes, so the first is not its indexer", read)
				}
			}

			sender := r.Session(r.Dial(), jms.AutoAck)
			wantUrgent := func() {
				r.Check(sender.Send(r.Ctx, q, &jms.Message{Body: jms.Text("urgent")}, jms.WithPriority(9)))
				m, err := members[1].consumer.TryReceive(r.Ctx)
				if r.Check(err); m == nil || m.Priority() != 9 {
					t.Fatal("TryReceive did not give the urgent message")
				}
			}
			wantUrgent() // which also ends the fetch that each connection began when it opened
			switch indexer := members[0]; fate {
			case "stalls":
				_, thaw := r.freeze(&indexer.network, anyRequest)
				defer thaw()
			case "is cut off":
				defer indexer.network.Down()()
			default:
				r.Check(indexer.consumer.Close(r.Ctx))
			}
			wantUrgent()
			take(members[1])
			for members[2].consumer = r.Consumer(members[2].session, q); len(seen) < w.messages; {
				take(members[2])
			}
			r.WantNothing(members[1].consumer)
		})
	}
}

// queueState reads the claim log of a queue that has had a consumer.
func (r *rig) queueState(q jms.Destination) *claims.Group {
	r.Helper()
	state, err := journal.Read[claims.Command, claims.Result](r.Ctx, r.wire, q.Name()+".jms-queue", claims.New, func(*claims.State) bool { return false })
	r.Check(err)
	return state.Groups[""]
}

// Idle workers have credit for many jobs, however long those take.
func TestABurstIsSharedOutAmongIdleConnections(t *testing.T) {
	t.Parallel()
	const connections, jobs, size = 4, 16, 16 << 10
	r := newRig(t)
	q := jms.Queue(r.name())
	r.touch(q)
	ctx, stop := context.WithCancel(r.Ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	var handled atomic.Int64
	for range connections {
		conn := r.Dial()
		running.Go(func() {
			if err := (workload{mode: "serve"}).receive(ctx, conn, q, nil, func() {}, func(*jms.Message) { handled.Add(1) }); ctx.Err() == nil {
				r.Error(err)
			}
		})
	}
	r.send(workload{messages: 1, size: size, batch: 1}, q) // from which they learn of each other
	r.Eventually("all connections wait", func() bool {
		g := r.queueState(q)
		return handled.Load() == 1 && len(g.Waiters) == connections && g.Indexes[""] != nil && len(g.Indexes[""].Members) == connections
	})

	at := client.Position{TopicPartition: client.TopicPartition{Topic: q.Name() + ".jms-queue"}}
	at.Offset = r.offset(at.Topic, client.HighWatermark)
	burst := r.offset(q.Name(), client.HighWatermark)
	r.send(workload{messages: jobs, size: size, batch: jobs}, q)
	// Only the first claim is certain: on a busy machine, the later ones may overtake.
	for f := r.wire.NewFetcher(client.ReadUncommitted, 0); ; {
		got, err := journal.Fetch(r.Ctx, f, at)
		r.Check(err)
		for _, raw := range got.Records {
			if rec, _ := replica.Decode[claims.Command](raw.Value); rec.Do != nil && slices.Contains(rec.Do.Offsets, burst) {
				if rec.Do.Want > jobs/2 {
					t.Errorf("one of %d connections claimed up to %d of %d jobs", connections, rec.Do.Want, jobs)
				}
				return
			}
		}
		at.Offset = got.Next
	}
}

// A log outlives its last consumer if another is just opening. A program that selects each reply by
// its correlation id must not leave indexes behind then.
func TestAnIndexEndsWithItsLastConsumer(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	q, peer := jms.Queue(r.name()), r.Session(r.Dial(), jms.AutoAck)
	r.Put(peer, q, "taken")
	r.Want(r.consumer(peer, q), "taken")

	src := driver.Source{Destination: driver.Destination{Name: q.Name()}, Selector: "FALSE", Match: func(*driver.Message) bool { return false }}
	log, err := managed.Open(r.Ctx, r.Ctx, managed.Config{
		Env:         journal.Env{Client: r.wire, Producer: r.wire.NewProducer(), Lease: time.Minute, Warn: func(err error) { r.Error(err) }},
		Destination: src.Destination, DataTopic: q.Name(), StateTopic: q.Name() + ".jms-queue",
	})
	r.Check(err)
	defer func() { r.Check(log.Close(r.Ctx)) }()
	c, err := log.Subscribe(r.Ctx, src, managed.Subscription{}, make(channelSink), new(atomic.Uint64))
	r.Check(err)
	r.Eventually("the consumer has joined an index", func() bool { return len(r.queueState(q).Indexes) == 1 })
	r.Check(c.Close(r.Ctx))
	r.Eventually("the index has ended", func() bool { return len(r.queueState(q).Indexes) == 0 })
}

// BenchmarkTwentyConnections counts the bytes that 20 connections receive for each byte of the bodies
// that they consume from one queue.
func BenchmarkTwentyConnections(b *testing.B) {
	const kib, pace = 1 << 10, 5 * time.Millisecond
	for _, c := range []struct {
		name string
		workload
	}{
		{"backlog/1KiB/dupsok", workload{messages: 80_000, size: kib, batch: 100, mode: "dupsok"}},
		{"backlog/1KiB/serve", workload{messages: 20_000, size: kib, batch: 100, mode: "serve"}},
		{"backlog/1KiB/autoack", workload{messages: 4000, size: kib, batch: 100, mode: "autoack"}},
		{"backlog/1KiB/full-batches", workload{messages: 20_000, size: kib, batch: 1000, mode: "dupsok"}},
		{"backlog/1KiB/priorities", workload{messages: 20_000, size: kib, batch: 100, mode: "dupsok", priorities: true}},
		{"backlog/1KiB/mixed-priorities", workload{messages: 20_000, size: kib, batch: 100, mode: "dupsok", mixed: true}},
		{"backlog/1KiB/selector", workload{messages: 20_000, size: kib, batch: 100, mode: "dupsok", selector: true}},
		{"backlog/1KiB/groups", workload{messages: 20_000, size: kib, batch: 100, mode: "serve", groups: 500}},
		{"backlog/16KiB/dupsok", workload{messages: 4000, size: 16 * kib, batch: 10, mode: "dupsok"}},
		{"backlog/16KiB/serve", workload{messages: 4000, size: 16 * kib, batch: 10, mode: "serve"}},
		{"backlog/16KiB/autoack", workload{messages: 2000, size: 16 * kib, batch: 1, mode: "autoack"}},
		{"backlog/16KiB/groups", workload{messages: 2000, size: 16 * kib, batch: 1, mode: "serve", groups: 500}},
		{"live/1KiB/dupsok", workload{messages: 40_000, size: kib, batch: 100, interval: pace, mode: "dupsok"}},
		{"live/1KiB/serve", workload{messages: 8000, size: kib, batch: 100, interval: pace, mode: "serve"}},
		{"live/1KiB/autoack", workload{messages: 200, size: kib, batch: 1, interval: pace, mode: "autoack"}},
		{"live/16KiB/dupsok", workload{messages: 2000, size: 16 * kib, batch: 10, interval: pace, mode: "dupsok"}},
		{"live/16KiB/serve", workload{messages: 200, size: 16 * kib, batch: 1, interval: pace, mode: "serve"}},
		{"live/16KiB/autoack", workload{messages: 200, size: 16 * kib, batch: 1, interval: pace, mode: "autoack"}},
		{"live/16KiB/all", workload{messages: 200, size: 16 * kib, batch: 1, interval: pace, mode: "serve", groups: 100, mixed: true, selector: true}},
	} {
		b.Run(c.name, func(b *testing.B) {
			r := newBenchRig(b)
			c.connections = 20
			var data, rest float64
			for b.Loop() {
				data, rest = r.consume(c.workload, func(int, int) {})
			}
			b.ReportMetric(data, "data")
			b.ReportMetric(rest, "claim-log")
			b.ReportMetric(data+rest, "total")
		})
	}
}
