package amqp10

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/adapter"
	"github.com/polyjms/polyjms/jms/driver"
)

// session implements [driver.Session].
type session struct {
	conn     *conn
	amqp     *adapter.Session
	senders  senderCache
	attempts attemptRecords
	replays  replayState

	// Only Settle, Commit and Close touch these, and they never overlap.
	coordinator *adapter.Coordinator
	unconfirmed bool           // the broker may not have applied the last settlement
	barrier     *adapter.Reply // its answer proves that it has; nil if not yet requested

	mu        sync.Mutex // guards what follows, and the consumers' failed sets
	unsettled map[driver.Tag]unsettledDelivery
	lastTag   driver.Tag
}

// An unsettledDelivery is a message that the session has yet to settle.
type unsettledDelivery struct {
	consumer   *consumer
	arrival    adapter.Arrival // with its payload only for [prefetcher.putBack]
	messageID  string
	expiration int64
}

func (c *conn) NewSession(ctx context.Context, _ bool) (driver.Session, error) {
	return c.newSession(ctx)
}

func (c *conn) newSession(ctx context.Context) (*session, error) {
	begun, err := c.amqp.Begin(ctx)
	if err != nil {
		return nil, classify(err)
	}
	return &session{conn: c, amqp: begun, unsettled: map[driver.Tag]unsettledDelivery{}}, nil
}

func (s *session) Close(ctx context.Context) error {
	defer s.senders.reset()
	s.replays.close()
	s.awaitTidying(ctx)
	err := s.awaitBarrier(ctx)
	if s.coordinator != nil {
		s.coordinator.RollBackUnused(ctx)
	}
	return cmp.Or(err, s.amqp.End(ctx))
}

func (s *session) track(d unsettledDelivery) driver.Tag {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastTag++
	s.unsettled[s.lastTag] = d
	return s.lastTag
}

// A deliveryGroup is the part of some tags that belongs to one consumer.
type deliveryGroup struct {
	consumer *consumer
	ids      []uint32

	arrivals   []adapter.Arrival // only of an eager consumer
	expiration int64             // the latest
}

// groupByConsumer sorts tags by consumer, and fails if one has been revoked.
func (s *session) groupByConsumer(tags []driver.Tag) ([]deliveryGroup, error) {
	var groups []deliveryGroup
	s.mu.Lock()
	for _, tag := range tags {
		d, ok := s.unsettled[tag]
		if !ok {
			s.mu.Unlock()
			return nil, errRevoked
		}
		i := len(groups) - 1
		for i >= 0 && groups[i].consumer != d.consumer {
			i--
		}
		if i < 0 {
			i, groups = len(groups), append(groups, deliveryGroup{consumer: d.consumer})
		}
		group := &groups[i]
		group.ids, group.expiration = append(group.ids, d.arrival.ID), max(group.expiration, d.expiration)
		if d.consumer.prefetch.eager {
			group.arrivals = append(group.arrivals, d.arrival)
		}
	}
	s.mu.Unlock()
	return groups, s.checkLinks(groups)
}

// checkLinks fails if the link of one of the consumers has ended, once its sink knows.
func (s *session) checkLinks(groups []deliveryGroup) error {
	for _, group := range groups {
		if group.consumer.link.Err() != nil {
			<-group.consumer.ended
			return cmp.Or(s.conn.Err(), errRevoked)
		}
	}
	return nil
}

// forget drops tags that have been given an outcome.
func (s *session) forget(tags []driver.Tag, o driver.Outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, tag := range tags {
		if d, ok := s.unsettled[tag]; ok {
			d.consumer.noteOutcomeLocked(d.messageID, o)
			delete(s.unsettled, tag)
		}
	}
}

// acceptAll accepts the session's deliveries, and does not learn whether the broker has applied that.
func (s *session) acceptAll() error {
	s.mu.Lock()
	tags := slices.Sorted(maps.Keys(s.unsettled))
	s.mu.Unlock()
	groups, err := s.groupByConsumer(tags)
	s.forget(tags, driver.Accepted)
	for _, group := range groups {
		group.settle(driver.Accepted)
	}
	return err
}

// revoke drops the tags of a consumer whose link has ended.
func (s *session) revoke(c *consumer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for tag, d := range s.unsettled {
		if d.consumer == c {
			delete(s.unsettled, tag)
		}
	}
}
