package amqp10

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/polyjms/polyjms/jms/driver"
)

// A leftoverCleaner finds and removes the permanent queues that Artemis has created for late replies.
type leftoverCleaner struct {
	conn *conn

	mu        sync.Mutex        // guards what follows, and is held during each call
	client    *managementClient // nil before the first call, and after one that failed
	permitted bool
}

// checkPermitted fails unless the user may list and remove a queue. It tries that on one that does not exist.
func (l *leftoverCleaner) checkPermitted(ctx context.Context) error {
	return l.manage(ctx, func(ctx context.Context, m *managementClient) error {
		if l.permitted {
			return nil
		}
		missing := "polyjms.missing." + rand.Text()
		err := m.destroyUnused(ctx, missing)
		if err == nil {
			_, err = m.queuesOf(ctx, missing)
		}
		l.permitted = err == nil
		return err
	})
}

// isTemporary reports whether a queue of this name exists and is temporary.
func (l *leftoverCleaner) isTemporary(ctx context.Context, name string) (temporary bool, err error) {
	err = l.manage(ctx, func(ctx context.Context, m *managementClient) error {
		return unlessMissing(m.call(ctx, &temporary, "queue."+name, "isTemporary"))
	})
	return temporary, err
}

// isAbandoned reports whether a temporary queue has ended, and nobody has created a queue of its
// name on purpose or consumes from one.
func (l *leftoverCleaner) isAbandoned(ctx context.Context, name string) (bool, error) {
	var queues []artemisQueue
	err := l.manage(ctx, func(ctx context.Context, m *managementClient) (err error) {
		queues, err = m.queuesOf(ctx, name)
		return err
	})
	inUse := func(q artemisQueue) bool { return q.Temporary || !q.AutoCreated || q.ConsumerCount > 0 }
	return err == nil && !slices.ContainsFunc(queues, inUse), err
}

// remove deletes what has taken the place of an abandoned queue, and reports the replies in it.
func (l *leftoverCleaner) remove(ctx context.Context, name string) error {
	if abandoned, err := l.isAbandoned(ctx, name); !abandoned { // The caller may have waited since it asked.
		return err
	}
	c := l.conn
	reason := fmt.Errorf("reply to the temporary queue %s: %w: it has ended", name, driver.ErrInvalidDestination)
	return l.manage(ctx, func(ctx context.Context, m *managementClient) error {
		for d, err := range c.Browse(ctx, driver.Source{Destination: driver.Destination{Name: name}}) {
			if err != nil && c.Err() != nil {
				return err // The next connection reports them.
			}
			if d.Message != nil {
				d.Message.Destination = driver.Destination{Name: name, Temporary: true}
			}
			if !errors.Is(err, driver.ErrMissingDestination) { // After any other failure, one notice stands for the rest.
				c.options.Notify(driver.Notice{Kind: driver.ReplyDropped, Reason: reason, Message: d.Message})
			}
		}
		if err := m.destroyUnused(ctx, name); err != nil {
			return err
		}
		// Without auto-create-queues there is only an address. Other nodes may keep it in use.
		if err := unlessMissing(m.call(ctx, nil, "broker", "deleteAddress", name)); err != nil && !strings.Contains(err.Error(), addressInUse) {
			return err
		}
		return nil
	})
}

// destroyUnused deletes a queue if it exists. The broker refuses if it has a consumer.
func (m *managementClient) destroyUnused(ctx context.Context, queue string) error {
	const closeConsumers, deleteAddress = false, false
	return unlessMissing(m.call(ctx, nil, "broker", "destroyQueue", queue, closeConsumers, deleteAddress))
}

// manage runs calls on a client that is kept, since opening one costs many round trips.
func (l *leftoverCleaner) manage(ctx context.Context, calls func(context.Context, *managementClient) error) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, managementWait)
	defer cancel()
	if l.client == nil {
		if l.client, err = l.conn.findManagement(ctx); err != nil {
			return err
		}
	}
	if err = calls(ctx, l.client); err == nil {
		err = l.client.session.acceptAll()
	}
	if err != nil { // A late answer would be taken for that of the next call.
		l.client.closeInBackground()
		l.client = nil
	}
	return err
}
