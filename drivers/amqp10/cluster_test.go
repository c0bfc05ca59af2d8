package amqp10_test

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/polyjms/polyjms/internal/test/brokertest"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
)

// inBackground serves a queue until the test ends.
func (r *rig) inBackground(conn *jms.Conn, from jms.Destination, h jms.TxHandler, opts ...jms.ServeOption) {
	ctx, stop := context.WithCancel(r.Ctx)
	var service sync.WaitGroup
	service.Go(func() {
		if err := conn.Serve(ctx, from, h, opts...); err != nil {
			r.Errorf("Serve ended: %v", err)
		}
	})
	r.Cleanup(func() {
		stop()
		service.Wait()
	})
}

// putNumbers sends the texts of the numbers below n.
func (r *rig) putNumbers(conn *jms.Conn, to jms.Destination, n int) {
	r.Helper()
	s := r.Session(conn, jms.Transacted)
	for i := range n {
		r.Put(s, to, strconv.Itoa(i))
	}
	r.Check(s.Commit(r.Ctx))
}

// The URL names only the primary, which is killed while a worker holds a message.
func TestFailoverToAnnouncedBackup(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartCluster(t, "artemis-ha")
	r := at(t, cluster.URLOf(1))
	const n = 100
	in, out, conn := jms.Queue("in"), jms.Queue("out"), r.dial()
	r.putNumbers(conn, in, n)
	var kill sync.Once
	r.inBackground(conn, in, func(ctx context.Context, s *jms.Session, m *jms.Message) error {
		if m.Body == jms.Text(strconv.Itoa(n/2)) {
			kill.Do(func() {
				if err := cluster.Kill(ctx, 1); err != nil {
					t.Error(err)
				}
			})
		}
		return forwardTo(out)(ctx, s, m)
	})
	r.Await(r.events, jms.EventLost)
	for restored := false; !restored; {
		select {
		case e := <-r.events:
			if restored = e.Kind == jms.EventRestored; isMoveWarning(e) {
				t.Errorf("the backup has the primary's store, but: %v", e.Err)
			}
		case <-r.Ctx.Done():
			t.Fatal("the connection was not restored")
		}
	}
	results := r.Consumer(r.Session(conn, jms.AutoAck), out)
	r.wantEachOnce(results, n)
	r.WantNothing(results)
}

func isMoveWarning(e jms.Event) bool {
	return e.Kind == jms.EventWarning && strings.Contains(e.Err.Error(), "redistribution-delay")
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartCluster(t, "artemis-cluster")
	onNodes := func(name string, test func(one, two *rig)) {
		t.Run(name, func(t *testing.T) { test(at(t, cluster.URLOf(1)), at(t, cluster.URLOf(2))) })
	}
	onNodes("replies cross nodes", testRepliesCrossNodes)
	onNodes("a refused reply is not dropped", func(one, two *rig) { testReplyWithoutAutoCreation(one, two, cluster) })
	onNodes("group order is refused", func(one, _ *rig) { testGroupOrderRefused(one) })
	onNodes("statistics and checks cover one node", testOperatingOneNode)
	onNodes("deletion", func(one, two *rig) { testDeletionInCluster(one, two, cluster) })
	onNodes("copies of a subscription", func(one, two *rig) { testSubscriptionCopies(one, two, cluster) })
	onNodes("no copy under the stock delay", func(one, two *rig) { testNoCopyUnderStockDelay(one, two, cluster) })
	onNodes("no copy without management", func(one, two *rig) { testNoCopyWithoutManagement(one, two, cluster) })
	onNodes("no copy on an independent broker", func(one, _ *rig) { testIndependentBrokers(one, on(one.test, "artemis")) })
	onNodes("grouped messages in a copy", func(one, two *rig) { testGroupedMessagesInCopy(one, two, cluster) })
	onNodes("a consumer on another node", func(one, two *rig) { testUnsubscribeWithConsumerElsewhere(one, two, cluster) })
	t.Run("only one call waits for a silent host", func(t *testing.T) { testOnlyOneCallWaitsForASilentHost(t, cluster.URLOf(1)) })
	onNodes("a silent host leaves time for the consumer", func(one, _ *rig) { testSilentHostLeavesAConsumersDeadline(one) })
	if os.Getenv("POLYJMS_LONG_TESTS") == "1" {
		onNodes("a subscription's node stops", func(one, two *rig) { testSubscriptionOutlastsItsNode(one, two, cluster) })
		onNodes("failover", func(one, _ *rig) { testFailoverToOtherNode(one, cluster) })
	}
}

