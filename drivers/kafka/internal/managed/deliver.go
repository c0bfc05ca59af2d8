package managed

import (
	"context"
	"slices"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/record"
	"github.com/polyjms/polyjms/internal/kafkawire"
	"github.com/polyjms/polyjms/jms/driver"
)

// A win is a message that a claim has won.
type win struct {
	claims.Grant
	span claims.Span
}

// carryOut submits a plan's command, and delivers or releases all that it wins.
func (v *view) carryOut(ctx context.Context, p plan) error {
	l := v.log
	result, err := l.do(ctx, v.ledger, p.command)
	if err != nil || len(p.spans) == 0 {
		return err
	}
	wins := make([]win, len(result.Granted))
	for i, grant := range result.Granted {
		for p.spans[0].Last() != grant.Offset {
			p.spans = p.spans[1:]
		}
		wins[i] = win{grant, p.spans[0]}
	}
	surplus, missing, err := v.deliverAll(ctx, wins)
	if err != nil {
		return err
	}
	if len(missing) > 0 {
		l.warnMissing(missing[0].Last())
	}
	for op, spans := range map[claims.Op][]claims.Span{claims.Release: surplus, claims.Ack: missing} {
		if len(spans) == 0 {
			continue
		}
		if _, err := l.do(ctx, v.ledger, claims.Command{Op: op, Group: v.key.group, Spans: spans}); err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	v.rounds++
	l.mu.Broadcast()
	return nil
}

// deliverAll returns the messages that found no credit, and those that were deleted.
func (v *view) deliverAll(ctx context.Context, wins []win) (surplus, missing []claims.Span, err error) {
	for len(wins) > 0 {
		records, err := v.borrow(ctx, wins)
		if err != nil {
			return nil, nil, err
		}
		if len(records) == 0 {
			missing, wins = append(missing, wins[0].span), wins[1:]
			continue
		}
		n := v.deliver(records, wins)
		v.log.giveBack()
		if wins = wins[n:]; n < len(records) {
			break // none may overtake one that goes back
		}
	}
	for _, w := range wins {
		surplus = append(surplus, w.span)
	}
	return surplus, missing, nil
}

// borrow gets the records of the first wins, as far as they are in memory. It fetches
// only for the very first, and returns none if that has been deleted. See [Log.borrow].
func (v *view) borrow(ctx context.Context, wins []win) ([]*kafkawire.Record, error) {
	const most = 128 // that wait for each other to be decoded
	l := v.log
	first, err := l.borrow(ctx, v.fetcher, wins[0].Offset)
	if first == nil {
		return nil, err
	}
	wins = wins[:min(len(wins), most)]
	records := append(make([]*kafkawire.Record, 0, len(wins)), first)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, w := range wins[1:] {
		r := l.cached(w.Offset)
		if r == nil {
			break
		}
		records = append(records, r)
	}
	return records, nil
}

// deliver gives out the records of the first wins while there is credit, and tells
// how many. Consumers take turns, each with an equal share.
func (v *view) deliver(records []*kafkawire.Record, wins []win) (n int) {
	l := v.log
	ds := make([]driver.Delivery, len(records))
	for i, r := range records {
		ds[i] = driver.Delivery{Count: 1 + wins[i].Failed + wins[i].Lost, Seen: wins[i].Failed, Exclusive: true}
		ds[i].Message, ds[i].Err = record.Decode(*r, l.cfg.Destination)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	share := max(1, len(wins)/max(1, len(v.consumers)))
	for n < len(ds) && l.Err() == nil {
		at := slices.IndexFunc(v.consumers, func(c *Consumer) bool { return c.credit > 0 })
		if at < 0 {
			break
		}
		c := v.consumers[at]
		v.consumers = append(slices.Delete(v.consumers, at, at+1), c)
		end := min(n+min(share, c.credit), len(ds))
		for i := n; i < end; i++ {
			ds[i].Tag = driver.Tag(c.tags.Add(1))
			c.held.Add(ds[i].Tag, wins[i].span)
		}
		c.credit -= end - n
		c.sink.Deliver(ds[n:end]...)
		n = end
	}
	return n
}
