package group

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/segmentio/kafka-go"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/record"
	"github.com/polyjms/polyjms/jms/driver"
)

// A Source is a topic as one group reads it.
type Source struct {
	Client      *client.Client
	Destination driver.Destination // its name is the topic's

	// Group is empty for a reader that stores nothing and reads every partition.
	Group string
	// Latest starts a group that has no offsets at the end of the topic.
	Latest bool
	// Match is nil if all messages are wanted. The others count as done.
	Match func(*driver.Message) bool
	// MaxBody is the application's limit on a body.
	MaxBody int
	// Stuck watches the partitions that are read. It may be nil.
	Stuck *client.StuckTxnDetector

	decoder *record.Decoder // nil for browsing
}

func (s *Source) at(partition int32) client.TopicPartition {
	return client.TopicPartition{Topic: s.Destination.Name, Partition: partition}
}

func (s *Source) position(p *partition) client.Position {
	return client.Position{TopicPartition: s.at(p.index), Offset: p.next, Epoch: p.epoch}
}

func (s *Source) topicPartitions(partitions []int32) []client.TopicPartition {
	places := make([]client.TopicPartition, len(partitions))
	for i, p := range partitions {
		places[i] = s.at(p)
	}
	return places
}

func upTo(n int) []int32 {
	all := make([]int32, n)
	for i := range all {
		all[i] = int32(i)
	}
	return all
}

func (s *Source) partitionCount(ctx context.Context) (int, error) {
	return s.Client.PartitionCount(ctx, s.Destination.Name, 0)
}

// checkReadable fails without permission to read, which only a fetch shows.
func (s *Source) checkReadable(ctx context.Context) error {
	ends, err := s.offsets(ctx, client.HighWatermark, []int32{0})
	if err != nil {
		return err
	}
	fetched, err := s.Client.NewFetcher(client.ReadCommitted, 1).Fetch(ctx, 0, client.Position{TopicPartition: s.at(0), Offset: ends[0]})
	if err == nil && errors.Is(fetched[0].Err, driver.ErrSecurity) {
		return fetched[0].Err
	}
	return err
}

// offsets finds an offset in each partition.
func (s *Source) offsets(ctx context.Context, m client.OffsetSpec, partitions []int32) (map[int32]int64, error) {
	found, err := s.Client.Offsets(ctx, m, s.topicPartitions(partitions)...)
	byPartition := make(map[int32]int64, len(found))
	for i, offset := range found {
		byPartition[partitions[i]] = offset
	}
	return byPartition, err
}

// positions is offsets with their epochs.
func (s *Source) positions(ctx context.Context, m client.OffsetSpec, partitions []int32) (map[int32]client.Position, error) {
	found, err := s.Client.Positions(ctx, m, s.topicPartitions(partitions)...)
	byPartition := make(map[int32]client.Position, len(found))
	for _, at := range found {
		byPartition[at.Partition] = at
	}
	return byPartition, err
}

// committed reads the group's offsets, and reports a transaction that holds them for long.
// The broker gives the same retriable error for a slow transaction and a hanging one, so
// only time tells them apart.
func (s *Source) committed(ctx context.Context, partitions []int32) (map[client.TopicPartition]client.CommittedOffset, error) {
	if s.Stuck != nil {
		limited, cancel := context.WithTimeout(ctx, s.Stuck.After)
		defer cancel()
		stored, err := s.Client.CommittedOffsets(limited, s.Group, s.topicPartitions(partitions)...)
		switch {
		case err == nil, ctx.Err() != nil:
			return stored, err
		case errors.Is(err, kafka.UnstableOffsetCommit):
			s.Stuck.Warn(fmt.Errorf("the offsets of group %q in topic %s are stuck behind an open transaction: messages wait for it to end. "+
				"If it outlasts its producer's timeout it is hanging, in the group's partition of __consumer_offsets", s.Group, s.Destination.Name))
		case limited.Err() == nil:
			return nil, err
		}
	}
	return s.Client.CommittedOffsets(ctx, s.Group, s.topicPartitions(partitions)...)
}

// newFetcher sizes fetches so that one from every partition stays near a bound.
func (s *Source) newFetcher(partitions int) *client.Fetcher {
	const total, least, most = 8 << 20, 32 << 10, 1 << 20
	f := s.Client.NewFetcher(client.ReadCommitted, min(max(total/partitions, least), most))
	f.MaxValue, f.Stuck = s.MaxBody, s.Stuck
	return f
}

// wanted tells [fetchQueue.add] which records are neither done nor left out.
func (s *Source) wanted(acks ackState) func(*client.Record) (int, bool) {
	return func(r *client.Record) (int, bool) {
		state := acks.at(r.Offset)
		if state == done {
			return 0, false
		}
		if s.Match != nil {
			// What cannot be read is delivered, to be dead-lettered and not lost.
			if m, err := record.DecodeHeaders(*r, s.Destination); err == nil && !s.Match(m) {
				return 0, false
			}
		}
		return int(state), true
	}
}

