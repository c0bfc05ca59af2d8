package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/polyjms/polyjms/conformance"
	"github.com/polyjms/polyjms/conformance/random"
	"github.com/polyjms/polyjms/jms/driver"
)

// A randomResult is a line of --json.
type randomResult struct {
	backendVerdict
	*random.Report
}

// runRandom checks each backend with random programs.
func (f *conformFlags) runRandom(cmd *cobra.Command, _ []string, backends []conformance.Backend) error {
	if f.programs < 1 {
		return usagef("--random must be above zero")
	}
	ctx, stderr, o := cmd.Context(), cmd.ErrOrStderr(), random.Options{Programs: f.programs, Seed: f.seed}
	return f.judgeEach(cmd, backends, func(b conformance.Backend) backendResult {
		r := randomResult{backendVerdict: backendVerdict{Backend: driver.Redact(b.URL), Verdict: conformance.Fail}}
		fmt.Fprintf(stderr, "running %d programs on %s, from seed %d\n", o.Programs, escape(r.Backend), o.Seed)
		o.Progress = randomProgress(stderr, o.Programs)
		var err error
		if r.Report, err = random.Run(ctx, b, o); err != nil {
			r.Detail = "cannot use the backend: " + err.Error()
		} else {
			r.judge(o.Programs)
			printLeftovers(stderr, r.Leftovers)
		}
		return &r
	})
}

// randomProgress writes a line for each divergence, and each tenth of the programs.
func randomProgress(w io.Writer, total int) func(random.Progress) {
	start, diverged := time.Now(), 0
	return func(p random.Progress) {
		done, d := p.Programs, p.Divergence
		if d != nil {
			diverged++
			fmt.Fprintf(w, "  %s\n", escape(d.Heading()))
		}
		if done%max(total/10, 10) == 0 || done == total {
			fmt.Fprintf(w, "  %d/%d in %v, %d diverged\n", done, total, time.Since(start).Round(100*time.Millisecond), diverged)
		}
		if done == total && diverged > 0 {
			fmt.Fprintln(w, "  shrinking")
		}
	}
}

func (r *randomResult) judge(asked int) {
	r.Detail = fmt.Sprintf("%d of %d programs diverged (from seed %d; %d calls, %d deliveries)", len(r.Divergences), r.Programs, r.Seed, r.Calls, r.Deliveries)
	switch {
	case len(r.Divergences) > 0:
	case r.Programs < asked:
		r.Verdict = conformance.NotRun
	default:
		r.Verdict = conformance.Pass
	}
}

// lines gives the shrunk programs in full, and a line for each other one.
func (r *randomResult) lines() (lines []string) {
	if r.Report != nil {
		for _, d := range r.Divergences {
			if !d.Shrunk {
				lines = append(lines, d.Heading())
				continue
			}
			lines = append(lines, strings.Split(d.String(), "\n")...)
			if !d.Minimal {
				lines = append(lines, "  shrinking was cut short")
			}
			lines = append(lines, fmt.Sprintf("  repeat: jmsctl conform %s --random 1 --seed %d", shellWord(r.Backend), d.Seed), "")
		}
	}
	return lines
}
