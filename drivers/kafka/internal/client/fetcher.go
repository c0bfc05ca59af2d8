package client

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/fetch"
)

// An Isolation says which records a [Fetcher] reads.
type Isolation int8

// The isolation levels.
const (
	ReadUncommitted Isolation = iota // all up to the high watermark, markers too
	ReadCommitted                    // up to the last stable offset, without markers and aborted records
)

// maxFetchBytes bounds the records in one response, beyond its first batch.
const maxFetchBytes = 16 << 20

// minFetchBytes is the least that a fetch is cut down to. Less would cost too many requests.
const minFetchBytes = 16 << 10

// A Position is where to read.
type Position struct {
	TopicPartition
	Offset int64
	Epoch  Epoch // in which the reader has learnt what it knows of the log; may be unknown
}

// A FetchResult is what one partition gave.
type FetchResult struct {
	TopicPartition
	Records []Record // none is below the offset asked
	Next    int64    // where to go on: past markers, aborted records and emptied batches
	Frame   *Frame   // may be nil, or hold the records of other results too

	LogStart, LastStable, HighWatermark int64

	// Epoch is that in which the records were read, for the next position.
	Epoch Epoch
	// Change takes the place of everything but Next if the epoch asked for is over.
	Change *LeaderChange

	// Err matches kafka.OffsetOutOfRange (LogStart and HighWatermark are then
	// set), driver.ErrInvalidDestination if the topic is gone, and so on. There
	// are no records with it.
	Err error
}

// Memory tells about how many bytes are kept alive by keeping the records.
func (f *FetchResult) Memory() int {
	const headerSize = 40
	content, overhead := 0, len(f.Records)*decodedSize
	for i := range f.Records {
		content += f.Records[i].sizeInBatch()
		overhead += headerSize * len(f.Records[i].Headers)
	}
	if f.Frame != nil && len(f.Frame.decoded) == 1 {
		content = max(content, len(f.Frame.b))
	}
	return content + overhead
}

// A Fetcher reads partitions. Its calls must not overlap. It needs no closing.
type Fetcher struct {
	// ReadAhead makes a call that waits ask for the records that follow before it decodes its
	// own, so that the broker works while the caller does. That is in vain unless the next call
	// is for the same partitions.
	ReadAhead bool
	// MaxValue is the length above which a compressed value is not kept. It is 64 MiB at least.
	MaxValue int
	// Stuck may be nil.
	Stuck *StuckTxnDetector

	client        *Client
	level         Isolation
	maxBytes      int32
	alignedMax    int32 // in place of maxBytes, for one position; see alignToBatches
	compressedMax int32 // caps either while the batches decompress much; zero for no cap
	quotaMax      int32 // caps a whole response since one was throttled; zero for no cap
	throttled     bool  // in this call
	idle          bool  // the last wait brought nothing
	decompressed  int   // bytes, in this attempt
	requested     int   // positions, in this attempt
	wake          wakeup
	pending       map[string]pendingFetch // by broker
	ahead         []pendingFetch          // what the last attempt has read ahead
	rotation      int
}

// A pendingFetch is a request that may be waiting at a broker.
type pendingFetch struct {
	addr string
	wait time.Duration
	from []Position

	// One of these is set.
	call   *call
	shared *sharedFetch
}

// take returns the answer, or nil if there is none yet, and whether the request is still open.
func (p pendingFetch) take(ctx context.Context) (a *fetchAnswer, open bool) {
	if p.shared != nil {
		return p.shared.take()
	}
	if !p.call.ended() {
		return nil, true
	}
	var res fetchResponse
	err := cmp.Or(p.call.await(ctx, &res), brokerError(res.code, ""))
	return &fetchAnswer{res.partitions, p.call.frame, p.call.throttle > 0, err}, false
}

// NewFetcher does no I/O. A fetch brings about maxBytes for each partition
// (zero: 1 MiB), and one batch at least from one of them.
func (c *Client) NewFetcher(level Isolation, maxBytes int) *Fetcher {
	return &Fetcher{client: c, level: level, maxBytes: int32(cmp.Or(maxBytes, 1<<20)), wake: newWakeup(), pending: map[string]pendingFetch{}}
}

