package group

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/jms/driver"
)

// fetchMaxWait is how long a fetch waits at the broker. An abandoned one keeps its
// socket for so long.
const fetchMaxWait = 500 * time.Millisecond

// deliveryBatchSize is the most deliveries that wait for each other to be decoded.
const deliveryBatchSize = 128

func outOfRange(f client.FetchResult) bool { return errors.Is(f.Err, kafka.OffsetOutOfRange) }

// deliverableLocked reports whether deliveries from p may go on.
func (c *Consumer) deliverableLocked(p *partition, now time.Time) bool {
	return p.loaded && !c.closing && !c.joining && !p.paused(now) && !p.awaitsRoom()
}

func (c *Consumer) fetchQueuesLocked() fetchQueues {
	queues, now := make(fetchQueues, len(c.owned)), time.Now()
	for p := range c.eachPartitionLocked {
		if c.deliverableLocked(p, now) {
			queues[p.index] = &p.fetchQueue
		}
	}
	return queues
}

func (c *Consumer) unloadedLocked() (partitions []*partition) {
	for p := range c.eachPartitionLocked {
		if !p.loaded {
			partitions = append(partitions, p)
		}
	}
	return partitions
}

// dispatchLocked delivers what it can, and reports whether it needs more records. It
// releases the mutex between batches.
func (c *Consumer) dispatchLocked() (starved bool) {
	if !c.hasDemandLocked() || len(c.unloadedLocked()) > 0 {
		return false
	}
	room := c.roomLocked()
	queues, now := c.fetchQueuesLocked(), time.Now()
	defer c.deliverBatchLocked()
	for c.hasDemandLocked() {
		index, ok := queues.pick()
		if !ok {
			return len(queues.partitions()) > 0
		}
		p := c.owned[index]
		if p.queue[0].evicted() {
			return true
		}
		if c.cfg.Group != "" && p.queue[0].record.Offset >= p.deliveryLimit {
			if c.flushing == nil && c.prepared == nil { // either may raise the limit
				c.requestFlushLocked()
			}
			return false
		}
		if p.leaving && !p.pausedUntil.IsZero() {
			p.resume(driver.Tag(c.cfg.Tags.Load()))
			c.pause = min(2*c.pause, longestWait)
		}
		e := p.pop()
		d := c.cfg.delivery(e, p.redeliveredBelow)
		if _, attempted := p.acks.findAttempts(e.record.Offset); attempted {
			d.Count = max(d.Count, 2) // also if it was only released
		}
		d.Tag = driver.Tag(c.cfg.Tags.Add(1))
		c.held.Add(d.Tag, heldDelivery{p, e})
		p.held++
		p.deliveries.count(now)
		c.credit--
		room -= d.Message.Size()
		if c.batch = append(c.batch, d); len(c.batch) < cap(c.batch) && room > 0 {
			continue
		}
		c.deliverBatchLocked()
		c.decodeAheadLocked(room)
		if len(c.unloadedLocked()) > 0 {
			return true
		}
		queues, now, room = c.fetchQueuesLocked(), time.Now(), c.roomLocked()
	}
	return false
}

// roomLocked tells how many more bytes the sink takes. If none, the consumer is full
// until the next grant.
func (c *Consumer) roomLocked() int {
	if c.cfg.Room == nil {
		return math.MaxInt
	}
	room := c.cfg.Room()
	if room <= 0 {
		c.full = true
		c.notifyLocked()
	}
	return room
}

func (c *Consumer) deliverBatchLocked() {
	if len(c.batch) == 0 {
		return
	}
	c.stayActiveLocked()
	c.notifyLocked()
	c.cfg.Sink.Deliver(c.batch...)
	clear(c.batch)
	c.batch = c.batch[:0]
}

// readLoop loads partitions, fetches and delivers. It fetches only while there is
// credit that the queued records cannot meet.
func (c *Consumer) readLoop() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	fetcher := c.cfg.newFetcher(c.partitions)
	for {
		if err := c.ended(); err != nil {
			return err
		}
		if len(c.unloadedLocked()) == 0 && !c.dispatchLocked() {
			c.sleepLocked(c.ctx, func() bool { return c.hasDemandLocked() || len(c.unloadedLocked()) > 0 })
			continue
		}
		ctx, cancel := context.WithCancel(c.ctx)
		c.interrupt = cancel
		var err error
		if partitions := c.unloadedLocked(); len(partitions) > 0 {
			err = c.loadLocked(ctx, partitions)
		} else if p := c.evictedHeadLocked(); p != nil {
			err = c.refetchLocked(ctx, fetcher, p)
		} else if heads := c.fetchQueuesLocked().unverified(); len(heads) > 0 {
			err = c.verifyPredecessorsLocked(ctx, heads)
		} else {
			err = c.fetchLocked(ctx, fetcher)
		}
		interrupted := ctx.Err() != nil && errors.Is(err, context.Canceled)
		if cancel(); err != nil && !interrupted {
			return err
		}
		c.notifyLocked()
	}
}

// loadLocked reads the stored progress of new partitions. It releases the mutex during
// requests.
func (c *Consumer) loadLocked(ctx context.Context, partitions []*partition) (err error) {
	indexes := make([]int32, len(partitions))
	for i, p := range partitions {
		indexes[i] = p.index
	}
	var found map[int32]partitionProgress
	initial := c.initial
	if c.unlockDuringLocked(func() { found, err = c.cfg.progress(ctx, indexes, initial) }); err != nil {
		return err
	}
	for _, p := range partitions {
		at := found[p.index]
		p.fetchQueue, p.acks, p.redeliveredBelow, p.deliveryLimit = newFetchQueue(at.acks.base, at.epoch), at.acks, at.redeliveredBelow, at.redeliveredBelow
		p.loaded, p.dirty = true, !at.stored || at.truncated
		if at.truncated {
			c.warnTruncated(p, at.kept)
		}
	}
	return nil
}

