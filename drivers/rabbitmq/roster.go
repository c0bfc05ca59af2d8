package rabbitmq

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/names"
)

// A roster knows the members of a named subscription. The consumers of its
// queue would not tell, as a member that wants no message has none.
type roster interface {
	count() (int, error)
	// join adds a member until quit is called or its connection ends.
	join() (quit func(), err error)
}

// subscriptions is a connection's part in all rosters.
type subscriptions struct {
	changing sync.Mutex // held by withRoster

	mu      sync.Mutex     // guards members
	members map[string]int // of the subscriptions under our client id
}

// withRoster runs f while nobody else, in any process, can join or change the
// subscription.
func (c *conn) withRoster(id names.Subscription, f func(roster) error) error {
	c.subscriptions.changing.Lock()
	defer c.subscriptions.changing.Unlock()
	if id.ClientID != "" {
		return f(localRoster{&c.subscriptions, id.Members()})
	}
	if err := c.lock(id.Lock()); err != nil {
		return fmt.Errorf("lock subscription %q: %w", id.Name, err)
	}
	r := &brokerRoster{conn: c, queue: id.Members()}
	err := f(r)
	if r.empty {
		_ = c.deleteQueue(r.queue) // or else it expires
	}
	if err := c.deleteQueue(id.Lock()); err != nil {
		c.fail(err) // the only other way to let go of it
	}
	return err
}

// lock declares an exclusive queue, as soon as no other connection has it.
func (c *conn) lock(queue string) error {
	const patience, longestPause = time.Minute, 250 * time.Millisecond
	start := time.Now()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, longestPause) {
		err := c.admin(func(ch *amqp.Channel) error { return declareExclusive(ch, queue, nil) })
		if contended := refused(err, amqp.ResourceLocked) || refused(err, amqp.NotFound); !contended || time.Since(start) > patience {
			return err
		}
		if err := c.sleep(jitter(pause)); err != nil {
			return err
		}
	}
}

// jitter gives a time between half of d and one and a half.
func jitter(d time.Duration) time.Duration { return d/2 + rand.N(d+1) }

// A localRoster serves under a client id, which only one connection can hold.
type localRoster struct {
	*subscriptions
	key string
}

func (r localRoster) count() (int, error) { return r.add(0), nil }

func (r localRoster) join() (func(), error) {
	r.add(1)
	return func() { r.add(-1) }, nil
}

func (r localRoster) add(delta int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.members == nil {
		r.members = map[string]int{}
	}
	if r.members[r.key] += delta; r.members[r.key] == 0 {
		delete(r.members, r.key)
	}
	return r.members[r.key]
}

// A brokerRoster has each member consume from an empty queue.
type brokerRoster struct {
	conn  *conn
	queue string
	empty bool // whether the queue is known to have no consumer
}

func (r *brokerRoster) count() (members int, err error) {
	err = r.conn.admin(func(ch *amqp.Channel) error {
		args := amqp.Table{argType: string(Classic), argExpires: int32(lease.Milliseconds())}
		q, err := ch.QueueDeclare(r.queue, true, false, false, false, args)
		members = q.Consumers
		return err
	})
	r.empty = err == nil && members == 0
	return members, err
}

func (r *brokerRoster) join() (func(), error) {
	ch, err := r.conn.links[consuming].Load().open()
	if err != nil {
		return nil, err
	}
	if _, err := ch.Consume(r.queue, "member", true, false, false, false, nil); err != nil {
		return nil, ch.explain(err)
	}
	r.empty = false
	return func() { _ = ch.Close() }, nil
}
