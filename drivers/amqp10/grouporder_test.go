package amqp10_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/polyjms/polyjms/internal/test/brokertest"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
)

// putGroups sends n numbered messages, each of the group that group names.
func (r *rig) putGroups(conn *jms.Conn, to jms.Destination, n int, group func(i int) string, opts ...jms.SendOption) (texts []string) {
	r.Helper()
	s := r.Session(conn, jms.Transacted)
	for i := range n {
		texts = append(texts, strconv.Itoa(i))
		r.Check(s.Send(r.Ctx, to, &jms.Message{Body: jms.Text(texts[i]), GroupID: group(i)}, opts...))
	}
	r.Check(s.Commit(r.Ctx))
	return texts
}

// A dyingSocket closes at the first thing that it reads after it has been doomed.
type dyingSocket struct {
	net.Conn
	doomed *atomic.Bool
}

func (s dyingSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if s.doomed.Load() {
		return 0, errors.Join(net.ErrClosed, s.Close())
	}
	return n, err
}

// dieInCommit has a consumer die with a transaction open, while another keeps asking for messages.
// It reports whether that one got the group in order.
func (r *rig) dieInCommit(opts ...jms.ConsumerOption) bool {
	var doomed atomic.Bool
	queue, out, conn := r.queue(), r.queue(), r.dial()
	dying := r.Dial(jms.WithReconnect(jms.ReconnectPolicy{MaxAttempts: -1}), jms.WithEvents(func(jms.Event) {}),
		jms.WithDialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
			socket, err := new(net.Dialer).DialContext(ctx, network, addr)
			return dyingSocket{socket, &doomed}, err
		}))
	tx := r.Session(dying, jms.Transacted)
	holder := r.Consumer(tx, queue, append(opts, jms.WithPrefetch(0))...)
	r.Put(tx, out, "warm-up")
	r.Check(tx.Commit(r.Ctx))
	texts := r.putGroups(conn, queue, 20, func(int) string { return "a" })
	r.Want(holder, texts[:5]...)
	survivor := r.Consumer(r.Session(conn, jms.ClientAck), queue, append(opts, jms.WithPrefetch(0))...)
	r.WantNothing(survivor)

	r.Put(tx, out, "never committed")
	doomed.Store(true)
	committed := make(chan error, 1)
	go func() { committed <- tx.Commit(r.Ctx) }()
	var got []string
	for len(got) < len(texts) {
		if m, err := survivor.TryReceive(r.Ctx); !errors.Is(err, jms.ErrNoMessage) {
			r.Check(err)
			got = append(got, string(m.Body.(jms.Text)))
		}
	}
	r.Fails(<-committed, jms.ErrRolledBack)
	r.Check(conn.Close(r.Ctx))
	return slices.Equal(got, texts)
}

func TestGroupOrderThroughADeathInACommit(t *testing.T) {
	t.Parallel()
	onBoth(t, func(r *rig) {
		for range 2 {
			if !r.dieInCommit(jms.WithGroupOrder()) {
				r.Error("the survivor got the group out of order")
			}
		}
	})
}

// Artemis declares group.order for lost consumers, so the suite asks for no order there at all.
func TestAGroupStaysWithItsConsumerUntilThatCloses(t *testing.T) {
	t.Parallel()
	onBoth(t, func(r *rig) {
		queue, conn := r.queue(), r.dial()
		s := r.Session(conn, jms.ClientAck)
		holder := r.Consumer(s, queue, jms.WithPrefetch(2))
		texts := r.putGroups(conn, queue, 20, func(int) string { return "a" })
		r.Want(holder, texts[:2]...)
		successor := r.Consumer(r.Session(r.dial(), jms.AutoAck), queue, jms.WithPrefetch(10))
		r.WantNothing(successor)
		r.Check(s.Close(r.Ctx))
		r.Want(successor, texts...)
	})
}

