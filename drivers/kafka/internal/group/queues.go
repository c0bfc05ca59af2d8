package group

import (
	"cmp"
	"slices"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/jms/driver"
)

// A queuedRecord is a fetched record that is not done.
type queuedRecord struct {
	record *client.Record
	buffer *fetchBuffer // nil once evicted; record then has only its offset and timestamp
	// first is where the offsets begin that are done when this record is: those
	// before it are markers, aborted, compacted away or not selected.
	first    int64
	failures int
	decoded  *driver.Message // for its next delivery; may be nil

	after  predecessors
	parsed bool // after has been read from the record
}

// A fetchBuffer is the memory that some records share, which is used again once all are done.
type fetchBuffer struct {
	frame  *client.Frame // may be nil
	undone int
	period int // see Consumer.fetchPeriod
}

// finish is called once, when the record is done for good.
func (e *queuedRecord) finish() {
	if e.record, e.decoded = nil, nil; !e.evicted() {
		e.buffer.release()
	}
}

func (b *fetchBuffer) release() {
	if b.undone--; b.undone == 0 {
		b.frame.Free()
	}
}

// A fetchQueue holds the fetched records of one partition until they are delivered.
type fetchQueue struct {
	queue   []*queuedRecord // by offset
	next    int64           // where to fetch
	covered int64           // the end of the last record queued
	end     int64           // the high watermark, when last seen

	epoch client.Epoch // in which these offsets hold, and those of the ack state
}

func newFetchQueue(offset int64, epoch client.Epoch) fetchQueue {
	return fetchQueue{next: offset, covered: offset, epoch: epoch}
}

// add queues the records that are wanted, and returns their buffer.
func (q *fetchQueue) add(f client.FetchResult, wanted func(*client.Record) (failures int, ok bool)) *fetchBuffer {
	entries, from := make([]queuedRecord, len(f.Records)), &fetchBuffer{frame: f.Frame}
	q.queue = slices.Grow(q.queue, len(entries))
	for i := range f.Records {
		r := &f.Records[i]
		if failures, ok := wanted(r); ok {
			entries[i] = queuedRecord{record: r, buffer: from, first: q.covered, failures: failures}
			from.undone++
			q.queue = append(q.queue, &entries[i])
			q.covered = r.Offset + 1
		}
	}
	q.next, q.end, q.epoch = f.Next, f.HighWatermark, f.Epoch
	return from
}

func (q *fetchQueue) pop() *queuedRecord {
	e := q.queue[0]
	q.queue[0], q.queue = nil, q.queue[1:]
	return e
}

// putBack returns records to the queue, in order.
func (q *fetchQueue) putBack(entries []*queuedRecord) {
	q.queue = append(q.queue, entries...)
	slices.SortFunc(q.queue, func(a, b *queuedRecord) int { return cmp.Compare(a.record.Offset, b.record.Offset) })
}

// passed reports whether nothing up to offset is still to come from the queue.
func (q *fetchQueue) passed(offset int64) bool {
	if len(q.queue) > 0 {
		return q.queue[0].record.Offset > offset
	}
	return q.next > offset
}

// fetchQueues holds, by partition, the queues that are being read, and nil for the
// others. It merges them: by their predecessors, and otherwise by timestamp.
type fetchQueues []*fetchQueue

// blocker finds a record that must come before the head of a partition, and has not.
func (qs fetchQueues) blocker(partition int32) (recordPosition, bool) {
	head := qs[partition].queue[0]
	if !head.parsed {
		head.after, head.parsed = predecessorsOf(head.record), true
	}
	for _, m := range slices.Backward(head.after) {
		if m.partition != partition && int(m.partition) < len(qs) && qs[m.partition] != nil && !qs[m.partition].passed(m.offset) {
			return m, true
		}
	}
	return recordPosition{}, false
}

// pick gives the partition whose head is next. There is none if every head
// waits for a record that has not been fetched.
func (qs fetchQueues) pick() (best int32, ok bool) {
	for p, q := range qs {
		if q == nil || len(q.queue) == 0 || ok && q.queue[0].record.Timestamp >= qs[best].queue[0].record.Timestamp {
			continue
		}
		if _, blocked := qs.blocker(int32(p)); !blocked {
			best, ok = int32(p), true
		}
	}
	for p := 0; p < len(qs) && !ok; p++ {
		best, ok = qs.findCycle(int32(p))
	}
	return best, ok
}

// upcoming tells how many of the next n queued records each partition has. It goes by
// timestamps alone, which nearly always agree with the predecessors.
func (qs fetchQueues) upcoming(n int) []int {
	counts := make([]int, len(qs))
	for ; n > 0; n-- {
		best, earliest := -1, int64(0)
		for p, q := range qs {
			if q != nil && counts[p] < len(q.queue) && (best < 0 || q.queue[counts[p]].record.Timestamp < earliest) {
				best, earliest = p, q.queue[counts[p]].record.Timestamp
			}
		}
		if best < 0 {
			break
		}
		counts[best]++
	}
	return counts
}

// findCycle finds heads that wait for each other, as those may that were copied
// from another topic with their predecessors. Every head must be blocked.
func (qs fetchQueues) findCycle(p int32) (int32, bool) {
	for range len(qs) + 1 {
		if qs[p] == nil || len(qs[p].queue) == 0 {
			return 0, false
		}
		m, _ := qs.blocker(p)
		p = m.partition
	}
	return p, true
}

// unverified lists the heads that wait for a record beyond the known end of its
// partition. Either that end is out of date or the header is false.
func (qs fetchQueues) unverified() (heads []*queuedRecord) {
	for p, q := range qs {
		if q == nil || len(q.queue) == 0 {
			continue
		}
		if m, blocked := qs.blocker(int32(p)); blocked && m.offset >= qs[m.partition].end {
			heads = append(heads, q.queue[0])
		}
	}
	return heads
}

// verify takes the high watermarks, by partition, as found after the
// heads were listed. A true header names only records below them.
func (qs fetchQueues) verify(heads []*queuedRecord, ends map[int32]int64) {
	for p, q := range qs {
		if q != nil {
			q.end = max(q.end, ends[int32(p)])
		}
	}
	for _, head := range heads {
		head.after = slices.DeleteFunc(head.after, func(m recordPosition) bool {
			end, known := ends[m.partition]
			return known && m.offset >= end
		})
	}
}

// empty gives the positions of the queues that have nothing queued.
func (qs fetchQueues) empty(topic string) (from []client.Position) {
	for p, q := range qs {
		if q != nil && len(q.queue) == 0 {
			from = append(from, client.Position{TopicPartition: client.TopicPartition{Topic: topic, Partition: int32(p)}, Offset: q.next, Epoch: q.epoch})
		}
	}
	return from
}

func (qs fetchQueues) partitions() (all []int32) {
	for p, q := range qs {
		if q != nil {
			all = append(all, int32(p))
		}
	}
	return all
}
