package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/polyjms/polyjms/internal/bench"
	"github.com/polyjms/polyjms/internal/interop/bench/report"
)

// A tournament has the entrants take turns, so that what disturbs one disturbs all.
type tournament struct {
	options
	lines    *json.Encoder
	measured int
}

// onBackend goes on after a job that fails, and returns all failures.
func (t *tournament) onBackend(ctx context.Context, backend string, entrants []bench.Entrant) (err error) {
	for _, size := range t.sizes {
		for _, job := range bench.Jobs() {
			if !t.job.MatchString(string(job)) || job == bench.EndToEnd && backend != "mem" || ctx.Err() != nil {
				continue
			}
			field := slices.DeleteFunc(slices.Clone(entrants), func(e bench.Entrant) bool {
				return e.Jobs[job] == nil || size != mainSize && !t.allSizes && e.Name != report.Us && e.Name != report.Raw
			})
			results, failure := t.heat(ctx, backend, field, bench.Plan{Job: job, Size: size})
			if failure != nil {
				failure = fmt.Errorf("%s, %d bytes: %w", backend, size, failure)
				fmt.Fprintln(os.Stderr, failure)
				err = errors.Join(err, failure)
				continue
			}
			for _, row := range report.Rows(results) {
				fmt.Println(row)
			}
		}
	}
	return errors.Join(err, ctx.Err())
}

// heat runs one job's rounds, each begun by another entrant.
func (t *tournament) heat(ctx context.Context, backend string, field []bench.Entrant, plan bench.Plan) (results []bench.Result, err error) {
	counts := make([]int, len(field))
	for i, e := range field {
		if counts[i], err = bench.Calibrate(ctx, e, plan, t.round); err != nil {
			return nil, err
		}
	}
	for round := range t.rounds {
		for turn := range field {
			i := (round + turn) % len(field)
			plan.Count = counts[i]
			res, err := bench.Measure(ctx, field[i], plan)
			if err != nil {
				return nil, err
			}
			res.Backend = backend
			results = append(results, res)
			t.measured++
			if err := t.lines.Encode(res); err != nil {
				return nil, err
			}
		}
	}
	return results, nil
}
