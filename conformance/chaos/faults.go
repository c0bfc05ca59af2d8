package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/polyjms/polyjms/internal/ctxtime"
)

// glance is the pause between two looks at the state of the run.
const glance = 20 * time.Millisecond

// A faultKind is a way to disturb one worker's call.
type faultKind uint8

const (
	plainCut    faultKind = iota // races with the call; what was written arrives
	requestLost                  // the call never reaches the broker
	requestTorn                  // only its first bytes do
	answerLost                   // it does, and the answer never comes back
	shortStall
	longStall
)

// A fault is a kind with its measures.
type fault struct {
	kind   faultKind
	share  float64 // from 0 to 1: how far into the call it comes, or how long it lasts
	outage float64 // in heartbeats: how long connecting fails after a cut
	pause  float64 // in heartbeats: how long the worker is left alone before it
}

// A faultSchedule yields every kind of fault before it repeats its round.
type faultSchedule struct {
	random *rand.Rand
	left   []faultKind
	rounds int // begun
}

func newFaultSchedule(seed uint64) faultSchedule {
	return faultSchedule{random: rand.New(rand.NewPCG(seed, 0))}
}

func (d *faultSchedule) nextFault() fault {
	if len(d.left) == 0 {
		d.left = []faultKind{plainCut, plainCut, requestLost, requestTorn, requestTorn, answerLost, answerLost, shortStall, longStall}
		d.random.Shuffle(len(d.left), func(i, j int) { d.left[i], d.left[j] = d.left[j], d.left[i] })
		d.rounds++
	}
	f := fault{kind: d.left[0], share: d.random.Float64(), outage: max(d.random.Float64()-0.6, 0), pause: 3 * d.random.Float64()}
	d.left = d.left[1:]
	return f
}

// An outage crashes the broker or takes nodes down, and returns once every worker works again.
type outage func(context.Context) error

func (r *chaosRun) planOutages() (outages []outage) {
	for range r.Crashes {
		outages = append(outages, r.crash)
	}
	if r.Cluster.RollingRestart {
		outages = append(outages, r.rollingRestart)
	}
	for _, number := range r.Cluster.Kill {
		outages = append(outages, func(ctx context.Context) error { return r.restartNode(ctx, Kill, number) })
	}
	if r.Cluster.KeepDown != 0 {
		outages = append(outages, func(ctx context.Context) error { return r.keepDown(ctx, r.Cluster.KeepDown) })
	}
	return outages
}

// disturb brings faults about until the run has had all that it asks for, and
// every worker has got over the last. Cuts and stalls rest during an outage, so
// that it finds all workers busy, and the ledger can tell what it caused.
func (r *chaosRun) disturb(ctx context.Context) error {
	began, parts := time.Now(), len(r.outages)+1
	for i, bringAbout := range r.outages {
		due := float64(i+1) / float64(parts)
		if err := r.harassAll(ctx, func() bool { return r.completion(began) >= due }); err != nil {
			return err
		}
		if err := bringAbout(ctx); err != nil {
			return err
		}
		r.locked(func() { r.past++ })
	}
	// Slow outages can use up the minimums. A node that stays down still gets its part of
	// the messages, and every kind of cut and stall.
	var messages, rounds int
	if r.down != nil {
		r.locked(func() { messages, rounds = r.ledger.Confirmed()+r.Messages/parts, r.schedule.rounds+2 })
	}
	return r.harassAll(ctx, func() (enough bool) {
		r.locked(func() { enough = r.ledger.Confirmed() >= messages && r.schedule.rounds >= rounds })
		return enough && r.completion(began) >= 1 && r.hadDelays()
	})
}

func (r *chaosRun) harassAll(ctx context.Context, enough func() bool) error {
	return r.eachWorker(ctx, func(w *worker) error { return w.harass(ctx, enough) })
}

// eachWorker calls f for all workers at once. An error ends the run.
func (r *chaosRun) eachWorker(ctx context.Context, f func(*worker) error) error {
	var all sync.WaitGroup
	for _, w := range r.workers {
		all.Go(func() {
			if err := f(w); err != nil {
				r.abort(err)
			}
		})
	}
	all.Wait()
	return context.Cause(ctx)
}

