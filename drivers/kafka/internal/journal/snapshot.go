package journal

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/replica"
	"github.com/polyjms/polyjms/jms/driver"
)

const (
	// snapshotKey is the key of the records that hold snapshots.
	snapshotKey = "snapshot"

	// A snapshot is due after so many records or bytes, once these outweigh the
	// last snapshot; long records, which a fast consumer writes, by more. That bounds
	// both what a newcomer reads and what snapshots add to the log.
	snapshotRecords = 128
	snapshotBytes   = 128 << 10

	// From manyOwners on, a snapshot costs its readers more than it saves a newcomer. It must then be
	// far outweighed, by a measure that differs between the owners, or all would write it at once.
	manyOwners = 5

	// searchDistance is how many offsets before the end the search for a snapshot
	// starts.
	searchDistance = 8

	// trimLeases is how long the records before a snapshot are kept, for the readers that
	// have not got so far. Kafka does not know the positions of readers outside a group.
	trimLeases = 2
)

// A snapshotHistory is what a journal knows of the snapshots in its log.
type snapshotHistory struct {
	assembler      replica.Assembler
	records, bytes int // since the last snapshot
	size           int // of the last snapshot

	start          int64       // of the log
	oldest, latest snapshotRef // of the snapshots beyond start; zero for none

	base atomic.Int64 // latest.at, for writers, who need not hold the monitor
}

type snapshotRef struct {
	at   int64
	seen time.Time
}

func (h *snapshotHistory) note(raw client.Record, by replica.Owner, part *replica.SnapshotPart, lease time.Duration) {
	if part == nil {
		h.records++
		h.bytes += len(raw.Value)
		return
	}
	s, whole := h.assembler.Add(by, *part)
	if !whole || s.At <= h.latest.at || s.At > raw.Offset {
		return
	}
	h.records, h.bytes, h.size = 0, 0, len(s.Data)
	// Its age counts from its writing, with a lease to spare for the writer's
	// clock, or short-lived processes would never trim.
	age := max(0, time.Since(time.UnixMilli(raw.Timestamp))-lease)
	h.latest = snapshotRef{s.At, time.Now().Add(-age)}
	h.base.Store(s.At)
	if h.oldest.at <= h.start {
		h.oldest = h.latest
	}
}

func (j *Journal[C, R, M]) snapshotIfDueLocked() {
	h := &j.history
	many := float64(h.records) >= snapshotRecords*j.jitter && h.bytes >= 2*h.size
	long := float64(h.bytes) >= snapshotBytes*j.jitter && h.bytes >= 8*h.size
	spread := j.jitter * j.jitter * j.jitter // from 1 to 8
	if len(j.state.Owners) >= manyOwners && float64(h.bytes) < 8*float64(h.size)*spread {
		return
	}
	if !many && !long {
		return
	}
	h.records, h.bytes = 0, 0
	for _, part := range j.state.Snapshot(replica.PartSize) {
		j.write(replica.Record[C]{Snapshot: &part})
	}
}

// trimHistory deletes the records before a snapshot that is trimLeases old, until the
// journal ends. It runs on a timer, as Kafka does not report how far other owners have read.
func (j *Journal[C, R, M]) trimHistory() {
	tick := time.NewTicker(j.cfg.Lease)
	defer tick.Stop()
	var failures TrimFailures
	for {
		if at := j.trimPoint(); at > 0 {
			err := j.cfg.Client.DeleteRecords(j.ctx, j.partition, at)
			if err != nil && j.ctx.Err() == nil && !failures.Report(j.cfg.Env, j.cfg.Topic, err) {
				return
			}
		}
		select {
		case <-tick.C:
		case <-j.ctx.Done():
			return
		}
	}
}

// trimPoint returns the offset below which the log can go, or zero.
func (j *Journal[C, R, M]) trimPoint() int64 {
	j.cfg.Monitor.Lock()
	defer j.cfg.Monitor.Unlock()
	h := &j.history
	for _, m := range []snapshotRef{h.latest, h.oldest} {
		if m.at > h.start && time.Since(m.seen) >= trimLeases*j.cfg.Lease {
			h.start, h.oldest = m.at, h.latest
			return m.at
		}
	}
	if h.oldest.at <= h.start {
		h.oldest = h.latest
	}
	return 0
}

// restore sets the state to that of the latest snapshot, or of an empty log, and
// returns the end of the log.
func (j *Journal[C, R, M]) restore(ctx context.Context, f *client.Fetcher) (int64, error) {
	for {
		start, err := Offset(ctx, j.cfg.Client, client.LogStart, j.partition)
		if err != nil {
			return 0, err
		}
		end, err := Offset(ctx, j.cfg.Client, client.HighWatermark, j.partition)
		if err != nil {
			return 0, err
		}
		s, err := j.search(ctx, f, start, end)
		switch {
		case errors.Is(err, kafka.OffsetOutOfRange):
			continue // trimmed meanwhile
		case err != nil:
			return 0, err
		case s.Data != nil:
			j.state, err = replica.Restore[C, R](j.machine, s)
			return end, err
		case start > 0:
			return 0, fmt.Errorf("%w: its records below offset %d were deleted and no snapshot takes their place; it must have unlimited retention",
				driver.ErrIllegalState, start)
		}
		j.state = replica.New[C, R](j.machine)
		return end, nil
	}
}

// search looks back from the end for a snapshot that the log still continues.
// The last records say where their writers saw one; failing that, each try goes
// eight times as far.
func (j *Journal[C, R, M]) search(ctx context.Context, f *client.Fetcher, start, end int64) (replica.Snapshot, error) {
	for from := max(start, end-searchDistance); ; {
		best, hint, err := j.scan(ctx, f, start, from, end)
		if err != nil || best.Data != nil || from == start {
			return best, err
		}
		if hint < 0 || hint >= from {
			hint = end - 8*(end-from)
		}
		from = max(start, hint)
	}
}

// scan returns the latest usable snapshot between two offsets, and the base that
// the last record there names, or -1.
func (j *Journal[C, R, M]) scan(ctx context.Context, f *client.Fetcher, start, from, end int64) (best replica.Snapshot, hint int64, err error) {
	var assembler replica.Assembler
	var last []byte
	for from < end {
		got, err := Fetch(ctx, f, client.Position{TopicPartition: j.partition, Offset: from})
		if err != nil {
			return best, -1, err
		}
		for _, raw := range got.Records {
			if raw.Txn.Part == client.NoTxn || raw.Txn.Part == client.InTxn {
				last = raw.Value
			}
			if string(raw.Key) != snapshotKey {
				continue
			}
			r, err := replica.Decode[C](raw.Value)
			if errors.Is(err, driver.ErrNotSupported) {
				return best, -1, err
			}
			if r.Snapshot == nil {
				continue
			}
			if s, whole := assembler.Add(r.By, *r.Snapshot); whole && s.At >= max(start, best.At) && s.At <= raw.Offset {
				best = s
			}
		}
		from = got.Next
	}
	if r, err := replica.Decode[C](last); err == nil {
		return best, r.Base, nil
	}
	return best, -1, nil
}
