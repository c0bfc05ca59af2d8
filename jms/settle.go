package jms

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

// takeTurn waits until no other Settle or Commit of the session is running.
func (s *Session) takeTurn(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
		return nil
	default:
	}
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Session) endTurn() { <-s.turn }

// settle gives the driver the outcome of deliveries that are leaving, and
// returns an error unless it took them all. None is leaving afterwards.
func (s *Session) settle(outcome driver.Outcome, list []*held, confirm bool) error {
	s.turn <- struct{}{}
	defer s.endTurn()
	return s.settleInTurn(outcome, list, confirm)
}

func (s *Session) settleInTurn(outcome driver.Outcome, list []*held, confirm bool) error {
	s.mu.Lock()
	ln, whole := s.ownedTags(list)
	s.mu.Unlock()
	if ln == nil {
		return errTakenBack
	}
	err := ln.session.Settle(ln.ctx, outcome, s.tags, confirm)
	if errors.Is(err, ErrConnectionLost) && len(s.tags) > 1 && !ln.dead() {
		// One of them was revoked, and the driver has settled none.
		half := len(list) / 2
		_ = s.settleInTurn(outcome, list[:half], confirm)
		_ = s.settleInTurn(outcome, list[half:], confirm)
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err = s.conclude(ln, list, err); err == nil && !whole {
		return errTakenBack
	}
	return err
}

// ownedTags puts into s.tags the tags of the deliveries that are not lost, and
// returns their line, or nil if there are none. It needs the turn and s.mu.
func (s *Session) ownedTags(list []*held) (ln *line, whole bool) {
	s.liveLine()
	s.tags = s.tags[:0]
	for _, h := range list {
		if !h.state.final() {
			s.tags, ln = append(s.tags, h.Tag), h.feed.line
		}
	}
	return ln, len(s.tags) == len(list)
}

// conclude records the result of a Settle. If that failed for no known reason,
// only the end of the link makes sure that the messages come again. It needs s.mu.
func (s *Session) conclude(ln *line, list []*held, err error) error {
	if err == nil {
		moveAll(list, settled)
		return nil
	}
	moveAll(list, lost)
	if !errors.Is(err, ErrConnectionLost) {
		ln.drop(failed("settle", err))
	}
	if ln.dead() {
		err = as(ErrInDoubt, as(ErrConnectionLost, err))
	}
	return err
}

func moveAll(list []*held, to state) {
	for _, h := range list {
		h.feed.reader.move(h, to)
	}
}

// ackReceived acknowledges the message that an auto-mode receive is about to
// return. If ctx ends first, the message is put back as if never taken. Any other
// failure is no reason to withhold it, as the broker may have dropped its copy.
func (s *Session) ackReceived(ctx context.Context, h *held) error {
	r, ln := h.feed.reader, h.feed.line
	err := s.takeTurn(ctx)
	if err == nil {
		s.tags = append(s.tags[:0], h.Tag)
		err = ln.session.Settle(ctx, driver.Accepted, s.tags, false)
		s.endTurn()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil || !errors.Is(err, ctx.Err()) {
		_ = s.conclude(ln, []*held{h}, err)
		return nil
	}
	h.handovers--
	if r.phase == reading {
		r.move(h, waiting)
		r.withdraw()
	} else {
		r.giveBack(h)
		s.doChores()
	}
	return ctx.Err()
}

// chores are settlements that no caller waits for. The session's mutex guards them.
type chores struct {
	lists   [driver.Expired + 1][]*held // by outcome
	running bool
	again   bool        // doChores was called meanwhile
	timer   *time.Timer // for a batch of acknowledgements that does not fill
}

// Dups-ok acknowledgements leave in batches of lazyBatch, or after lazyDelay.
const (
	lazyBatch = 256
	lazyDelay = 50 * time.Millisecond
)

// assign queues the settlement of h, for doChores. It needs s.mu.
func (s *Session) assign(h *held, outcome driver.Outcome) {
	if !h.state.final() {
		h.feed.reader.move(h, leaving)
		s.chores.lists[outcome] = append(s.chores.lists[outcome], h)
	}
}

// ackLazily needs s.mu.
func (s *Session) ackLazily(h *held) {
	s.assign(h, driver.Accepted)
	c := &s.chores
	switch n := len(c.lists[driver.Accepted]); {
	case n >= lazyBatch || h.feed.reader.phase != reading:
		s.doChores()
	case n > 1:
	case c.timer != nil:
		c.timer.Reset(lazyDelay)
	default:
		c.timer = time.AfterFunc(lazyDelay, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.doChores()
		})
	}
}

func (c *chores) pending() bool {
	return slices.ContainsFunc(c.lists[:], func(list []*held) bool { return len(list) > 0 })
}

// doChores starts on the assigned settlements. It needs s.mu.
func (s *Session) doChores() {
	c := &s.chores
	if c.running {
		c.again = true
		return
	}
	if !c.pending() {
		return
	}
	c.running, c.again = true, true
	s.conn.crew.run(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for c.again {
			lists := c.lists
			c.again = false
			clear(c.lists[:])
			s.mu.Unlock()
			for outcome, list := range lists {
				s.settleChores(driver.Outcome(outcome), list)
			}
			s.mu.Lock()
		}
		c.running = false
	})
}

func (s *Session) settleChores(outcome driver.Outcome, list []*held) {
	if len(list) == 0 {
		return
	}
	slices.SortStableFunc(list, func(a, b *held) int { return cmp.Compare(a.seq, b.seq) })
	// What goes back is confirmed, so that the next consumer finds it in its place.
	// After a failure the broker delivers the messages again, which is safe.
	_ = s.settle(outcome, list, outcome == driver.Failed || outcome == driver.Released)
}

// awaitRest waits until the session has nothing more to do about these
// deliveries, nor about closed consumers that they were keeping. It needs s.mu.
func (s *Session) awaitRest(ctx context.Context, list []*held) error {
	return s.changed.until(ctx, &s.mu, func() bool {
		for ; len(list) > 0; list = list[1:] {
			if h := list[0]; h.state == leaving || h.state == condemned || h.feed.reader.phase == ending {
				return false
			}
		}
		return true
	})
}
