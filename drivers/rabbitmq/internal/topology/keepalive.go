package topology

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/amqpconn"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/idle"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/names"
	"github.com/polyjms/polyjms/internal/ctxtime"
	"github.com/polyjms/polyjms/jms/driver"
)

// A policy with "expires" deletes a queue that has had no AMQP consumer for that long,
// and clients cannot see policies. So the driver keeps alive every queue that it needs.
//
// A passive declaration renews the lease of a classic queue. A quorum queue heeds only
// consumers and basic.get, and a message that those took would count towards its delivery
// limit. It therefore gets a consumer with no credit.

// renewEvery bounds the expiry that a queue survives. Each renewal is a round trip,
// and nothing tells when one is due.
const renewEvery = time.Second

// leases has the queues that a connection keeps alive.
type leases struct {
	mu     sync.Mutex // guards kept
	kept   map[leaseKey]*keptQueue
	warned sync.Once

	dialing sync.Mutex // guards the fields below, and is held while idle is opened
	idle    *idle.Conn
	dialErr error
	dialed  time.Time
}

// A leaseKey has the type, as a queue can be replaced by one of the other.
type leaseKey struct {
	queue  string
	quorum bool
}

type keptQueue struct {
	users int
	stop  context.CancelFunc
}

// KeepAlive keeps q from expiring until release is called or the connection ends.
// An exclusive queue must belong to conn.
func (t *Topology) KeepAlive(conn *amqpconn.Connection, q *Queue) (release func()) {
	s := &t.leases
	key := leaseKey{q.Name, q.Type == Quorum}
	if key.quorum && (q.SingleActive() || !q.ArgumentsKnown()) && !t.client.Version.AtLeast(4, 0) {
		return func() {} // an idle consumer could become the single active one, and stay that
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	k := s.kept[key]
	if k == nil {
		ctx, stop := context.WithCancel(t.client.Context())
		k = &keptQueue{stop: stop}
		s.kept[key] = k
		if key.quorum {
			t.client.Go(func() { t.keepQuorum(ctx, key.queue) })
		} else {
			t.client.Go(func() { keepClassic(ctx, conn, key.queue) })
		}
	}
	k.users++
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		k.users--
		if k.users == 0 {
			k.stop()
			delete(s.kept, key)
		}
	})
}

func awaitRenewal(ctx context.Context) bool { return ctxtime.Sleep(ctx, renewEvery) }

// keepClassic, like keepQuorum, creates no queue: a consumer finds out for itself that it is gone.
func keepClassic(ctx context.Context, conn *amqpconn.Connection, queue string) {
	for awaitRenewal(ctx) {
		if amqpconn.Refused(conn.DeclarePassive(queue), amqp.AccessRefused) {
			return // its arguments are unknown then, so a consumer that has started stays attached
		}
	}
}

func (t *Topology) keepQuorum(ctx context.Context, queue string) {
	consumeNothing := t.consumeNothing
	if !t.client.Version.AtLeast(4, 0) {
		consumeNothing = t.consumeNothing3
	}
	for {
		var err error
		switch gone := amqpconn.Missing(t.client.Main().DeclarePassive(queue)); {
		case gone && strings.HasPrefix(queue, names.Delay("")):
			t.ForgetCascade() // or later messages would pile up in the level above
		case !gone && ctx.Err() == nil:
			err = consumeNothing(ctx, queue)
		}
		if !awaitRenewal(ctx) { // first, as the failure may be only the first sign of a lost connection
			return
		}
		forbidden := errors.Is(err, driver.ErrSecurity) || errors.Is(err, idle.ErrRefused)
		if forbidden || errors.Is(err, errNoIdleConn) {
			t.leases.warned.Do(func() {
				t.client.Warn(fmt.Errorf(
					"queue %q cannot be kept alive, so it loses its messages if it expires, by a policy or as a non-durable subscription: %w", queue, err))
			})
		}
		if forbidden {
			return
		}
	}
}

var errNoIdleConn = errors.New("the keep-alive socket cannot be opened")

// consumeNothing keeps a consumer with no credit on a quorum queue, until that fails or ctx ends.
func (t *Topology) consumeNothing(ctx context.Context, queue string) error {
	for {
		holder, err := t.idleConn()
		if err != nil {
			return fmt.Errorf("%w: %w", errNoIdleConn, err)
		}
		if err := holder.Hold(ctx, queue); !errors.Is(err, errIdleConnReplaced) {
			return err
		}
	}
}

// consumeNothing3 uses the credit extension to AMQP 0-9-1, which RabbitMQ 4 has dropped.
func (t *Topology) consumeNothing3(ctx context.Context, queue string) error {
	ch, err := t.client.OpenChannel(amqpconn.Consuming)
	if err != nil {
		return err
	}
	defer ch.Close()
	args := amqp.Table{"x-credit": amqp.Table{"credit": int64(0), "drain": false}}
	deliveries, err := ch.Consume(queue, "keep-alive", false, false, false, false, args)
	if err != nil {
		return ch.Explain(err)
	}
	select {
	case <-deliveries: // closed, with the queue or the channel
		return amqp.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// InheritLevels keeps alive what the application's previous connection did, as what
// that sent is still waiting.
func (t *Topology) InheritLevels() {
	t.cascade.mu.Lock()
	defer t.cascade.mu.Unlock()
	t.keepLevelsLocked(int(t.DelayLevels.Load()))
}

// keepLevelsLocked keeps the queues of the lowest n levels alive until the connection ends.
func (t *Topology) keepLevelsLocked(n int) {
	k, conn := &t.cascade, t.client.Main()
	if n <= k.kept {
		return
	}
	if k.kept == 0 {
		t.KeepAlive(conn, t.created(sinkName, Quorum))
		t.KeepAlive(conn, t.created(levelName(-1), Quorum))
	}
	for ; k.kept < n; k.kept++ {
		t.KeepAlive(conn, t.created(levelName(k.kept), Quorum))
	}
	t.DelayLevels.Store(int64(n))
}
