package topology

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/amqpconn"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/names"
	"github.com/polyjms/polyjms/internal/ctxtime"
	"github.com/polyjms/polyjms/jms/driver"
)

// For group order a queue has one active consumer. The broker's own means do not serve: a quorum
// queue ignores the exclusive flag, and x-single-active-consumer cannot be added to a queue.
//
// A lock decides who is next. It does not show that the previous holder's messages are back, as
// the broker frees the two independently. The queue's count of consumers does: an active consumer
// stays attached until its channel closes, and the queue drops it as it takes its messages back.

const (
	// standbyPoll is the time between two counts, since nothing announces that a consumer has gone.
	standbyPoll = 200 * time.Millisecond

	// The lock is tried when the count falls, and otherwise this rarely, as the broker logs each
	// refusal. A quorum queue goes on counting the consumer of a dead node, so there it cannot wait long.
	classicLockPoll, quorumLockPoll = time.Minute, 5 * time.Second

	// returnTime is how long a new holder waits for other consumers before it warns of them and lets go.
	returnTime = 2 * time.Second
)

// An ActiveLock makes its holder the active consumer of a queue.
type ActiveLock struct {
	// DeadConsumers is how many earlier holders the queue may still count, though their
	// nodes are down and it has their messages back.
	DeadConsumers int

	topology    *Topology
	queue, held string
}

// CheckActiveLock fails unless q can have an active consumer.
func (t *Topology) CheckActiveLock(q *Queue) error {
	var why string
	switch {
	case !q.Countable || q.Type == "" || q.MayAutoDelete() && !q.ArgumentsKnown():
		why = "its arguments cannot be learnt; grant configure permission on it, and keep its name under 80 bytes"
	case q.MayAutoDelete():
		why = "it is auto-delete, so the broker would delete its messages as one consumer follows another; use a queue that is not"
	}
	if why != "" {
		return fmt.Errorf("%w: group order needs one active consumer on queue %q, but %s", driver.ErrNotSupported, q.Name, why)
	}
	// No lock has this name, so deleting it only checks the permission.
	if err := deleteQueue(t.client.Main(), names.Alternative(names.Active(q.Name), lockNames)); err != nil {
		return fmt.Errorf("group order needs configure permission on %sactive.*: %w", names.Prefix, err)
	}
	return nil
}

// AwaitActiveLock returns once it has the lock, and q has no live consumer. It calls standingBy
// each time it finds that it has to wait. An exclusive queue must belong to conn.
func (t *Topology) AwaitActiveLock(ctx context.Context, conn *amqpconn.Connection, q *Queue, standingBy func()) (*ActiveLock, error) {
	lockPoll := classicLockPoll
	if q.MayBeQuorum() {
		lockPoll = quorumLockPoll
	}
	var tried time.Time
	for before, warned := 0, false; ; {
		consumers, err := countConsumers(conn, q)
		if err != nil {
			return nil, err
		}
		if consumers == 0 || consumers < before || time.Since(tried) > lockPoll {
			lock, err := t.tryActiveLock(ctx, conn, q)
			switch {
			case errors.Is(err, errOtherConsumers):
				if !warned {
					t.client.Warn(fmt.Errorf("queue %q: %w", q.Name, err))
				}
				warned = true
			case lock != nil || err != nil:
				return lock, err
			}
			tried = time.Now()
		}
		standingBy()
		before = consumers
		if !ctxtime.Sleep(ctx, amqpconn.Jitter(standbyPoll)) {
			return nil, context.Cause(ctx)
		}
	}
}

var errOtherConsumers = errors.New("a consumer with group order stands by while the queue has consumers without it; " +
	"stop those, or give them jms.WithGroupOrder (a quorum queue also counts those of a node that is down, until that returns or is removed)")

// tryActiveLock returns nil if another consumer has the lock.
func (t *Topology) tryActiveLock(ctx context.Context, conn *amqpconn.Connection, q *Queue) (*ActiveLock, error) {
	if _, ours := t.active.LoadOrStore(q.Name, true); ours { // the broker would grant it to this connection again
		return nil, nil
	}
	held, orphans, err := t.tryLock(names.Active(q.Name))
	if err != nil {
		t.active.Delete(q.Name)
		if contended(err) {
			err = nil
		}
		return nil, err
	}
	t.own(t.client.Main(), held)
	lock := &ActiveLock{topology: t, queue: q.Name, held: held}
	for _, orphan := range orphans {
		if q.MayBeQuorum() && t.awaitNodeDown(ctx, orphan) {
			lock.DeadConsumers++
		}
	}
	if err := awaitConsumers(ctx, conn, q, lock.DeadConsumers); err != nil {
		lock.Release()
		return nil, err
	}
	return lock, nil
}

// Release lets the next consumer become active.
func (l *ActiveLock) Release() {
	if err := l.topology.deleteQueue(l.held); err != nil {
		l.topology.client.Fail(err) // the only other way to let go of it
	}
	l.topology.active.Delete(l.queue)
}

// awaitConsumers waits until q has no more than most consumers.
func awaitConsumers(ctx context.Context, conn *amqpconn.Connection, q *Queue, most int) error {
	start := time.Now()
	for pause := time.Millisecond; ; pause = min(2*pause, standbyPoll) {
		late := time.Since(start) > returnTime
		if consumers, err := countConsumers(conn, q); err != nil || consumers <= most {
			return err
		} else if late {
			return errOtherConsumers
		}
		if !ctxtime.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

func countConsumers(conn *amqpconn.Connection, q *Queue) (n int, err error) {
	err = conn.Admin(func(ch *amqp.Channel) error {
		state, err := ch.QueueDeclarePassive(q.Name, false, false, false, false, nil)
		n = state.Consumers
		return err
	})
	return n, err
}

// awaitNodeDown reports whether the cluster has given up on the node of an exclusive queue that
// does not answer. Only then does a quorum queue take back what that node's consumers hold, which
// is a minute later if the node merely fell silent. A message to the queue is refused at that moment.
func (t *Topology) awaitNodeDown(ctx context.Context, orphan string) bool {
	ch, err := t.client.OpenChannel(amqpconn.Sending)
	if err != nil {
		return false
	}
	defer ch.Discard()
	if ch.Confirm(false) != nil {
		return false
	}
	start := time.Now()
	confirmation, err := ch.PublishWithDeferredConfirm("", orphan, false, false, amqp.Publishing{})
	if err != nil {
		return false
	}
	if acked, err := confirmation.WaitContext(ctx); acked || err != nil || ch.IsClosed() {
		return false
	}
	// Each node times a silence by its own clock ticks, and none tells when the others have.
	return ctxtime.Sleep(ctx, time.Since(start))
}
