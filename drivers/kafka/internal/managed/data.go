package managed

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/journal"
	"github.com/polyjms/polyjms/drivers/kafka/internal/record"
	"github.com/polyjms/polyjms/jms/driver"
)

// partitionCountMaxAge is the age at which the count of the data topic's partitions is checked again.
const partitionCountMaxAge = time.Second

// throttleMemory is how long a log counts as throttled. A broker does not say when a client is
// well within its quota again, and by default measures over 11 seconds. If this is shorter, views
// spend each new allowance on indexing. If it is much longer, one throttle delays priority order.
const throttleMemory = 30 * time.Second

// A fetchedRange is the data from one offset up to another.
type fetchedRange struct {
	from, next int64
	records    []client.Record
	headers    []decodedHeaders // of the records; nil until a selector needs them
}

type decodedHeaders struct {
	message *driver.Message // without its body
	broken  bool
}

func (b *fetchedRange) decodeHeaders(from driver.Destination) {
	if b.headers != nil {
		return
	}
	b.headers = make([]decodedHeaders, len(b.records))
	for i, raw := range b.records {
		m, err := record.DecodeHeaders(raw, from)
		b.headers[i] = decodedHeaders{m, err != nil}
	}
}

// newFetcher gives a fetcher for reading on and on.
func (l *Log) newFetcher() *client.Fetcher {
	f := l.newFetcherOf(0)
	f.ReadAhead = true
	return f
}

func (l *Log) newFetcherOf(maxBytes int) *client.Fetcher {
	f := l.cfg.Client.NewFetcher(client.ReadCommitted, maxBytes)
	f.MaxValue, f.Stuck = l.cfg.MaxBody, l.cfg.Stuck
	return f
}

// followData is the tail that all views share.
func (l *Log) followData() error {
	fetcher := l.newFetcher()
	for {
		l.mu.Lock()
		from, wanted := l.position, len(l.views) == 0
		for _, v := range l.views {
			wanted = wanted || !v.followsLocked()
		}
		l.mu.Unlock()
		if wanted {
			if _, err := l.read(l.ctx, fetcher, from, nil); err != nil {
				return err
			}
			continue
		}
		select {
		case <-l.tailWoken:
		case <-l.ctx.Done():
			return l.Err()
		}
	}
}

// wakeTail ends the pause of the tail, which lasts while all views follow an indexer.
func (l *Log) wakeTail() {
	select {
	case l.tailWoken <- struct{}{}:
	default:
	}
}

// skipTailLocked moves the tail over what all views have from shared indexes. There must be a view.
func (l *Log) skipTailLocked() {
	stable := int64(math.MaxInt64)
	for _, v := range l.views {
		stable = min(stable, v.sharing.stable)
	}
	l.position = max(l.position, stable)
}

// read indexes the data at an offset for one view that is behind the tail or,
// if that is nil, moves the tail. It returns where to go on.
func (l *Log) read(ctx context.Context, f *client.Fetcher, from int64, only *view) (int64, error) {
	got, err := l.fetch(ctx, f, from)
	if err == nil && got.Next == from {
		err = l.checkPartitions(ctx, l.cfg.Lease) // nothing is delivered, and trimming checks for itself
	} else if err == nil {
		err = l.checkPartitions(ctx, partitionCountMaxAge)
	}
	if err != nil || got.Next == from {
		return from, err
	}
	b := &fetchedRange{from: from, next: got.Next, records: got.Records}
	if l.selects(only) {
		b.decodeHeaders(l.cfg.Destination) // outside the lock
	}
	now := time.Now().UnixMilli()
	l.mu.Lock()
	defer l.mu.Unlock()
	if got.Epoch.Before(l.epoch) {
		return from, nil
	}
	l.noteFetchLocked(got)
	if only != nil {
		only.indexRecordsLocked(b, now)
	} else {
		l.position = max(l.position, b.next)
		for _, v := range l.views {
			v.indexRecordsLocked(b, now)
		}
	}
	if only == nil || got.Next >= got.LastStable {
		l.recent.add(got, l.cacheReaders == 0)
	} else if l.loaded.bytes < cacheBytes/2 || l.throttledLocked() { // likely to be delivered next
		l.loaded.add(got, l.cacheReaders == 0)
	} else { // the rest of the backlog would push it out of the cache
		got.Frame.Free()
	}
	l.mu.BroadcastLocked()
	return b.next, nil
}

