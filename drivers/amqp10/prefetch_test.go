package amqp10_test

import (
	"bytes"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

const mib = 1 << 20

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// putNumbered sends the messages from first up to end, each with a body of this size.
func (r *rig) putNumbered(s *jms.Session, to jms.Destination, first, end, size int) {
	r.Helper()
	body := make(jms.Bytes, size)
	for n := first; n < end; n++ {
		m := &jms.Message{Body: body, Properties: map[string]any{"n": int32(n)}}
		r.Check(s.Send(r.Ctx, to, m, jms.WithDeliveryMode(jms.NonPersistent)))
	}
	if s.Mode() == jms.Transacted {
		r.Check(s.Commit(r.Ctx))
	}
	r.Check(s.Flush(r.Ctx))
}

// wantNumbered wants each of them in turn, as a first delivery.
func (r *rig) wantNumbered(next func() *jms.Message, first, end int) {
	r.Helper()
	for n := first; n < end; n++ {
		if m := next(); m.Properties["n"] != int32(n) || m.Redelivered() {
			r.Fatalf("got delivery %d of message %v, want the first of %d", m.DeliveryCount(), m.Properties["n"], n)
		}
	}
}

// awaitQuiet returns once some round trips have brought little more than their answers.
func (r *rig) awaitQuiet(conn *jms.Conn, n *network) {
	r.Helper()
	for before := int64(-mib); n.read.Load()-before > 64<<10; {
		before = n.read.Load()
		for range 50 {
			r.Check(conn.Ping(r.Ctx))
		}
	}
}

// The room runs out again and again, while the link still has messages that were released before.
func TestWhatIsReleasedForLackOfRoomKeepsItsOrder(t *testing.T) {
	const count, size = 18, 4 * mib
	onBoth(t, func(r *rig) {
		queue := r.queue()
		r.putNumbered(r.Session(r.dial(), jms.AutoAck), queue, 0, count, size)
		conn, got := r.driverConn(), make(sink, count)
		s, err := conn.NewSession(r.Ctx, false)
		r.Check(err)
		room := func() int {
			if len(got) > 0 {
				return 0
			}
			return 9 * size
		}
		c, err := s.Subscribe(r.Ctx, driver.Source{Destination: driver.Destination{Name: queue.Name()}, Room: room}, got)
		r.Check(err)
		for n := int32(0); n < count; {
			c.Grant(int(count - n))
			r.Eventually("a delivery", func() bool { return len(got) > 0 })
			r.Check(c.Drain(r.Ctx))
			for ; len(got) > 0; n++ {
				d := <-got
				if d.Message.Properties["n"] != n {
					r.Fatalf("got message %v, want %d", d.Message.Properties["n"], n)
				}
				r.Check(s.Settle(r.Ctx, driver.Accepted, []driver.Tag{d.Tag}, true))
			}
		}
	})
}

// A repeated drain that crosses a message can leave Classic with credit that the driver has not granted.
func TestClassicWithCreditLeftDoesNotSendWhatIsReleasedStraightBack(t *testing.T) {
	const count, size, linkCredit = 14, 4 * mib, 6
	r := on(t, "classic")
	n := network{edit: func(f *wire.Frame) {
		if credit := wire.Field[uint32](f.Body, linkCredit); f.Body.Code == wire.Flow && credit > 0 {
			f.Body.Set(linkCredit, credit+10_000)
		}
	}}
	queue := r.queue()
	r.putNumbered(r.Session(r.dial(), jms.AutoAck), queue, 0, count, size)
	conn := r.dial(n.option())
	consumer := r.Consumer(r.Session(conn, jms.AutoAck), queue, jms.WithPrefetch(count))
	r.Eventually("every message", func() bool { return n.read.Load() > count*size })
	for range 200 {
		r.Check(conn.Ping(r.Ctx))
		if read := n.read.Load(); read > 4*count*size {
			t.Fatalf("%d MiB were read for %d, with no receive", read/mib, count*size/mib)
		}
	}
	r.wantNumbered(func() *jms.Message { return r.Receive(consumer) }, 0, count)
}

func TestJumpInSizeStaysWithinMemory(t *testing.T) {
	const small, large, size = 6000, 120, 900 << 10
	for _, c := range []struct {
		name, broker string
		lag          int64 // the bytes that come before the broker hears from the consumer again
	}{
		{"artemis", "artemis", 0},
		{"artemis, far away", "artemis", 70 * mib},
		{"classic", "classic", 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := on(t, c.broker)
			var n network
			n.edit = func(f *wire.Frame) {
				for f.Body.Code == wire.Flow && n.read.Load() > 8*mib && n.read.Load() < c.lag && r.Ctx.Err() == nil {
					time.Sleep(time.Millisecond)
				}
			}
			queue, other, sender := r.queue(), r.queue(), r.Session(r.dial(), jms.AutoAck)
			r.putNumbered(sender, queue, 0, small, 10)
			before := liveHeap()
			conn := r.dial(n.option())
			s := r.Session(conn, jms.Transacted)
			consumer := r.Consumer(s, queue, jms.WithPrefetch(1000))
			next := func() *jms.Message { return r.Receive(consumer) }
			r.wantNumbered(next, 0, small)
			r.Check(s.Commit(r.Ctx))
			r.putNumbered(sender, queue, small, small+large, size)
			r.wantNumbered(next, small, small+1)
			r.Eventually("a full prefetch", func() bool { return n.read.Load() > max(16*mib, c.lag) })
			r.awaitQuiet(conn, &n)

			// The session's other consumers and its commits go on.
			r.Put(s, other, "beside it")
			r.Check(s.Commit(r.Ctx))
			r.only(r.Consumer(s, other), "beside it")

			peak := 0
			for first := small + 1; first < small+large; first += 20 {
				peak = max(peak, liveHeap()-before)
				r.wantNumbered(next, first, min(first+20, small+large))
				r.Check(s.Commit(r.Ctx))
			}
			r.only(consumer)
			t.Logf("%d MiB were live, and %d MiB read for %d", peak/mib, n.read.Load()/mib, large*size/mib)
			if peak > 64*mib {
				t.Errorf("%d MiB were live", peak/mib)
			}
		})
	}
}

