package amqp10

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/adapter"
	"github.com/polyjms/polyjms/jms/driver"
)

const (
	// inFlightBytes is how much is still kept after the room has run out, for what was on its
	// way. With less than the socket buffers hold, messages would often be fetched twice.
	inFlightBytes = 16 << 20

	// eagerCredit is the prefetch that Classic's own client has on a topic. The broker's shipped
	// policy counts on it: of the messages that a subscriber has no credit for, it keeps 1,000.
	eagerCredit = 32767

	// warnEvery is how often at most the application hears that an eager link is out of room.
	warnEvery = time.Minute

	// bufferOverhead is what a buffered message costs besides its payload.
	bufferOverhead = 64
)

// A prefetcher turns a consumer's credit into its link's, within [driver.Source.Room].
//
// Link credit counts messages, so a jump in their size overruns any bound on bytes. Then the
// prefetcher takes the credit back. Of what still arrives it keeps inFlightBytes, and releases
// the rest unread, to be fetched again. A closed session window would bound bytes exactly, but
// the brokers would then keep all that the credit covers in their own heap, outside their limits.
type prefetcher struct {
	consumer *consumer

	// eager is set for a non-durable subscription on Classic, which drops what is not taken from
	// it in time. Such a link has credit whatever the application does, as long as there is room.
	eager bool

	// endCreditMu is held for each call that ends the link's credit. It is locked before mu.
	endCreditMu sync.Mutex
	drainLink   *adapter.Receiver // see drainEagerLocked; guarded by endCreditMu

	mu             sync.Mutex        // guards what follows, and is held while the sink is called
	consumerCredit int               // the consumer's credit
	linkCredit     int               // the link's
	buffer         []adapter.Arrival // what an eager link brought beyond the consumer's credit
	buffered       int               // its bytes
	arrivals       int               // every message that the link has brought
	largest        int               // bytes of the largest recent message
	paced          bool              // the room has run out once, so credit is at most room/largest
	full           bool              // there was no room when last asked
	overrun        int               // the bytes kept since then
	surplus        []uint32          // the ids of the messages that were not kept, to be released
	released       int               // how many were released, and are not yet redelivered
	order          resequencer       // of those, on Classic; it stays empty for an eager link
	pausing        bool              // a pause is due, or running
	ending         bool              // endCreditLocked is running
	warned         time.Time
	ended          bool
}

func (p *prefetcher) grant(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.consumerCredit += n
	p.flushLocked()
	p.topUpLocked()
}

// arrived is the link's handler.
func (p *prefetcher) arrived(arrivals []adapter.Arrival) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.arrivals += len(arrivals)
	p.linkCredit, p.released = max(p.linkCredit-len(arrivals), 0), max(p.released-len(arrivals), 0)
	for _, a := range arrivals {
		size := len(a.Payload) + bufferOverhead
		p.largest = max(size, p.largest-p.largest/64)
		if !p.keepsLocked(a) {
			p.surplus = append(p.surplus, a.ID)
			continue
		}
		if p.full {
			p.overrun += size
		}
		if p.eager {
			p.buffer, p.buffered = append(p.buffer, a), p.buffered+size
		} else if !p.takeLocked(a) && !p.pausing {
			p.linkCredit++
			p.consumer.link.Refund()
		}
	}
	p.flushLocked()
	p.topUpLocked()
}

// keepsLocked reports whether there is room for a message, and no older one is to come again.
func (p *prefetcher) keepsLocked(a adapter.Arrival) bool {
	fits := p.overrun <= inFlightBytes
	if p.consumer.conn.broker.classic && !p.eager {
		return p.order.admit(a, fits)
	}
	return fits && len(p.surplus) == 0
}

// takeLocked adds a message to the sink's next batch, unless the consumer has no use for it.
func (p *prefetcher) takeLocked(a adapter.Arrival) bool {
	taken := p.consumer.takeLocked(a)
	if taken {
		p.consumerCredit = max(p.consumerCredit-1, 0)
	}
	return taken
}

// flushLocked gives the sink its batch, with what the credit covers of the buffer.
func (p *prefetcher) flushLocked() {
	for len(p.buffer) > 0 && p.consumerCredit > 0 && !p.ended {
		a := p.buffer[0]
		p.buffer[0], p.buffer = adapter.Arrival{}, p.buffer[1:]
		p.buffered -= len(a.Payload) + bufferOverhead
		p.takeLocked(a)
	}
	p.consumer.deliverLocked()
}

// putBack returns messages to the front of the buffer. From the broker they would come behind it.
func (p *prefetcher) putBack(arrivals []adapter.Arrival) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.buffer = slices.Insert(p.buffer, 0, arrivals...)
	for _, a := range arrivals {
		p.buffered += len(a.Payload) + bufferOverhead
	}
	p.flushLocked()
}

