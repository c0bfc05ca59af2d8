package managed

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/journal"
	"github.com/polyjms/polyjms/drivers/kafka/internal/replica"
)

// Views of several connections with the same group and selector share their index through the
// claim log. The one that wrote the latest segment is the indexer: it reads on, and writes more.
// The others follow it, and fetch only what they are granted.
//
// Nothing depends on the indexer. A view takes a segment only where that continues what it has,
// and reads for itself once the indexer has been silent for a moment. So all read while no data comes.

const (
	// Followers wait for the indexer for this part of a lease, within the bounds, and up to as long again
	// at random. An indexer that has stalled writes nothing, so only time can tell. A shorter wait has
	// all connections read more of a slow stream, and a longer one delays messages after a crash.
	indexerWaitsPerLease           = 40
	minIndexerWait, maxIndexerWait = 50 * time.Millisecond, 2 * time.Second

	// largeBacklog is the bytes that are worth a record, to find out whether others are about to read them too.
	largeBacklog = 4 << 20
)

// sharing is a view's part in a [claims.SharedIndex]. It is guarded by the log's lock.
type sharing struct {
	enabled   bool   // other connections can have the same index
	name      string // of the index
	consuming bool   // a view that only browses writes nothing, and waits for nobody
	joined    bool
	wait      time.Duration

	indexer     replica.Owner
	followUntil time.Time // zero while the view reads for itself
	heard       int64     // the end of the last segment that it took for a sign of the indexer
	stable      int64     // the end of the last segment that it has indexed
	doubted     bool      // the next claim must not miss what the indexer has yet to write

	unshared claims.Segments // what it has read, and the shared index may lack
	aheadAt  time.Time       // when it read up to aheadTo, which the indexer has yet to reach; or zero
	aheadTo  int64
}

func newSharing(v *view) sharing {
	l := v.log
	s := sharing{enabled: l.journal != nil && !v.private && !v.key.noLocal}
	s.wait = min(max(l.cfg.Lease/indexerWaitsPerLease, minIndexerWait), maxIndexerWait)
	s.wait += rand.N(s.wait)
	if v.key.selector != "" {
		sum := sha256.Sum256([]byte(v.key.selector))
		s.name = base64.RawURLEncoding.EncodeToString(sum[:16])
	}
	return s
}

func (v *view) followsLocked() bool { return !v.sharing.followUntil.IsZero() }

// hasPeersLocked reports whether another connection shares the view's index.
func (v *view) hasPeersLocked() bool {
	x := v.group.Indexes[v.sharing.name]
	return v.sharing.joined && x != nil && (len(x.Members) > 1 || x.Members[0] != v.waiter.Owner)
}

// awaitStable makes the view index all that can be read now before it chooses again. A consumer that
// does not prefetch expects the most urgent message, and the indexer may be late.
func (v *view) awaitStable(ctx context.Context) error {
	l := v.log
	stable, err := journal.Offset(ctx, l.cfg.Client, client.LastStable, l.data)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	v.readUpToLocked(stable)
	return nil
}

// shareLocked takes what the shared index has for the view, gives it what it lacks, and decides
// whether the view follows. It returns how soon it must be called again.
func (v *view) shareLocked() time.Duration {
	s := &v.sharing
	if !s.enabled || v.users == 0 || v.log.Err() != nil {
		return maxSleep
	}
	x := v.group.Indexes[s.name]
	if x != nil {
		v.indexSegmentsLocked(x.Segments)
	}
	if !s.joined && s.consuming && v.claimLog.Machine().TopicID != "" && (x != nil || v.expectsPeersLocked()) {
		s.joined, s.followUntil = true, time.Now().Add(s.wait)
		v.submitSegmentLocked(nil)
	}
	if !s.joined {
		return maxSleep
	}
	// A throttled view would hold up its followers, and does not wait for a whole index itself.
	now, sleep, throttled := time.Now(), maxSleep, v.log.throttledLocked()
	if x != nil && !throttled {
		v.findIndexerLocked(x, now)
		sleep = v.publishLocked(x, now)
	}
	if !v.followsLocked() {
		return sleep
	}
	if !throttled && now.Before(s.followUntil) {
		return min(sleep, s.followUntil.Sub(now))
	}
	s.followUntil = time.Time{}
	v.began = now // it has not been reading towards v.awaited
	v.log.wakeTail()
	v.wake()
	return sleep
}

