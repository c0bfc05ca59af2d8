package amqp10

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

// scanLimit is the longest queue that the broker is asked to search for an older message. A search
// can read the whole queue from disk, and holds up other management calls meanwhile.
const scanLimit = 1000

// An artemisQueue is a row of the operation listQueues, which gives every value as a string.
type artemisQueue struct {
	Name, Address, RoutingType, Filter string

	MessageCount, DeliveringCount, ScheduledCount  int  `json:",string"`
	ConsumerCount, MaxConsumers                    int  `json:",string"`
	RingSize, ConsumersBeforeDispatch              int  `json:",string"`
	Durable, Temporary, InternalQueue, AutoCreated bool `json:",string"`
	PurgeOnNoConsumers, AutoDelete, GroupRebalance bool `json:",string"`
	Enabled                                        string
}

func (q artemisQueue) multicast() bool { return q.RoutingType == "MULTICAST" }

// listRows calls listQueues or listAddresses for the rows whose field equals value, or for all
// if field is empty. It takes one page, since rows that go between two pages would hide others.
func listRows[Row any](ctx context.Context, m *managementClient, operation, field, value string) ([]Row, error) {
	filter := map[string]string{"field": field, "operation": "", "value": value}
	if field != "" {
		filter["operation"] = "EQUALS"
	}
	options, err := json.Marshal(filter)
	if err != nil {
		return nil, err
	}
	var page struct{ Data []Row }
	// The broker fails if another client deletes a queue while it writes the rows.
	for attempt := 1; ; attempt++ {
		err = m.callForJSON(ctx, &page, operation, string(options), 1, math.MaxInt32)
		if attempt == listAttempts || !errors.Is(err, errOperationFailed) && !errors.Is(err, errNoResource) {
			return page.Data, err
		}
	}
}

// listAttempts is enough for a broker whose clients create and delete queues all the time.
const listAttempts = 10

// queuesOf returns the queues of an address, without those of the wildcards that cover it.
func (m *managementClient) queuesOf(ctx context.Context, address string) ([]artemisQueue, error) {
	queues, err := listRows[artemisQueue](ctx, m, "listQueues", "address", address)
	// A broker that does not know the field gives every row.
	return slices.DeleteFunc(queues, func(q artemisQueue) bool { return q.Address != address }), err
}

// findQueue returns the queue that a consumer of d reads, and whether its address has no other.
func (m *managementClient) findQueue(ctx context.Context, d driver.Destination) (_ artemisQueue, alone bool, err error) {
	address, _, qualified := strings.Cut(d.Name, "::")
	queues, err := m.queuesOf(ctx, address)
	if err != nil {
		return artemisQueue{}, false, err
	}
	alone = len(queues) == 1
	if !qualified {
		queues = slices.DeleteFunc(queues, artemisQueue.multicast)
	}
	switch i := slices.IndexFunc(queues, func(q artemisQueue) bool { return q.Name == queueName(d) }); {
	case i >= 0:
		return queues[i], alone, nil
	case qualified || len(queues) == 0:
		return artemisQueue{}, false, driver.ErrMissingDestination
	case len(queues) > 1:
		return artemisQueue{}, false, fmt.Errorf("%w: the address has %d queues; name one, as in %s::%s",
			driver.ErrInvalidDestination, len(queues), address, queues[0].Name)
	}
	return queues[0], alone, nil
}

// administer is [conn.manage] for calls that the application has asked for.
func (c *conn) administer(ctx context.Context, calls func(*managementClient) error) error {
	return c.explainManagement(c.manage(ctx, calls))
}

// explainManagement adds the way out to a refusal of management.
func (c *conn) explainManagement(err error) error {
	switch {
	case errors.Is(err, errNoManagement):
		return fmt.Errorf("%w: %w", driver.ErrNotSupported, err)
	case errors.Is(err, driver.ErrSecurity):
		return fmt.Errorf("%w (grant the user manage and send on %s, and let it create a temporary queue)", err, c.managementAddress().Name)
	}
	return err
}

// warnOfOtherNodes tells the application that management sees only a part of a cluster.
func (c *conn) warnOfOtherNodes(ctx context.Context) {
	all, _ := c.clusterConnections(ctx) // The caller's own answer stands without this one.
	if all.connected() {
		c.warnOnce("%s is one node of a cluster, and lists, statistics and purges cover that node only: connect to each node in turn", c.addr)
	}
}

func (c *conn) listOnArtemis(ctx context.Context) (all []driver.Destination, err error) {
	type address struct {
		Name, RoutingTypes  string
		Temporary, Internal bool `json:",string"`
	}
	err = c.administer(ctx, func(m *managementClient) error {
		queues, err := listRows[artemisQueue](ctx, m, "listQueues", "", "")
		if err != nil {
			return err
		}
		for _, q := range queues {
			if q.multicast() || q.Temporary || q.InternalQueue {
				continue
			}
			d := driver.Destination{Name: q.Address}
			if q.Name != q.Address {
				d.Name += "::" + q.Name
			}
			all = append(all, d)
		}
		addresses, err := listRows[address](ctx, m, "listAddresses", "", "")
		for _, a := range addresses {
			if strings.Contains(a.RoutingTypes, "MULTICAST") && !a.Temporary && !a.Internal {
				all = append(all, driver.Destination{Name: a.Name, Topic: true})
			}
		}
		return err
	})
	if err == nil {
		c.warnOfOtherNodes(ctx)
	}
	return all, err
}

