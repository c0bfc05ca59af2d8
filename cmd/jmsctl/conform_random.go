package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/polyjms/polyjms/conformance"
	"github.com/polyjms/polyjms/conformance/random"
	"github.com/polyjms/polyjms/jms/driver"
)

// addRandomFlags gives the conform command its mode of random programs.
func addRandomFlags(cmd *cobra.Command, f *conformFlags) {
	var o random.Options
	flags := cmd.Flags()
	flags.IntVar(&o.Programs, "random", 0, "run `N` random programs against a model, in place of the catalogue (see docs/random.md)")
	flags.Uint64Var(&o.Seed, "seed", 0, "the seed `S` of the first random program (default: a new one)")
	otherwise := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, urls []string) error {
		switch {
		case !flags.Changed("random") && flags.Changed("seed"):
			return usagef("--seed needs --random or --chaos")
		case !flags.Changed("random"):
			return otherwise(cmd, urls)
		case o.Programs < 1:
			return usagef("--random must be above zero")
		case !flags.Changed("seed"):
			o.Seed = rand.Uint64N(1e9)
		}
		for _, name := range []string{"run", "junit", "html", "restart", "chaos"} {
			if flags.Changed(name) {
				return usagef("--%s does not go with --random", name)
			}
		}
		return f.conformRandom(cmd, urls, o)
	}
}

// A randomResult is a line of --json.
type randomResult struct {
	backendVerdict
	*random.Report
}

func (f *conformFlags) conformRandom(cmd *cobra.Command, urls []string, o random.Options) error {
	if len(urls) == 0 {
		urls = []string{"mem://"}
	}
	ctx, stderr := cmd.Context(), cmd.ErrOrStderr()
	backends, err := f.backends(urls, stderr)
	if err != nil {
		return err
	}
	return f.judgeEach(cmd, backends, func(b conformance.Backend) backendResult {
		r := randomResult{backendVerdict: backendVerdict{Backend: driver.Redact(b.URL), Verdict: conformance.Fail}}
		fmt.Fprintf(stderr, "running %d programs on %s, from seed %d\n", o.Programs, escape(r.Backend), o.Seed)
		o.Progress = randomProgress(stderr, o.Programs)
		var err error
		if r.Report, err = random.Run(ctx, b, o); err != nil {
			r.Detail = "cannot use the backend: " + err.Error()
		} else {
			r.judge(o.Programs)
			if n := len(r.Leftovers); n > 0 {
				fmt.Fprintf(stderr, "  %d not removed (--json lists them), such as %s\n", n, escape(r.Leftovers[0]))
			}
		}
		return &r
	})
}

// randomProgress writes a line for each divergence, and each tenth of the programs.
func randomProgress(w io.Writer, total int) func(int, *random.Divergence) {
	start, diverged := time.Now(), 0
	return func(done int, d *random.Divergence) {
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
		backend := r.Backend
		if !plainWord.MatchString(backend) {
			backend = "'" + strings.ReplaceAll(backend, "'", `'\''`) + "'"
		}
		for _, d := range r.Divergences {
			if !d.Shrunk {
				lines = append(lines, d.Heading())
				continue
			}
			lines = append(lines, strings.Split(d.String(), "\n")...)
			if !d.Minimal {
				lines = append(lines, "  shrinking was cut short")
			}
			lines = append(lines, fmt.Sprintf("  repeat: jmsctl conform %s --random 1 --seed %d", backend, d.Seed), "")
		}
	}
	return lines
}
