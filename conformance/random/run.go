// Package random checks a backend with generated programs. Each is a sequence
// of sends, receives, acknowledgements, transactions, subscriptions and closes
// over several sessions and connections, made through package jms.
//
// Every result is judged by a model of the catalogue of behaviours, which allows
// only the differences that the backend declares. The first few programs that diverge
// are shrunk. "jmsctl conform --random" is built on [Run].
//
// Programs use names with a prefix that is unique to the run, and remove what
// they made, also after a divergence or an interrupt.
package random

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/polyjms/polyjms/conformance"
	"github.com/polyjms/polyjms/conformance/random/internal/program"
)

// Options shape one [Run].
type Options struct {
	// Programs is how many to run, at least one.
	Programs int

	// Seed is that of the first program; the next has Seed+1, and so on. A seed
	// gives the same program on every backend, within one release.
	Seed uint64

	// Progress, if set, is called after each program, one call at a time.
	Progress func(Progress)
}

// The effort spent on shrinking in one run.
const (
	maxShrunk  = 4
	shrinkTime = 2 * time.Minute
)

// Run checks a backend. Its Parallel is how many programs run at once, and its
// Timeout is the time that one call may take. NoCreate, NewLink, Restart and Refuse are not used.
//
// The error is for bad options or a backend that cannot be used; divergences are
// in the report. If ctx ends once programs have started, Run cleans up and returns a partial
// report with a nil error. Compare [Report.Programs] with [Options.Programs].
func Run(ctx context.Context, b conformance.Backend, o Options) (*Report, error) {
	if o.Programs < 1 {
		return nil, errors.New("the number of programs must be above zero")
	}
	t, err := newTarget(ctx, b)
	if err != nil {
		return nil, err
	}
	report := &Report{Product: t.info.Product, Version: t.info.Version, Seed: o.Seed}
	var (
		group    errgroup.Group
		mu       sync.Mutex // guards report and failures, and keeps the calls of o.Progress apart
		failures []failedProgram
	)
	group.SetLimit(t.Parallel)
	for i := 0; i < o.Programs && ctx.Err() == nil; i++ {
		group.Go(func() error {
			seed := o.Seed + uint64(i)
			tr := t.try(ctx, generate(seed))
			if ctx.Err() != nil {
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			report.count(tr)
			var d *Divergence
			if tr.violation != nil {
				failures, d = append(failures, failedProgram{seed, tr}), new(describe(seed, tr))
			}
			if o.Progress != nil {
				o.Progress(Progress{Programs: report.Programs, Divergence: d})
			}
			return nil
		})
	}
	_ = group.Wait() // divergences are not errors
	report.Divergences = t.explain(ctx, failures)
	for _, s := range t.idle {
		group.Go(func() error {
			t.removeDestinations(ctx, s)
			return nil
		})
	}
	_ = group.Wait()
	report.Leftovers = append([]conformance.Leftover{}, t.leftovers...)
	slices.SortFunc(report.Leftovers, func(a, b conformance.Leftover) int { return cmp.Compare(a.Name, b.Name) })
	return report, nil
}

type failedProgram struct {
	seed uint64
	*trial
}

func (r *Report) count(tr *trial) {
	r.Programs++
	r.Calls += len(tr.steps)
	for _, s := range tr.steps {
		if s.Kind == program.Receive {
			r.Deliveries += len(s.Seen)
		}
	}
}

// explain describes the failures, having shrunk the shortest for each of a few cases.
func (t *backendRun) explain(ctx context.Context, failures []failedProgram) []Divergence {
	slices.SortFunc(failures, func(a, b failedProgram) int {
		return cmp.Or(cmp.Compare(len(a.program), len(b.program)), cmp.Compare(a.seed, b.seed))
	})
	ctx, cancel := context.WithTimeout(ctx, shrinkTime)
	defer cancel()
	var (
		shrinking sync.WaitGroup
		caseIDs   []string
		shrunk    = make([]Divergence, min(len(failures), maxShrunk))
		others    []Divergence
	)
	for _, f := range failures {
		if len(caseIDs) == maxShrunk || slices.Contains(caseIDs, f.violation.CaseID) {
			others = append(others, describe(f.seed, f.trial))
			continue
		}
		d := &shrunk[len(caseIDs)]
		caseIDs = append(caseIDs, f.violation.CaseID)
		shrinking.Go(func() {
			best, minimal := t.shrink(ctx, f.trial)
			*d = describe(f.seed, best)
			d.Shrunk, d.Minimal = true, minimal
		})
	}
	shrinking.Wait()
	return append(shrunk[:len(caseIDs)], others...)
}
