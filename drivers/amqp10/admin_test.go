package amqp10_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/polyjms/polyjms/internal/test/brokertest"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
)

// counts are Ready, Delayed, InFlight and Consumers.
type counts [4]int

const unknown = jms.Unknown

// awaitCounts polls, since the brokers count a little after they confirm.
func (r *rig) awaitCounts(conn *jms.Conn, d jms.Destination, want counts) (s jms.Stats) {
	r.Helper()
	var last counts
	r.Eventually(fmt.Sprint("the counts ", want, " of ", d), func() bool {
		var err error
		s, err = conn.Stats(r.Ctx, d)
		r.Check(err)
		if got := (counts{s.Ready, s.Delayed, s.InFlight, s.Consumers}); got != last {
			last = got
			r.Logf("%v has %v", d, got)
		}
		return last == want
	})
	return s
}

func (r *rig) list(conn *jms.Conn) (all []jms.Destination) {
	r.Helper()
	for d, err := range conn.Destinations(r.Ctx) {
		r.Check(err)
		all = append(all, d)
	}
	return all
}

func (r *rig) wantPurged(conn *jms.Conn, queue jms.Destination, want int) {
	r.Helper()
	if n, err := conn.Purge(r.Ctx, queue); n != want || err != nil {
		r.Fatalf("purged %d of %v, want %d: %v", n, queue, want, err)
	}
}

// subscribeDurably leaves a subscription with no consumer.
func (r *rig) subscribeDurably(conn *jms.Conn, topic jms.Destination, opts ...jms.ConsumerOption) {
	r.Helper()
	s := r.Session(conn, jms.AutoAck)
	r.Consumer(s, topic, opts...)
	r.Check(s.Close(r.Ctx))
}

func TestArtemisCountsEachMessageOnceWhateverTheName(t *testing.T) {
	t.Parallel()
	r := on(t, "artemis")
	conn := r.dial()
	queue := r.removed(jms.Queue(uniqueName() + `","value":"\ 'é'`))
	longer := r.removed(jms.Queue(queue.Name() + "x"))
	s := r.Session(conn, jms.AutoAck)
	r.Put(s, longer, "other")
	r.Put(s, queue, "held")
	r.Want(r.Consumer(r.Session(conn, jms.ClientAck), queue, jms.WithPrefetch(0)), "held")
	began := time.Now().Truncate(time.Millisecond)
	r.Put(s, queue, "a", "b")
	r.Check(s.Send(r.Ctx, queue, drivertest.Text("later"), jms.WithDelay(time.Hour)))
	r.Eventually("the age of the oldest", func() bool { return !r.awaitCounts(conn, queue, counts{2, 1, 1, 1}).Oldest.IsZero() })
	if oldest := r.awaitCounts(conn, queue, counts{2, 1, 1, 1}).Oldest; oldest.Before(began) || oldest.After(time.Now()) {
		t.Errorf("the oldest is of %v, and was sent after %v", oldest, began)
	}

	sent := time.Now().UnixMilli()
	r.Eventually("the next millisecond", func() bool { return time.Now().UnixMilli() > sent })
	r.Check(s.Send(r.Ctx, queue, drivertest.Text("last"), jms.WithPriority(0)))
	r.Eventually("an unknown age where the broker shows a newer message", func() bool { return r.awaitCounts(conn, queue, counts{3, 1, 1, 1}).Oldest.IsZero() })

	r.wantPurged(conn, queue, 4)
	r.awaitCounts(conn, queue, counts{0, 0, 1, 1})
	r.awaitCounts(conn, longer, counts{1, 0, 0, 0})
}

func TestArtemisListsWhatApplicationsUse(t *testing.T) {
	t.Parallel()
	r := on(t, "artemis")
	conn, topic, address := r.dial(), r.topic(), uniqueName()
	first, second := r.removed(jms.Queue(address+"::"+address+"-1")), r.removed(jms.Queue(address+"::"+address+"-2"))
	for _, q := range []jms.Destination{first, second} {
		r.createQueue(q)
	}
	shared := uniqueName()
	r.subscribeDurably(conn, topic, jms.WithSharedDurable(shared))
	s := r.Session(conn, jms.AutoAck)
	r.Consumer(s, jms.TopicPattern(topic.Name()+".#"))
	r.Put(s, topic, "kept")

	mine := slices.DeleteFunc(r.list(conn), func(d jms.Destination) bool {
		if strings.HasPrefix(d.Name(), "activemq.") || strings.HasPrefix(d.Name(), "polyjms.attempts") {
			t.Errorf("%v is listed", d)
		}
		return !strings.Contains(d.Name(), address) && !strings.Contains(d.Name(), topic.Name()) && !strings.Contains(d.Name(), shared)
	})
	if want := []jms.Destination{first, second, topic}; !slices.Equal(mine, want) {
		t.Errorf("listed %v, want %v", mine, want)
	}
	got := r.awaitCounts(conn, topic, counts{1, 0, 0, 0}).Subscriptions
	if len(got) != 1 || got[0].Subscription != (jms.Subscription{Name: shared, Durable: true, Shared: true}) {
		t.Errorf("the subscriptions are %+v", got)
	}
	r.Fails(drivertest.ErrorOf(conn.Purge(r.Ctx, jms.Queue(address))), jms.ErrInvalidDestination, "name one")
	r.Fails(drivertest.ErrorOf(conn.Purge(r.Ctx, jms.Queue(topic.Name()))), jms.ErrInvalidDestination)
}

