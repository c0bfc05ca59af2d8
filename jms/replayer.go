package jms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"github.com/polyjms/polyjms/internal/ctxtime"
	"github.com/polyjms/polyjms/jms/driver"
)

const (
	// replayBatch is how many dead letters share one acknowledgement. Fewer make a replay wait for
	// the broker more often, and more are sent twice after a crash.
	replayBatch = 256

	// maxHeldDeadLetters bounds those that stay. They are held until the end, or the broker would
	// deliver them again. RabbitMQ gives a consumer at most 65,535.
	maxHeldDeadLetters = 50_000

	// maxRememberedCopies bounds the copies that are recognised when they fail again. The first
	// are the first to come back, and the count of the backlog ends a replay in any case.
	maxRememberedCopies = 250_000

	// browseLimit is where ActiveMQ Classic by default ends a browse, as if the queue had no more.
	browseLimit = 400

	// replayStallWait is how long a broker may give no credit for a copy, or no dead letter though
	// it counts some. A full queue and a broker that reads from disk both just say nothing.
	replayStallWait = 30 * time.Second

	// replayGrace is how long a batch may take to finish after the context has ended. Giving up
	// loses nothing, and a silent broker must not hold up the caller.
	replayGrace = 5 * time.Second
)

// A replayer is one replay or dry run. It has a driver session of its own, since a [Consumer]
// would keep the bodies of the dead letters that stay, and apply its redelivery policy to them.
// It ends with its driver connection.
type replayer struct {
	conn    *Conn
	dc      *driverConn
	session driver.Session
	src     driver.Source
	targets targetFinder

	// doubtAt is zero if the backlog was counted whole. Otherwise a browse that shows this many
	// after the replay means that some of it may remain.
	doubtAt int

	graceCtx  context.Context // ends replayGrace after the caller's context
	stopGrace func()
	lastStep  chan struct{} // closed when the latest step has ended

	// Only steps use the rest.
	consumer    driver.Consumer
	sink        replaySink
	selectsHere bool                   // the consumer has no selector, and what that would pass over is held
	remaining   int                    // of the backlog
	repeats     int                    // how many are held because they equal a copy
	held        []driver.Tag           // in the order of delivery
	lagging     bool                   // the queue is of a kind that counts returned messages late
	proven      map[driver.Target]bool // those that have taken a copy
	seed        maphash.Seed
	copies      map[uint64]bool // by fingerprint
}

func (c *Conn) newReplayer(ctx context.Context, queue Destination, selector string) (*replayer, error) {
	if queue.IsTopic() {
		return nil, fmt.Errorf("%w: dead letters are replayed from a queue", ErrInvalidDestination)
	}
	src, err := c.source(queue, &consumerConfig{selector: selector})
	if err != nil {
		return nil, err
	}
	r := &replayer{conn: c, src: src, proven: map[driver.Target]bool{}, seed: maphash.MakeSeed(), copies: map[uint64]bool{}}
	err = c.withDriverConn(ctx, func(dc *driverConn) (err error) {
		r.dc = dc
		r.session, err = dc.conn.NewSession(ctx, false)
		return err
	})
	if err != nil {
		return nil, err
	}
	r.src.Destination, r.sink.limits = c.temporaries.brokerName(src.Destination), &c.config.limits
	graceCtx, cancel := context.WithCancel(context.Background())
	stop := context.AfterFunc(ctx, func() {
		ctxtime.Sleep(graceCtx, replayGrace)
		cancel()
	})
	r.graceCtx, r.stopGrace = graceCtx, func() { stop(); cancel() }
	session, ok := r.session.(driver.Replayer)
	if !ok {
		r.close()
		return nil, errDriverLacks
	}
	r.targets = targetFinder{r.dc.conn, session, queue, map[driver.Target]error{}}
	return r, nil
}

// step runs f after the earlier steps, and reports whether it ended in time. It is for driver
// calls that no caller may abandon: a step that is late goes on alone.
func (r *replayer) step(f func()) bool {
	previous, done := r.lastStep, make(chan struct{})
	r.lastStep = done
	r.conn.goroutines.start(func() {
		defer close(done)
		if previous != nil {
			<-previous
		}
		f()
	})
	return await(r.graceCtx, done) == nil
}

func (r *replayer) replay(ctx context.Context, yield func(DeadLetter) bool) (err error) {
	if r.remaining, r.selectsHere, err = r.countBacklog(ctx); err != nil {
		return err
	}
	if r.remaining == 0 {
		return r.checkUnseen(ctx)
	}
	err = r.subscribe(ctx)
	if errors.Is(err, ErrNotSupported) && r.src.Match != nil { // The queue could be browsed, so returns do it no harm.
		r.selectsHere = true
		err = r.subscribe(ctx)
	}
	if err != nil {
		return err
	}
	for r.remaining > 0 {
		var letters []DeadLetter
		var err error
		if !r.step(func() { letters, err = r.replayBatch(ctx) }) {
			return fmt.Errorf("%w: the broker has not answered, so more may have been replayed: %w", ErrInDoubt, ctx.Err())
		}
		for _, l := range letters {
			if !yield(l) {
				return nil
			}
		}
		if err != nil {
			return err
		}
	}
	return r.checkUnseen(ctx)
}

