package managed

import (
	"context"
	"math"
	"time"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/record"
	"github.com/polyjms/polyjms/jms/driver"
)

// Browse calls yield with the messages of a queue that src selects and nobody
// holds, in the order of delivery, until it returns false.
func (l *Log) Browse(ctx context.Context, src driver.Source, yield func(driver.Delivery) bool) error {
	v, end, err := l.acquireView(ctx, src, "", false)
	if err != nil {
		return err
	}
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.releaseViewLocked(v)
	}()
	var free []claims.Span
	err = l.mu.Await(ctx, l.ctx, func() bool {
		if v.next < end {
			return false
		}
		now := time.Now().UnixMilli()
		v.index.PromoteDue(now)
		free = v.index.Free(v.group, now, math.MaxInt, nil).Free
		return true
	})
	if err != nil {
		return err
	}
	fetcher := l.newFetcher()
	for _, span := range free {
		if err := ctx.Err(); err != nil {
			return err
		}
		l.mu.Lock()
		settled, redeliveries := v.group.Done.Has(span.Last()), v.group.Redeliveries[span.Last()]
		l.mu.Unlock()
		if settled {
			continue
		}
		raw, err := l.acquireRecord(ctx, fetcher, span.Last())
		if err != nil {
			return err
		}
		if raw == nil {
			continue
		}
		d := driver.Delivery{Count: 1 + redeliveries.Failed + redeliveries.Lost, Seen: redeliveries.Failed}
		d.Message, d.Err = record.Decode(*raw, l.cfg.Destination)
		l.releaseRecords()
		if !yield(d) {
			break
		}
	}
	return nil
}