// completion is how much of its furthest minimum the run has reached, up to 1.
func (r *chaosRun) completion(began time.Time) (least float64) {
	part := func(have, want float64) float64 {
		if have >= want {
			return 1
		}
		return have / want
	}
	r.locked(func() {
		least = min(
			part(time.Since(began).Seconds(), r.Duration.Seconds()),
			part(float64(r.ledger.Confirmed()), float64(r.Messages)),
			part(float64(r.faults.Cuts), float64(r.Cuts)),
			part(float64(r.schedule.rounds), 2),
		)
	})
	return least
}

func (r *chaosRun) crash(ctx context.Context) error {
	var end func()
	err := r.env.Crash(ctx, func(ctx context.Context) error {
		if err := r.flowing(ctx); err != nil {
			return err
		}
		r.locked(func() { end = r.ledger.Crash() })
		return r.restart(ctx)
	})
	if err != nil {
		return fmt.Errorf("crash %d: %w", r.past+1, err)
	}
	r.locked(func() { r.faults.Crashes++ })
	defer r.locked(end)
	return r.flowing(ctx)
}

// flowing waits until a further call of each worker has succeeded.
func (r *chaosRun) flowing(ctx context.Context) error {
	return r.eachWorker(ctx, func(w *worker) error { return w.succeeding(ctx) })
}

// flowsWithin is like flowing, except that the run goes on if the wait is in vain.
func (r *chaosRun) flowsWithin(ctx context.Context, wait time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var all errgroup.Group
	for _, w := range r.workers {
		all.Go(func() error { return w.succeeding(ctx) })
	}
	return all.Wait() == nil
}

// succeeding waits until a further call has succeeded: of w, or of either pool if w is one.
func (w *worker) succeeding(ctx context.Context) error {
	successes := func() (n int) {
		w.run.locked(func() {
			for _, other := range w.run.workers {
				if other == w || other.pool && w.pool {
					n += other.successes
				}
			}
		})
		return n
	}
	before, deadline := successes(), time.Now().Add(w.run.env.Timeout)
	for successes() == before {
		switch {
		case !ctxtime.Sleep(ctx, glance):
			return context.Cause(ctx)
		case time.Now().After(deadline):
			return w.hung("had no call succeed")
		}
	}
	return nil
}

// harass disturbs the worker again and again, each time once it works again.
func (w *worker) harass(ctx context.Context, enough func() bool) error {
	for {
		if err := w.succeeding(ctx); err != nil || enough() {
			return err
		}
		var f fault
		w.run.locked(func() { f = w.run.schedule.nextFault() })
		ctxtime.Sleep(ctx, w.run.heartbeats(f.pause))
		if err := w.suffer(ctx, f); err != nil {
			return err
		}
	}
}

func (r *chaosRun) heartbeats(n float64) time.Duration {
	return time.Duration(n * float64(r.Heartbeat))
}

// suffer lays f in wait for the worker's next call, and sees it through.
func (w *worker) suffer(ctx context.Context, f fault) error {
	r, sprung := w.run, make(chan struct{})
	w.armedFault <- func() {
		defer close(sprung)
		switch f.kind {
		case requestTorn:
			w.wire.BreakAfter(1 << int(14*f.share)) // calls have from tens of bytes to tens of thousands
		case answerLost:
			w.wire.HoldAnswers()
		case requestLost, shortStall, longStall:
			w.wire.Stall()
		}
	}
	if w.pool { // One that stands by makes no call.
		defer time.AfterFunc(r.heartbeats(standBy), w.startArmedFault).Stop()
	}
	select {
	case <-sprung:
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(r.env.Timeout):
		return w.hung("made no call")
	}
	defer w.wire.Repair()

	switch f.kind {
	case shortStall:
		ctxtime.Sleep(ctx, r.heartbeats(0.1+0.7*f.share))
		r.locked(func() { r.faults.ShortStalls++ })
		return nil
	case longStall:
		ctxtime.Sleep(ctx, r.heartbeats(4))
		r.locked(func() { r.faults.LongStalls++ })
		return nil
	case plainCut:
		ctxtime.Sleep(ctx, time.Duration(f.share*f.share*float64(10*time.Millisecond)))
	default:
		ctxtime.Sleep(ctx, r.heartbeats(0.1))
	}
	w.wire.SetDown(f.outage > 0)
	w.wire.Cut()
	r.locked(func() { r.faults.Cuts++ })
	ctxtime.Sleep(ctx, r.heartbeats(f.outage))
	return nil
}
