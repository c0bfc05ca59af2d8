package amqp10

import (
	"context"
	"sync"
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

// Artemis creates a permanent queue for a message to a temporary queue that has ended, so the
// driver asks before each one. That doubles what a reply costs. A queue that gets many replies is
// therefore watched instead: they leave unchecked, and management is asked afterwards whether the
// queue is still the temporary one. If a late reply has created another, the driver removes it.

const (
	// watchInterval is how often a watched queue is looked up. It must be timed, since Artemis
	// tells no link that a temporary queue has ended. Less costs the broker more, and with more a
	// process that dies is likelier to leave a queue.
	watchInterval = 250 * time.Millisecond
	// busyReplies is how many replies in an interval keep a queue watched. The checks of fewer
	// cost no more than the lookup.
	busyReplies = 8
)

// replyQueues holds what a connection knows of other connections' temporary queues on its broker.
type replyQueues struct {
	closing chan struct{} // closed when the watches are to end
	watches sync.WaitGroup
	cleaner leftoverCleaner

	mu       sync.Mutex // guards what follows, and the values of watched
	disabled bool       // no more watches begin
	since    time.Time
	recent   map[string]int // the replies since then to queues that are not watched
	watched  map[string]*watchedQueue
}

// A watchedQueue is a temporary queue that gets many replies.
type watchedQueue struct {
	state   queueState
	replies int             // in this interval
	pending *sync.WaitGroup // those of them that have no outcome yet
}

// A queueState says what happens to a reply to a [watchedQueue].
type queueState uint8

const (
	queueUnknown queueState = iota // it is checked first
	queueLive                      // it is sent
	queueEnded                     // it is refused
)

// A replyReceipt passes an outcome on, and tells the watch that the reply has one.
type replyReceipt struct {
	driver.Receipt
	pending *sync.WaitGroup
}

func (r replyReceipt) Done(err error) {
	r.Receipt.Done(err)
	r.pending.Done()
}

// sendReply is Send for a reply to a queue that can be checked.
func (s *session) sendReply(ctx context.Context, m *driver.Message, r driver.Receipt) error {
	state, pending := s.conn.beginReply(m.Destination.Name)
	if pending == nil {
		return s.send(ctx, m, r, s.sender)
	}
	link := s.sender
	if state == queueLive {
		link = s.uncheckedSender
	}
	err := s.send(ctx, m, replyReceipt{r, pending}, link)
	if err != nil {
		pending.Done()
	}
	return err
}

// beginReply counts a reply, and starts to watch its queue if that is busy. If the queue is
// watched, the caller must tell pending when the reply has an outcome.
func (c *conn) beginReply(name string) (_ queueState, pending *sync.WaitGroup) {
	rq := &c.replyQueues
	rq.mu.Lock()
	defer rq.mu.Unlock()
	if q := rq.watched[name]; q != nil {
		q.replies++
		q.pending.Add(1)
		return q.state, q.pending
	}
	if rq.disabled {
		return queueUnknown, nil
	}
	if time.Since(rq.since) > watchInterval {
		rq.since, rq.recent = time.Now(), map[string]int{}
	}
	rq.recent[name]++
	if rq.recent[name] == busyReplies {
		c.startWatchLocked(name, c.watch)
	}
	return queueUnknown, nil
}

// startWatchLocked runs watch in the background. It needs replyQueues.mu.
func (c *conn) startWatchLocked(name string, watch func(context.Context, string, *watchedQueue)) {
	rq, q := &c.replyQueues, &watchedQueue{pending: new(sync.WaitGroup)}
	rq.watched[name] = q
	rq.watches.Add(1)
	if c.amqp.Go(func() {
		defer rq.watches.Done()
		watch(context.Background(), name, q) // Each of its waits ends with the connection.
		rq.mu.Lock()
		defer rq.mu.Unlock()
		delete(rq.watched, name)
	}) != nil {
		rq.watches.Done()
	}
}

// watch lets replies to a queue go unchecked for as long as it is busy and lives. Each is
// followed by a lookup that begins after its outcome.
func (c *conn) watch(ctx context.Context, name string, q *watchedQueue) {
	rq := &c.replyQueues
	if err := rq.cleaner.checkPermitted(ctx); err != nil {
		rq.disable()
		return
	}
	// What was never seen to be temporary is not ours to remove.
	if live, err := rq.cleaner.isTemporary(ctx, name); err != nil || !live {
		return
	}
	c.unfinishedWatches.Store(unfinishedWatch{c.amqp.PeerID(), name}, nil)
	rq.nextInterval(q, queueLive)
	for c.awaitInterval() && rq.isBusy(q) {
		rq.nextInterval(q, queueLive)
		if live, err := rq.cleaner.isTemporary(ctx, name); err != nil || !live {
			break
		}
	}
	c.finishWatch(ctx, name, q)
}

// finishWatch has replies checked again, and removes the queue that an unchecked one has created.
func (c *conn) finishWatch(ctx context.Context, name string, q *watchedQueue) {
	rq := &c.replyQueues
	rq.nextInterval(q, queueUnknown)
	abandoned, err := rq.cleaner.isAbandoned(ctx, name)
	if abandoned {
		rq.nextInterval(q, queueEnded)
		err = rq.cleaner.remove(ctx, name)
	}
	if err != nil && c.Err() != nil {
		return // The next connection finishes it.
	}
	c.unfinishedWatches.Delete(unfinishedWatch{c.amqp.PeerID(), name})
	if err != nil {
		c.warnf("a late reply may have left the permanent queue %s on the broker; delete it if its requester has gone: %s", name, err.Error())
	}
}

// An unfinishedWatch names a queue that has had unchecked replies, and its broker.
type unfinishedWatch struct{ node, name string }

// resumeWatches finishes the watches of earlier connections to the same store. On another node
// of a cluster, a queue of that name may hold replies that are yet to be forwarded.
func (c *conn) resumeWatches() {
	rq := &c.replyQueues
	rq.mu.Lock()
	defer rq.mu.Unlock()
	for key := range c.unfinishedWatches.Range {
		if w := key.(unfinishedWatch); w.node == c.amqp.PeerID() {
			c.startWatchLocked(w.name, func(ctx context.Context, name string, q *watchedQueue) {
				c.awaitInterval() // The broker may still be reading from the old socket.
				c.finishWatch(ctx, name, q)
			})
		}
	}
}

// awaitInterval reports false at once if the connection is ending.
func (c *conn) awaitInterval() bool {
	select {
	case <-time.After(watchInterval):
		return true
	case <-c.replyQueues.closing:
	case <-c.Done():
	}
	return false
}

// nextInterval sets the state of q, and returns when every earlier reply has its outcome.
func (rq *replyQueues) nextInterval(q *watchedQueue, state queueState) {
	rq.mu.Lock()
	earlier := q.pending
	*q = watchedQueue{state: state, pending: new(sync.WaitGroup)}
	rq.mu.Unlock()
	earlier.Wait()
}

func (rq *replyQueues) isBusy(q *watchedQueue) bool {
	rq.mu.Lock()
	defer rq.mu.Unlock()
	return q.replies >= busyReplies
}

// hasEnded reports whether a queue of this name is a leftover that is being removed.
func (rq *replyQueues) hasEnded(name string) bool {
	rq.mu.Lock()
	defer rq.mu.Unlock()
	q := rq.watched[name]
	return q != nil && q.state == queueEnded
}

func (rq *replyQueues) disable() {
	rq.mu.Lock()
	defer rq.mu.Unlock()
	rq.disabled = true
}

// endWatches returns when each watch has made its last lookup, or management has not answered in time.
func (c *conn) endWatches(ctx context.Context) {
	rq := &c.replyQueues
	rq.mu.Lock()
	rq.disabled = true
	select {
	case <-rq.closing:
	default:
		close(rq.closing)
	}
	idle := len(rq.watched) == 0
	rq.mu.Unlock()
	if idle {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, managementWait)
	defer cancel()
	if c.amqp.Go(func() { rq.watches.Wait(); cancel() }) == nil {
		<-ctx.Done()
	}
}
