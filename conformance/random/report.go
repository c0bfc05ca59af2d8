package random

import (
	"fmt"
	"strings"

	"github.com/polyjms/polyjms/conformance"
)

// A Report is the outcome of a run on one backend, which passed if it has no
// divergence and all the programs finished. "jmsctl conform --random --json" prints
// its JSON form, with the backend and a verdict added.
type Report struct {
	// Product and Version are what the broker says of itself. Either may be empty.
	Product string `json:"product"`
	Version string `json:"version"`

	// Seed is that of the first program.
	Seed uint64 `json:"seed"`

	// Programs counts those that finished, Calls the calls that were judged, and
	// Deliveries the messages that were received.
	Programs   int `json:"programs"`
	Calls      int `json:"calls"`
	Deliveries int `json:"deliveries"`

	// Divergences has one entry for each program that diverged, the shrunk first.
	Divergences []Divergence `json:"divergences"`

	// Leftovers lists what the run could not remove, by name. They fail nothing.
	Leftovers []conformance.Leftover `json:"leftovers"`
}

// Progress is the state of a run, just after a program has finished.
type Progress struct {
	// Programs counts those that have finished.
	Programs int

	// Divergence is that of this program, not yet shrunk, or nil.
	Divergence *Divergence
}

// A Divergence is a program whose last call the model does not allow.
type Divergence struct {
	// Seed generates the program, as it was before shrinking.
	Seed uint64 `json:"seed"`

	// ID is that of the behaviour nearest to what went wrong, and Detail says,
	// for people, what came and what should have. After shrinking, both may differ
	// from those of the program that Seed generates.
	ID     string `json:"id"`
	Detail string `json:"detail"`

	// Shrunk is set if Calls is the smallest failing program that was found, and
	// Minimal if that search ended before its time did.
	Shrunk  bool `json:"shrunk"`
	Minimal bool `json:"minimal"`

	// Calls is the program, up to the call that diverged.
	Calls []Call `json:"calls"`

	// Events are what the program's connections reported.
	Events []string `json:"events,omitempty"`
}

// A Call is one line of a program.
type Call struct {
	// Text is the call, in a notation for people that may change.
	Text string `json:"call"`

	// Outcome is the messages or the error that it gave, if any.
	Outcome string `json:"outcome,omitempty"`

	// Drain marks the calls that end every program, by reading all that is left.
	Drain bool `json:"drain,omitempty"`
}

func describe(seed uint64, tr *trial) Divergence {
	d := Divergence{Seed: seed, ID: tr.violation.CaseID, Detail: tr.violation.Reason, Events: tr.events}
	for i, s := range tr.steps {
		d.Calls = append(d.Calls, Call{Text: s.String(), Outcome: s.Outcome(), Drain: i >= len(tr.program)})
	}
	return d
}

// Heading says in one line what went wrong.
func (d Divergence) Heading() string { return fmt.Sprintf("seed %d: %s: %s", d.Seed, d.ID, d.Detail) }

// String gives the heading, and the program with a call on each line.
func (d Divergence) String() string {
	lines := []string{d.Heading()}
	for i, c := range d.Calls {
		if c.Drain && (i == 0 || !d.Calls[i-1].Drain) {
			lines = append(lines, "    // the final drain")
		}
		line := "    " + c.Text
		if c.Outcome != "" {
			line = fmt.Sprintf("%-32s -> %s", line, c.Outcome)
		}
		lines = append(lines, line)
	}
	for _, e := range d.Events {
		lines = append(lines, "    // event: "+e)
	}
	return strings.Join(lines, "\n")
}
