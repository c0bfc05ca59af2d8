package jms

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

// A history is what a pool knows of a message's earlier attempts, beyond the counts of its
// delivery. A message that succeeds at its first delivery has none.
type history struct {
	suspect    bool  // it came back from the broker, and may have killed a process
	unfinished int   // attempts in a row during which a process died
	notBefore  int64 // from RetryAfter, in Unix milliseconds
	returns    int   // by the broker's own count, until an attempt has ended

	// The broker's record is one of these, unless another process has changed it.
	stored, storing driver.Attempts
	recorded        bool // there may be a record to remove
}

// A memo keeps the history of a message that has left the pool unacknowledged.
type memo struct {
	history
	key   string // tells messages with the same id apart
	count int
}

// histories loads and stores the histories of a pool's deliveries. The mutex of the pool's
// session guards it.
type histories struct {
	unloaded []*delivery
	loading  bool // nothing starts meanwhile, since a suspect may have to run alone

	// memos has an entry for each message that the pool lost or gave back, by [memoKey]. Such a
	// message killed no process, so its return makes it no suspect. Nil stands for no history.
	memos map[uint64]*memo

	retryAt time.Time // when to use the store again after a failure
	warned  bool      // of that failure
	losses  int       // calls in a row that met a lost connection or consumer
}

const (
	// storeTimeout ends a call of the store that a full or blocked broker does not answer, and
	// the store then rests for storeRest. Waiting for it could keep the pool from draining the
	// very queue that fills the broker.
	storeTimeout = 10 * time.Second
	storeRest    = time.Minute

	// After maxStoreLosses the store rests too, in case its calls are what ends the connection.
	maxStoreLosses = 5

	// maxMemos bounds the memos, since nothing tells when another consumer has had a message.
	maxMemos = 1 << 18

	// A broker that misses redeliveries puts them at the front of its queue, where they look
	// like a backlog. So the first maxLookedFor messages of a backlog are looked up. One begins
	// with a message that has waited for backlogAge, or is older than the consumer.
	maxLookedFor = 200
	backlogAge   = time.Second
)

// attemptStore returns the store for the consumer's messages, or nil if there is none or they
// end with the connection.
func (dcons *driverConsumer) attemptStore() driver.AttemptStore {
	src := &dcons.owner.src
	if src.Destination.Temporary || src.Destination.Topic && src.Subscription == "" {
		return nil
	}
	store, _ := dcons.session.session.(driver.AttemptStore)
	return store
}

var memoSeed = maphash.MakeSeed()

func memoKey(w *driver.Message) uint64 {
	if w.ID == "" {
		return maphash.String(memoSeed, contentKey(w))
	}
	return maphash.String(memoSeed, w.ID)
}

func contentKey(w *driver.Message) string { return driver.AttemptKey("", driver.Source{}, w) }

// rememberLocked is called before d is lost, or goes back to the broker.
func (p *pool) rememberLocked(d *delivery) {
	hs := &p.histories
	if d.Message == nil || d.state.final() || d.state == stateDeadLettering || d.returned || d.source.attemptStore() == nil {
		return
	}
	if hs.memos == nil || len(hs.memos) >= maxMemos {
		hs.memos = map[uint64]*memo{}
	}
	var m *memo
	count := d.countedDeliveries()
	if d.inWork {
		count--
	}
	if count > 0 || d.history != nil {
		m = &memo{key: contentKey(d.Message), count: count}
		if d.history != nil {
			m.history = *d.history
		}
	}
	hs.memos[memoKey(d.Message)] = m
}

// recallLocked has the history of a new delivery loaded, if it may have one. The broker says
// that it has come back so many times.
func (p *pool) recallLocked(d *delivery, returns int) {
	hs, s := &p.histories, p.session
	var m *memo
	known := false
	if len(hs.memos) > 0 {
		key := memoKey(d.Message)
		if m, known = hs.memos[key]; m != nil && m.key != contentKey(d.Message) {
			m, known = nil, false
		} else {
			delete(hs.memos, key)
		}
	}
	if returns == 0 && m == nil && !d.mayBeUnmarkedLocked() || d.Err != nil || d.source.attemptStore() == nil {
		return
	}
	d.history = &history{suspect: returns > 0 && !known}
	if m != nil {
		*d.history, d.Seen = m.history, max(d.Seen, m.count)
	}
	d.history.returns = returns
	hs.unloaded = append(hs.unloaded, d)
	if hs.loading {
		return
	}
	hs.loading = true
	s.inDriverCallLocked(func() {
		for len(hs.unloaded) > 0 {
			list := slices.DeleteFunc(hs.unloaded, func(d *delivery) bool { return d.state != stateBuffered })
			hs.unloaded = nil
			p.loadLocked(list)
		}
		hs.loading = false
		p.ready.Signal()
	})
}

// mayBeUnmarkedLocked reports whether d may have come back from a broker that does not say so.
func (d *delivery) mayBeUnmarkedLocked() bool {
	dcons := d.source
	if !dcons.session.info.MissesRedeliveries || len(d.group.queue) > 1 { // Only the first of a group has been handled.
		return false
	}
	sent := time.UnixMilli(max(d.Message.Timestamp, d.Message.DeliveryTime))
	if sent.After(dcons.openedAt) && time.Since(sent) < backlogAge {
		dcons.lookedFor = 0
		return false
	}
	dcons.lookedFor++
	return dcons.lookedFor <= maxLookedFor
}

// inDriverCallLocked runs f in the background with s.mu held. The driver session stays open
// until it returns.
func (s *Session) inDriverCallLocked(f func()) {
	s.driverCalls++
	s.conn.goroutines.start(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		f()
		s.driverCalls--
		s.changed.broadcast()
	})
}

