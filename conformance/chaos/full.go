package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/polyjms/polyjms/internal/ctxtime"
)

// fillTarget has the left output, which every move sends to, refuse sends until the
// server has tried as many commits as would dead-letter a message if they counted.
func (r *chaosRun) fillTarget(ctx context.Context) error {
	if r.refuse == nil {
		r.remark("no full target, as the run was given no way to make a queue refuse sends")
		return nil
	}
	if err := r.flowing(ctx); err != nil {
		return err
	}
	var end func()
	r.locked(func() { end, r.filling = r.ledger.Full(), true })
	defer r.locked(end)
	server := r.workers[slices.IndexFunc(r.workers, func(w *worker) bool { return w.name == serverName })]
	before, blocksBefore := r.refusals(), server.tally().blocks

	var accept func(context.Context) error
	err := r.inTime(ctx, func(ctx context.Context) (err error) {
		accept, err = r.refuse(ctx, r.outputs[left].Name())
		return err
	})
	if err != nil {
		return err
	}
	err = server.awaitRefusals(ctx, blocksBefore)
	if err := errors.Join(err, r.inTime(context.WithoutCancel(ctx), accept)); err != nil {
		return err
	}
	refusals := r.refusals() - before
	r.locked(func() { r.faults.Refusals, r.filling = refusals, false })
	return r.flowing(ctx)
}

// refusals counts the moves that have failed, or that the broker has blocked.
func (r *chaosRun) refusals() (n int) {
	r.locked(func() {
		for _, w := range r.workers {
			n += w.failedMoves + w.blocks
		}
	})
	return n
}

// overshoot is how many commits may still succeed once the queue is full: one can be
// under way, and a quorum queue of RabbitMQ tells its senders only after it has taken more.
const overshoot = 10

// workerCounts is what a worker has met so far.
type workerCounts struct{ successes, failures, blocks int }

func (w *worker) tally() (t workerCounts) {
	w.run.locked(func() { t = workerCounts{w.successes, w.failedMoves, w.blocks} })
	return t
}

// awaitRefusals waits for the worker's commits to fail, or for the broker to block
// them, as Artemis does after the first. If they succeed the run fails but goes on,
// so that the account shows whether their sends were lost.
func (w *worker) awaitRefusals(ctx context.Context, blocksBefore int) error {
	r, before := w.run, w.tally()
	for deadline := time.Now().Add(r.env.Timeout); ctxtime.Sleep(ctx, glance); {
		switch now := w.tally(); {
		case now.failures-before.failures >= maxDeliveries || now.blocks > blocksBefore:
			return nil
		case now.successes-before.successes > overshoot:
			r.problem(fmt.Errorf("the refusal was not met: commits succeeded while %v was to refuse their sends", r.outputs[left]))
			return nil
		case time.Now().After(deadline):
			return w.hung(fmt.Sprintf("did not have %d commits refused", maxDeliveries))
		}
	}
	return context.Cause(ctx)
}
