package conformance

import "time"

// A Verdict is how a backend did on one behaviour. Its text appears in reports,
// and does not change.
type Verdict string

// The verdicts.
const (
	// Pass means that the behaviour's case found no bug.
	Pass Verdict = "pass"
	// Differs means that the driver declares a difference, and that the
	// behaviour's weaker guarantee holds.
	Differs Verdict = "differs"
	// Unsupported means that the driver declares the behaviour unsupported, and
	// did refuse it with jms.ErrNotSupported.
	Unsupported Verdict = "unsupported"
	// NotRun means that the run was interrupted, or that the case needs [Backend.Restart],
	// [Backend.Refuse] or [Backend.NoCreate], which was not given.
	NotRun Verdict = "not-run"
	// Fail is everything else.
	Fail Verdict = "fail"
)

// A Result is the verdict on one behaviour.
type Result struct {
	// ID and Area are those of the [Behaviour].
	ID, Area string

	Verdict Verdict

	// Detail gives the reason for every verdict but Pass. A pass has one if a
	// part of the behaviour did not apply, such as a delay where there is none.
	// It is for people to read, and may quote the broker.
	Detail string

	// Elapsed is how long the case took, with its cleaning up.
	Elapsed time.Duration
}

// A Report is the outcome of a run on one backend.
type Report struct {
	// Backend is the URL without its password, or "connector".
	Backend string

	// Product and Version are what the broker says of itself. Either may be empty.
	Product, Version string

	// Started is when the run began.
	Started time.Time

	// Results are in the order of the catalogue, followed by a failure for each
	// declared difference whose id is not in it.
	Results []Result

	// Leftovers lists what the run could not remove, by name. They fail nothing.
	Leftovers []Leftover
}

// Count gives the number of results with this verdict.
func (r *Report) Count(v Verdict) (n int) {
	for _, result := range r.Results {
		if result.Verdict == v {
			n++
		}
	}
	return n
}

// A Leftover is a destination or a subscription that a run could not remove.
// A run that failed early may never have created it.
type Leftover struct {
	// Name is "queue:NAME", "topic:NAME", or begins with "subscription NAME".
	Name string `json:"name"`

	// Reason is the error of the removal.
	Reason string `json:"reason"`
}