// Without the option, Classic forgets who holds the first group, and gives its rest to another.
func TestGroupOrderWithManyGroups(t *testing.T) {
	t.Parallel()
	onBoth(t, func(r *rig) {
		const groups = 1100
		queue, conn := r.queue(), r.dial()
		s := r.Session(conn, jms.ClientAck)
		holder := r.Consumer(s, queue, jms.WithGroupOrder(), jms.WithPrefetch(0))
		r.Want(holder, r.putGroups(conn, queue, groups, strconv.Itoa, jms.WithDeliveryMode(jms.NonPersistent))...)
		other := r.Consumer(r.Session(conn, jms.AutoAck), queue, jms.WithGroupOrder())
		r.Check(r.Session(conn, jms.AutoAck).Send(r.Ctx, queue, &jms.Message{Body: jms.Text("later"), GroupID: "0"}))
		r.WantNothing(other)
		r.Want(holder, "later")
	})
}

func TestGroupOrderLocksEachSourceApart(t *testing.T) {
	t.Parallel()
	r := at(t, brokertest.URL(t, "artemis"))
	queue, topic := r.queue(), r.topic()
	r.URL = brokertest.ArtemisAppURL(t) // a user without the manage permission
	s := r.Session(r.dial(), jms.AutoAck)
	consumers := []*jms.Consumer{
		r.Consumer(s, queue, jms.WithGroupOrder()),
		r.Consumer(s, topic, jms.WithGroupOrder(), jms.WithShared(uniqueName())),
		r.Consumer(s, topic, jms.WithGroupOrder(), jms.WithShared(uniqueName())),
	}
	r.Put(s, queue, "a")
	r.Put(s, topic, "a")
	for _, c := range consumers {
		r.Want(c, "a")
	}
}

func TestGroupOrderRefusesAQueueSelector(t *testing.T) {
	t.Parallel()
	onBoth(t, func(r *rig) {
		s := r.Session(r.dial(), jms.AutoAck)
		r.Fails(drivertest.ErrorOf(s.NewConsumer(r.Ctx, r.queue(), jms.WithGroupOrder(), jms.WithSelector("a = 1"))), jms.ErrNotSupported, "selector")
	})
}

func TestGroupOrderWaitsForItsCheck(t *testing.T) {
	t.Parallel()
	r := on(t, "artemis")
	queue, management, conn := r.queue(), r.queue(), r.dial()
	replies := r.Session(conn, jms.AutoAck)
	r.Check(r.Consumer(r.Session(conn, jms.AutoAck), management).Listen(func(ctx context.Context, m *jms.Message) error {
		_ = replies.Send(ctx, m.ReplyTo, drivertest.Text("out of order")) // The asker may have gone.
		return nil
	}))
	r.Put(r.Session(conn, jms.AutoAck), queue, "a")
	u, err := url.Parse(r.URL)
	r.Check(err)
	options := u.Query()
	options.Set("managementAddress", management.Name())
	u.RawQuery = options.Encode()
	r.URL = u.String()

	ctx, stop := context.WithCancel(r.Ctx)
	defer stop()
	var lost atomic.Bool
	served := r.Dial(jms.WithEvents(func(e jms.Event) {
		if e.Kind == jms.EventConsumerLost && strings.Contains(e.Err.Error(), "out of order") {
			lost.Store(true)
			stop()
		}
	}))
	r.Check(served.Serve(ctx, queue, func(context.Context, *jms.Session, *jms.Message) error {
		stop()
		return nil
	}, jms.WithGroupOrder()))
	if !lost.Load() {
		t.Error("it subscribed though the check had failed")
	}
}

// testGroupOrderRefused needs a broker of its own, as all locks share one address.
func testGroupOrderRefused(r *rig) {
	s := r.Session(r.dial(), jms.AutoAck)
	refused := func(why string) {
		r.Helper()
		r.Fails(drivertest.ErrorOf(s.NewConsumer(r.Ctx, jms.Queue(uniqueName()), jms.WithGroupOrder())), jms.ErrNotSupported, why)
	}
	refused("2 nodes")
	defer r.manage(nil, "broker", "removeAddressSettings", "polyjms.locks")
	for _, settings := range []string{`{"defaultGroupBuckets":0}`, `{"defaultGroupRebalance":true}`} {
		r.manage(nil, "broker", "addAddressSettings", "polyjms.locks", settings)
		refused("address settings")
	}
}