func (r *replayer) subscribe(ctx context.Context) error {
	src := r.src
	src.Window, src.Room = min(r.remaining, replayBatch), r.sink.room
	if r.selectsHere {
		src.Selector, src.Match = "", nil
	}
	consumer, err := r.session.Subscribe(ctx, src, &r.sink)
	if err == nil {
		r.consumer = consumer
	}
	return err
}

// A replayCopy is a dead letter of the backlog, on its way back.
type replayCopy struct {
	letter   DeadLetter
	delivery driver.Delivery
	target   driver.Target
	receipt  chanReceipt // set while the copy is unconfirmed
	stored   bool        // the broker has a copy, so the original can go
}

// replayBatch deals with the next dead letters, and returns those whose outcome is known.
func (r *replayer) replayBatch(ctx context.Context) (letters []DeadLetter, err error) {
	if len(r.held) >= maxHeldDeadLetters {
		return nil, fmt.Errorf("%d dead letters have to stay, and a replay can pass no more: move those to another queue", len(r.held))
	}
	if err = r.fetch(ctx); err != nil {
		return nil, err
	}
	var batch []*replayCopy
	for _, d := range r.sink.take() {
		r.held, r.lagging = append(r.held, d.Tag), d.Keep
		if err != nil || r.selectsHere && !r.picks(d.Message) {
			continue
		}
		c := &replayCopy{delivery: d}
		c.letter, c.target, err = r.targets.find(ctx, d)
		// Priorities and partitions let one that has failed again overtake the backlog.
		if r.copies[r.fingerprint(c.target, d.Message)] {
			r.repeats++
		} else if err == nil {
			batch = append(batch, c)
			r.remaining--
		}
	}
	if err == nil {
		err = r.sendAll(ctx, batch)
	}
	var stored []driver.Tag
	for _, c := range batch {
		if c.stored {
			stored = append(stored, c.delivery.Tag)
		}
		if c.stored || c.letter.Err != nil {
			letters = append(letters, c.letter)
		}
	}
	if settleErr := r.settle(driver.Accepted, stored); settleErr != nil {
		err = cmp.Or(err, fmt.Errorf("%d dead letters were sent back, and may still be on the queue too: %w", len(stored), settleErr))
	}
	return letters, err
}

// fingerprint is the same for a copy and for the dead letter that its failure at t would make.
func (r *replayer) fingerprint(t driver.Target, m *driver.Message) uint64 {
	return maphash.String(r.seed, driver.AttemptKey(t.Subscription.ClientID, t.Source(), m)+t.Queue)
}

// fetch fills the sink with a batch. If the queue has no more, that ends the backlog.
func (r *replayer) fetch(ctx context.Context) error {
	want := min(r.remaining, replayBatch)
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		had, err := r.sink.state()
		if err != nil || had >= want || r.sink.room() <= 0 {
			return err
		}
		r.consumer.Grant(want - had)
		drainErr := r.consumer.Drain(ctx)
		has, err := r.sink.state()
		switch err = cmp.Or(err, drainErr); {
		case err != nil || has == had && has > 0:
			return err
		case has == 0:
			return r.awaitRest(ctx)
		}
	}
}

// awaitRest is for a queue that seems to have run out before its backlog. Either others have
// taken the rest, or the broker holds it back.
func (r *replayer) awaitRest(ctx context.Context) error {
	for pause := replayStallWait / 128; ; pause *= 2 { // The pauses add up to replayStallWait.
		n, err := r.countWithheld(ctx)
		if err != nil || n <= 0 {
			if left := min(r.remaining, r.repeats); err == nil && left > 0 { // The count tells them from what failed again.
				err = fmt.Errorf("%d dead letters stay because each equals one that was just sent back: replay again to send them too", left)
			}
			r.remaining = 0
			return err
		}
		if pause > replayStallWait/2 {
			return fmt.Errorf("the broker does not deliver the remaining %d dead letters: stop the queue's other consumers, or move those that stay to another queue", n)
		}
		ctxtime.Sleep(ctx, pause)
		r.consumer.Grant(1)
		drainErr := r.consumer.Drain(ctx)
		if has, err := r.sink.state(); has > 0 || err != nil || drainErr != nil {
			return cmp.Or(err, drainErr)
		}
	}
}

// sendAll sends the copies in order, and waits for their outcomes. A target that refuses one is
// sent no more. So that none overtakes the refused one, a target's first copy goes alone, and so
// does each copy of a message group.
func (r *replayer) sendAll(ctx context.Context, batch []*replayCopy) (err error) {
	for i, c := range batch {
		group := c.delivery.Message.GroupID
		for _, earlier := range batch[:i] {
			if earlier.receipt != nil && earlier.target == c.target &&
				(len(earlier.receipt) > 0 || !r.proven[c.target] || group != "" && group == earlier.delivery.Message.GroupID) {
				err = cmp.Or(err, r.awaitCopy(earlier))
			}
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			break
		}
		if c.letter.Err = cmp.Or(c.letter.Err, r.targets.known[c.target]); c.letter.Err == nil {
			err = r.send(ctx, c)
		}
	}
	for _, c := range batch {
		if c.receipt != nil {
			err = cmp.Or(err, r.awaitCopy(c))
		}
		if err == nil && c.letter.Err != nil && c.delivery.ReturnCounted && c.delivery.Err == nil {
			r.renew(ctx, c)
		}
	}
	return err
}