// expectsPeersLocked reports whether other connections compete for the messages, or it would be costly if they did.
func (v *view) expectsPeersLocked() bool {
	l := v.log
	return v.contestedLocked() || (l.position-v.next)*int64(l.recordBytes) >= largeBacklog
}

// indexSegmentsLocked indexes the segments that continue the view's index.
func (v *view) indexSegmentsLocked(segments claims.Segments) {
	from := v.next
	for {
		segment := segments.At(v.group.Done.Gap(v.next))
		if segment == nil {
			break
		}
		now := time.Now().UnixMilli()
		for offset, e := range segment.Messages(v.next) {
			v.addLocked(offset, e, now)
		}
		v.next, v.sharing.stable = segment.Span[1], segment.Span[1]
	}
	if v.next > from {
		v.compactIfDueLocked()
		v.log.skipTailLocked()
		v.log.mu.BroadcastLocked()
	}
}

// findIndexerLocked follows the writer of a new segment. The oldest member stands in for one that has left.
func (v *view) findIndexerLocked(x *claims.SharedIndex, now time.Time) {
	s := &v.sharing
	if last := x.Segments.Before(v.group.Done.Gap(v.next)); last != nil && last.Span[1] > s.heard {
		s.heard, s.indexer, s.followUntil = last.Span[1], last.By, now.Add(s.wait)
	}
	if !slices.Contains(x.Members, s.indexer) {
		s.indexer, s.followUntil = x.Members[0], now.Add(s.wait)
	}
	if s.indexer == v.waiter.Owner && v.followsLocked() {
		s.followUntil = time.Time{}
		v.log.wakeTail()
	}
}

// keepLocked takes the description of what the view has read.
func (v *view) keepLocked(segments []claims.Segment) {
	s := &v.sharing
	if s.aheadAt.IsZero() {
		s.aheadAt, s.aheadTo = time.Now(), v.next
	}
	for _, segment := range segments {
		s.unshared.Add(segment, v.group.Done)
	}
	if !v.hasPeersLocked() {
		s.heard = v.next - 1 // a newcomer that reads the backlog is no indexer for this view
	}
	v.shareLocked()
}

// publishLocked writes the segments that the peers lack. Unless the view is the indexer, it gives
// that one time to do so, or all would write the first segment after a pause. It returns the time that is left.
func (v *view) publishLocked(x *claims.SharedIndex, now time.Time) time.Duration {
	s := &v.sharing
	if !v.hasPeersLocked() {
		return maxSleep
	}
	s.unshared = slices.DeleteFunc(s.unshared, func(segment claims.Segment) bool { return x.Segments.Covers(segment.Span, v.group.Done) })
	if s.heard >= s.aheadTo {
		s.aheadAt, s.aheadTo = now, v.next
		if len(s.unshared) == 0 {
			s.aheadAt = time.Time{}
		}
	}
	if left := s.wait - now.Sub(s.aheadAt); s.indexer != v.waiter.Owner && left > 0 {
		return left
	}
	for _, segment := range s.unshared {
		v.submitSegmentLocked(&segment)
	}
	s.unshared = nil
	return maxSleep
}

func (v *view) submitSegmentLocked(segment *claims.Segment) {
	v.claimLog.Submit(claims.Command{
		Op: claims.Share, Group: v.key.group, Index: v.sharing.name, Segment: segment,
		Epoch: int32(v.log.epoch), TopicID: v.claimLog.Machine().TopicID,
	})
}

// unshareLocked hands over at once, as the view ends.
func (v *view) unshareLocked() {
	if v.sharing.joined {
		v.claimLog.Submit(claims.Command{Op: claims.Unshare, Group: v.key.group, Index: v.sharing.name})
	}
}