// delivery decodes e. Below redeliveredBelow, an earlier delivery may be uncounted.
func (s *Source) delivery(e *queuedRecord, redeliveredBelow int64) driver.Delivery {
	d := driver.Delivery{Count: e.failures + 1, Seen: e.failures, Exclusive: true}
	if e.record.Offset < redeliveredBelow {
		d.Count++
	}
	if d.Message, e.decoded = e.decoded, nil; d.Message == nil {
		d.Message, d.Err = s.decoder.Decode(*e.record, s.Destination)
	}
	return d
}

// A partitionProgress is where a group stands in one partition.
type partitionProgress struct {
	acks             ackState
	redeliveredBelow int64 // records below it may have been delivered by a member that died
	stored           bool
	epoch            client.Epoch // in which the offsets hold

	truncated bool  // the log has lost records that the ack state had
	kept      int64 // below which it has lost none
}

// toPresentEpoch moves a progress to the present epoch.
func (s *Source) toPresentEpoch(ctx context.Context, at partitionProgress, now client.Position) (partitionProgress, error) {
	if !at.epoch.Before(now.Epoch) {
		at.epoch = now.Epoch
		return at, nil
	}
	change, err := s.Client.ChangeSince(ctx, now.TopicPartition, at.epoch)
	if err != nil {
		return at, err
	}
	at.epoch, at.kept, at.truncated = change.Epoch, change.Kept, change.Kept < at.acks.end()
	if at.truncated {
		at.acks, at.redeliveredBelow = at.acks.below(at.kept), min(at.redeliveredBelow, at.kept)
	}
	return at, nil
}

// progress reads where the group stands. A partition without a stored offset
// starts where initial says, or else at its first record.
func (s *Source) progress(ctx context.Context, partitions []int32, initial map[int32]client.Position) (map[int32]partitionProgress, error) {
	var stored map[client.TopicPartition]client.CommittedOffset
	var err error
	if s.Group != "" {
		if stored, err = s.committed(ctx, partitions); err != nil {
			return nil, err
		}
	}
	all := map[int32]partitionProgress{}
	var unknown []int32
	for _, p := range partitions {
		if c, ok := stored[s.at(p)]; ok {
			acks, deliveryLimit, err := decodeAckState(c)
			if err != nil {
				return nil, fmt.Errorf("group %q in %v: %w", s.Group, s.at(p), err)
			}
			all[p] = partitionProgress{acks: acks, redeliveredBelow: deliveryLimit, stored: true, epoch: c.Epoch}
		} else if at, ok := initial[p]; ok {
			all[p] = partitionProgress{acks: ackState{base: at.Offset}, epoch: at.Epoch}
		} else {
			unknown = append(unknown, p)
		}
	}
	starts, err := s.offsets(ctx, client.LogStart, unknown)
	if err != nil {
		return nil, err
	}
	for p, offset := range starts {
		all[p] = partitionProgress{acks: ackState{base: offset}}
	}
	// An offline partition must not hold up the others. Its first fetch checks its epoch.
	online := slices.DeleteFunc(slices.Clone(partitions), func(p int32) bool { return s.Client.Offline(ctx, s.at(p)) })
	ends, err := s.positions(ctx, client.HighWatermark, online)
	if err != nil {
		return nil, err
	}
	for p, now := range ends {
		if all[p], err = s.toPresentEpoch(ctx, all[p], now); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// Browse lists what the group has not acknowledged, up to the present end of
// the topic and in the order in which a sole consumer would get it.
func (s *Source) Browse(ctx context.Context) iter.Seq2[driver.Delivery, error] {
	return func(yield func(driver.Delivery, error) bool) {
		if err := s.browse(ctx, func(d driver.Delivery) bool { return yield(d, nil) }); err != nil {
			yield(driver.Delivery{}, err)
		}
	}
}

func (s *Source) browse(ctx context.Context, show func(driver.Delivery) bool) error {
	n, err := s.partitionCount(ctx)
	if err != nil {
		return err
	}
	ends, err := s.offsets(ctx, client.HighWatermark, upTo(n))
	if err != nil {
		return err
	}
	progress, err := s.progress(ctx, upTo(n), nil)
	if err != nil {
		return err
	}
	queues, begun := make(fetchQueues, n), !s.Latest
	for p, state := range progress {
		queues[p], begun = new(newFetchQueue(state.acks.base, state.epoch)), begun || state.stored
	}
	fetcher := s.newFetcher(n)
	for begun {
		for p, q := range queues {
			if q != nil && q.passed(ends[int32(p)]-1) {
				queues[p] = nil
			}
		}
		if p, ok := queues.pick(); ok {
			if !show(s.delivery(queues[p].pop(), progress[p].redeliveredBelow)) {
				return nil
			}
			continue
		}
		from := queues.empty(s.Destination.Name)
		if len(from) == 0 {
			return nil
		}
		fetched, err := fetcher.Fetch(ctx, fetchMaxWait, from...)
		if err != nil {
			return err
		}
		for _, f := range fetched {
			switch q := queues[f.Partition]; {
			case f.Change != nil:
				q.next, q.epoch = min(q.next, f.Change.Kept), f.Change.Epoch
			case f.Err == nil:
				q.add(f, s.wanted(progress[f.Partition].acks))
			case !outOfRange(f):
				return f.Err
			case q.next < f.LogStart:
				q.next = f.LogStart
			default:
				queues[f.Partition] = nil
			}
		}
	}
	return nil
}
