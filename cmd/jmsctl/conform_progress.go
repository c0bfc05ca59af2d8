package main

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/polyjms/polyjms/conformance"
)

// conformProgress shows how far the run on one backend has come: on a terminal
// in one line that is rewritten, and elsewhere in a line for every few results.
type conformProgress struct {
	w           io.Writer
	terminal    bool
	backend     string
	start       time.Time
	done, total int
	lastFailure string
}

func newConformProgress(w io.Writer, backend string, total int) *conformProgress {
	file, ok := w.(*os.File)
	p := &conformProgress{w: w, terminal: ok && term.IsTerminal(int(file.Fd())), backend: escape(backend), start: time.Now(), total: total}
	p.line("checking %s", p.backend)
	return p
}

const eraseLine = "\r\x1b[K"

func (p *conformProgress) line(format string, args ...any) {
	if p.terminal {
		fmt.Fprint(p.w, eraseLine)
	}
	fmt.Fprintf(p.w, format+"\n", args...)
}

func (p *conformProgress) add(r conformance.Result) {
	const every = 25
	p.done++
	p.total = max(p.total, p.done)
	// An unreachable backend fails every behaviour with the same words.
	if r.Verdict == conformance.Fail && r.Detail != p.lastFailure {
		p.lastFailure = r.Detail
		p.line("  fail: %s", escape(r.ID))
	}
	switch {
	case p.terminal:
		fmt.Fprintf(p.w, "%s  %d/%d %s", eraseLine, p.done, p.total, escape(r.ID))
	case p.done%every == 0:
		p.line("  %d/%d", p.done, p.total)
	}
}

func (p *conformProgress) finish(r *conformance.Report) {
	p.line("  %d/%d in %v, %d failed", p.done, p.total, time.Since(p.start).Round(100*time.Millisecond), r.Count(conformance.Fail))
	printLeftovers(p.w, r.Leftovers)
}

// printLeftovers gives each reason once, with the names that share it.
func printLeftovers(w io.Writer, leftovers []conformance.Leftover) {
	names := map[string][]string{}
	for _, left := range leftovers {
		names[left.Reason] = append(names[left.Reason], left.Name)
	}
	for _, reason := range slices.Sorted(maps.Keys(names)) {
		fmt.Fprintf(w, "  could not remove %d: %s\n    %s\n", len(names[reason]), escape(reason), escape(strings.Join(names[reason], ", ")))
	}
}
