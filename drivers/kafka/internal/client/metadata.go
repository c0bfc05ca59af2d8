package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/segmentio/kafka-go/protocol/metadata"
)

const (
	// cacheLimit bounds the remembered topics and coordinators. A client that uses more
	// than this keeps asking for them.
	cacheLimit = 1 << 15
	// propagationDelay is how long news of a topic may take to reach every broker. A
	// broker that lags gives the same response as one that knows the topic to be missing.
	propagationDelay = 500 * time.Millisecond
)

// A Topic is what the cluster says of one topic.
type Topic struct {
	Name       string
	Partitions int   // zero if the topic is absent, or Err is set
	Err        error // nil for an absent topic; driver.ErrSecurity if it may not be described
}

// Metadata asks about the topics in one uncached request, which creates none.
// The responses are in the order asked.
func (c *Client) Metadata(ctx context.Context, topics ...string) (found []Topic, err error) {
	err = c.retry(ctx, func() error {
		found, err = c.describe(ctx, c.anyBroker(), topics)
		return err
	})
	return found, err
}

func (c *Client) describe(ctx context.Context, addr string, topics []string) ([]Topic, error) {
	described, err := c.describeEach(ctx, addr, topics)
	if err != nil {
		return nil, err
	}
	found := make([]Topic, len(topics))
	for i, name := range topics {
		t, ok := described[name]
		if !ok {
			return nil, errIncomplete
		}
		if found[i] = t; Transient(t.Err) {
			return nil, t.Err
		}
	}
	return found, nil
}

// describeEach leaves even a transient error with its topic.
func (c *Client) describeEach(ctx context.Context, addr string, topics []string) (map[string]Topic, error) {
	var res metadata.Response
	if err := c.request(ctx, addr, &metadata.Request{TopicNames: append([]string{}, topics...)}, &res, 0); err != nil {
		return nil, err
	}
	c.updateMetadata(&res)
	found := make(map[string]Topic, len(res.Topics))
	for _, said := range res.Topics {
		t := Topic{Name: said.Name}
		if err := brokerError(said.ErrorCode, ""); err == nil {
			t.Partitions = len(said.Partitions)
		} else if !errors.Is(err, kafka.UnknownTopicOrPartition) {
			t.Err = wrapf(err, "topic %q", t.Name)
		}
		found[t.Name] = t
	}
	return found, nil
}

// A topicMetadata is a topic's partitions, as once seen.
type topicMetadata struct {
	epochs []Epoch // of each
	seen   time.Time
}

// PartitionCount tells how many partitions a topic has, from memory if that is
// younger than maxAge. Concurrent calls share requests.
func (c *Client) PartitionCount(ctx context.Context, topic string, maxAge time.Duration) (int, error) {
	c.mu.Lock()
	known, ok := c.topics[topic]
	c.mu.Unlock()
	if ok && time.Since(known.seen) < maxAge {
		return len(known.epochs), nil
	}
	var found Topic
	err := c.retry(ctx, func() (err error) {
		found, err = c.descriptions.get(ctx, c.anyBroker(), topic)
		return cmp.Or(err, found.Err)
	})
	if err == nil && found.Partitions == 0 {
		return 0, missingTopicError(topic)
	}
	return found.Partitions, err
}

// ListTopics names every topic that the client may describe.
func (c *Client) ListTopics(ctx context.Context) ([]string, error) {
	var res metadata.Response
	err := c.retry(ctx, func() error { return c.request(ctx, c.anyBroker(), &metadata.Request{}, &res, 0) })
	var names []string
	for _, t := range res.Topics {
		names = append(names, t.Name)
	}
	return names, err
}

func address(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// updateMetadata remembers brokers and leaders, and watches more brokers if there are more.
func (c *Client) updateMetadata(res *metadata.Response) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.brokers = make(map[int32]string, len(res.Brokers))
	for _, b := range res.Brokers {
		c.brokers[b.NodeID] = address(b.Host, b.Port)
	}
	for ; c.watchers < min(len(c.brokers), watchLimit) && c.Err() == nil; c.watchers++ {
		c.tasks.Go(func() { c.watch(nil) })
	}
	if len(c.topics) > cacheLimit {
		clear(c.leaders)
		clear(c.topics)
	}
	for _, t := range res.Topics {
		delete(c.leaders, t.Name)
		delete(c.topics, t.Name)
		if t.ErrorCode != 0 || len(t.Partitions) == 0 {
			continue
		}
		epochs := make([]Epoch, len(t.Partitions))
		leaders := slices.Repeat([]int32{-1}, len(t.Partitions))
		for _, p := range t.Partitions {
			if p.PartitionIndex >= 0 && int(p.PartitionIndex) < len(leaders) {
				leaders[p.PartitionIndex], epochs[p.PartitionIndex] = p.LeaderID, EpochOf(p.LeaderEpoch)
			}
		}
		c.leaders[t.Name], c.topics[t.Name] = leaders, topicMetadata{epochs, time.Now()}
	}
}