// awaitRemoteQueue waits until r's node has heard of a queue of the address on another node.
func (r *rig) awaitRemoteQueue(address string) {
	r.Helper()
	r.Eventually("the node knows the other's queue", func() bool {
		var names []string
		r.manage(&names, "address."+address, "getRemoteQueueNames")
		return len(names) > 0
	})
}

func testRepliesCrossNodes(one, two *rig) {
	requests := jms.Queue(uniqueName())
	two.inBackground(two.dial(), requests, func(ctx context.Context, s *jms.Session, m *jms.Message) error {
		return s.Reply(ctx, m, &jms.Message{Body: m.Body})
	})
	requester := one.dial()
	for i := range 20 {
		request := drivertest.Text(strconv.Itoa(i))
		reply, err := requester.Request(one.Ctx, requests, request)
		if one.Check(err); reply.Body != request.Body {
			one.Fatalf("the reply to %v is %v", request.Body, reply.Body)
		}
	}
	if len(two.events) > 0 {
		two.Errorf("the responder had the event %v", <-two.events)
	}
}

func testReplyWithoutAutoCreation(one, two *rig, cluster *brokertest.Cluster) {
	const temporaries = "*" // names without a dot
	two.manage(nil, "broker", "addAddressSettings", temporaries, `{"autoCreateAddresses":false,"autoCreateQueues":false}`)
	defer two.manage(nil, "broker", "removeAddressSettings", temporaries)
	requester := one.dial()
	replyTo, err := requester.NewTemporaryQueue(one.Ctx)
	one.Check(err)
	two.URL = cluster.URLOf(2, 1)
	s := two.Session(two.dial(), jms.AutoAck)
	reply := func() error {
		return s.Reply(two.Ctx, &jms.Message{ReplyTo: replyTo, CorrelationID: "c"}, drivertest.Text("a"))
	}
	if err := reply(); err == nil || !strings.Contains(err.Error(), "auto-create-addresses") {
		two.Fatalf("got %v, want an error that names the setting", err)
	}
	one.Check(requester.Close(one.Ctx))
	two.Eventually("the reply to a queue that has ended is dropped", func() bool { return reply() == nil })
	two.Await(two.events, jms.EventReplyDropped)
}

// queuesOf lists the queues that an address has on r's node.
func (r *rig) queuesOf(address string) (names []string) {
	r.Helper()
	var addresses []string
	if r.manage(&addresses, "broker", "getAddressNames"); slices.Contains(addresses, address) {
		r.manage(&names, "address."+address, "getQueueNames")
	}
	return names
}

func testDeletionInCluster(one, two *rig, cluster *brokertest.Cluster) {
	queue, first := jms.Queue(uniqueName()), one.dial()
	one.Put(one.Session(first, jms.AutoAck), queue, "a")
	two.Put(two.Session(two.dial(), jms.AutoAck), queue, "b")
	one.awaitRemoteQueue(queue.Name())
	one.Fails(first.DeleteDestination(one.Ctx, queue), jms.ErrIllegalState, "list every node")
	one.Put(one.Session(first, jms.AutoAck), queue, "c")

	one.URL = cluster.URL
	one.Check(one.dial().DeleteDestination(one.Ctx, queue))
	if left := slices.Concat(one.queuesOf(queue.Name()), two.queuesOf(queue.Name())); len(left) > 0 {
		one.Errorf("%v remain", left)
	}
}

