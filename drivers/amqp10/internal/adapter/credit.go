package adapter

import (
	"context"
	"time"
)

// Pacing says how a link deals with its broker's handling of credit.
type Pacing struct {
	// RoundTrip returns once the broker has dealt with all that was sent before.
	RoundTrip func(context.Context) error

	// Step, if set, is the most credit announced at once, and then only when none
	// remains. It is for Classic, which keeps its own count of credit: if some is
	// added while some remains it takes too many messages for the link, and it
	// loads only one page of a queue for each flow frame.
	Step uint32

	// AskTwice repeats a drain that was answered, and announces credit again once the link is
	// quiet. It is for Artemis, whose search of a queue can begin below the priority of a waiting
	// message, and end without it. The next search begins at the top.
	AskTwice bool
}

func (l *link) stepped() bool { return l.pacing.Step > 0 }

const (
	maxCredit = 1 << 30

	// An unanswered drain is repeated after firstRepeat, and then ever more slowly. It must
	// be a timeout, since a broker that ignores a drain sends nothing. Only an answer ends
	// the drain.
	firstRepeat = 50 * time.Millisecond

	// staleDrainAnswers is how many answers are not believed after a drain that had none.
	// One is too few: the drain that a stale answer ends may leave one of its own. Only answers
	// count, as any number of messages may come before a stale one.
	staleDrainAnswers = 3

	// reannounceInterval is how long a link waits to announce its credit again. It must be timed,
	// since a broker that overlooks credit sends nothing.
	reannounceInterval = 200 * time.Millisecond

	// quietRepeats is how often a quiet link announces its credit again under [Pacing.AskTwice].
	// One is too few: Artemis merges its search with that of a send, which may begin low again.
	quietRepeats = 3
)

// Grant adds n to the credit.
func (l *Receiver) Grant(n int) {
	l.s.c.mu.Lock()
	defer l.s.c.mu.Unlock()
	l.draining, l.stopping = false, false
	l.unannounced = uint32(min(int64(l.unannounced)+int64(n), maxCredit))
	l.announceLocked()
}

// Refund gives back the credit of a message that the handler had no use for.
func (l *Receiver) Refund() {
	l.s.c.mu.Lock()
	defer l.s.c.mu.Unlock()
	if !l.stopping {
		l.unannounced++
		l.announceLocked()
	}
}

// announceLocked tells the broker of as much new credit as it may know of now.
func (l *link) announceLocked() {
	if l.pacing.AskTwice {
		l.startReannouncingLocked()
	}
	n := min(l.unannounced, maxCredit-l.creditLocked())
	if l.stepped() {
		if n = min(n, l.pacing.Step); l.creditLocked() > 0 {
			return
		}
	}
	if n > 0 && l.err == nil && !l.draining {
		l.unannounced -= n
		l.limit = l.count + l.creditLocked() + n
		l.writeFlowLocked(false)
	}
}

// Drain asks the broker to use the credit or give it up. It returns when the
// handler has had what came, and reports whether the messages ran out first.
//
// Both ActiveMQ brokers work on one drain at a time, and go on with it after messages have
// used up the credit. The next one may then be ignored, or be answered by the end of the
// last although messages are waiting. So the request is repeated until it is answered, and
// an answer that may be stale is asked for again.
func (l *Receiver) Drain(ctx context.Context) (exhausted bool, err error) {
	l.s.c.mu.Lock()
	defer l.s.c.mu.Unlock()
	l.unused = 0 // what the late answer to a cancelled drain gave up
	// If a message follows an answer, that may have been stale, and then the drain that it ended
	// has left one of its own.
	answered, refuted := false, false
	defer func() {
		if refuted {
			l.expectLateEndLocked()
		}
	}()
	for timeout := firstRepeat; ; l.announceLocked() {
		began, before := time.Now(), l.count
		if err := l.awaitQuietLocked(ctx); err != nil {
			return false, err
		}
		// A repeat that crosses the answer starts another drain, so they must become rare.
		timeout = max(timeout, 4*time.Since(began))
		doubted := l.staleAnswers > 0
		unused, err := l.drainOnceLocked(ctx, &timeout)
		doubted = doubted || l.pacing.AskTwice && !answered && !l.stopping
		refuted = refuted || answered && l.count-before > unused
		answered = answered || unused > 0
		switch {
		case err != nil, unused == 0 && l.unannounced == 0:
			return false, err
		case unused > 0 && !doubted:
			l.unannounced = 0
			return true, nil
		}
		l.unannounced += unused
	}
}

// awaitQuietLocked makes round trips until one brings no message, before a drain is
// requested. So few drains are overtaken by messages, and the end of an earlier one does
// nothing. It releases the connection's mutex meanwhile.
func (l *link) awaitQuietLocked(ctx context.Context) error {
	for moving := l.stepped() || l.staleAnswers > 0; moving && l.err == nil && l.creditLocked() > 0; {
		before := l.count
		if err := l.roundTripLocked(ctx); err != nil {
			return err
		}
		moving = l.count != before
	}
	return nil
}

// roundTripLocked waits until the broker has dealt with all that was sent before. It
// releases the connection's mutex meanwhile.
func (l *link) roundTripLocked(ctx context.Context) error {
	l.s.c.mu.Unlock()
	defer l.s.c.mu.Lock()
	return l.pacing.RoundTrip(ctx)
}