func (c *Client) knownLeader(p TopicPartition) (addr string, brokers int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if leaders := c.leaders[p.Topic]; p.Partition >= 0 && int(p.Partition) < len(leaders) {
		addr = c.brokers[leaders[p.Partition]]
	}
	return addr, len(c.brokers)
}

// leader finds the broker that leads p.
func (c *Client) leader(ctx context.Context, p TopicPartition) (string, error) {
	if addr, _ := c.knownLeader(p); addr != "" {
		return addr, nil
	}
	for began := time.Now(); ; {
		found, err := c.describe(ctx, c.anyBroker(), []string{p.Topic})
		if err != nil {
			return "", err
		}
		addr, brokers := c.knownLeader(p)
		switch t := found[0]; {
		case t.Err != nil:
			return "", t.Err
		case addr != "":
			return addr, nil
		case int(p.Partition) < t.Partitions:
			return "", kafka.LeaderNotAvailable
		case brokers > 1 && time.Since(began) < propagationDelay:
			if err := c.sleep(ctx, propagationDelay/10); err != nil {
				return "", err
			}
		case t.Partitions > 0:
			return "", fmt.Errorf("partition %d: %w", p.Partition, missingTopicError(p.Topic))
		default:
			return "", missingTopicError(p.Topic)
		}
	}
}

// Offline reports whether p is known to have no leader.
func (c *Client) Offline(ctx context.Context, p TopicPartition) bool {
	_, err := c.leader(ctx, p)
	return errors.Is(err, kafka.LeaderNotAvailable)
}

// invalidateLeader makes the next call look for the leaders of a topic again, if
// err suggests that they have moved.
func (c *Client) invalidateLeader(topic string, err error) {
	if Transient(err) {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.leaders, topic)
	}
}

// A coordinatorKey names a group or a transactional id.
type coordinatorKey struct {
	name string
	kind int8
}

func groupKey(name string) coordinatorKey       { return coordinatorKey{name, 0} }
func transactionKey(name string) coordinatorKey { return coordinatorKey{name, 1} }

func (c *Client) coordinator(ctx context.Context, key coordinatorKey) (string, error) {
	c.mu.Lock()
	addr := c.coordinators[key]
	c.mu.Unlock()
	if addr != "" {
		return addr, nil
	}
	var res findcoordinator.Response
	if err := c.request(ctx, c.anyBroker(), &findcoordinator.Request{Key: key.name, KeyType: key.kind}, &res, 0); err != nil {
		return "", err
	}
	if err := brokerError(res.ErrorCode, ""); err != nil {
		return "", err
	}
	addr = address(res.Host, res.Port)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.coordinators) > cacheLimit {
		clear(c.coordinators)
	}
	c.coordinators[key] = addr
	return addr, nil
}

// A coordinatorRequest is a request to a coordinator.
type coordinatorRequest struct {
	key  coordinatorKey
	req  protocol.Message
	res  any
	wait time.Duration // how long the coordinator may hold the request
	// responseError reads the error out of res.
	responseError func() error
	// failed, if set, sees the failure of each attempt that may have arrived.
	failed func(error)
}

// requestCoordinator repeats a request until the current coordinator gives a final response.
func (c *Client) requestCoordinator(ctx context.Context, x coordinatorRequest) error {
	return c.retry(ctx, func() error {
		addr, err := c.coordinator(ctx, x.key)
		if err != nil {
			return err
		}
		k, err := c.send(ctx, addr, x.req, x.wait, nil)
		if err == nil {
			if err = k.await(ctx, x.res); err == nil {
				err = x.responseError()
			}
			if err != nil && x.failed != nil {
				x.failed(err)
			}
		}
		if Transient(err) && !isCoordinatorBusy(err) {
			c.mu.Lock()
			defer c.mu.Unlock()
			delete(c.coordinators, x.key)
		}
		return err
	})
}
