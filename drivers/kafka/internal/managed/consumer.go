package managed

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/journal"
	"github.com/polyjms/polyjms/drivers/kafka/internal/unsettled"
	"github.com/polyjms/polyjms/jms/driver"
)

// MaxAtomic is the most deliveries that one state record settles, all or none.
const MaxAtomic = 20_000

// A Consumer is a [driver.Consumer] that also settles its own deliveries.
type Consumer struct {
	log  *Log
	view *view
	sink driver.Sink
	room func() int     // may be nil
	tags *atomic.Uint64 // the last that was used in the session

	adaptive, prefetches bool // see [driver.Source]

	// Guarded by the log's lock.
	credit   int
	draining bool // the credit ends when nothing is free
	stopped  bool // since the last Grant
	held     unsettled.Table[heldMessage]
}

// A heldMessage is one that the log has granted to this connection.
type heldMessage struct {
	span claims.Span
	key  claims.Key
}

func (c *Consumer) holdLocked(tag driver.Tag, m heldMessage) {
	if c.held.Add(tag, m); m.key != 0 {
		c.view.holdKeyLocked(m.key, c)
	}
}

// Grant implements [driver.Consumer].
func (c *Consumer) Grant(n int) {
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	c.credit += n
	c.view.resuming, c.stopped = c.view.resuming || c.stopped, false
	c.view.sharing.doubted = c.view.sharing.doubted || !c.prefetches && c.view.hasPeersLocked()
	c.view.wake()
}

// roomLocked tells how many more bytes the consumer takes.
func (c *Consumer) roomLocked() int {
	switch {
	case c.credit == 0:
		return 0
	case c.room == nil:
		return math.MaxInt
	}
	return c.room()
}

// usableCreditLocked gives the credit, as far as messages like the latest have room.
func (c *Consumer) usableCreditLocked() int {
	room := c.roomLocked()
	if room <= 0 {
		return 0
	}
	return min(c.credit-1, room/max(1, c.view.size)) + 1
}

// Drain implements [driver.Consumer].
func (c *Consumer) Drain(ctx context.Context) error {
	l := c.log
	defer c.cancelCredit()
	end, err := l.dataEnd(ctx)
	if err == nil && c.view.claimLog == l.main {
		err = l.sync(ctx)
	}
	if err != nil {
		return c.explain(err)
	}
	return c.explain(l.mu.Await(ctx, l.ctx, func() bool {
		if !c.draining && c.view.next >= end.Offset {
			c.draining = true
			c.view.wake()
		}
		return c.usableCreditLocked() == 0
	}))
}

// explain makes sure that the sink knows of a failure before the caller does.
func (c *Consumer) explain(err error) error {
	if err != nil && c.log.Err() != nil {
		c.log.Fail(err)
		if !errors.Is(err, driver.ErrConnectionLost) {
			return fmt.Errorf("%w: %w", driver.ErrConnectionLost, err)
		}
	}
	return err
}

// cancelCredit returns how many claims the view had begun at that moment.
func (c *Consumer) cancelCredit() int {
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	c.credit, c.draining = 0, false
	c.view.wake()
	return c.view.begun
}

// Stop implements [driver.Consumer].
func (c *Consumer) Stop(ctx context.Context) error {
	begun := c.cancelCredit()
	c.log.mu.Lock()
	c.stopped = true
	c.log.mu.Unlock()
	if c.log.mu.Await(ctx, c.log.ctx, func() bool { return c.view.finished >= begun }) != nil {
		return ctx.Err() // a failed log holds nothing back
	}
	return nil
}

// Close implements [driver.Consumer].
func (c *Consumer) Close(ctx context.Context) error {
	err := c.Stop(ctx)
	l, v := c.log, c.view
	l.mu.Lock()
	defer l.mu.Unlock()
	v.consumers = slices.DeleteFunc(v.consumers, func(other *Consumer) bool { return other == c })
	// Deliveries are left only if settling them was given up.
	var tags []driver.Tag
	var spans []claims.Span
	for tag, m := range c.held.All() {
		tags, spans = append(tags, tag), append(spans, m.span)
	}
	c.settleLocked(claims.Fail, tags, spans)
	l.releaseViewLocked(v)
	return err
}

