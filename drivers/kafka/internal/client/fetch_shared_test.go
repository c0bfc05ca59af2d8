package client_test

import (
	"context"
	"encoding/binary"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client/kafkatest"
	"github.com/polyjms/polyjms/jms/driver"
)

// A crowd is a client whose fetchers must share requests, as idle ones hold all the other sockets.
type crowd struct {
	*testing.T
	ctx     context.Context
	client  *client.Client
	running sync.WaitGroup

	longPolls, incremental atomic.Int32 // requests that wait for over a second; and that continue a session
	evict                  atomic.Bool  // the next of the latter names a session that the broker does not have
}

// A fetchSpy shows a crowd its fetch requests.
type fetchSpy struct {
	net.Conn
	crowd *crowd
}

func (s fetchSpy) Write(b []byte) (int, error) {
	const body = 14 // with no client id
	const wait, session, epoch = body + 4, body + 17, body + 21
	if len(b) >= epoch+4 && protocol.ApiKey(binary.BigEndian.Uint16(b[4:])) == protocol.Fetch {
		if binary.BigEndian.Uint32(b[wait:]) > 1000 {
			s.crowd.longPolls.Add(1)
		}
		if int32(binary.BigEndian.Uint32(b[epoch:])) > 0 {
			s.crowd.incremental.Add(1)
			if s.crowd.evict.CompareAndSwap(true, false) {
				return s.Conn.Write(slices.Concat(b[:session], []byte{b[session] ^ 0x55}, b[session+1:]))
			}
		}
	}
	return s.Conn.Write(b)
}

func newCrowd(t *testing.T) *crowd {
	t.Parallel()
	idle := kafkatest.Topic(t, 1)[0]
	ctx, cancel := context.WithCancel(kafkatest.Context(t))
	c := &crowd{T: t, ctx: ctx}
	c.client = kafkatest.Connect(t, client.Config{Heartbeat: time.Minute, Dial: func(ctx context.Context, addr string) (net.Conn, error) {
		conn, err := driver.Options{}.Dial(ctx, addr)
		return fetchSpy{conn, c}, err
	}})
	t.Cleanup(func() { cancel(); c.running.Wait() })
	for range client.OwnFetchLimit {
		c.follow(nil, time.Minute, client.Position{TopicPartition: idle})
	}
	c.await("the fetchers' own sockets are taken", func() bool { return c.longPolls.Load() == client.OwnFetchLimit })
	return c
}

func (c *crowd) await(what string, happened func() bool) {
	c.Helper()
	for !happened() {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-c.ctx.Done():
			c.Fatalf("timed out waiting until %s", what)
		}
	}
}

// follow gives the first result that has records or an error.
func (c *crowd) follow(stuck *client.StuckTxnDetector, wait time.Duration, from client.Position) func() client.FetchResult {
	f, result := c.client.NewFetcher(client.ReadCommitted, 16<<10), make(chan client.FetchResult, 1)
	f.Stuck = stuck
	c.running.Go(func() {
		for {
			got, err := f.Fetch(c.ctx, wait, from)
			if err != nil {
				got = []client.FetchResult{{Err: err}}
			}
			if got[0].Err != nil || len(got[0].Records) > 0 {
				result <- got[0]
				return
			}
		}
	})
	return func() client.FetchResult {
		c.Helper()
		select {
		case r := <-result:
			return r
		case <-time.After(40 * time.Second): // less than the longest poll
			c.Fatalf("the fetch from %v did not wake", from)
			return client.FetchResult{}
		}
	}
}

func (c *crowd) produce(p client.TopicPartition, value string) {
	c.Helper()
	_, err := kafkatest.Connect(c.T, client.Config{}).NewProducer().ProduceSync(c.ctx, p, text(value))
	check(c.T, err)
}

func (c *crowd) want(r client.FetchResult, value string) {
	c.Helper()
	if check(c.T, r.Err); string(r.Records[0].Value) != value {
		c.Fatalf("%v gave %.20q, want %.20q", r.TopicPartition, r.Records[0].Value, value)
	}
}