func (r *replayer) send(ctx context.Context, c *replayCopy) error {
	w := r.conn.passedOn(c.delivery.Message, c.letter.Origin.d)
	w.Expiration, w.Properties = 0, withoutFailureProperties(w.Properties)
	r.remember(c.target, &w)
	sendCtx, cancel := context.WithTimeout(ctx, replayStallWait)
	defer cancel()
	receipt := make(chanReceipt, 1)
	switch err := r.targets.session.Replay(sendCtx, c.target, &w, receipt); {
	case err == nil:
		c.receipt = receipt
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case sendCtx.Err() != nil:
		return r.noteRefusal(c, fmt.Errorf("it has taken no message for %v, and may be full", replayStallWait))
	default:
		return r.noteRefusal(c, err)
	}
}

func (r *replayer) remember(t driver.Target, w *driver.Message) {
	if len(r.copies) < maxRememberedCopies {
		r.copies[r.fingerprint(t, w)] = true
	}
}

func (r *replayer) awaitCopy(c *replayCopy) error {
	err := <-c.receipt
	if c.receipt = nil; err != nil {
		return r.noteRefusal(c, err)
	}
	c.stored, r.proven[c.target] = true, true
	return nil
}

// noteRefusal leaves a dead letter whose copy failed. It returns an error if that ends the replay.
func (r *replayer) noteRefusal(c *replayCopy, err error) error {
	if err = targetError(c.target, err); errors.Is(err, ErrInDoubt) || errors.Is(err, ErrConnectionLost) {
		return err
	}
	c.letter.Err = err
	if !errors.Is(err, ErrTooLarge) && !errors.Is(err, ErrFormat) { // which are about this message alone
		r.targets.known[c.target] = err
	}
	return nil
}

// renew replaces a dead letter that stays with a copy at the back of the queue. It is for a
// broker that counts each replay's look at it towards a limit, at which it deletes the letter.
func (r *replayer) renew(ctx context.Context, c *replayCopy) {
	w := r.conn.passedOn(c.delivery.Message, r.src.Destination)
	if !c.letter.Origin.IsZero() { // The broker's own record does not travel.
		w.Properties = withOrigin(w.Properties, c.letter.Origin, c.target)
	} else if errors.Is(c.letter.Err, errTwoOrigins) { // The one that travels must not win.
		w.Properties = maps.Clone(w.Properties)
		delete(w.Properties, PropDeadLetterOrigin)
	}
	r.remember(c.target, &w)
	receipt := make(chanReceipt, 1)
	c.stored = r.session.Send(ctx, &w, receipt) == nil && <-receipt == nil
}

// settle gives an outcome to held deliveries, except those that the broker has taken back.
func (r *replayer) settle(o driver.Outcome, tags []driver.Tag) error {
	live := r.sink.live(tags)
	settled := map[driver.Tag]bool{}
	for _, tag := range tags {
		settled[tag] = true
	}
	if len(live) > 0 {
		if err := r.session.Settle(r.dc.ctx, o, live, true); err != nil {
			if len(r.sink.live(live)) == len(live) { // No revocation explains it.
				r.dc.abort(err)
			}
			return err
		}
	}
	r.held = slices.DeleteFunc(r.held, func(tag driver.Tag) bool { return settled[tag] })
	if len(live) < len(tags) {
		return errTakenBack
	}
	return nil
}

// close gives back the dead letters that stay, all at once and uncounted. If that fails, the end
// of the driver connection gives them back.
func (r *replayer) close() {
	defer r.stopGrace()
	r.step(func() {
		ctx := r.dc.ctx
		var err error
		if r.consumer != nil && !r.dc.ended() {
			_ = r.consumer.Stop(ctx) // It fails if the consumer has, and that one is stopped.
			for _, d := range r.sink.take() {
				r.held = append(r.held, d.Tag)
			}
			returned := len(r.held)
			_ = r.settle(driver.Released, r.held)
			if err = r.consumer.Close(ctx); err == nil && r.lagging && returned > 0 {
				r.awaitReturns(returned)
			}
		}
		if err == nil && !r.dc.ended() {
			err = r.session.Close(ctx)
		}
		if err != nil {
			r.dc.abort(err)
		}
	})
}

// awaitReturns keeps the next replay from finding the queue empty. A quorum queue answers before
// it has the messages back. The wait is bounded, since another consumer may take them.
func (r *replayer) awaitReturns(n int) {
	ctx, cancel := context.WithTimeout(r.graceCtx, 2*time.Second)
	defer cancel()
	for {
		if stats, err := r.stats(ctx); err != nil || stats.Ready == Unknown || stats.Ready >= n || !ctxtime.Sleep(ctx, 20*time.Millisecond) {
			return
		}
	}
}