// loadLocked reads the records of deliveries of one driver consumer. It releases the session's
// mutex meanwhile.
func (p *pool) loadLocked(list []*delivery) {
	if len(list) == 0 {
		return
	}
	ds, marked := make([]driver.Delivery, len(list)), false
	for i, d := range list {
		ds[i], marked = d.asDelivered(), marked || d.history.returns > 0
	}
	records := make([]driver.Attempts, len(list))
	p.callStoreLocked(list[0].source, marked, func(ctx context.Context, store driver.AttemptStore, src driver.Source) error {
		found, err := store.LoadAttempts(ctx, src, ds)
		if err == nil {
			copy(records, found)
		}
		return err
	})
	for i, d := range list {
		if d.state == stateBuffered {
			p.applyRecordLocked(d, records[i])
		}
	}
}

// asDelivered gives d with the broker's own count.
func (d *delivery) asDelivered() driver.Delivery {
	return driver.Delivery{Message: d.Message, Tag: d.Tag, Count: d.history.returns + 1}
}

// applyRecordLocked adds the broker's record to the history of d, and dead-letters d or makes it
// wait as that says.
func (p *pool) applyRecordLocked(d *delivery, record driver.Attempts) {
	cs, h := d.source.owner, d.history
	switch {
	case record == driver.Attempts{} || record == h.stored || record == h.storing:
		// The memo outranks the pool's own record, in which an outage may have left an attempt unfinished.
	case h.returns == 0 && record.Unfinished > 0: // A crash has left it behind, and this is a replay.
		h.recorded = true
	default:
		h.suspect, h.unfinished, h.notBefore = true, record.Unfinished, record.NotBefore
		h.stored, h.storing, h.recorded = record, record, true
		d.Seen, d.source.lookedFor = max(d.Seen, record.Count), 0
	}
	d.single = h.suspect
	if h.suspect || d.Seen > 0 {
		d.Count = max(d.Count, d.Seen+1, 2)
	}

	// At its own limit the broker would remove the message with no reason, or drop it.
	limit := d.source.session.info.DeliveryLimit
	nearLimit := h.returns+1 >= limit && cs.policy.MaxDeliveries <= limit || d.NearLimit && h.unfinished > 1 // Its neighbours are as near.
	lastChance := nearLimit && h.stored.Count > h.unfinished && cs.policy.MaxDeliveries > 0 && cs.canDeadLetterLocked()
	switch wait := time.Until(time.UnixMilli(h.notBefore)); {
	case h.unfinished > 0 && (cs.exhaustedLocked(d) || lastChance):
		d.cause = Permanent(fmt.Errorf("its process died while handling it, with no other message in work; %d deliveries failed, and the limit is %d",
			d.Seen, cs.policy.MaxDeliveries))
		p.session.queueDeadLetterLocked(d)
	case cs.exhaustedLocked(d):
		p.session.queueDeadLetterLocked(d)
	case cs.needsRescueLocked(d):
		p.session.queueRescueLocked(d)
	case wait > 0:
		cs.retryLaterLocked(d, wait)
	}
}

// storeLocked replaces the record of d, which has a history. It releases the session's mutex
// meanwhile.
func (p *pool) storeLocked(d *delivery, record driver.Attempts) {
	h, delivered := d.history, d.asDelivered()
	if d.state.final() || p.session.closed || time.Now().Before(p.histories.retryAt) {
		return
	}
	h.storing, h.recorded = record, true
	if p.callStoreLocked(d.source, true, func(ctx context.Context, store driver.AttemptStore, src driver.Source) error {
		return store.StoreAttempts(ctx, src, delivered, record)
	}) {
		h.stored, p.histories.warned = record, false
	}
}

// forgetLocked removes, in the background, the record of a delivery that was acknowledged.
func (p *pool) forgetLocked(d *delivery) {
	s, dcons, delivered := p.session, d.source, d.asDelivered()
	s.inDriverCallLocked(func() {
		s.mu.Unlock()
		defer s.mu.Lock()
		ctx, cancel := context.WithTimeout(dcons.session.ctx, storeTimeout)
		defer cancel()
		_ = dcons.attemptStore().ForgetAttempts(ctx, dcons.src, delivered) // A record also ends by itself.
	})
}

// callStoreLocked reports whether a call of the store succeeded. The pool goes on either way.
// It releases the session's mutex meanwhile.
func (p *pool) callStoreLocked(dcons *driverConsumer, warn bool, call func(context.Context, driver.AttemptStore, driver.Source) error) bool {
	s, hs := p.session, &p.histories
	if time.Now().Before(hs.retryAt) {
		return false
	}
	ctx, cancel := context.WithTimeout(dcons.session.ctx, storeTimeout)
	defer cancel()
	s.driverCalls++
	s.mu.Unlock()
	err := call(ctx, dcons.attemptStore(), dcons.src)
	timedOut := ctx.Err() != nil
	s.mu.Lock()
	s.driverCalls--
	s.changed.broadcast()
	switch {
	case err == nil:
		hs.losses = 0
		return true
	case dcons.session.ended() || errors.Is(err, ErrConnectionLost):
		if hs.losses++; hs.losses < maxStoreLosses {
			return false
		}
		fallthrough
	case timedOut || isRefusal(err) || errors.Is(err, context.DeadlineExceeded):
		hs.retryAt = time.Now().Add(storeRest)
	}
	if warn && !hs.warned {
		hs.warned = true
		dcons.owner.emit(EventWarning, fmt.Errorf("the broker does not keep the count of attempts, so a message that kills its process "+
			"is not dead-lettered, and a retry may come early after a crash: %w", err))
	}
	return false
}