// The consumers are those of another client library, so the order and the marks are the broker's own.
func TestClassicRotatesReturnedMessagesAndForgetsThatInACrash(t *testing.T) {
	r := on(t, "classic")
	if os.Getenv("POLYJMS_LONG_TESTS") != "1" || !brokertest.CanCrash() {
		t.Skip("a long test that crashes the broker: run make test-long")
	}
	queue := jms.Queue(uniqueName())
	r.putGroups(r.Dial(jms.WithEvents(func(jms.Event) {})), queue, 6, func(int) string { return "a" })
	// take has an exclusive consumer receive n messages, acknowledge them or not, and lose its connection.
	take := func(n int, accept bool) (got []string) {
		u, err := url.Parse(r.URL)
		r.Check(err)
		socket, err := new(net.Dialer).DialContext(r.Ctx, "tcp", u.Host)
		r.Check(err)
		password, _ := u.User.Password()
		conn, err := amqp.NewConn(r.Ctx, socket, &amqp.ConnOptions{SASLType: amqp.SASLTypePlain(u.User.Username(), password)})
		r.Check(err)
		defer conn.Close()
		defer socket.Close()
		s, err := conn.NewSession(r.Ctx, nil)
		r.Check(err)
		receiver, err := s.NewReceiver(r.Ctx, queue.Name()+"?consumer.exclusive=true", &amqp.ReceiverOptions{Credit: -1})
		r.Check(err)
		r.Check(receiver.IssueCredit(uint32(n)))
		for range n {
			m, err := receiver.Receive(r.Ctx, nil)
			r.Check(err)
			if got = append(got, fmt.Sprint(m.Value, " ", m.Header.DeliveryCount > 0)); accept {
				r.Check(receiver.AcceptMessage(r.Ctx, m))
			}
		}
		if accept {
			r.Check(receiver.Close(r.Ctx))
		}
		return got
	}
	take(6, false)
	take(2, false)
	if got := take(1, true); got[0] != "2 true" {
		t.Fatalf("the third consumer got %q", got)
	}
	r.Check(brokertest.Crash(r.Ctx, "classic"))
	if got := take(2, true); !slices.Equal(got, []string{"0 false", "1 false"}) {
		t.Errorf("after the crash came %q", got)
	}
}

// Classic would put a backlog that is released behind later messages of its group. So Serve keeps
// it, even when it leaves no room for the other groups.
func TestAStuckGroupOnClassicKeepsItsOrderAndStallsTheOthers(t *testing.T) {
	t.Parallel()
	r := on(t, "classic")
	const n, other = 600, 300
	queue, conn := r.queue(), r.dial(jms.WithLimits(jms.Limits{PrefetchBytes: 16 << 10}))
	texts := r.putGroups(conn, queue, n, func(i int) string { return strconv.FormatBool(i == other) })
	open, handled := make(chan struct{}), make(chan *jms.Message, n)
	r.inBackground(conn, queue, func(_ context.Context, _ *jms.Session, m *jms.Message) error {
		if m.GroupID == "false" {
			select {
			case <-open:
			case <-t.Context().Done():
			}
		}
		handled <- m
		return nil
	}, jms.WithConcurrency(4))
	select {
	case m := <-handled:
		t.Fatalf("message %v passed a backlog that does not fit", m.Body)
	case <-time.After(3 * time.Second): // Serve parks a group that has stood still for a second.
	}
	close(open)
	var group []string
	for range n {
		select {
		case m := <-handled:
			if m.GroupID == "false" {
				group = append(group, string(m.Body.(jms.Text)))
			}
		case <-r.Ctx.Done():
			t.Fatalf("only %d messages of the group were handled", len(group))
		}
	}
	if !slices.Equal(group, slices.Delete(texts, other, other+1)) {
		t.Errorf("the group was handled in the order %v", group)
	}
}
