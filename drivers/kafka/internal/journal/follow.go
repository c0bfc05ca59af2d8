package journal

import (
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/replica"
	"github.com/polyjms/polyjms/jms/driver"
)

// followerPause is how long the follower waits between fetches while its owner is the only
// writer. It only saves requests: produce responses then tell all that a fetch would, and
// one that shows another writer's record ends the pause.
const followerPause = 10 * time.Millisecond

// maxFollowerPauses is how many pauses may follow each other while the owner goes on writing.
// Only a fetch tells of a new leader, and of where the log starts.
const maxFollowerPauses = 10

// follow fetches from where the machine stands, also if produce responses took it there, so
// that the broker refuses the fetch if its log has lost what the machine has applied.
func (j *Journal[C, R, M]) follow(f *client.Fetcher) error {
	// What produce responses have added beyond checked may be of a later epoch.
	checked := client.Position{TopicPartition: j.partition}
	for {
		next := j.next()
		got, err := Fetch(j.ctx, f, client.Position{TopicPartition: j.partition, Offset: next, Epoch: checked.Epoch})
		if change := got.Change; change != nil {
			if change.Kept < checked.Offset {
				return j.truncatedAt(change.Kept)
			}
			if err := j.checkOwnRecords(f, *change); err != nil {
				return err
			}
			checked.Epoch = change.Epoch
			continue
		}
		if errors.Is(err, kafka.OffsetOutOfRange) && j.next() > next {
			continue // the log may only have been trimmed behind the produce responses
		}
		alone := false
		if err == nil && got.Next > next {
			alone, err = j.applyAll(got)
		}
		if err != nil {
			return fmt.Errorf("follow topic %s: %w", j.cfg.Topic, err)
		}
		checked.Offset, checked.Epoch = got.Next, got.Epoch
		if alone && got.Next >= got.HighWatermark {
			j.pauseFollower()
		}
	}
}

// pauseFollower returns once produce responses have stopped moving the machine.
func (j *Journal[C, R, M]) pauseFollower() {
	for range maxFollowerPauses {
		before := j.next()
		select {
		case <-time.After(followerPause):
		case <-j.wake:
			return
		case <-j.ctx.Done():
			return
		}
		if j.next() == before {
			return
		}
	}
}

// checkOwnRecords fails if the log has lost records that the machine has only from produce responses.
// Those beyond the end of the old epoch were either lost or written by the new leader, and
// then the first is still there. A later one of the owner's in its place fails by its own produce response.
func (j *Journal[C, R, M]) checkOwnRecords(f *client.Fetcher, change client.LeaderChange) error {
	if change.Kept >= j.next() {
		return nil
	}
	first := client.Position{TopicPartition: j.partition, Offset: change.Kept}
	got, err := Fetch(j.ctx, f, first)
	for err == nil && got.Next == first.Offset && f.Throttled() { // the broker may only have withheld it
		got, err = Fetch(j.ctx, f, first)
	}
	if err != nil {
		return fmt.Errorf("follow topic %s: %w", j.cfg.Topic, err)
	}
	if len(got.Records) > 0 && got.Records[0].Txn.Part == client.NoTxn {
		if r, err := replica.Decode[C](got.Records[0].Value); err == nil && r.By == j.owner {
			return nil
		}
	}
	return j.truncatedAt(change.Kept)
}

func (j *Journal[C, R, M]) truncatedAt(offset int64) error {
	j.cfg.Warn(fmt.Errorf("topic %s was truncated at offset %d: the broker lost what was recorded from there on, so acknowledged messages may be redelivered",
		j.cfg.Topic, offset))
	return fmt.Errorf("topic %s: %w", j.cfg.Topic, errTruncated)
}

func (j *Journal[C, R, M]) next() int64 {
	j.cfg.Monitor.Lock()
	defer j.cfg.Monitor.Unlock()
	return j.state.Next
}