func TestPurgeTakesANameLiterally(t *testing.T) {
	t.Parallel()
	onBoth(t, func(r *rig) {
		conn, base := r.dial(), uniqueName()
		queue := r.removed(jms.Queue(base + ".a"))
		s := r.Session(conn, jms.AutoAck)
		r.Put(s, queue, "kept")
		for _, name := range []string{
			base + ".*", base + ".>", base + ".#", queue.Name() + ",", queue.Name() + " ", queue.Name() + "?x=y", base,
			"polyjms.attempts", "activemq.management",
		} {
			r.Fails(drivertest.ErrorOf(conn.Purge(r.Ctx, jms.Queue(name))), jms.ErrInvalidDestination)
		}
		r.only(r.Consumer(s, queue), "kept")
	})
}

func TestClassicPurgesManyPages(t *testing.T) {
	t.Parallel()
	r := on(t, "classic")
	conn, queue := r.dial(), r.queue()
	s := r.Session(conn, jms.Transacted)
	for range 1050 {
		r.Check(s.Send(r.Ctx, queue, drivertest.Text("x"), jms.WithDeliveryMode(jms.NonPersistent)))
	}
	r.Check(s.Commit(r.Ctx))
	r.wantPurged(conn, queue, 1050)
	r.WantNothing(r.Consumer(s, queue))
}

func TestArtemisNamesThePermissionToManage(t *testing.T) {
	t.Parallel()
	r := on(t, "artemis")
	queue, topic, app := r.queue(), r.topic(), at(t, brokertest.ArtemisAppURL(t))
	conn := app.dial()
	app.Put(app.Session(conn, jms.AutoAck), queue, "kept")
	app.awaitCounts(conn, queue, counts{unknown, unknown, unknown, unknown})
	app.Fails(app.Await(app.events, jms.EventWarning).Err, jms.ErrSecurity, "manage")
	app.Fails(drivertest.ErrorOf(conn.Stats(r.Ctx, jms.Queue(uniqueName()))), jms.ErrInvalidDestination)
	app.Fails(drivertest.ErrorOf(conn.Stats(r.Ctx, topic)), jms.ErrSecurity, "manage")
	app.Fails(drivertest.ErrorOf(conn.Purge(r.Ctx, queue)), jms.ErrSecurity, "manage")
	for _, err := range conn.Destinations(r.Ctx) {
		app.Fails(err, jms.ErrSecurity, "manage")
	}
	r.awaitCounts(r.dial(), queue, counts{1, 0, 0, 0})
}

func TestClassicWithoutItsPluginCountsOnlyConsumers(t *testing.T) {
	t.Parallel()
	r := on(t, "classic")
	conn, queue := r.dial(), r.queue()
	r.Consumer(r.Session(conn, jms.AutoAck), queue)
	r.awaitCounts(conn, queue, counts{unknown, unknown, unknown, 1})
	r.Fails(r.Await(r.events, jms.EventWarning).Err, jms.ErrNotSupported, "statisticsBrokerPlugin")
	request := jms.Queue("ActiveMQ.Statistics.Destination." + queue.Name() + "ActiveMQ.Statistics.Destination.List.End.With.Null")
	r.Fails(drivertest.ErrorOf(conn.Stats(r.Ctx, request)), jms.ErrInvalidDestination)
}