func TestPausedSubscriberMissesNothing(t *testing.T) {
	const count = 5000
	r := on(t, "classic")
	for name, c := range map[string]struct {
		publisher jms.AckMode
		size      int
		poll      bool
		options   []jms.ConsumerOption
	}{
		"one by one":                {publisher: jms.AutoAck, size: 1 << 10},
		"polling, with no prefetch": {publisher: jms.Transacted, size: 1 << 10, poll: true, options: []jms.ConsumerOption{jms.WithPrefetch(0)}},
		"a burst beyond the limit":  {publisher: jms.Transacted, size: 12 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			r := at(t, r.URL)
			var n network
			topic, conn := r.topic(), r.dial(n.option())
			subscriber := r.Consumer(r.Session(conn, jms.DupsOKAck), topic, c.options...)
			next := func() *jms.Message { return r.Receive(subscriber) }
			if c.poll {
				r.only(subscriber)
				next = func() *jms.Message { return r.waiting(subscriber) }
			}
			before, publisher := liveHeap(), r.dial()
			r.putNumbered(r.Session(publisher, c.publisher), topic, 0, count, c.size)
			r.Check(publisher.Close(r.Ctx))
			r.awaitQuiet(conn, &n)
			if live := liveHeap() - before; live > 48*mib {
				t.Errorf("%d MiB were live", live/mib)
			}
			r.wantNumbered(next, 0, count)
			r.only(subscriber)
			if warned := len(r.events) > 0; warned != (count*c.size > 16*mib) {
				t.Errorf("there were %d events", len(r.events))
			}
		})
	}
}

func TestSubscriberThatHasCaughtUpMissesNothing(t *testing.T) {
	const large, small = 6, 5000
	r := on(t, "classic")
	var n network
	topic, conn := r.topic(), r.dial(n.option())
	subscriber, publisher := r.Consumer(r.Session(conn, jms.DupsOKAck), topic), r.Session(r.dial(), jms.Transacted)
	next := func() *jms.Message { return r.Receive(subscriber) }
	r.putNumbered(publisher, topic, 0, large, 10*mib)
	r.Eventually("a full prefetch", func() bool { return len(r.events) > 0 })
	r.awaitQuiet(conn, &n)
	r.wantNumbered(next, 0, large)
	r.awaitQuiet(conn, &n)
	r.putNumbered(publisher, topic, large, small, 10)
	r.wantNumbered(next, large, small)
}

func TestStoppedSubscriberGoesOnCollecting(t *testing.T) {
	r := on(t, "classic")
	topic, conn := r.topic(), r.dial()
	subscriber, publisher := r.Consumer(r.Session(conn, jms.DupsOKAck), topic), r.Session(r.dial(), jms.Transacted)
	next := func() *jms.Message { return r.Receive(subscriber) }
	r.putNumbered(publisher, topic, 0, 100, 10)
	r.wantNumbered(next, 0, 50)
	r.Check(conn.Stop(r.Ctx))
	r.putNumbered(publisher, topic, 100, 3000, 10)
	r.Check(conn.Start())
	r.wantNumbered(next, 50, 3000)
}

