package group

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/record"
	"github.com/polyjms/polyjms/drivers/kafka/internal/unsettled"
	"github.com/polyjms/polyjms/jms/driver"
)

// A member that has not asked for messages for a while is inactive, and leaves
// its partitions to the others. A partition that is to be handed over pauses.
// Both times double when they prove too short for the application.
const (
	// Both wait for the application, of which the broker knows nothing.
	firstIdleTime = 2 * time.Second
	firstPause    = time.Second
	longestWait   = 5 * time.Minute
)

var errClosed = errors.New("the consumer is closed")

// Config describes a consumer.
type Config struct {
	Source
	Sink driver.Sink
	// Room is [driver.Source.Room].
	Room func() int
	// Tags holds the last tag that was used in the session.
	Tags *atomic.Uint64

	// Since is when the subscription began, if the group is that of one which was there already.
	Since time.Time
	// SessionTimeout is how long the group waits for a member that is silent.
	SessionTimeout time.Duration
	// Warn reports records or offsets that the broker deleted too soon.
	Warn func(error)
	// Go runs a task in a goroutine that the connection waits for. The tasks
	// end with the consumer or with the client. It refuses once the client has ended.
	Go func(func()) (started bool)
}

// A Consumer is a [driver.Consumer] that also settles what it has delivered.
type Consumer struct {
	cfg    Config
	ctx    context.Context
	cancel context.CancelCauseFunc

	// commitLock is held from the making of a commit to its outcome, so that commits
	// reach the broker in the order in which they were made.
	commitLock chan struct{}
	// prepared is the part in the open transaction, which holds commitLock. Only
	// Prepare and Finish change it, with mu locked.
	prepared *offsetCommit

	mu        monitor      // guards the fields below, the partitions, and calls of the sink
	interrupt func()       // makes the reader look up from its fetch
	owned     []*partition // by index; nil for those of other members
	held      unsettled.Table[heldDelivery]
	batch     []driver.Delivery // empty outside dispatch
	credit    int
	lastGrant int
	full      bool // the sink had no room, and has granted nothing since
	closing   bool
	tasks     int           // that have not returned
	stopped   chan struct{} // closed when the last has

	fetchPeriod  int // counts up every evictAfter bytes that are fetched
	fetchedBytes int // in this period

	catchUps   rateCounter // fetches that brought the last records of a partition
	askedAllAt time.Time   // when the last fetch began, if that was from every partition

	initial map[int32]client.Position // where partitions without a stored offset start

	topicID                  string
	topicIDAsked, topicIDDue time.Time // of the last answered check, and of the next before a commit

	flush    *offsetFlush // the next commit outside a transaction, if one is wanted
	flushing *offsetFlush

	membership
	idleAt          time.Time
	idleTime, pause time.Duration
}

// A heldDelivery is a delivery that is not settled.
type heldDelivery struct {
	partition *partition
	queued    *queuedRecord
}

// Open starts a consumer. When it returns, the position from which the group reads
// is fixed; the joining goes on in the background.
func Open(ctx context.Context, cfg Config) (*Consumer, error) {
	cfg.decoder = &record.Decoder{Warn: cfg.Warn}
	c := &Consumer{
		cfg: cfg, commitLock: make(chan struct{}, 1), interrupt: func() {}, stopped: make(chan struct{}),
		batch: make([]driver.Delivery, 0, deliveryBatchSize), idleTime: firstIdleTime, pause: firstPause,
	}
	var err error
	if c.partitions, err = cfg.partitionCount(ctx); err != nil {
		return nil, err
	}
	if err := cfg.checkReadable(ctx); err != nil {
		return nil, err
	}
	if c.topicID, err = cfg.Client.TopicID(ctx, cfg.Destination.Name); err != nil {
		return nil, err
	}
	if err := c.fixStart(ctx); err != nil {
		return nil, err
	}
	tasks := []func() error{c.readLoop, c.watchTopic}
	if cfg.Group == "" {
		// No other goroutine has c yet, so this needs no lock.
		c.applyAssignmentLocked(memberAssignment{Partitions: upTo(c.partitions)})
	} else {
		if err := c.requestMemberID(ctx); err != nil {
			return nil, err
		}
		tasks = append(tasks, c.membershipLoop, c.commitLoop)
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.tasks = len(tasks)
	for _, task := range tasks {
		if !cfg.Go(func() { c.endTask(task()) }) {
			err = cfg.Client.Err()
			c.endTask(err)
		}
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Consumer) endTask(err error) {
	c.fail(err)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tasks--
	if c.tasks == 0 {
		close(c.stopped)
	}
}

// fixStart stores the end of the topic for a group that starts there.
func (c *Consumer) fixStart(ctx context.Context) error {
	if !c.cfg.Latest {
		return nil
	}
	// The ends are read first. If two consumers race to start a group, either's
	// ends are then from before the other's Open returned.
	all := upTo(c.partitions)
	ends, err := c.cfg.positions(ctx, client.HighWatermark, all)
	if err != nil || c.cfg.Group == "" {
		c.initial = ends
		return err
	}
	stored, err := c.cfg.committed(ctx, all)
	if err != nil || len(stored) > 0 {
		return err
	}
	if since := c.cfg.Since; !since.IsZero() {
		firsts, err := c.cfg.offsets(ctx, client.Since(since), all)
		if err != nil {
			return err
		}
		for p, end := range ends {
			if firsts[p] >= 0 {
				end.Offset = firsts[p]
				ends[p] = end
			}
		}
		if time.Since(since) > c.cfg.SessionTimeout { // or else its first consumer may be about to store them
			c.cfg.Warn(fmt.Errorf("the broker has dropped the offsets of group %q, as it does with their topic, or after offsets.retention.minutes without a consumer: "+
				"all that is left of the subscription's messages is delivered, acknowledged or not", c.cfg.Group))
		}
	}
	c.initial, stored = ends, map[client.TopicPartition]client.CommittedOffset{}
	for p, end := range ends {
		stored[c.cfg.at(p)] = client.CommittedOffset{Offset: end.Offset, Epoch: end.Epoch}
	}
	if err := c.cfg.Client.CommitOffsets(ctx, client.NonMember(c.cfg.Group), stored); !isEvicted(err) && !isStaleGeneration(err) {
		return err
	}
	return nil // the group has members: the offsets are stored once this is one too
}

// fail ends the consumer, unless it has ended.
func (c *Consumer) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return
	}
	c.cancel(err)
	c.held.Clear()
	c.dropAllLocked(err)
	if !c.closing && c.cfg.Client.Err() == nil {
		c.cfg.Sink.Fail(err)
	}
}