func TestAFetchDoesNotWaitForARunningSharedPoll(t *testing.T) {
	c := newCrowd(t)
	ps := kafkatest.Topic(t, 2)
	first := c.follow(nil, time.Minute, client.Position{TopicPartition: ps[0]})
	c.await("the long poll runs", func() bool { return c.longPolls.Load() > client.OwnFetchLimit })
	for offset, value := range []string{"a", "b", "c"} {
		next := c.follow(nil, time.Minute, client.Position{TopicPartition: ps[1], Offset: int64(offset)})
		c.produce(ps[1], value)
		c.want(next(), value)
	}
	c.produce(ps[0], "idle")
	c.want(first(), "idle")
}

func TestSharedFetchesKeepTheirOwnPositionsAndErrors(t *testing.T) {
	c := newCrowd(t)
	ps, doomed := kafkatest.Topic(t, 4), kafkatest.Topic(t, 1)[0]
	deleted := c.follow(nil, time.Minute, client.Position{TopicPartition: doomed})
	c.await("the long poll runs", func() bool { return c.longPolls.Load() > client.OwnFetchLimit })
	large := strings.Repeat("x", 100<<10) // a response has room for one
	for _, p := range ps {
		c.produce(p, "small")
		c.produce(p, large)
	}
	var small, larger, beyond []func() client.FetchResult
	for _, p := range slices.Concat(ps, ps) {
		small = append(small, c.follow(nil, time.Minute, client.Position{TopicPartition: p}))
		larger = append(larger, c.follow(nil, time.Minute, client.Position{TopicPartition: p, Offset: 1}))
		beyond = append(beyond, c.follow(nil, time.Minute, client.Position{TopicPartition: p, Offset: 9}))
	}
	for i := range small {
		c.want(small[i](), "small")
		c.want(larger[i](), large)
		wantError(t, beyond[i]().Err, kafka.OffsetOutOfRange)
	}
	check(t, c.client.DeleteTopics(c.ctx, doomed.Topic))
	wantError(t, deleted().Err, driver.ErrInvalidDestination)
}

func TestAFetchSessionShowsStuckTransactionsAndSurvivesEviction(t *testing.T) {
	c := newCrowd(t)
	ps, warnings := kafkatest.Topic(t, 34), new(atomic.Int32)
	stuck := &client.StuckTxnDetector{After: time.Second, Warn: func(error) { warnings.Add(1) }}
	var results []func() client.FetchResult
	for _, p := range ps {
		results = append(results, c.follow(stuck, 200*time.Millisecond, client.Position{TopicPartition: p}))
	}
	c.evict.Store(true)
	c.await("a session is lost, and another is in use", func() bool { return c.incremental.Load() > 8 })

	tx := c.client.NewTxnProducer(kafkatest.Name(), time.Minute)
	open(t, tx, "late", ps...)
	c.await("each partition is reported as stuck", func() bool { return int(warnings.Load()) == len(ps) })
	check(t, tx.Commit(c.ctx))
	for _, result := range results {
		c.want(result(), "late")
	}
}

// A claim log takes an empty answer, where it has written a record, for a truncation.
func TestASharedFetchIsNotEmptyBecauseOthersFilledTheResponse(t *testing.T) {
	c := newCrowd(t)
	ps, producer := kafkatest.Topic(t, 12), c.client.NewProducer()
	for _, p := range ps {
		_, err := producer.ProduceSync(c.ctx, p, text(strings.Repeat("x", 100<<10))) // a response has room for one
		check(t, err)
	}
	var fetching sync.WaitGroup
	for _, p := range ps {
		fetching.Go(func() {
			got, err := c.client.NewFetcher(client.ReadCommitted, 16<<10).Fetch(c.ctx, time.Millisecond, client.Position{TopicPartition: p})
			if err != nil || len(got) != 1 || len(got[0].Records) != 1 {
				t.Errorf("%v gave %+v and %v", p, got, err)
			}
		})
	}
	fetching.Wait()
}