// Each message arrives once although both nodes have the subscription, and Unsubscribe leaves neither.
func testSubscriptionCopies(one, two *rig, cluster *brokertest.Cluster) {
	const n = 20
	one.URL = cluster.URL
	publisher := two.dial()
	for _, kind := range []struct {
		dial    []jms.DialOption
		options []jms.ConsumerOption
	}{
		{[]jms.DialOption{jms.WithClientID(uniqueName())}, []jms.ConsumerOption{jms.WithDurable("d"), jms.WithSelector("absent / 2 > 1 OR absent IS NULL")}},
		{[]jms.DialOption{jms.WithClientID(uniqueName())}, []jms.ConsumerOption{jms.WithSharedDurable("d")}},
		{nil, []jms.ConsumerOption{jms.WithSharedDurable("d")}},
	} {
		topic, s := jms.Topic(uniqueName()), one.Session(one.dial(kind.dial...), jms.AutoAck)
		one.Check(one.Consumer(s, topic, kind.options...).Close(one.Ctx))
		if here, there := one.queuesOf(topic.Name()), two.queuesOf(topic.Name()); len(here) != 1 || !slices.Equal(here, there) {
			one.Fatalf("the nodes have the queues %v and %v", here, there)
		}
		two.putNumbers(publisher, topic, n)
		c := one.Consumer(s, topic, kind.options...)
		one.wantEachOnce(c, n)
		one.WantNothing(c)
		one.Check(c.Close(one.Ctx))
		one.Check(s.Unsubscribe(one.Ctx, "d"))
		if left := slices.Concat(one.queuesOf(topic.Name()), two.queuesOf(topic.Name())); len(left) > 0 {
			one.Errorf("%v remain", left)
		}
	}
	if len(one.events) > 0 {
		one.Errorf("the subscriber had the event %v", <-one.events)
	}
}

// A client that knows only the first node shows what the broker does by itself.
func testSubscriptionOutlastsItsNode(one, two *rig, cluster *brokertest.Cluster) {
	topic := jms.Topic(uniqueName())
	unlisted := one.Session(one.dial(jms.WithClientID(uniqueName())), jms.AutoAck)
	one.Check(one.Consumer(unlisted, topic, jms.WithDurable("d")).Close(one.Ctx))
	one.URL = cluster.URL
	listed := one.Session(one.dial(jms.WithClientID(uniqueName())), jms.AutoAck)
	one.Check(one.Consumer(listed, topic, jms.WithDurable("d")).Close(one.Ctx))
	two.awaitRemoteQueue(topic.Name())

	one.Check(cluster.Stop(one.Ctx, 1))
	two.Eventually("the second node has forgotten the first one's queues", func() bool {
		var names []string
		two.manage(&names, "address."+topic.Name(), "getRemoteQueueNames")
		return len(names) == 0
	})
	two.Put(two.Session(two.dial(), jms.AutoAck), topic, "meanwhile")
	one.Check(cluster.Start(one.Ctx, 1))
	one.only(one.Consumer(listed, topic, jms.WithDurable("d")), "meanwhile")
	one.WantNothing(one.Consumer(unlisted, topic, jms.WithDurable("d")))
}

// The backlogs of a queue and of both kinds of durable subscription follow their consumers
// to the other node, once their own is back. Those that the docs say are not redistributed stay.
func testFailoverToOtherNode(r *rig, cluster *brokertest.Cluster) {
	const n = 50
	r.URL = cluster.URL
	queue, topic, conn := jms.Queue(uniqueName()), jms.Topic(uniqueName()), r.dial(jms.WithClientID(uniqueName()))
	consumers := []*jms.Consumer{
		r.Consumer(r.Session(conn, jms.AutoAck), queue),
		r.Consumer(r.Session(conn, jms.AutoAck), topic, jms.WithDurable("own")),
		r.Consumer(r.Session(conn, jms.AutoAck), topic, jms.WithSharedDurable("shared")),
	}
	r.putNumbers(conn, queue, n)
	r.putNumbers(conn, topic, n)
	s := r.Session(conn, jms.AutoAck)
	stock, grouped := jms.Queue("stock."+uniqueName()), jms.Queue(uniqueName())
	stranded := map[jms.Destination]*jms.Consumer{stock: r.Consumer(s, stock), grouped: r.Consumer(s, grouped)}
	r.Put(s, stock, "no redistribution-delay")
	r.Check(s.Send(r.Ctx, grouped, &jms.Message{GroupID: "g"}))
	r.Check(cluster.Kill(r.Ctx, 1))
	for !isMoveWarning(r.Await(r.events, jms.EventWarning)) {
	}
	r.Put(s, queue, "meanwhile")
	r.Put(s, topic, "meanwhile")
	for _, c := range consumers {
		r.only(c, "meanwhile")
	}
	r.Check(cluster.Start(r.Ctx, 1))
	for _, c := range consumers {
		r.wantEachOnce(c, n)
	}
	old := at(r.test, cluster.URLOf(1))
	for queue, c := range stranded {
		r.WantNothing(c)
		var count int
		if old.manage(&count, "queue."+queue.Name(), "getMessageCount"); count != 1 {
			r.Errorf("%v has %d messages on its old node, want 1", queue, count)
		}
	}
}