// settleLocked submits an outcome for deliveries, and forgets them.
func (c *Consumer) settleLocked(op claims.Op, tags []driver.Tag, spans []claims.Span) (results []*journal.Pending[claims.Result]) {
	for chunk := range slices.Chunk(spans, MaxAtomic) {
		results = append(results, c.view.claimLog.Submit(claims.Command{Op: op, Group: c.view.key.group, Spans: chunk}))
	}
	if op != claims.Ack {
		for _, tag := range tags {
			if m, _ := c.held.Get(tag); m.key != 0 {
				c.view.returned[m.key], c.view.lastReturn = true, results[len(results)-1]
			}
		}
	}
	if keyed := c.forgetLocked(tags); keyed || op != claims.Ack {
		for _, v := range c.log.views {
			v.wake()
		}
	}
	return results
}

// Held gives those of the tags whose deliveries the consumer holds.
func (c *Consumer) Held(tags []driver.Tag) []driver.Tag {
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	return c.held.Among(tags)
}

// spansLocked looks up deliveries.
func (c *Consumer) spansLocked(tags []driver.Tag) ([]claims.Span, error) {
	if err := c.log.Err(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotHeld, err)
	}
	spans := make([]claims.Span, len(tags))
	for i, tag := range tags {
		m, held := c.held.Get(tag)
		if !held {
			return nil, ErrNotHeld
		}
		spans[i] = m.span
	}
	return spans, nil
}

// forgetLocked reports whether one of the messages had a key.
func (c *Consumer) forgetLocked(tags []driver.Tag) (keyed bool) {
	for _, tag := range tags {
		if m, _ := c.held.Take(tag); m.key != 0 {
			c.view.unholdKeyLocked(m.key)
			keyed = true
		}
	}
	return keyed
}

// Settle starts to settle deliveries, and returns a function that waits until
// the claim log has applied the outcome. An error from either that matches
// [ErrNotHeld] promises that up to [MaxAtomic] deliveries were left as they were.
func (c *Consumer) Settle(_ context.Context, o driver.Outcome, tags []driver.Tag) (func(context.Context) error, error) {
	op := claims.Ack
	switch o {
	case driver.Failed:
		op = claims.Fail
	case driver.Released:
		op = claims.Release
	}
	c.log.mu.Lock()
	spans, err := c.spansLocked(tags)
	if err != nil {
		c.log.mu.Unlock()
		return nil, c.explain(err)
	}
	results := c.settleLocked(op, tags, spans)
	c.log.mu.Unlock()
	return func(ctx context.Context) error {
		for _, p := range results {
			if err := c.check(p.Wait(ctx)); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

// check turns a refused settlement into the end of the log: what else its owner
// believes that it holds cannot be trusted either.
func (c *Consumer) check(result claims.Result, err error) error {
	switch {
	case errors.Is(err, journal.ErrEvicted):
		err = fmt.Errorf("%w: %w", ErrNotHeld, err)
	case err == nil && !result.OK:
		err = ErrNotHeld
		c.log.Fail(errRefused)
	}
	return c.explain(err)
}

// StatePartition returns where [Consumer.Prepare] writes, if it does.
func (c *Consumer) StatePartition() (client.TopicPartition, bool) {
	_, local := c.view.claimLog.(localClaimLog)
	return client.TopicPartition{Topic: c.log.cfg.StateTopic}, !local
}

// Prepare acknowledges deliveries within tx. If it returns nil the messages are
// locked: whatever becomes of this process, they are consumed if tx commits and
// can go to nobody else until it has aborted.
func (c *Consumer) Prepare(ctx context.Context, tx *client.TxnProducer, tags []driver.Tag) error {
	c.log.mu.Lock()
	spans, err := c.spansLocked(tags)
	c.log.mu.Unlock()
	if _, logged := c.StatePartition(); err != nil || !logged {
		return c.explain(err)
	}
	for chunk := range slices.Chunk(spans, MaxAtomic) {
		ack := claims.Command{Op: claims.Ack, Group: c.view.key.group, Spans: chunk}
		if err := c.check(c.log.journal.SubmitIn(ctx, tx, ack)); err != nil {
			return err
		}
	}
	return nil
}

// Finish follows [Consumer.Prepare], once the transaction has ended.
func (c *Consumer) Finish(tags []driver.Tag, committed bool) {
	if !committed {
		return
	}
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	if _, logged := c.StatePartition(); logged {
		c.forgetLocked(tags)
		return
	}
	spans, _ := c.spansLocked(tags) // none if the log has failed, and its groups with it
	c.settleLocked(claims.Ack, tags, spans)
}