// topUpLocked gives the link the credit that there is room for, or starts to take it back.
func (p *prefetcher) topUpLocked() {
	c := p.consumer
	room := math.MaxInt
	if c.source.Room != nil {
		room = c.source.Room() - p.buffered
	}
	p.full = room <= 0
	if !p.full {
		p.overrun = 0
	} else if p.eager && time.Since(p.warned) > warnEvery {
		p.warned = time.Now()
		c.conn.options.Notify(driver.Notice{Kind: driver.Warning, Reason: fmt.Errorf(
			"a subscriber of %s has fallen behind by Limits.PrefetchBytes, and the broker may drop messages that do not fit: "+
				"raise that limit, or use a durable subscription", c.source.Destination)})
	}
	switch {
	case p.ended, p.pausing:
	case p.full && p.linkCredit > 0, len(p.surplus) > 0:
		p.paced, p.pausing = true, true
		c.link.Trim() // The pause may have to wait for a drain, which would use all the credit.
		c.conn.inBackground(p.pause)
	case !p.full && !p.ending:
		want, refill, paced := p.consumerCredit, p.consumerCredit, p.paced
		if p.eager {
			// With less credit the broker would drop from a burst of smaller messages that fits. So
			// it is held back only while all of it would fetch the same surplus again and again.
			want, refill, paced = eagerCredit, eagerCredit*3/4, p.released > 0
		}
		if fits := max(room/max(p.largest, 1), 1); paced && fits < want {
			want, refill = fits, fits/2
		}
		if awaited := len(p.order.awaited); awaited > 0 { // More credit would bring newer messages among them.
			want, refill = min(want, awaited), 0
		}
		if n := want - p.linkCredit; n > 0 && p.linkCredit <= refill {
			p.linkCredit = want
			c.link.Grant(n)
		}
	}
}

// pause ends the link's credit until there is room again.
func (p *prefetcher) pause(ctx context.Context) error {
	p.endCreditMu.Lock()
	defer p.endCreditMu.Unlock()
	return p.pauseLocked(ctx)
}

// pauseLocked does nothing unless a pause is due. It needs p.endCreditMu.
func (p *prefetcher) pauseLocked(ctx context.Context) error {
	p.mu.Lock()
	due := p.pausing
	p.mu.Unlock()
	if !due {
		return nil
	}
	link := p.consumer.link
	err := p.endCreditLocked(ctx, func(ctx context.Context) error {
		if !p.consumer.conn.broker.classic {
			return link.Revoke(ctx)
		}
		// After a drain Classic has seldom taken more for the link than it has sent.
		_, err := link.Drain(ctx)
		return err
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pausing = false
	if err == nil {
		p.topUpLocked()
	}
	return err
}

// endCreditLocked runs a call that ends the link's credit, and then releases the surplus.
// Nothing newer than that has been kept, so the order stays. It needs p.endCreditMu, and takes
// p.mu itself.
func (p *prefetcher) endCreditLocked(ctx context.Context, endCredit func(context.Context) error) error {
	p.mu.Lock()
	p.ending = true
	p.mu.Unlock()
	err := endCredit(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	for err == nil && len(p.surplus) > 0 {
		surplus := p.surplus
		p.surplus, p.released = nil, p.released+len(surplus)
		p.order.release()
		p.mu.Unlock()
		err = p.consumer.link.Release(ctx, surplus) // They must be back before there is new credit.
		p.mu.Lock()
	}
	p.linkCredit, p.ending = 0, false
	return err
}

// drain is [driver.Consumer.Drain]. The link may have had only a part of the credit, so it
// goes on until the messages, the credit or the room run out, and reports whether the messages did.
func (p *prefetcher) drain(ctx context.Context) (exhausted bool, err error) {
	p.endCreditMu.Lock()
	defer p.endCreditMu.Unlock()
	defer p.cancelCredit()
	for !exhausted && err == nil {
		if err := p.pauseLocked(ctx); err != nil || !p.wantsMore() {
			return false, cmp.Or(err, p.consumer.link.Err())
		}
		if p.eager {
			exhausted, err = p.drainEagerLocked(ctx)
			continue
		}
		err = p.endCreditLocked(ctx, func(ctx context.Context) (err error) {
			exhausted, err = p.consumer.link.Drain(ctx)
			return err
		})
	}
	return exhausted, err
}

// wantsMore tops the link's credit up, and reports whether the consumer waits for its use.
// A pause with room left only releases messages that came out of order, and credit follows it.
func (p *prefetcher) wantsMore() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.topUpLocked()
	return (p.linkCredit > 0 || p.pausing && !p.full) && (p.consumerCredit > 0 || !p.eager)
}

func (p *prefetcher) cancelCredit() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.consumerCredit = 0
}

// drainEagerLocked leaves the link its credit, as a burst in even a short gap would be dropped.
// It drains a second link, which selects nothing: Classic sends to all links of a connection in
// one order. It needs p.endCreditMu.
func (p *prefetcher) drainEagerLocked(ctx context.Context) (exhausted bool, err error) {
	c := p.consumer
	if p.drainLink == nil {
		source, err := c.conn.linkSource(driver.Source{Destination: c.source.Destination}, false)
		if err != nil {
			return false, err
		}
		source.Selector = "FALSE"
		if p.drainLink, err = c.ownSession.Receiver(ctx, source); err != nil {
			return false, err
		}
	}
	count := func() int {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.arrivals
	}
	before := count()
	p.drainLink.Grant(1)
	if _, err := p.drainLink.Drain(ctx); err != nil {
		return false, err
	}
	err = c.link.Flush(ctx)
	return count() == before, err
}

// stop is [driver.Consumer.Stop]. An eager link goes on filling the buffer.
func (p *prefetcher) stop(ctx context.Context) error {
	p.cancelCredit()
	if p.eager {
		return nil
	}
	p.endCreditMu.Lock()
	defer p.endCreditMu.Unlock()
	return p.endCreditLocked(ctx, p.consumer.link.Stop)
}

// end records that the link has ended. Nothing is delivered from the buffer after it.
func (p *prefetcher) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended, p.buffer = true, nil
}