// dropAllLocked gives up every partition, with what the broker has not been told.
func (c *Consumer) dropAllLocked(cause error) {
	c.revokeLocked(func(heldDelivery) bool { return true })
	if c.flush != nil {
		c.flush.fail(cause)
		c.flush = nil
	}
	c.owned = nil
	c.notifyLocked()
	c.interrupt()
}

// revokeLocked takes back some deliveries.
func (c *Consumer) revokeLocked(lost func(heldDelivery) bool) {
	var tags []driver.Tag
	for tag, h := range c.held.All() {
		if lost(h) {
			h.partition.unhold(tag)
			tags = append(tags, tag)
			c.held.Take(tag)
		}
	}
	if len(tags) > 0 {
		c.cfg.Sink.Revoke(tags)
	}
}

func (c *Consumer) eachPartitionLocked(yield func(*partition) bool) {
	for _, p := range c.owned {
		if p != nil && !yield(p) {
			return
		}
	}
}

func (c *Consumer) ownsLocked(p *partition) bool {
	return int(p.index) < len(c.owned) && c.owned[p.index] == p
}

func (c *Consumer) hasDemandLocked() bool { return c.credit > 0 && !c.full }

func (c *Consumer) activeLocked() bool { return c.hasDemandLocked() || time.Now().Before(c.idleAt) }

func (c *Consumer) stayActiveLocked() { c.idleAt = time.Now().Add(c.idleTime) }

// Grant implements [driver.Consumer].
func (c *Consumer) Grant(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.peers > 0 && !c.joinedActive && !c.activeLocked() && !c.idleAt.IsZero() {
		c.idleTime = min(2*c.idleTime, longestWait)
	}
	if !c.hasDemandLocked() {
		c.notifyLocked()
	}
	c.credit, c.lastGrant, c.full = c.credit+n, n, false
}

// Stop implements [driver.Consumer].
func (c *Consumer) Stop(context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.credit, c.idleAt = 0, time.Time{}
	return nil
}

// Drain implements [driver.Consumer]. It covers the partitions that the group
// gives this member, and waits for a rebalance that is in progress.
func (c *Consumer) Drain(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer func() {
		c.credit = 0
		c.stayActiveLocked()
	}()
	if c.dispatchLocked(); c.hasDemandLocked() && c.cfg.Group != "" && c.stableLocked() && c.peers > 0 {
		if err := c.heartbeatLocked(ctx); err != nil { // a peer may have just left
			return err
		}
	}
	for {
		err := c.awaitLocked(ctx, func() bool { return !c.hasDemandLocked() || c.stableLocked() })
		if err != nil || !c.hasDemandLocked() {
			return err
		}
		round, partitions := c.round, c.fetchQueuesLocked().partitions()
		var ends map[int32]int64
		if c.unlockDuringLocked(func() { ends, err = c.cfg.offsets(ctx, client.HighWatermark, partitions) }); err != nil {
			return err
		}
		reached := func() bool {
			for p, q := range c.fetchQueuesLocked() {
				if q != nil && !q.passed(ends[int32(p)]-1) {
					return false
				}
			}
			return true
		}
		if err := c.awaitLocked(ctx, func() bool { return !c.hasDemandLocked() || reached() }); err != nil || c.stableLocked() && c.round == round {
			return err
		}
	}
}

// Close implements [driver.Consumer]. It stores what is settled and leaves the group.
func (c *Consumer) Close(ctx context.Context) error {
	c.mu.Lock()
	c.closing, c.credit = true, 0
	c.mu.Unlock()
	err := c.flushAndWait(ctx)
	if err == nil && c.cfg.Group != "" && c.ctx.Err() == nil {
		if replaced, _ := c.checkTopicID(ctx, topicIDTimeout); replaced { // a deleted topic keeps no offsets
			err = c.flushAndWait(ctx)
		}
	}
	c.fail(errClosed)
	select {
	case <-c.stopped:
	case <-ctx.Done():
		return ctx.Err()
	}
	if errors.Is(err, driver.ErrConnectionLost) {
		return c.cfg.Client.Err() // what an eviction cost is for Settle's waits to tell
	}
	return err
}
