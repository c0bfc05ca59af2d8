package managed

import (
	"context"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/polyjms/polyjms/drivers/kafka/internal/backlog"
	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/journal"
	"github.com/polyjms/polyjms/jms/driver"
)

const (
	// MaxClaim is the most messages claimed at once.
	MaxClaim = 4000

	// waitQueueGrace is how long messages are left to the owners ahead in the wait queue. An
	// owner that has stalled writes nothing, so nothing but time ends its turn.
	waitQueueGrace = 100 * time.Millisecond

	// An owner for which the free messages are too few waits a step longer for each that is missing. Otherwise
	// all would overtake at once, and read each other's claims.
	waitQueueStep, maxWaitQueueGrace = 25 * time.Millisecond, 500 * time.Millisecond

	// largeBurst is the bytes from which fetching a record batch once matters more than sharing its messages out.
	largeBurst = 64 << 10

	// burstGrowth is how many times its recent deliveries a view may claim of such a burst. With less,
	// the shares of a steady stream stay below whole record batches.
	burstGrowth = 4

	// openTxnWait is how long a new consumer waits for transactions that were open, or had
	// no markers yet, before it chooses among the messages that it knows. A fetch cannot
	// tell a transaction that is about to end from one that stays open.
	openTxnWait = 500 * time.Millisecond

	// throttleJitter spreads out the connections that share a quota. The broker's throttle times
	// end together, so each would spend the next allowance on the same records. One that comes
	// later skips what is settled by then. A longer wait would also hold up redeliveries.
	throttleJitter = 3 * time.Second

	// maxSleep keeps delivery times close to a wall clock that is being set. Kafka cannot
	// hold a record back, so delays need a local timer.
	maxSleep = time.Minute
)

type viewKey struct {
	group    string
	selector string
	noLocal  bool
}

// A view is the messages of one group that pass one selector.
type view struct {
	log      *Log
	key      viewKey
	match    func(*driver.Message) bool
	claimLog claimLog
	group    *claims.Group
	private  bool // the group ends with the view
	waiter   claims.Waiter
	claimant claims.Claimant
	woken    chan struct{}
	fetcher  *client.Fetcher // for the view's goroutine alone

	// Guarded by the log's lock.
	users       int         // consumers and browsers
	consumers   []*Consumer // the next to be served is first
	index       backlog.Index
	next        int64 // the first offset not indexed
	gapStart    int64 // from here up to next, the group has nothing pending
	compactedAt int64 // the floor of the group when the index was last tidied
	size        int   // the mean of the latest deliveries, in bytes
	begun       int   // claims
	finished    int   // claims, with all that they won delivered or released
	waiting     bool  // the view has asked to be in the wait queue
	deferring   time.Time
	ahead       int   // owners in the wait queue, when it last looked
	awaited     int64 // the end of the data when a consumer last began
	began       time.Time
	resuming    bool // a consumer that was stopped has credit again, so awaited is out of date

	sharing    sharing
	batchBytes int // of the last record batch that it fetched alone; zero for none
	delivered  recentCount

	holds      map[claims.Key]*keyHold
	returned   map[claims.Key]bool             // groups of which a message has gone back, which the claims in progress must not overtake
	lastReturn *journal.Pending[claims.Result] // of a consumer's messages with keys
}

