package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/jms/driver"
)

var (
	errRevoked = fmt.Errorf("%w: the consumer lost its place in the group, and its messages will be delivered anew", driver.ErrConnectionLost)
	// errGaps is not caused by the messages, so it must not match driver.ErrTooLarge.
	errGaps = fmt.Errorf("%w: a partition has more gaps between acknowledged messages than Kafka's 4 KiB of offset metadata can record; settle older messages first", driver.ErrIllegalState)
)

// An offsetFlush is a commit outside a transaction, for which several may wait.
type offsetFlush struct {
	done chan struct{}
	err  error
}

// fail is for a consumer that is losing its partitions.
func (f *offsetFlush) fail(cause error) {
	if f.err = cause; !errors.Is(cause, driver.ErrConnectionLost) {
		f.err = fmt.Errorf("%w: the consumer has ended: %w", driver.ErrConnectionLost, cause)
	}
	close(f.done)
}

// An offsetCommit is what one request stores.
type offsetCommit struct {
	incarnation    int
	offsets        map[client.TopicPartition]client.CommittedOffset
	deliveryLimits map[*partition]int64
}

func (c *Consumer) newCommitLocked() *offsetCommit {
	return &offsetCommit{c.incarnation, map[client.TopicPartition]client.CommittedOffset{}, map[*partition]int64{}}
}

func (c *Consumer) addToCommitLocked(k *offsetCommit, p *partition, acks ackState, deliveryLimit int64) {
	stored := acks.encode(deliveryLimit)
	stored.Epoch = p.epoch
	k.offsets[c.cfg.at(p.index)], k.deliveryLimits[p] = stored, deliveryLimit
	p.deliveryLimit, p.committing = min(p.deliveryLimit, deliveryLimit), true
	crowded := acks.exceeds(crowdedLimit)
	if crowded && !p.warnedCrowded {
		c.cfg.Warn(fmt.Errorf("%v waits until its older messages, from offset %d on, are settled: Kafka's 4 KiB of offset metadata can record few more gaps", c.cfg.at(p.index), acks.base))
	}
	if p.crowded && !crowded {
		c.interrupt()
	}
	p.crowded, p.warnedCrowded = crowded, crowded || p.warnedCrowded && len(acks.runs) > 0
}

func (c *Consumer) finishCommitLocked(k *offsetCommit, stored bool) {
	for p, deliveryLimit := range k.deliveryLimits {
		if p.committing = false; stored {
			p.deliveryLimit = deliveryLimit
		} else {
			p.dirty = true
		}
	}
	c.notifyLocked()
}

// nextDeliveryLimitsLocked gives the limit that each partition should have. It covers the
// credit and another grant like the last, in the partitions from which those will come. With so
// many in each partition, a crash would mark many times the prefetch window as redelivered.
func (c *Consumer) nextDeliveryLimitsLocked() map[*partition]int64 {
	now, queues := time.Now(), c.fetchQueuesLocked()
	upcoming := queues.upcoming(min(c.credit+min(c.lastGrant, maxDeliveryAhead), maxUnusedAhead))
	share := min(c.credit/max(1, len(queues.partitions())), maxDeliveryAhead) // for what is not fetched yet
	limits, live := map[*partition]int64{}, c.catchUps.at(now) >= liveCatchUps
	for p := range c.eachPartitionLocked {
		limits[p] = p.nextDeliveryLimit(queues[p.index] != nil, live, max(share, upcoming[p.index]), now)
	}
	return limits
}

func (c *Consumer) anyCommitDueLocked() bool {
	for p, deliveryLimit := range c.nextDeliveryLimitsLocked() {
		if p.commitDue(deliveryLimit) {
			return true
		}
	}
	return false
}

