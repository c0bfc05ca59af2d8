package kafka_test

import (
	"context"
	"encoding/binary"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client/kafkatest"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
)

// A footprint counts what a connection costs a broker.
type footprint struct {
	mu            sync.Mutex // guards the fields below
	sockets, peak int
	bytes         int
	requests      map[protocol.ApiKey]int
}

type meteredConn struct {
	net.Conn
	footprint *footprint
	left      int // bytes of the request that is being written
	closed    sync.Once
}

func (f *footprint) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *footprint) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	f.update(func() { f.sockets++; f.peak = max(f.peak, f.sockets) })
	return &meteredConn{Conn: conn, footprint: f}, nil
}

func (c *meteredConn) Write(b []byte) (int, error) {
	c.footprint.update(func() {
		if c.left <= 0 {
			c.left = 4 + int(binary.BigEndian.Uint32(b))
			c.footprint.requests[protocol.ApiKey(binary.BigEndian.Uint16(b[4:]))]++
		}
		c.left -= len(b)
		c.footprint.bytes += len(b)
	})
	return c.Conn.Write(b)
}

func (c *meteredConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.footprint.update(func() { c.footprint.bytes += n })
	return n, err
}

func (c *meteredConn) Close() error {
	c.closed.Do(func() { c.footprint.update(func() { c.footprint.sockets-- }) })
	return c.Conn.Close()
}

// settles waits for a period in which the connection is within its bounds. Group heartbeats
// are one request for each member, which the protocol cannot combine.
func (f *footprint) settles(r *rig, after string, period time.Duration) {
	r.Helper()
	f.update(func() { r.Logf("%s: at most %d sockets", after, f.peak) })
	for deadline := time.Now().Add(kafkatest.Timeout); time.Now().Before(deadline); { // trimming follows work by up to a lease
		began := time.Now()
		f.update(func() { f.requests, f.bytes, f.peak = map[protocol.ApiKey]int{}, 0, f.sockets })
		time.Sleep(period) // a rate is measured
		var requests map[protocol.ApiKey]int
		var peak, bytes, total int
		f.update(func() { requests, peak, bytes = maps.Clone(f.requests), f.peak, f.bytes })
		for key, n := range requests {
			if key != protocol.Heartbeat {
				total += n
			}
		}
		seconds := time.Since(began).Seconds()
		rate := float64(total) / seconds
		r.Logf("idle for %.0f s: at most %d sockets, %.0f bytes/s, %.1f requests/s without heartbeats: %v", seconds, peak, float64(bytes)/seconds, rate, requests)
		if peak <= 20 && rate < 20 {
			return
		}
	}
	r.Fatalf("after %s, the idle connection has more than 20 sockets, or makes 20 requests a second", after)
}

func TestIdleQueuesShareSocketsAndRequests(t *testing.T) {
	t.Parallel()
	t.Run("managed", func(t *testing.T) {
		t.Parallel()
		idleQueues(t, 40, 2*time.Second)
	})
	t.Run("native", func(t *testing.T) {
		t.Parallel()
		idleQueues(t, 30, 2*time.Second, "destinations=native", "partitions=2")
	})
}

func TestAThousandIdleQueuesShareSocketsAndRequests(t *testing.T) {
	if os.Getenv("POLYJMS_LONG_TESTS") != "1" {
		t.Skip("set POLYJMS_LONG_TESTS=1")
	}
	t.Run("managed", func(t *testing.T) { idleQueues(t, 1000, 12*time.Second) })
	t.Run("native", func(t *testing.T) { idleQueues(t, 1000, 12*time.Second, "destinations=native", "partitions=2") })
}

func idleQueues(t *testing.T, n int, period time.Duration, options ...string) {
	r := newRig(t, options...)
	r.Rig = drivertest.New(t, r.URL, kafkatest.Timeout+time.Duration(n)*time.Second/2)
	queues, sender := make([]jms.Destination, n), r.Dial()
	var topics []string
	for i := range queues {
		queues[i] = jms.Queue(kafkatest.Name())
		topics = append(topics, queues[i].Name(), queues[i].Name()+".jms-queue")
	}
	t.Cleanup(func() {
		for some := range slices.Chunk(topics, 100) {
			r.Check(r.wire.DeleteTopics(context.Background(), some...))
		}
	})
	each := func(atOnce int, do func(i int) error) {
		t.Helper()
		var running sync.WaitGroup
		for first := range atOnce {
			running.Go(func() {
				for i := first; i < n && !t.Failed(); i += atOnce {
					if err := do(i); err != nil {
						t.Error(err)
					}
				}
			})
		}
		if running.Wait(); t.Failed() {
			t.FailNow()
		}
	}
	send := func(i int) error {
		s, err := sender.NewSession(r.Ctx, jms.AutoAck)
		if err != nil {
			return err
		}
		defer s.Close(r.Ctx)
		return s.Send(r.Ctx, queues[i], drivertest.Text(queues[i].Name()))
	}
	each(10, send) // which creates them

	f := &footprint{requests: map[protocol.ApiKey]int{}}
	conn := r.Dial(jms.WithDialer(f.dial))
	consumers := make([]*jms.Consumer, n)
	receive := func(i int) error {
		m, err := consumers[i].Receive(r.Ctx)
		if err == nil && m.Body != jms.Text(queues[i].Name()) {
			t.Errorf("%v gave %v", queues[i], m.Body)
		}
		return err
	}
	each(n, func(i int) error {
		s, err := conn.NewSession(r.Ctx, jms.AutoAck)
		if err == nil {
			consumers[i], err = s.NewConsumer(r.Ctx, queues[i])
		}
		return err
	})
	each(n, receive)
	f.settles(r, "opening all at once", period)

	var took []time.Duration
	for i := range 30 {
		began := time.Now()
		r.Check(send(i))
		r.Check(receive(i))
		took = append(took, time.Since(began))
	}
	slices.Sort(took)
	t.Logf("from a send to an idle queue until its receipt: median %v, longest %v", took[len(took)/2], took[len(took)-1])

	each(n, send)
	each(n, receive)
	f.settles(r, "waking all at once", period)

	each(n, func(i int) error { return consumers[i].Close(r.Ctx) })
	f.settles(r, "closing all at once", period/2)
}