// startViewLocked registers a view and starts its goroutine.
func (l *Log) startViewLocked(v *view) {
	v.log = l
	v.next = v.group.Floor()
	v.gapStart = v.next
	v.waiter.Owner = v.claimLog.Owner()
	l.lastView++
	v.claimant = claims.Claimant{Owner: v.waiter.Owner, View: l.lastView}
	v.holds, v.returned = map[claims.Key]*keyHold{}, map[claims.Key]bool{}
	if v.key.selector != "" {
		h := fnv.New32a()
		h.Write([]byte(v.key.selector))
		v.waiter.WaitQueue = strconv.FormatUint(uint64(h.Sum32()), 16)
	}
	v.woken = make(chan struct{}, 1)
	v.fetcher = l.newFetcher()
	v.sharing = newSharing(v)
	l.wakeTail()
	l.views[v.key] = v
	l.running++
	l.wg.Go(func() {
		if err := v.run(l.ctx); err != nil {
			l.Fail(err)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.running--
		l.mu.BroadcastLocked()
	})
}

// readUpToLocked makes the view read up to dataEnd before it chooses again, so that a
// backlog comes by priority.
func (v *view) readUpToLocked(dataEnd int64) {
	if dataEnd > v.awaited {
		v.awaited, v.began = dataEnd, time.Now()
	}
}

func (v *view) resume(ctx context.Context) error {
	end, err := v.log.dataEnd(ctx)
	if err != nil {
		return err
	}
	v.log.mu.Lock()
	defer v.log.mu.Unlock()
	v.readUpToLocked(end.Offset)
	return nil
}

func (v *view) wake() {
	select {
	case v.woken <- struct{}{}:
	default:
	}
}

// run serves the view until it has no users. It is never cancelled for less than
// the end of the log, so every claim that it wins is delivered or released.
func (v *view) run(ctx context.Context) error {
	l := v.log
	timer := time.NewTimer(maxSleep)
	defer timer.Stop()
	for {
		l.mu.Lock()
		if err := l.Err(); err != nil || v.users == 0 {
			v.leaveWaitQueueLocked()
			v.skipTrailingGapLocked()
			l.mu.Unlock()
			return err
		}
		if unsettled := v.group.Done.Gap(v.next); unsettled > v.next {
			v.next = unsettled
			l.mu.BroadcastLocked()
		}
		shareAgain := v.shareLocked()
		from, behind, follows, resuming := v.next, v.mustIndexLocked(), v.followsLocked(), v.resuming
		doubted := v.sharing.doubted
		v.resuming, v.sharing.doubted = false, false
		p := step{sleep: maxSleep}
		if !behind && !resuming && !doubted && !v.awaitsReturnLocked() {
			credit, draining := v.creditLocked()
			p = v.nextStepLocked(time.Now(), credit, draining)
		}
		var b *pendingCommand
		if p.command.Op != "" {
			b = v.submitLocked(p)
		}
		l.mu.Unlock()

		var err error
		switch {
		case resuming:
			err = v.resume(ctx)
		case doubted:
			err = v.awaitStable(ctx)
		case behind && !follows:
			err = v.indexFrom(ctx, from)
		case b != nil:
			for b != nil {
				b, err = v.complete(ctx, b)
			}
		default:
			timer.Reset(min(p.sleep, shareAgain))
			select {
			case <-v.woken:
			case <-timer.C:
			case <-ctx.Done():
			}
		}
		if err != nil {
			return err
		}
	}
}

// mustIndexLocked reports whether the view reads more of the backlog before it claims.
// It reads all of it, as the most urgent message may be the last. Under a fetch quota that could
// take hours, so it then reads on only for a browser, or for credit that it cannot meet.
func (v *view) mustIndexLocked() bool {
	switch {
	case v.next >= v.log.position:
		return false
	case !v.log.throttledLocked(), v.users > len(v.consumers):
		return true
	}
	now := time.Now().UnixMilli()
	v.index.PromoteDue(now)
	credit, _ := v.creditLocked()
	if credit == 0 {
		return false
	}
	pick := v.index.Free(v.group, now, 1, (&admission{view: v}).admit)
	return len(pick.Free)+len(pick.Expired) == 0
}

// indexFrom reads more of the backlog, and backs off if the broker withholds it.
func (v *view) indexFrom(ctx context.Context, from int64) error {
	next, err := v.log.read(ctx, v.fetcher, from, v)
	if err == nil && next == from && v.fetcher.Throttled() {
		select {
		case <-time.After(rand.N(throttleJitter)):
		case <-ctx.Done():
		}
	}
	return err
}

// A step is a view's next step: a command, or else sleep.
type step struct {
	command claims.Command
	pick    backlog.Pick // what the command claims
	sleep   time.Duration
}

// creditLocked gives that of all consumers, and whether some of it is being drained.
func (v *view) creditLocked() (credit int, draining bool) {
	for _, c := range v.consumers {
		usable := c.usableCreditLocked()
		credit += min(usable, MaxClaim)
		draining = draining || c.draining && usable > 0
	}
	return credit, draining
}

func (v *view) nextStepLocked(now time.Time, credit int, draining bool) step {
	if credit == 0 {
		v.leaveWaitQueueLocked()
		return step{sleep: maxSleep}
	}
	if v.next < v.awaited && v.followsLocked() {
		return step{sleep: maxSleep}
	}
	if left := openTxnWait - now.Sub(v.began); v.next < v.awaited && left > 0 {
		return step{sleep: left}
	}
	sleep := maxSleep
	if due := v.index.PromoteDue(now.UnixMilli()); due != 0 {
		sleep = time.Duration(min(due-now.UnixMilli(), maxSleep.Milliseconds())) * time.Millisecond
	}

	want := min(credit, MaxClaim)
	others, ahead, queued := v.group.WaitPosition(v.waiter)
	contested := v.contestedLocked()
	limit := want
	if contested {
		limit = 3*want + 16 // others' claims on their way will take the first ones
	}
	admission := admission{view: v, now: now, mayPause: !draining}
	pick := v.index.Free(v.group, now.UnixMilli(), max(limit, 64), admission.admit)
	if len(pick.Expired) > 0 {
		return step{command: v.skipLocked(pick.Expired...)}
	}
	if !admission.resumeAt.IsZero() {
		sleep = min(sleep, admission.resumeAt.Sub(now))
	}
	pick.Limit(limit)
	var own backlog.Pick // what nobody else can take
	for i, key := range pick.Keys {
		if v.holdsKeyLocked(key) {
			own.Free, own.Keys = append(own.Free, pick.Free[i]), append(own.Keys, key)
		}
	}
	open := len(pick.Free) - len(own.Free)

	claim := claims.Command{Op: claims.Claim, Group: v.key.group, Credit: credit, WaitQueue: v.waiter.WaitQueue, TopicID: v.claimLog.Machine().TopicID}
	if open == 0 || ahead == 0 || draining {
		v.deferring = time.Time{}
	} else if v.deferring.IsZero() || ahead < v.ahead && open <= ahead { // those ahead are taking what there is
		v.deferring = now
	}
	v.ahead = ahead
	grace := min(waitQueueGrace+time.Duration(max(0, ahead-open))*waitQueueStep, maxWaitQueueGrace)
	switch left := grace - now.Sub(v.deferring); {
	case len(pick.Free) == 0:
		v.endDrainsLocked()
	case !v.deferring.IsZero() && left > 0:
		sleep, pick, open = min(sleep, left), own, 0
	default:
		claim.Overtake, v.deferring = !v.deferring.IsZero(), time.Time{}
	}
	if len(pick.Free) > 0 {
		if claim.Want = want; draining {
			claim.Credit = 0
		} else if len(pick.Free) < limit {
			claim.Want = min(want, max(len(own.Free)+(open+others)/(others+1), v.burstShareLocked(pick, now)))
		}
		claim.Offsets = make([]int64, len(pick.Free))
		for i, s := range pick.Free {
			claim.Offsets[i] = s.Last()
		}
		if len(pick.Keys) > 0 {
			claim.Keys, claim.View = pick.Keys, v.claimant.View
		}
		v.waiting = v.waiting || claim.Credit > 0
		return step{command: claim, pick: pick}
	}
	if contested && !queued && !draining {
		v.waiting = true
		return step{command: claim}
	}
	return step{sleep: sleep}
}

// burstShareLocked gives how many messages the view may claim even if that is over an equal share, for which
// each waiting owner would fetch the whole record batch. That follows what it has lately delivered: credit alone
// does not show that they would soon be done. Message groups are always shared out, as they stay with whoever has them.
func (v *view) burstShareLocked(pick backlog.Pick, now time.Time) int {
	if !v.hasPeersLocked() || len(pick.Keys) > 0 || len(pick.Free)*v.log.recordBytes < largeBurst ||
		slices.ContainsFunc(v.consumers, func(c *Consumer) bool { return !c.adaptive }) {
		return 0
	}
	return burstGrowth * v.delivered.total(now)
}

// contestedLocked reports whether other owners claim the group's messages.
func (v *view) contestedLocked() bool {
	others, _, _ := v.group.WaitPosition(v.waiter)
	return others > 0 || v.group.Served != "" && v.group.Served != v.waiter.Owner
}

// endDrainsLocked ends the drains, as nothing is free.
func (v *view) endDrainsLocked() {
	for _, c := range v.consumers {
		if c.draining {
			c.credit = 0
			v.log.mu.BroadcastLocked()
		}
	}
}

func (v *view) leaveWaitQueueLocked() {
	if _, _, queued := v.group.WaitPosition(v.waiter); queued && v.waiting {
		v.claimLog.Submit(claims.Command{Op: claims.Unwait, Group: v.key.group, WaitQueue: v.waiter.WaitQueue})
	}
	v.waiting, v.deferring = false, time.Time{}
}

// skipTrailingGapLocked settles the offsets after the last message, which no acknowledgement
// would cover until another message came.
func (v *view) skipTrailingGapLocked() {
	if v.group.Done.Gap(v.gapStart) < v.next {
		v.claimLog.Submit(v.skipLocked(claims.Span{v.gapStart, v.next}))
	}
}