func (c *conn) statsOnArtemis(ctx context.Context, d driver.Destination) (stats driver.Stats, err error) {
	err = c.administer(ctx, func(m *managementClient) (err error) {
		if d.Topic {
			stats, err = m.topicStats(ctx, d)
			return err
		}
		q, _, err := m.findQueue(ctx, d)
		if err == nil {
			stats, err = m.queueStats(ctx, q)
		}
		return err
	})
	if err == nil {
		c.warnOfOtherNodes(ctx)
		return stats, nil
	}
	if isWithheld(err) && !d.Topic { // Anybody can tell whether a queue exists.
		switch missing := c.checkExists(ctx, d); {
		case missing == nil:
			c.warnOnce("the counts of queues are unknown: %w", err)
			err = nil
		case !isWithheld(missing):
			err = missing
		}
	}
	return driver.UnknownStats(), err
}

func (m *managementClient) queueStats(ctx context.Context, q artemisQueue) (stats driver.Stats, err error) {
	stats = driver.Stats{
		// The broker reads its counters one after another, while messages move.
		Ready:   max(q.MessageCount-q.DeliveringCount-q.ScheduledCount, 0),
		Delayed: q.ScheduledCount, InFlight: q.DeliveringCount, Consumers: q.ConsumerCount,
	}
	if stats.Ready > 0 {
		stats.Oldest, err = m.oldest(ctx, q.Name, stats.Ready <= scanLimit)
	}
	if errors.Is(err, errNoResource) || errors.Is(err, errOperationFailed) || errors.Is(err, driver.ErrSecurity) {
		err = nil // The counts hold without it.
	}
	return stats, err
}

// oldest returns when the first message of a queue's lowest priority was sent. With scan, it returns
// the zero time if another priority has an older one.
func (m *managementClient) oldest(ctx context.Context, queue string, scan bool) (time.Time, error) {
	var text string
	if err := m.call(ctx, &text, "queue."+queue, "getFirstMessageAsJSON"); err != nil {
		return time.Time{}, err
	}
	// A struct would also take the message's own properties, whose names differ only in case.
	var first []map[string]any
	if err := json.Unmarshal([]byte(text), &first); err != nil || len(first) == 0 {
		return time.Time{}, err
	}
	sent, _ := first[0]["timestamp"].(float64)
	priority, _ := first[0]["priority"].(float64)
	if sent <= 0 {
		return time.Time{}, nil
	}
	if !scan {
		return time.UnixMilli(int64(sent)), nil
	}
	var older int
	filter := fmt.Sprintf("AMQPriority <> %d AND AMQTimestamp < %d", int(priority), int64(sent))
	if err := m.call(ctx, &older, "queue."+queue, "countMessages", filter); err != nil || older > 0 {
		return time.Time{}, err
	}
	return time.UnixMilli(int64(sent)), nil
}

func (m *managementClient) topicStats(ctx context.Context, d driver.Destination) (driver.Stats, error) {
	var routings []string
	if err := unlessMissing(m.call(ctx, &routings, "address."+d.Name, "getRoutingTypes")); err != nil || !slices.Contains(routings, "MULTICAST") {
		return driver.Stats{}, cmp.Or(err, driver.ErrMissingDestination)
	}
	queues, err := m.queuesOf(ctx, d.Name)
	if err != nil {
		return driver.Stats{}, err
	}
	var subscriptions []driver.SubscriptionStats
	for _, q := range queues {
		if !q.multicast() || !q.Durable || q.InternalQueue {
			continue
		}
		s, err := m.queueStats(ctx, q)
		if err != nil {
			return driver.Stats{}, err
		}
		subscription := m.session.conn.subscriptionOf(q.Name)
		subscription.Shared = q.MaxConsumers != 1
		subscriptions = append(subscriptions, driver.SubscriptionStats{
			Subscription: subscription,
			Ready:        s.Ready, Delayed: s.Delayed, InFlight: s.InFlight, Consumers: s.Consumers, Oldest: s.Oldest,
		})
	}
	return driver.TopicStats(subscriptions), nil
}

// The endings that Artemis gives the queue of a subscription with no client id, and of a shared
// one that is not durable.
const globalSuffix, volatileSuffix = ":global", ":shared-volatile"

// subscriptionOf reads the name of a subscription's queue. Artemis joins the client id and the name
// with a dot, and escapes none. So every way to split the name leads to the same subscription.
// This takes c's own client id if that fits, and otherwise the first dot.
func (c *conn) subscriptionOf(queue string) driver.Subscription {
	name, global := strings.CutSuffix(queue, globalSuffix)
	name, volatile := strings.CutSuffix(name, volatileSuffix)
	s := driver.Subscription{Name: name, Durable: !volatile, Shared: global || volatile}
	switch own := c.options.ClientID; {
	case global:
	case own != "" && strings.HasPrefix(name, own+"."):
		s.ClientID, s.Name = own, name[len(own)+1:]
	case strings.Contains(name, "."):
		s.ClientID, s.Name, _ = strings.Cut(name, ".")
	}
	return s
}

func (c *conn) purgeOnArtemis(ctx context.Context, d driver.Destination) (removed int, err error) {
	err = c.administer(ctx, func(m *managementClient) error {
		q, _, err := m.findQueue(ctx, d)
		if err != nil {
			return err
		}
		if q.InternalQueue {
			return fmt.Errorf("%w: the broker keeps that queue for itself", driver.ErrInvalidDestination)
		}
		switch err = m.call(ctx, &removed, "queue."+q.Name, "removeAllMessages"); {
		case errors.Is(err, errNoResource):
			return driver.ErrMissingDestination
		case err != nil && !errors.Is(err, driver.ErrSecurity):
			removed = driver.Unknown // The broker may have begun, and goes on without us.
		}
		return err
	})
	if err == nil {
		c.warnOfOtherNodes(ctx)
	}
	return removed, err
}