// wakeFollower ends the follower's pause, or its next, as the log has a record that only
// it can apply.
func (j *Journal[C, R, M]) wakeFollower() {
	select {
	case j.wake <- struct{}{}:
	default:
	}
}

// applyAll reports whether the records were all the owner's, outside transactions.
func (j *Journal[C, R, M]) applyAll(got client.FetchResult) (alone bool, err error) {
	j.cfg.Monitor.Lock()
	defer j.cfg.Monitor.Unlock()
	j.history.start = got.LogStart
	if got.Next <= j.state.Next {
		return true, nil
	}
	alone, probed := true, false
	for _, raw := range got.Records {
		if raw.Offset < j.state.Next {
			continue
		}
		alone = alone && raw.Txn.Part == client.NoTxn
		if j.applyMarker(raw) {
			continue
		}
		r, err := j.decode(raw.Value)
		if errors.Is(err, driver.ErrFormat) {
			j.cfg.Warn(fmt.Errorf("skipped offset %d of topic %s: %w", raw.Offset, j.cfg.Topic, err))
			continue
		}
		if err == nil {
			err = j.applyLocked(raw, r)
		}
		if err != nil {
			j.Fail(fmt.Errorf("topic %s: %w", j.cfg.Topic, err)) // before anybody acts on the machine
			return false, err
		}
		alone = alone && r.By == j.owner
		probed = r.By != j.owner && (probed || r.Probe == j.owner)
	}
	j.state.Next = got.Next
	if probed {
		j.write(replica.Record[C]{})
	}
	j.appliedLocked(got.Next >= got.HighWatermark)
	return alone, nil
}

// applyOwnRecord takes one of the owner's records from the broker's produce response. All
// in-sync replicas have it at its offset, so if that is the next, reading it back
// would give just this.
func (j *Journal[C, R, M]) applyOwnRecord(raw client.Record) {
	j.cfg.Monitor.Lock()
	defer j.cfg.Monitor.Unlock()
	if j.ctx.Err() != nil {
		return
	}
	if raw.Offset < j.state.Next {
		if j.isNextUnapplied(raw.Value) { // the machine has had another record at its offset
			j.Fail(j.truncatedAt(raw.Offset))
		}
		return
	}
	if raw.Offset > j.state.Next {
		j.wakeFollower()
		return
	}
	r, err := j.decode(raw.Value)
	if err == nil {
		err = j.applyLocked(raw, r)
	}
	if err != nil {
		j.Fail(fmt.Errorf("topic %s: %w", j.cfg.Topic, err))
		return
	}
	j.appliedLocked(true)
}

// applyMarker ends a transaction, and reports whether raw is the marker of one.
func (j *Journal[C, R, M]) applyMarker(raw client.Record) bool {
	part := raw.Txn.Part
	if part != client.TxnCommit && part != client.TxnAbort {
		return false
	}
	j.state.End(raw.Offset, raw.Txn.Producer, part == client.TxnCommit)
	return true
}

func producerOf(raw client.Record) int64 {
	if raw.Txn.Part == client.InTxn {
		return raw.Txn.Producer
	}
	return replica.NoTxn
}

func (j *Journal[C, R, M]) applyLocked(raw client.Record, r replica.Record[C]) error {
	result, evicted := j.state.Apply(raw.Offset, r, producerOf(raw))
	j.observeLocked(r, evicted)
	j.history.note(raw, r.By, r.Snapshot, j.cfg.Lease)
	if r.By == j.owner {
		j.resolve(r.Seq, result)
	}
	if evicted == j.owner {
		return ErrEvicted
	}
	return nil
}

// appliedLocked tells of a change to the machine, which may have reached the end of the log.
func (j *Journal[C, R, M]) appliedLocked(atEnd bool) {
	if atEnd {
		j.snapshotIfDueLocked()
	}
	if j.cfg.Changed != nil {
		j.cfg.Changed(j.machine)
	}
	j.cfg.Monitor.BroadcastLocked()
}