// requestFlushLocked has everything settled so far stored, and gives the way to wait
// for that, or nil if nothing is stored.
func (c *Consumer) requestFlushLocked() func(context.Context) error {
	if c.cfg.Group == "" {
		return nil
	}
	if c.flush == nil {
		c.flush = &offsetFlush{done: make(chan struct{})}
		c.notifyLocked()
	}
	f := c.flush
	return func(ctx context.Context) error {
		select {
		case <-f.done:
			return f.err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// flushAndWait stores what is settled, unless the consumer has ended.
func (c *Consumer) flushAndWait(ctx context.Context) error {
	var wait func(context.Context) error
	c.mu.Lock()
	if c.ctx.Err() == nil {
		wait = c.requestFlushLocked()
	}
	c.mu.Unlock()
	if wait == nil {
		return nil
	}
	return wait(ctx)
}

// lockCommits acquires commitLock. It is called without the mutex.
func (c *Consumer) lockCommits(ctx context.Context) error {
	select {
	case c.commitLock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	case <-c.cfg.Client.Done():
		return c.cfg.Client.Err()
	}
}

// commitLoop sends the commits outside transactions, one at a time.
func (c *Consumer) commitLoop() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		err := c.awaitLocked(c.ctx, func() bool { return c.flush != nil })
		if err == nil {
			err = c.checkBeforeCommitLocked(c.ctx)
		}
		if err == nil {
			c.unlockDuringLocked(func() { err = c.lockCommits(c.ctx) })
		}
		if err != nil {
			return err
		}
		err = c.flushOnceLocked()
		if <-c.commitLock; err != nil && !errors.Is(err, errRevoked) {
			return err
		}
	}
}

// flushOnceLocked sends the requested commit. The caller holds commitLock. It releases the
// mutex during the request.
func (c *Consumer) flushOnceLocked() (err error) {
	f := c.flush
	if f == nil {
		return nil
	}
	c.flush, c.flushing = nil, f
	k := c.newCommitLocked()
	for p, deliveryLimit := range c.nextDeliveryLimitsLocked() {
		if p.commitDue(deliveryLimit) {
			c.addToCommitLocked(k, p, p.acks, deliveryLimit)
			p.dirty = false
		}
	}
	if len(k.offsets) > 0 {
		err = c.asMemberLocked(c.ctx, k.incarnation, func(m client.Member) error { return c.cfg.Client.CommitOffsets(c.ctx, m, k.offsets) })
	}
	c.flushing = nil
	if c.finishCommitLocked(k, err == nil); err != nil {
		f.fail(cmp.Or(context.Cause(c.ctx), err))
	} else {
		close(f.done)
	}
	return err
}

// asMemberLocked makes a request in the group's present generation, again if that changes
// meanwhile. The partitions of a commit are pinned, so they are still this member's in the
// next generation of the same incarnation. It releases the mutex during the request, and while
// it waits for a rebalance.
func (c *Consumer) asMemberLocked(ctx context.Context, incarnation int, request func(client.Member) error) (err error) {
	for c.incarnation == incarnation {
		m := c.member
		switch c.unlockDuringLocked(func() { err = request(m) }); {
		case isEvicted(err):
			c.evictLocked(incarnation)
		case isStaleGeneration(err):
			c.markStaleLocked(m)
			if err := c.awaitLocked(ctx, func() bool { return c.member != m || c.incarnation != incarnation }); err != nil {
				return err
			}
		default:
			return err
		}
	}
	return errRevoked
}

// Held gives those of the tags whose deliveries the consumer holds.
func (c *Consumer) Held(tags []driver.Tag) []driver.Tag {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.held.Among(tags)
}

// heldByPartitionLocked finds the records of deliveries, by partition.
func (c *Consumer) heldByPartitionLocked(tags []driver.Tag) (map[*partition][]*queuedRecord, error) {
	entries := map[*partition][]*queuedRecord{}
	all := make([]*queuedRecord, 0, len(tags))
	var p *partition // of all[first:]
	first := 0
	file := func() {
		if run := all[first:len(all):len(all)]; entries[p] != nil {
			entries[p] = append(entries[p], run...)
		} else if len(run) > 0 {
			entries[p] = run
		}
	}
	for _, tag := range tags {
		h, ok := c.held.Get(tag)
		if !ok {
			return nil, errRevoked
		}
		if h.partition != p {
			file()
			p, first = h.partition, len(all)
		}
		all = append(all, h.queued)
	}
	file()
	return entries, nil
}

// acksAfterLocked gives the ack states as they are once the records are done.
func (c *Consumer) acksAfterLocked(entries map[*partition][]*queuedRecord) (map[*partition]ackState, error) {
	states := make(map[*partition]ackState, len(entries))
	for p, list := range entries {
		var changes []stateChange
		for _, e := range list {
			changes = withDone(changes, e)
		}
		if states[p] = p.acks.with(changes...); c.cfg.Group != "" && !states[p].fits(p.acks) {
			return nil, errGaps
		}
	}
	return states, nil
}

// withDone adds that e is done, to the last change if it follows that.
func withDone(changes []stateChange, e *queuedRecord) []stateChange {
	if n := len(changes); n > 0 && changes[n-1].end == e.first {
		changes[n-1].end = e.record.Offset + 1
		return changes
	}
	return append(changes, stateChange{e.first, e.record.Offset + 1, done})
}

func (c *Consumer) requeueLocked(p *partition, entries []*queuedRecord, failed bool) {
	p.putBack(entries)
	if !failed {
		return
	}
	changes := make([]stateChange, len(entries))
	for i, e := range entries {
		e.failures++
		changes[i] = stateChange{e.record.Offset, e.record.Offset + 1, recordState(e.failures)}
	}
	if counted := p.acks.with(changes...); counted.fits(p.acks) {
		p.acks = counted
	} else { // the counts are lost, but not that there were deliveries
		p.redeliveredBelow = max(p.redeliveredBelow, changes[len(changes)-1].end)
	}
	p.dirty = true
}

// forgetLocked forgets deliveries whose outcome has been recorded.
func (c *Consumer) forgetLocked(tags []driver.Tag, accepted bool) {
	now := time.Now()
	for _, tag := range tags {
		h, ok := c.held.Take(tag)
		if !ok {
			continue
		}
		if accepted {
			h.queued.finish()
		}
		p := h.partition
		p.unhold(tag)
		if p.skip(); p.leaving {
			p.pause(now.Add(c.pause))
		}
	}
	if c.activeLocked() {
		c.stayActiveLocked()
	}
	c.notifyLocked()
}

// Settle starts giving an outcome to deliveries. Unless it is nil, wait returns
// once the broker has stored it. If Settle fails it has settled none.
func (c *Consumer) Settle(_ context.Context, o driver.Outcome, tags []driver.Tag) (wait func(context.Context) error, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entries, err := c.heldByPartitionLocked(tags)
	if err != nil || len(tags) == 0 {
		return nil, err
	}
	returned := o == driver.Failed || o == driver.Released
	if returned {
		for p, list := range entries {
			c.requeueLocked(p, list, o == driver.Failed)
		}
		c.interrupt()
	} else {
		states, err := c.acksAfterLocked(entries)
		if err != nil {
			return nil, err
		}
		for p, acks := range states {
			p.acks, p.dirty = acks, true
		}
	}
	c.forgetLocked(tags, !returned)
	return c.requestFlushLocked(), nil
}

// Prepare adds the acknowledgement of deliveries to an open transaction.
// [Consumer.Finish] must follow, also if it fails.
func (c *Consumer) Prepare(ctx context.Context, tx *client.TxnProducer, tags []driver.Tag) error {
	return c.PrepareWith(ctx, tx.SendOffsets, tags)
}

// PrepareWith is [Consumer.Prepare] with another way to store the offsets.
func (c *Consumer) PrepareWith(
	ctx context.Context, store func(context.Context, client.Member, map[client.TopicPartition]client.CommittedOffset) error, tags []driver.Tag,
) error {
	if err := c.lockCommits(ctx); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	unchecked := c.checkBeforeCommitLocked(ctx)
	k := c.newCommitLocked()
	c.prepared = k
	if unchecked != nil {
		return unchecked
	}
	entries, err := c.heldByPartitionLocked(tags)
	if err != nil || c.cfg.Group == "" || len(tags) == 0 {
		return err
	}
	states, err := c.acksAfterLocked(entries)
	if err != nil {
		return err
	}
	for p, deliveryLimit := range c.nextDeliveryLimitsLocked() {
		if acks, changed := states[p]; changed {
			c.addToCommitLocked(k, p, acks, deliveryLimit)
		} else if deliveryLimit > max(p.deliveryLimit, p.acks.base) { // which saves a commit of its own
			c.addToCommitLocked(k, p, p.acks, deliveryLimit)
		}
	}
	return c.asMemberLocked(ctx, k.incarnation, func(m client.Member) error { return store(ctx, m, k.offsets) })
}

// Finish takes the outcome of the transaction. If it did not commit, the
// deliveries are still held, unless they have been revoked.
func (c *Consumer) Finish(tags []driver.Tag, committed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.prepared == nil {
		return
	}
	if committed {
		changes := map[*partition][]stateChange{}
		for _, tag := range tags {
			if h, ok := c.held.Get(tag); ok {
				changes[h.partition] = withDone(changes[h.partition], h.queued)
			}
		}
		for p, list := range changes {
			p.acks = p.acks.with(list...)
		}
		c.forgetLocked(tags, true)
	}
	c.finishCommitLocked(c.prepared, committed)
	c.prepared = nil
	<-c.commitLock
}