func TestClassicWithAnotherSetUp(t *testing.T) {
	t.Parallel()
	r := at(t, brokertest.StartCluster(t, "classic", "POLYJMS_CLASSIC_ALTERNATE=1").URL)
	conn, queue, topic := r.dial(), jms.Queue("orders"), jms.Topic("prices")
	s, began := r.Session(conn, jms.AutoAck), time.Now().Truncate(time.Millisecond)
	r.Put(s, queue, "a", "b", "c")
	r.Put(s, topic, "a")
	if oldest := r.awaitCounts(conn, queue, counts{3, unknown, 0, 0}).Oldest; oldest.Before(began) || oldest.After(time.Now()) {
		t.Errorf("the oldest is of %v, and was sent after %v", oldest, began)
	}
	r.awaitCounts(conn, topic, counts{unknown, unknown, unknown, unknown})
	r.Fails(drivertest.ErrorOf(conn.Stats(r.Ctx, jms.Queue("missing"))), jms.ErrInvalidDestination)

	unreadable, unwritable := jms.Queue("unreadable"), jms.Queue("unwritable")
	r.Put(s, unreadable, "a")
	r.Consumer(s, unwritable)
	r.wantFindings(conn, []jms.Destination{queue, unreadable, unwritable, jms.Queue("missing")},
		"warning scheduler  schedulerSupport", "warning priorities  prioritizedMessages", "ok statistics  ",
		"ok permission-consume queue:orders ", "error permission-consume queue:unreadable read", "error permission-send queue:unwritable write",
		"unknown permission-create queue:missing admin")
	if got, want := r.list(conn), []jms.Destination{queue, unreadable, unwritable, topic}; !slices.Equal(got, want) {
		t.Errorf("listed %v, want %v", got, want)
	}

	r.awaitCounts(conn, queue, counts{3, unknown, 0, 0})
	r.Want(r.Consumer(r.Session(conn, jms.ClientAck), queue, jms.WithPrefetch(0)), "a")
	r.awaitCounts(conn, queue, counts{2, unknown, 1, 1})
	r.wantPurged(conn, queue, 2)
	r.awaitCounts(conn, queue, counts{0, unknown, 1, 1})
}

func TestStatsOfAMillionReadNoBodies(t *testing.T) {
	if os.Getenv("POLYJMS_LONG_TESTS") != "1" {
		t.Skip("set POLYJMS_LONG_TESTS=1")
	}
	const backlog, batch, bodySize = 1_000_000, 5000, 100
	r := at(t, brokertest.StartCluster(t, "artemis").URL)
	r.Rig = drivertest.New(t, r.URL, 15*time.Minute)
	queue, s := jms.Queue("backlog"), r.Session(r.dial(), jms.Transacted)
	r.manage(nil, "broker", "addAddressSettings", queue.Name(), `{"maxSizeMessages":50000}`) // so that most of it is paged
	body := strings.Repeat("x", bodySize)
	for i := 1; i <= backlog; i++ {
		r.Put(s, queue, body)
		if i%batch == 0 {
			r.Check(s.Commit(r.Ctx))
		}
	}
	var received atomic.Int64
	conn := r.dial(drivertest.CountReceived(&received))
	r.awaitCounts(conn, queue, counts{backlog, 0, 0, 0})
	before, began := received.Load(), time.Now()
	stats, err := conn.Stats(r.Ctx, queue)
	bytes := received.Load() - before
	t.Logf("Stats received %d bytes in %v", bytes, time.Since(began))
	if err != nil || stats.Ready != backlog || stats.Oldest.IsZero() || bytes > 16<<10 {
		t.Errorf("got %+v, %v", stats, err)
	}
	r.wantPurged(conn, queue, backlog)
	r.awaitCounts(conn, queue, counts{})
}

// A watchedSocket shows what is about to be written.
type watchedSocket struct {
	net.Conn
	watch func([]byte)
}

func (s watchedSocket) Write(p []byte) (int, error) {
	s.watch(p)
	return s.Conn.Write(p)
}

func TestClassicPurgeLeavesWhatIsSentMeanwhile(t *testing.T) {
	t.Parallel()
	r := on(t, "classic")
	queue, s := r.queue(), r.Session(r.dial(), jms.AutoAck)
	r.Put(s, queue, "a", "b")
	var asked atomic.Bool
	sent := make(chan error, 1)
	watch := func(p []byte) {
		if strings.Contains(string(p), queue.Name()) && !asked.Swap(true) {
			time.Sleep(2 * time.Millisecond) // A timestamp is in milliseconds.
			sent <- s.Send(r.Ctx, queue, drivertest.Text("later"))
		}
	}
	r.wantPurged(r.dial(jms.WithDialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		socket, err := new(net.Dialer).DialContext(ctx, network, addr)
		return watchedSocket{socket, watch}, err
	})), queue, 2)
	r.Check(<-sent)
	if m := r.Want(r.Consumer(s, queue), "later"); m.DeliveryCount() != 1 {
		t.Errorf("it is at delivery %d", m.DeliveryCount())
	}
}