func TestOversizedMessageIsNotRead(t *testing.T) {
	const size = 300 * mib
	r := on(t, "artemis")
	queue := r.queue()
	large := r.dial(jms.WithLimits(jms.Limits{MessageSize: 2 * size}))
	sender := r.Session(large, jms.AutoAck)
	r.Check(sender.Send(r.Ctx, queue, &jms.Message{Body: make(jms.Bytes, size)}))
	r.Put(sender, queue, "behind it")

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	c := r.Consumer(r.Session(r.dial(), jms.AutoAck), queue)
	r.Fails(drivertest.ErrorOf(c.Receive(r.Ctx)), jms.ErrTooLarge, "MessageSize")
	r.only(c, "behind it")
	r.Check(c.Close(r.Ctx))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 8*mib {
		t.Errorf("%d MiB were allocated", allocated/mib)
	}
	var left int
	if r.manage(&left, "queue."+queue.Name(), "getMessageCount"); left != 1 {
		t.Errorf("%d messages are left on the broker", left)
	}
}

// Artemis dead-letters a message after 10 deliveries that failed.
func TestOversizedMessageIsNotCounted(t *testing.T) {
	onBoth(t, func(r *rig) {
		const limit = 200 << 10
		queue, large := r.queue(), r.Session(r.dial(), jms.AutoAck)
		small := r.Session(r.dial(jms.WithLimits(jms.Limits{MessageSize: limit})), jms.AutoAck)
		text := strings.Repeat("x", limit+1)
		r.Put(large, queue, text)
		for range 12 {
			c := r.Consumer(small, queue)
			r.Fails(drivertest.ErrorOf(c.Receive(r.Ctx)), jms.ErrTooLarge)
			r.Check(c.Close(r.Ctx))
		}
		if m := r.waiting(r.Consumer(large, queue)); m.Body != jms.Text(text) || m.Redelivered() {
			r.Errorf("it came as delivery %d", m.DeliveryCount())
		}
	})
}

func TestWhatCanBeSentCanBeReceived(t *testing.T) {
	onBoth(t, func(r *rig) {
		const limit = 3 * mib
		queue, s := r.queue(), r.Session(r.dial(jms.WithLimits(jms.Limits{MessageSize: limit})), jms.AutoAck)
		c := r.Consumer(s, queue)
		for _, body := range []jms.Body{
			jms.Text(strings.Repeat("\x00", limit)),
			jms.Bytes(bytes.Repeat([]byte{1}, limit)),
			jms.Map{"k": strings.Repeat("\x00", limit-9)}, // which Classic writes in twice the bytes
			jms.Stream{make([]byte, limit-8)},
		} {
			r.Check(s.Send(r.Ctx, queue, &jms.Message{Body: body}))
			if _, err := c.Receive(r.Ctx); err != nil {
				r.Errorf("a %T gave %v", body, err)
			}
		}
	})
}

func TestReleasedMessagesStayAheadOfTheBuffer(t *testing.T) {
	r := on(t, "classic")
	topic := r.topic()
	s, c, got := r.subscribeBelow(topic)
	r.Put(r.Session(r.dial(), jms.AutoAck), topic, "a", "b", "c")
	c.Grant(2)
	r.Check(c.Drain(r.Ctx))
	r.Check(s.Settle(r.Ctx, driver.Released, []driver.Tag{r.next(got).Tag, r.next(got).Tag}, true))
	c.Grant(3)
	for _, want := range []string{"a", "b", "c"} {
		if text := r.next(got).Message.Body.Text; text != want {
			t.Fatalf("got %q, want %q", text, want)
		}
	}
}

func TestBrowserFetchesFewLargeMessages(t *testing.T) {
	onBoth(t, func(r *rig) {
		const count, size = 30, 2 * mib
		var n network
		queue := r.queue()
		r.putNumbered(r.Session(r.dial(), jms.AutoAck), queue, 0, count, size)
		conn := r.dial(n.option())
		shown, excused := 0, 0
		if conn.Info().Product == "ActiveMQ Classic" {
			// Classic takes a repeated drain for new credit, and may then send two pages as one. That puts
			// the reading too far ahead for 4 messages, where a browser with no bound is so for 17.
			excused = 8
		}
		for _, err := range r.Session(conn, jms.AutoAck).Browse(r.Ctx, queue, "") {
			r.Check(err)
			if shown++; n.read.Load()-int64(shown*size) > 20*mib {
				if excused--; excused < 0 {
					r.Fatalf("%d MiB had been read at message %d", n.read.Load()/mib, shown)
				}
			}
		}
		if shown != count {
			r.Errorf("%d of %d were shown", shown, count)
		}
	})
}
