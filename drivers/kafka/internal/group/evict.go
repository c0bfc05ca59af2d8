package group

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
)

// A record that is held keeps its whole fetch in memory, in case it is given back. So one that is
// still held after this many more bytes have been fetched keeps only its offset, and is fetched
// again if need be. A smaller value evicts what is merely prefetched, which costs an allocation.
const evictAfter = 16 << 20

func (e *queuedRecord) evicted() bool { return e.buffer == nil }

// noteFetchLocked counts the memory of a fetch, and returns the present period. At the end of
// each, it evicts the held records of earlier ones.
func (c *Consumer) noteFetchLocked(f *client.FetchResult) (period int) {
	if c.fetchedBytes += f.Memory(); c.fetchedBytes >= evictAfter {
		for _, h := range c.held.All() {
			if e := h.queued; !e.evicted() && e.buffer.period < c.fetchPeriod {
				e.record, e.buffer, e.decoded = &client.Record{Offset: e.record.Offset, Timestamp: e.record.Timestamp}, nil, nil
			}
		}
		c.fetchedBytes = 0
		c.fetchPeriod++
	}
	return c.fetchPeriod
}

// evictedHeadLocked returns a partition whose next record has to be fetched again, or nil.
func (c *Consumer) evictedHeadLocked() *partition {
	for p := range c.eachPartitionLocked {
		if len(p.queue) > 0 && p.queue[0].evicted() {
			return p
		}
	}
	return nil
}

// refetchLocked restores the evicted records at the front of p's queue. It releases the mutex
// during the request.
func (c *Consumer) refetchLocked(ctx context.Context, fetcher *client.Fetcher, p *partition) (err error) {
	from := c.cfg.position(p)
	from.Offset = p.queue[0].record.Offset
	var fetched []client.FetchResult
	fetcher.ReadAhead = false
	c.unlockDuringLocked(func() { fetched, err = fetcher.Fetch(ctx, fetchMaxWait, from) })
	if err != nil || len(fetched) == 0 || !c.ownsLocked(p) {
		return err
	}
	gone := 0
	switch f := &fetched[0]; {
	case f.Change != nil:
		c.followLeaderLocked(p, *f.Change)
	case f.Err == nil:
		gone = p.restore(from.Offset, f.Next, f.Records, &fetchBuffer{frame: f.Frame, period: c.noteFetchLocked(f)})
	case outOfRange(*f) && from.Offset < f.LogStart:
		gone = p.restore(math.MinInt64, f.LogStart, nil, nil)
	case outOfRange(*f):
		c.resetOffsetLocked(p, *f)
	default:
		return f.Err
	}
	if gone > 0 {
		c.cfg.Warn(fmt.Errorf("%d records of %v, from offset %d on, were deleted before they were consumed", gone, c.cfg.at(p.index), from.Offset))
	}
	return nil
}

// restore gives the evicted records in the queue their content, from all the records that the log
// has between two offsets. It drops, and counts, those that retention or compaction has removed.
func (p *partition) restore(from, to int64, records []client.Record, buffer *fetchBuffer) (gone int) {
	var changes []stateChange
	p.queue = slices.DeleteFunc(p.queue, func(e *queuedRecord) bool {
		offset := e.record.Offset
		if !e.evicted() || offset < from || offset >= to {
			return false
		}
		for len(records) > 0 && records[0].Offset < offset {
			records = records[1:]
		}
		if len(records) > 0 && records[0].Offset == offset {
			e.record, e.buffer = &records[0], buffer
			buffer.undone++
			return false
		}
		changes = withDone(changes, e)
		gone++
		return true
	})
	if gone > 0 {
		if acks := p.acks.with(changes...); acks.fits(p.acks) { // or else skip does it later
			p.acks, p.dirty = acks, true
		}
		p.skip()
	}
	return gone
}