func (l *Log) noteFetchLocked(got client.FetchResult) {
	l.start = max(l.start, got.LogStart)
	if n := len(got.Records); n > 0 {
		l.recordBytes = (got.Records[0].Size() + got.Records[n/2].Size() + got.Records[n-1].Size()) / 3
	}
}

// selects reports whether the view or, if that is nil, any view has a selector.
func (l *Log) selects(only *view) bool {
	if only != nil {
		return only.match != nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, v := range l.views {
		if v.match != nil {
			return true
		}
	}
	return false
}

// fetch reads the data at an offset. If that has been deleted, it gives no
// records and the offset at which the data now starts. What it gives is of no use if
// the log has moved to a later epoch meanwhile.
func (l *Log) fetch(ctx context.Context, f *client.Fetcher, from int64) (client.FetchResult, error) {
	epoch := l.presentEpoch()
	got, err := journal.Fetch(ctx, f, client.Position{TopicPartition: l.data, Offset: from, Epoch: epoch})
	if f.Throttled() {
		l.mu.Lock()
		l.throttledAt = time.Now()
		l.mu.Unlock()
	}
	if got.Change != nil {
		return got, l.recordEpoch(ctx, epoch, *got.Change)
	}
	if errors.Is(err, kafka.OffsetOutOfRange) && from < got.LogStart {
		return client.FetchResult{Next: got.LogStart, LogStart: got.LogStart}, l.skipDeleted(ctx, got.LogStart)
	}
	if err != nil {
		return got, fmt.Errorf("read topic %s: %w", l.cfg.DataTopic, err)
	}
	return got, nil
}

// throttledLocked reports whether the data has lately been read at the limit of a quota.
func (l *Log) throttledLocked() bool { return time.Since(l.throttledAt) < throttleMemory }

// skipDeleted tells trimming, which takes only what is settled, from a loss.
func (l *Log) skipDeleted(ctx context.Context, start int64) error {
	if err := l.sync(ctx); err != nil {
		return err
	}
	var skips []*journal.Pending[claims.Result]
	l.mu.Lock()
	for _, v := range l.views {
		lost := v.group.Floor()
		for lost < start && v.group.Taken(lost) {
			lost = v.group.Done.Gap(lost + 1)
		}
		if lost < start {
			l.warnMissing(lost)
			skips = append(skips, v.claimLog.Submit(v.skipLocked(claims.Span{lost, start})))
		}
	}
	l.mu.Unlock()
	for _, p := range skips {
		if _, err := p.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) warnMissing(offset int64) {
	l.cfg.Warn(fmt.Errorf("messages of %s, from offset %d of topic %s on, were deleted before they were consumed: check the topic's retention",
		l.cfg.Destination, offset, l.cfg.DataTopic))
}

// cachedLocked returns nil unless the record was read lately.
func (l *Log) cachedLocked(offset int64) *client.Record {
	if r := l.loaded.get(offset); r != nil {
		return r
	}
	return l.recent.get(offset)
}

// acquireRecord gets the record at an offset, or nil if it has been deleted. That record,
// and all that are cached meanwhile, stay whole until the caller calls releaseRecords,
// which it does unless it got nil. It releases the log's lock during a fetch.
func (l *Log) acquireRecord(ctx context.Context, f *client.Fetcher, offset int64) (*client.Record, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	raw, deleted := l.cachedLocked(offset), offset < l.start
	for raw == nil && !deleted {
		l.mu.Unlock()
		got, err := l.fetch(ctx, f, offset)
		l.mu.Lock()
		if err != nil {
			return nil, err
		}
		if got.Epoch.Before(l.epoch) {
			continue
		}
		l.noteFetchLocked(got)
		l.loaded.add(got, l.cacheReaders == 0)
		raw, deleted = find(got.Records, offset), got.Next > offset
	}
	if raw != nil {
		l.cacheReaders++
	}
	return raw, nil
}

func (l *Log) releaseRecords() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cacheReaders--
}