// drainOnceLocked requests a drain until the credit is gone, and doubles timeout with each
// repeat. It releases the connection's mutex while it waits.
func (l *link) drainOnceLocked(ctx context.Context, timeout *time.Duration) (unused uint32, err error) {
	requests := 0
	l.draining = true
	for l.err == nil && !l.idleLocked() {
		if l.creditLocked() > 0 {
			requests++
			if requests > 1 {
				l.writeCreditLocked(0, false) // Classic forgets what it thinks it has granted
				*timeout *= 2
			}
			l.writeFlowLocked(true)
		}
		attempt, cancel := context.WithTimeout(ctx, *timeout)
		_ = l.waitLocked(attempt, l.idleLocked)
		cancel()
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
	}
	unused, l.unused, l.draining = l.unused, 0, false
	if unused > 0 {
		requests-- // that one was answered
		l.staleAnswers = max(l.staleAnswers-1, 0)
	}
	if requests > 0 {
		l.expectLateEndLocked()
	}
	return unused, l.err
}

// expectLateEndLocked prepares for the end of an earlier drain, which may yet come.
func (l *link) expectLateEndLocked() {
	l.staleAnswers = staleDrainAnswers
	if l.stepped() {
		l.startReannouncingLocked()
	}
}

func (l *link) idleLocked() bool { return l.creditLocked() == 0 && l.flushedLocked() }

func (l *link) startReannouncingLocked() {
	if !l.reannouncing && l.err == nil {
		l.reannouncing = true
		l.s.c.tasks.Go(l.reannounceCredit)
	}
}

// reannounceCredit repeats the flow frame. A stepped link does so until it ends: on Classic the
// late end of an overtaken drain uses up one credit and sends nothing. Any other does so after
// each interval with no message and no new credit, until there have been quietRepeats in a row.
func (l *link) reannounceCredit() {
	c := l.s.c
	ticker := time.NewTicker(reannounceInterval)
	defer ticker.Stop()
	c.mu.Lock()
	defer c.mu.Unlock()
	for quiet := 0; l.err == nil && (l.stepped() || quiet < quietRepeats); {
		count, limit := l.count, l.limit
		c.mu.Unlock()
		select {
		case <-ticker.C:
		case <-l.done:
		}
		c.mu.Lock()
		quiet++
		if l.count != count || l.limit != limit {
			quiet = 0
		}
		if (l.stepped() || quiet > 0) && l.err == nil && !l.draining && l.creditLocked() > 0 {
			l.writeFlowLocked(false)
		}
	}
	l.reannouncing = false
}

// Trim drops the credit that the broker has not been told of, and refunds none until the next grant.
func (l *Receiver) Trim() {
	l.s.c.mu.Lock()
	defer l.s.c.mu.Unlock()
	l.stopping, l.unannounced = true, 0
}

// Revoke takes the credit back from Artemis without asking it to use it up. It returns
// when the handler has had the messages that were on their way.
//
// A message that crosses the flow frame leaves the broker with negative credit. It then
// takes no more from its queue, but still sends those that it has taken for the link. So
// the count is corrected only when they have all come, and none is left to overtake another.
func (l *Receiver) Revoke(ctx context.Context) error {
	l.s.c.mu.Lock()
	defer l.s.c.mu.Unlock()
	l.stopping, l.unannounced, l.limit = true, 0, l.count
	l.writeFlowLocked(false)
	for moving := true; moving; {
		before := l.count
		if err := l.roundTripLocked(ctx); err != nil {
			return err
		}
		if l.partial && l.count == l.limit { // With no credit, the broker stops in the middle of a large message.
			l.limit++
			l.writeFlowLocked(false)
		}
		if err := l.waitLocked(ctx, l.flushedLocked); err != nil {
			return err
		}
		moving = l.count != before
	}
	l.limit = l.count
	l.writeFlowLocked(false)
	return nil
}

// Stop ends the credit, and returns when the handler has had the messages that
// were on their way. A link with no step is drained, as Artemis would otherwise keep
// for it the messages that it was about to send.
func (l *Receiver) Stop(ctx context.Context) error {
	l.s.c.mu.Lock()
	defer l.s.c.mu.Unlock()
	l.stopping, l.unannounced = true, 0
	if !l.stepped() {
		timeout := firstRepeat
		_, err := l.drainOnceLocked(ctx, &timeout)
		return err
	}
	if err := l.zeroCreditLocked(ctx); err != nil {
		return err
	}
	return l.waitLocked(ctx, l.idleLocked)
}

// zeroCreditLocked leaves the broker with no credit. A message that crosses a flow frame can leave
// it with negative credit, which it reads as unsigned: the frame is then repeated with the new
// count. It releases the connection's mutex meanwhile.
func (l *link) zeroCreditLocked(ctx context.Context) error {
	for l.count != l.limit && l.err == nil {
		l.limit, l.draining, l.unused = l.count, false, 0
		l.writeFlowLocked(false)
		if err := l.roundTripLocked(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Release gives messages back once the credit has ended, and returns when the broker has them.
// Classic would send them straight back if a repeated drain had left it with negative credit.
func (l *Receiver) Release(ctx context.Context, ids []uint32) error {
	l.s.c.mu.Lock()
	err := l.zeroCreditLocked(ctx)
	l.s.c.mu.Unlock()
	if err == nil {
		err = l.Settle(ids, Released)
	}
	if err != nil {
		return err
	}
	return l.pacing.RoundTrip(ctx)
}
