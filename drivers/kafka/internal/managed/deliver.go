package managed

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/polyjms/polyjms/drivers/kafka/internal/backlog"
	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/journal"
	"github.com/polyjms/polyjms/drivers/kafka/internal/record"
	"github.com/polyjms/polyjms/jms/driver"
)

// A claimedMessage is a message that a claim has won.
type claimedMessage struct {
	claims.Grant
	heldMessage
}

// minClaimAhead is the spare credit that is worth a claim during the deliveries of another.
const minClaimAhead = 64

// A pendingCommand is a submitted command, with the messages that it claims.
type pendingCommand struct {
	pending *journal.Pending[claims.Result]
	pick    backlog.Pick
}

// submitLocked writes the command of a step.
func (v *view) submitLocked(p step) *pendingCommand {
	if len(p.pick.Free) > 0 {
		v.begun++
	}
	return &pendingCommand{v.claimLog.Submit(p.command), p.pick}
}

// await gives the messages that the claim was granted.
func (b *pendingCommand) await(ctx context.Context) ([]claimedMessage, error) {
	result, err := b.pending.Wait(ctx)
	claimed, at := make([]claimedMessage, len(result.Granted)), 0
	for i, grant := range result.Granted {
		for b.pick.Free[at].Last() != grant.Offset {
			at++
		}
		claimed[i] = claimedMessage{grant, heldMessage{b.pick.Free[at], b.pick.Key(at)}}
	}
	return claimed, err
}