// verifyPredecessorsLocked drops the predecessors that name no existing record. It
// releases the mutex during the request.
func (c *Consumer) verifyPredecessorsLocked(ctx context.Context, heads []*queuedRecord) (err error) {
	partitions := c.fetchQueuesLocked().partitions()
	var ends map[int32]int64
	if c.unlockDuringLocked(func() { ends, err = c.cfg.offsets(ctx, client.HighWatermark, partitions) }); err == nil {
		c.fetchQueuesLocked().verify(heads, ends)
	}
	return err
}

// fetchLocked fills the empty queues. It releases the mutex during the request.
func (c *Consumer) fetchLocked(ctx context.Context, fetcher *client.Fetcher) (err error) {
	from, asked := c.fetchQueuesLocked().empty(c.cfg.Destination.Name), slices.Clone(c.owned)
	var fetched []client.FetchResult
	fetcher.ReadAhead = c.noteAskedLocked(len(from), time.Now())
	c.unlockDuringLocked(func() { fetched, err = fetcher.Fetch(ctx, fetchMaxWait, from...) })
	if err != nil {
		return err
	}
	c.countCatchUpsLocked(fetched, asked, time.Now())
	for _, f := range fetched {
		switch p := asked[f.Partition]; {
		case !c.ownsLocked(p):
		case !slices.Contains(from, c.cfg.position(p)): // it was rewound meanwhile
		case f.Change != nil:
			c.followLeaderLocked(p, *f.Change)
		case f.Err == nil:
			p.add(f, c.cfg.wanted(p.acks)).period = c.noteFetchLocked(&f)
			p.next = p.acks.undone(p.next) // there may be many behind one that is held
			p.skip()
		case outOfRange(f):
			c.resetOffsetLocked(p, f)
		default:
			return f.Err
		}
	}
	return nil
}

// noteAskedLocked notes a fetch from so many partitions, and reports whether to read ahead. With
// several, the next fetch is known only while they run out together. It also takes several times
// the memory, which only a fast consumer is worth.
func (c *Consumer) noteAskedLocked(partitions int, now time.Time) (readAhead bool) {
	last := c.askedAllAt
	if c.askedAllAt = now; partitions < len(c.fetchQueuesLocked().partitions()) {
		c.askedAllAt = time.Time{}
		return false
	}
	return partitions == 1 || now.Sub(last) < rateInterval
}

// countCatchUpsLocked counts a fetch once for the consumer, so that the end of a backlog in many
// partitions is not taken for a live stream.
func (c *Consumer) countCatchUpsLocked(fetched []client.FetchResult, asked []*partition, now time.Time) {
	caughtUp := false
	for _, f := range fetched {
		if len(f.Records) > 0 && f.Next >= f.LastStable {
			asked[f.Partition].catchUps.count(now)
			caughtUp = true
		}
	}
	if caughtUp {
		c.catchUps.count(now)
	}
}

// resetOffsetLocked goes on from the first record, after the offset has left the log.
func (c *Consumer) resetOffsetLocked(p *partition, f client.FetchResult) {
	if p.next < f.LogStart {
		c.cfg.Warn(fmt.Errorf("offsets %d to %d of %v were deleted before they were consumed", p.next, f.LogStart-1, f.TopicPartition))
		p.next = f.LogStart
		p.skip()
		return
	}
	c.cfg.Warn(fmt.Errorf("%v ends at offset %d, before the consumer's %d: it was truncated or made anew, and is read again from its start",
		f.TopicPartition, f.HighWatermark, p.next))
	c.rewindLocked(p, f.LogStart, 0)
	p.restarted = true
}

// followLeaderLocked moves p to a new epoch, and back to where its log was truncated, if it was.
func (c *Consumer) followLeaderLocked(p *partition, change client.LeaderChange) {
	if change.Kept < max(p.next, p.acks.end()) {
		c.warnTruncated(p, change.Kept)
		c.rewindLocked(p, change.Kept, change.Epoch)
	}
	p.epoch = change.Epoch
}

func (c *Consumer) warnTruncated(p *partition, at int64) {
	c.cfg.Warn(fmt.Errorf("%v was truncated at offset %d: the broker lost the messages from there on, and those that took their places are delivered",
		c.cfg.at(p.index), at))
}

func (c *Consumer) rewindLocked(p *partition, to int64, epoch client.Epoch) {
	c.revokeLocked(func(h heldDelivery) bool { return h.partition == p && h.queued.record.Offset >= to })
	p.rewind(to)
	p.epoch = epoch
}

// watchTopic notices partitions that are added to the topic, and another topic in its
// place. Kafka notifies clients of neither, so it polls, in step with the other consumers.
func (c *Consumer) watchTopic() error {
	interval := min(metadataMaxAge, c.cfg.SessionTimeout)
	for {
		select {
		case <-time.After(c.cfg.Client.NextTick(interval)):
		case <-c.ctx.Done():
			return c.ctx.Err()
		case <-c.cfg.Client.Done():
			return c.cfg.Client.Err()
		}
		if _, err := c.checkTopicID(c.ctx, interval); err != nil {
			return err
		}
		n, err := c.cfg.partitionCount(c.ctx)
		if err != nil {
			return err
		}
		c.mu.Lock()
		if n > c.partitions {
			if c.partitions = n; c.cfg.Group == "" {
				c.applyAssignmentLocked(memberAssignment{Partitions: upTo(n)})
			} else {
				c.rejoin = true
			}
		}
		c.mu.Unlock()
	}
}
