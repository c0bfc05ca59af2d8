package managed

import (
	"github.com/polyjms/polyjms/drivers/kafka/internal/backlog"
	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/record"
)

// indexRecordsLocked indexes what one fetch brought, unless that would leave a gap.
func (v *view) indexRecordsLocked(b *fetchedRange, now int64) {
	v.wake()
	if v.next < b.from || v.next >= b.next {
		return
	}
	if v.match != nil {
		b.decodeHeaders(v.log.cfg.Destination)
	}
	segments := claims.NewSegmentBuilder(v.next)
	for i := range b.records {
		offset := b.records[i].Offset
		if offset < v.next {
			continue
		}
		e := v.describe(b, i)
		v.addLocked(offset, e, now)
		if v.sharing.enabled {
			segments.Add(offset, e)
		}
	}
	v.next = b.next
	v.compactIfDueLocked()
	if v.sharing.enabled {
		v.keepLocked(segments.Finish(b.next))
	}
}

// describe tells what one of the records is to the view.
func (v *view) describe(b *fetchedRange, i int) claims.Entry {
	r, queue := &b.records[i], !v.log.cfg.Destination.Topic
	// A subscription gets what cannot be decoded, whatever its selector: it
	// is dead-lettered then, and would otherwise vanish.
	selected := v.match == nil || v.match(b.headers[i].message) || !queue && b.headers[i].broken
	if !queue {
		if to := record.SubscriptionOf(r); to != "" {
			selected = to == v.key.group
		}
	}
	switch {
	case selected:
		s := record.ScheduleOf(r)
		return claims.Entry{Content: claims.Selected, Priority: s.Priority, Key: claims.KeyOf(r.Key), Expiration: s.Expiration, DeliveryTime: s.DeliveryTime}
	case queue:
		return claims.Entry{Content: claims.Unselected}
	}
	return claims.Entry{Content: claims.Nothing}
}

// addLocked indexes an offset. Those since the last that it was given must hold nothing, or be settled.
func (v *view) addLocked(offset int64, e claims.Entry, now int64) {
	if e.Content == claims.Nothing || v.group.Done.Has(offset) {
		return
	}
	if e.Content == claims.Selected {
		if e.DeliveryTime <= now {
			e.DeliveryTime = 0
		}
		v.index.Add(backlog.IndexEntry{Span: claims.Span{v.gapStart, offset + 1}, Expiration: e.Expiration}, e.Key, e.Priority, e.DeliveryTime)
	}
	v.gapStart = offset + 1
}

func (v *view) compactIfDueLocked() {
	if v.index.NeedsCompaction() {
		v.index.Compact(v.group)
	}
}