// complete waits for a command, and delivers or releases all that it was granted. It
// returns the next claim, if it has made one meanwhile.
func (v *view) complete(ctx context.Context, b *pendingCommand) (next *pendingCommand, err error) {
	l := v.log
	if len(b.pick.Free) == 0 {
		result, err := b.pending.Wait(ctx)
		if err != nil {
			return nil, err
		}
		return nil, v.reportExpired(ctx, result.Skipped)
	}
	claimed, err := b.await(ctx)
	if err != nil {
		return nil, err
	}
	surplus, missing, next, err := v.deliverAll(ctx, claimed)
	if err != nil {
		return nil, err
	}
	finished := 1
	if len(surplus) > 0 && next != nil { // none may overtake one that goes back
		if claimed, err = next.await(ctx); err != nil {
			return nil, err
		}
		surplus, next, finished = appendSpans(surplus, claimed), nil, 2
	}
	if len(missing) > 0 {
		l.warnMissing(missing[0].Last())
	}
	for op, spans := range map[claims.Op][]claims.Span{claims.Release: surplus, claims.Ack: missing} {
		if len(spans) == 0 {
			continue
		}
		if _, err := l.submitAndWait(ctx, v.claimLog, claims.Command{Op: op, Group: v.key.group, Spans: spans}); err != nil {
			return nil, err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	v.finished += finished
	l.mu.BroadcastLocked()
	return next, nil
}

// reportExpired reports every one of the messages, also after it has failed to read one.
func (v *view) reportExpired(ctx context.Context, offsets []int64) (err error) {
	l := v.log
	for _, offset := range offsets {
		var raw *client.Record
		var m *driver.Message
		if err == nil {
			raw, err = l.acquireRecord(ctx, v.fetcher, offset)
		}
		if raw != nil {
			m, _ = record.Decode(*raw, l.cfg.Destination) // what can be read of it
			l.releaseRecords()
		}
		l.cfg.Expired(m, fmt.Errorf("the message at offset %d of topic %s expired before it was delivered", offset, l.cfg.DataTopic))
	}
	return err
}

func appendSpans(spans []claims.Span, claimed []claimedMessage) []claims.Span {
	for _, w := range claimed {
		spans = append(spans, w.span)
	}
	return spans
}

// deliverAll returns the messages that found no credit or room, those that were deleted,
// and the claim that it has made for further credit, if any.
func (v *view) deliverAll(ctx context.Context, claimed []claimedMessage) (surplus, missing []claims.Span, next *pendingCommand, err error) {
	for planned := false; len(claimed) > 0; {
		if !planned {
			next, planned = v.claimAhead(len(claimed))
		}
		records, err := v.acquireRecords(ctx, claimed)
		if err != nil {
			return nil, nil, nil, err
		}
		if len(records) == 0 {
			missing, claimed = append(missing, claimed[0].span), claimed[1:]
			continue
		}
		n, passed := v.deliver(records, claimed)
		surplus = append(surplus, passed...)
		v.log.releaseRecords()
		if claimed = claimed[n:]; n < len(records) {
			break // none may overtake one that goes back
		}
	}
	return appendSpans(surplus, claimed), missing, next, nil
}

// claimAhead claims for the credit beyond the messages that are won already, so that
// the broker works while those are delivered. It plans nothing for little credit, nor
// while the view has other things to do first.
func (v *view) claimAhead(won int) (b *pendingCommand, planned bool) {
	l := v.log
	l.mu.Lock()
	defer l.mu.Unlock()
	credit, draining := v.creditLocked()
	if credit-won < minClaimAhead || draining || v.resuming || v.sharing.doubted || v.next < l.position || len(v.returned) > 0 {
		return nil, false
	}
	if p := v.nextStepLocked(time.Now(), credit-won, false); len(p.pick.Free) > 0 {
		b = v.submitLocked(p)
	}
	return b, true
}

// acquireRecords gets the records of the first claimed messages, as far as they are in memory. It fetches
// only for the very first, and returns none if that has been deleted. See [Log.acquireRecord].
func (v *view) acquireRecords(ctx context.Context, claimed []claimedMessage) ([]*client.Record, error) {
	const most, mostBytes = 128, 1 << 20 // that wait for each other to be decoded
	l := v.log
	fetcher, oneBatch := v.fetcherFor(claimed)
	first, err := l.acquireRecord(ctx, fetcher, claimed[0].Offset)
	if first == nil {
		return nil, err
	}
	claimed = claimed[:min(len(claimed), most)]
	records := append(make([]*client.Record, 0, len(claimed)), first)
	l.mu.Lock()
	defer l.mu.Unlock()
	if oneBatch {
		v.batchBytes = l.loaded.lastBytes()
	}
	bytes := len(first.Value)
	for _, w := range claimed[1:] {
		r := l.cachedLocked(w.Offset)
		if r == nil || bytes >= mostBytes {
			break
		}
		bytes += len(r.Value)
		records = append(records, r)
	}
	return records, nil
}

// fetcherFor gives the fetcher for the first claimed messages. Among peers it reads little more than
// those, since the next ones are for others. A broker fills a response up with part of a record batch,
// but gives the first whole. So for a few batches it is best to ask for one at a time.
func (v *view) fetcherFor(claimed []claimedMessage) (f *client.Fetcher, oneBatch bool) {
	const fewBatches, mostBytes = 4, 1 << 20
	l := v.log
	l.mu.Lock()
	defer l.mu.Unlock()
	first := claimed[0].Offset
	if !v.hasPeersLocked() || l.throttledLocked() || l.cachedLocked(first) != nil {
		return v.fetcher, false
	}
	n := 1 // as far as the offsets rise, and half of those passed are claimed
	for n < len(claimed) && claimed[n].Offset > claimed[n-1].Offset && claimed[n].Offset-first <= 2*int64(n) {
		n++
	}
	bytes := min((claimed[n-1].Offset+1-first)*int64(l.recordBytes), mostBytes)
	if oneBatch = v.batchBytes == 0 || bytes < fewBatches*int64(v.batchBytes); oneBatch {
		bytes = 1
	}
	return l.newFetcherOf(int(bytes)), oneBatch
}

// deliver gives out the records of the first claimed messages while there is credit and room, and
// tells how many it has dealt with. Of those it has passed over the ones whose group cannot
// be delivered now. Consumers take turns, each with an equal share or with one message group.
func (v *view) deliver(records []*client.Record, claimed []claimedMessage) (n int, passed []claims.Span) {
	l := v.log
	ds := make([]driver.Delivery, len(records))
	bytes := 0
	for i, r := range records {
		bytes += len(r.Value)
		ds[i] = driver.Delivery{Count: 1 + claimed[i].Failed + claimed[i].Lost, Seen: claimed[i].Failed, Exclusive: true}
		ds[i].Message, ds[i].Err = l.decoder.Decode(*r, l.cfg.Destination)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	v.size = bytes / len(records)
	share := max(1, len(claimed)/max(1, len(v.consumers)))
	for n < len(ds) && l.Err() == nil {
		at := slices.IndexFunc(v.consumers, func(c *Consumer) bool { return c.roomLocked() > 0 })
		if at < 0 {
			break
		}
		key := claimed[n].key
		c := v.recipientLocked(key, v.consumers[at])
		if c == nil {
			v.returned[key], passed = true, append(passed, claimed[n].span)
			n++
			continue
		}
		if v.holds[key] == nil {
			v.consumers = append(slices.Delete(v.consumers, at, at+1), c)
		}
		end, most := n, min(n+min(share, c.credit), len(ds))
		for ; end < most && (end == n || v.continuesTurnLocked(c, claimed[end].key)); end++ {
			ds[end].Tag = driver.Tag(c.tags.Add(1))
			if _, attempted := v.group.Attempts[claimed[end].Offset]; attempted {
				ds[end].Count = max(ds[end].Count, 2) // also if it was only released
			}
			c.holdLocked(ds[end].Tag, claimed[end].heldMessage)
		}
		c.credit -= end - n
		c.sink.Deliver(ds[n:end]...)
		n = end
	}
	v.delivered.add(time.Now(), n-len(passed))
	return n, passed
}
