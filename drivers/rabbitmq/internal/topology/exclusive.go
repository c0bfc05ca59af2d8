package topology

import (
	"crypto/rand"
	"fmt"
	"maps"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/amqpconn"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/names"
	"github.com/polyjms/polyjms/jms/driver"
)

// An ownedQueue is an exclusive queue of this client.
type ownedQueue struct {
	owner     *amqpconn.Connection
	letExpire func() // see [Topology.KeepAlive]
	declared  int    // how often: see [Topology.UndoTemporary]
}

// ClaimClientID takes the lock that stands for the client id, if there is one.
func (t *Topology) ClaimClientID() error {
	id := t.client.ClientID
	if id == "" {
		return nil
	}
	queue, _, err := t.tryLock(names.ClientID(id))
	if amqpconn.Refused(err, amqp.ResourceLocked) {
		return fmt.Errorf("%w: another connection holds %q", driver.ErrInvalidClientID, id)
	}
	if err == nil {
		t.own(t.client.Main(), queue)
	}
	return err
}

// CreateTemporary declares an exclusive queue for d. That of a topic holds nothing: it
// shows that the topic exists, and keeps its messages from being returned.
//
// It returns another name if the previous connection's queue remains on a dead node.
func (t *Topology) CreateTemporary(d driver.Destination, priorities bool) (driver.Destination, error) {
	role, args := amqpconn.Committing, queueArgs(Classic)
	if !priorities {
		delete(args, argMaxPriority)
	}
	if d.Topic {
		role, args = amqpconn.Consuming, sinkArgs()
	}
	conn, err := t.client.Connection(role)
	if err != nil {
		return d, err
	}
	t.temporaryMu.Lock()
	defer t.temporaryMu.Unlock()
	for {
		a, err := t.Locate(d)
		if err == nil {
			err = declareBound(conn, a, args)
		}
		if err == nil {
			t.own(conn, a.Queue)
		}
		// All of them were on one node, so only the first needs the wait.
		if !amqpconn.Refused(err, amqp.ResourceLocked) || !t.renameTemporaries && !t.Unreachable(a.Queue) {
			return d, err
		}
		t.renameTemporaries = true
		d.Name += "." + rand.Text()[:8]
	}
}

// UndoTemporary deletes what an abandoned CreateTemporary has made, unless another call has made it too.
func (t *Topology) UndoTemporary(d driver.Destination) {
	t.temporaryMu.Lock()
	defer t.temporaryMu.Unlock()
	a, _ := t.Locate(d)
	t.mu.Lock()
	owned := t.exclusive[a.Queue]
	if owned.declared > 1 {
		owned.declared--
		t.exclusive[a.Queue] = owned
		t.mu.Unlock()
		return
	}
	t.mu.Unlock()
	_ = t.Delete(a)
}

// own records an exclusive queue of conn, and keeps it alive.
func (t *Topology) own(conn *amqpconn.Connection, queue string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	owned := t.exclusive[queue]
	if owned.declared == 0 {
		owned = ownedQueue{owner: conn, letExpire: t.KeepAlive(conn, t.created(queue, Classic))}
	}
	owned.declared++
	t.exclusive[queue] = owned
}

// declareBound declares an exclusive queue, and binds it if a has an exchange.
func declareBound(conn *amqpconn.Connection, a names.Address, args amqp.Table) error {
	return conn.Admin(func(ch *amqp.Channel) error {
		if err := declareExclusive(ch, a.Queue, args); err != nil || a.Exchange == "" {
			return err
		}
		return ch.QueueBind(a.Queue, a.Key, a.Exchange, false, nil)
	})
}

// owner returns the connection that owns a queue, or nil if it is not one of ours.
func (t *Topology) owner(queue string) *amqpconn.Connection {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.exclusive[queue].owner
}

// DeleteOwned deletes the queues of conn whose end other clients wait for. The broker
// would do so only some time after conn has closed.
func (t *Topology) DeleteOwned(conn *amqpconn.Connection) {
	t.mu.Lock()
	owners := maps.Clone(t.exclusive)
	t.mu.Unlock()
	for queue, owned := range owners {
		if owned.owner == conn {
			_ = deleteQueue(conn, queue)
		}
	}
}

// ReadingRole gives the connection on which a session without transactions reads d.
func ReadingRole(d driver.Destination) amqpconn.Role {
	if d.Temporary && !d.Topic {
		return amqpconn.Committing
	}
	return amqpconn.Consuming
}