// Fetch reads from the positions, waiting up to wait, or a heartbeat if that is less, for
// something to read. Throttle times come on top, and a fetch that shares a request with
// other fetchers may wait twice as long, or until a response has room for its records.
//
// With no wait it answers for every position, in order, as of now. With a wait
// it returns when the first leader answers, for that leader's partitions in the
// order asked. The other requests stay open for a next call with the same
// positions, as does one whose ctx ended, so cancelling is cheap. A broker that
// throttles may answer for no partition, and there are then no results.
func (f *Fetcher) Fetch(ctx context.Context, wait time.Duration, from ...Position) ([]FetchResult, error) {
	if len(from) == 0 {
		// There is no partition to ask about, so no broker can do the waiting.
		return nil, f.client.sleep(ctx, wait)
	}
	if wait > 0 {
		// Whoever was given the last records goes first. What it writes in response, such as a claim
		// or a reply, would otherwise wait behind this request, both here and at the broker.
		runtime.Gosched()
	}
	wait = min(wait, f.client.heartbeatInterval())
	f.throttled = false
	got := map[TopicPartition]FetchResult{}
	err := f.client.retry(ctx, func() error {
		rest := slices.DeleteFunc(slices.Clone(from), func(p Position) bool { _, ok := got[p.TopicPartition]; return ok })
		err := f.attempt(ctx, wait, rest, got)
		if wait > 0 && (len(got) > 0 || errors.Is(err, errThrottled)) {
			return nil // one partition's trouble does not hold up the others
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	results := make([]FetchResult, 0, len(got))
	for _, p := range from {
		if r, ok := got[p.TopicPartition]; ok {
			r.Epoch = max(r.Epoch, p.Epoch) // metadata may lag
			results = append(results, r)
		}
	}
	return results, nil
}

// Throttled reports whether a broker throttled the last call of [Fetcher.Fetch].
func (f *Fetcher) Throttled() bool { return f.throttled }

// fitQuota halves the size of responses when one is throttled, and doubles it when one is not.
// A broker withholds all of a response that exceeds what is left of a quota, and the greater
// the excess, the longer it throttles.
func (f *Fetcher) fitQuota(throttled bool) {
	f.throttled = f.throttled || throttled
	switch {
	case throttled:
		f.quotaMax = max(cmp.Or(f.quotaMax, f.maxBytes)/2, minFetchBytes)
	case f.quotaMax < f.maxBytes:
		f.quotaMax *= 2
	default:
		f.quotaMax = 0
	}
}

// alignToBatches makes the next fetch end just after a batch, if the coming ones are as large as
// the largest of these. A broker fills a response up with part of a batch, which is
// of no use, and large batches would make that up to half of all that is read.
func (f *Fetcher) alignToBatches(batches []byte) {
	size := 0
	for raw := range wholeBatches(batches) {
		size = max(size, len(raw))
	}
	limit := int(f.maxBytes)
	if f.alignedMax = 0; size >= limit/16 && size > 0 && size <= limit {
		size += size / 64
		f.alignedMax = int32((limit + size/4) / size * size)
	}
}

// readAhead starts the fetch that follows a response, if there is more to read.
func (f *Fetcher) readAhead(ctx context.Context, p pendingFetch, answer *fetchAnswer) {
	if !f.ReadAhead || p.wait == 0 || f.quotaMax != 0 || len(p.from) > 1 && f.compressedMax != 0 { // some may not be decompressed
		return
	}
	from, more := slices.Clone(p.from), false
	for i, at := range from {
		response, ok := answer.partitions[at.TopicPartition]
		if !ok || response.code != 0 {
			return
		}
		if next := offsetAfter(response.batches); next > at.Offset {
			from[i].Offset, more = next, more || next < response.lastStable
		}
	}
	if !more {
		return
	}
	if ahead, err := f.start(ctx, p.addr, p.wait, from); err == nil { // or else the next call finds the trouble
		f.ahead = append(f.ahead, ahead)
	}
}

// start asks one broker: in a request of the fetcher's own if it may have one, or else in the shared polls.
func (f *Fetcher) start(ctx context.Context, addr string, wait time.Duration, from []Position) (p pendingFetch, err error) {
	c := f.client
	p = pendingFetch{addr: addr, wait: wait, from: from}
	// Only the first partition with records may exceed the limits, so they take turns.
	f.rotation++
	if first := f.rotation % len(from); first > 0 {
		from = slices.Concat(from[first:], from[:first])
	}
	maxBytes, partitionBytes := f.limits(len(from))
	request := func() *fetch.Request {
		req := newFetchRequest(f.level, wait, maxBytes)
		for _, at := range from {
			addPartition(req, at.Topic, at.request(partitionBytes))
		}
		return req
	}
	switch b := c.fetchesAt(addr); {
	case wait == 0:
		p.call, err = c.send(ctx, addr, request(), 0, f.wake)
	case b.reserveOwn(f.idle):
		p.call, err = c.startPooled(ctx, addr, request(), &call{wait: wait, wake: f.wake, leave: func(error) { b.releaseOwn() }})
	default:
		p.shared = &sharedFetch{level: f.level, from: from, wait: wait, maxBytes: maxBytes, partitionBytes: partitionBytes, wake: f.wake}
		b.share(p.shared)
	}
	if err != nil {
		return pendingFetch{}, err
	}
	return p, nil
}

// attempt adds to got what is final, and returns what may be worth another try.
func (f *Fetcher) attempt(ctx context.Context, wait time.Duration, from []Position, got map[TopicPartition]FetchResult) (failure error) {
	c := f.client
	led := map[string][]Position{}
	f.decompressed, f.requested = 0, len(from)
	for _, p := range from {
		addr, epoch, err := c.leaderAndEpoch(ctx, p.TopicPartition)
		var change LeaderChange
		if err == nil && p.Epoch.Before(epoch) {
			change, err = c.requestLeaderChange(ctx, addr, p.TopicPartition, p.Epoch, epoch)
		}
		switch {
		case err == nil && change.Epoch != 0:
			got[p.TopicPartition] = FetchResult{TopicPartition: p.TopicPartition, Next: p.Offset, Change: &change}
		case err == nil:
			p.Epoch = epoch // which the broker refuses once it is over
			led[addr] = append(led[addr], p)
		case Transient(err) || ctx.Err() != nil || c.Err() != nil:
			failure = err
		default:
			got[p.TopicPartition] = FetchResult{TopicPartition: p.TopicPartition, Next: p.Offset, Err: err}
		}
	}
	if wait > 0 && len(got) > 0 {
		return nil
	}
	for _, p := range f.ahead {
		f.pending[p.addr].shared.cancel()
		f.pending[p.addr] = p
	}
	f.ahead = nil
	for addr, p := range f.pending {
		if wait == 0 || !slices.Equal(p.from, led[addr]) {
			p.shared.cancel()
			delete(f.pending, addr)
		}
	}
	for addr, from := range led {
		if _, open := f.pending[addr]; open {
			continue
		}
		p, err := f.start(ctx, addr, wait, from)
		if err != nil {
			failure = f.invalidateLeaders(from, err)
			continue
		}
		f.pending[addr] = p
	}
	for responded := false; len(f.pending) > 0; {
		for addr, p := range f.pending {
			answer, open := p.take(ctx)
			if !open {
				delete(f.pending, addr)
			}
			if answer != nil {
				responded, failure = true, cmp.Or(f.collect(ctx, p, answer, got), failure)
			}
		}
		if len(f.pending) == 0 || responded && wait > 0 {
			break
		}
		select {
		case <-f.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return failure
}

func (f *Fetcher) invalidateLeaders(from []Position, err error) error {
	for _, p := range from {
		f.client.invalidateLeader(p.Topic, err)
	}
	return err
}

// limits tells how many bytes to ask for, in all and from each of so many partitions.
func (f *Fetcher) limits(partitions int) (whole, each int32) {
	each = f.maxBytes
	if partitions == 1 {
		each = cmp.Or(f.alignedMax, each)
	}
	return cmp.Or(f.quotaMax, max(maxFetchBytes, f.maxBytes)), min(each, cmp.Or(f.compressedMax, each))
}

func (f *Fetcher) collect(ctx context.Context, p pendingFetch, answer *fetchAnswer, got map[TopicPartition]FetchResult) (failure error) {
	if answer.err != nil {
		return f.invalidateLeaders(p.from, answer.err)
	}
	f.fitQuota(answer.throttled)
	f.idle = p.wait > 0 && !answer.hasNews(p.from)
	if len(p.from) == 1 {
		f.alignToBatches(answer.partitions[p.from[0].TopicPartition].batches)
	}
	f.readAhead(ctx, p, answer)
	for i := range p.from {
		index := (i + f.rotation) % len(p.from) // the last may find no memory left to decompress in
		at := p.from[index]
		response, ok := answer.partitions[at.TopicPartition]
		if !ok { // a throttled client gets an empty response
			if failure = kafka.ThrottlingQuotaExceeded; answer.throttled {
				failure = errThrottled
			}
			continue
		}
		r, err := f.interpret(ctx, at, response, answer.frame.buffer(index, len(p.from)))
		if err != nil {
			failure = f.invalidateLeaders([]Position{at}, wrapf(err, "read %v", at.TopicPartition))
			continue
		}
		if r.Err != nil {
			r.Err = wrapf(r.Err, "read %v", at.TopicPartition)
		}
		if len(r.Records) > 0 {
			r.Frame = answer.frame
			r.Frame.users.Add(1)
		}
		got[at.TopicPartition] = r
		f.Stuck.observe(&r)
	}
	return failure
}

// decode reads as much of a response as memory allows, and makes the next one about that long.
func (f *Fetcher) decode(at Position, response fetchPartition, buf *recordBuffer) ([]Record, int64, error) {
	share := min(partitionBudget, fetchBudget/f.requested)
	limits := decompressionBudget{budget: min(share, fetchBudget-f.decompressed), maxValue: max(f.MaxValue, minValueLimit)}
	records, next, err := decodeBatches(buf, response.batches, at.Offset, f.level, response.aborted, &limits)
	if f.decompressed += limits.used; limits.used > 0 {
		fitting := int64(limits.compressed) * int64(share) / int64(limits.used) * 7 / 8
		f.compressedMax = int32(min(max(fitting, minFetchBytes), int64(f.maxBytes)))
	} else if next > at.Offset {
		f.compressedMax = 0
	}
	for i := range records {
		records[i].Partition = at.Partition
	}
	return records, next, err
}

// interpret returns an error only if the response is not final.
func (f *Fetcher) interpret(ctx context.Context, at Position, response fetchPartition, buf *recordBuffer) (FetchResult, error) {
	r := FetchResult{
		TopicPartition: at.TopicPartition, Next: at.Offset, Epoch: at.Epoch, Err: brokerError(response.code, ""),
		LogStart: response.logStart, LastStable: response.lastStable, HighWatermark: response.highWatermark,
	}
	switch {
	case r.Err == nil:
		if r.Records, r.Next, r.Err = f.decode(at, response, buf); r.Next > at.Offset {
			r.Err = nil // a bad batch is reported when it comes first
		}
	case Transient(r.Err):
		return r, r.Err
	case errors.Is(r.Err, kafka.OffsetOutOfRange):
		return f.outOfRange(ctx, at, r)
	}
	return r, nil
}

// outOfRange adds the bounds of the log to r. It returns an error only if r is not final.
func (f *Fetcher) outOfRange(ctx context.Context, at Position, r FetchResult) (FetchResult, error) {
	for spec, offset := range map[OffsetSpec]*int64{LogStart: &r.LogStart, LastStable: &r.LastStable, HighWatermark: &r.HighWatermark} {
		found, err := f.client.Offsets(ctx, spec, at.TopicPartition)
		if errors.Is(err, kafka.UnknownTopicOrPartition) {
			return r, kafka.UnknownTopicOrPartition // the next attempt finds it gone
		} else if err != nil {
			return r, err
		}
		*offset = found[0]
	}
	if r.LogStart <= at.Offset && at.Offset <= r.HighWatermark {
		return r, kafka.OffsetNotAvailable // a new leader had not caught up
	}
	return r, nil
}
