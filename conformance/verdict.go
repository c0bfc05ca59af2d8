package conformance

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/polyjms/polyjms/conformance/internal/cases"
	"github.com/polyjms/polyjms/conformance/internal/rig"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

// A Verdict is how a backend did on one behaviour.
type Verdict string

// The verdicts.
const (
	// Pass means that the behaviour holds.
	Pass Verdict = "pass"
	// Differs means that the driver declares a difference, and that the
	// behaviour's weaker guarantee holds.
	Differs Verdict = "differs"
	// Unsupported means that the driver declares the behaviour unsupported, and
	// did refuse it with jms.ErrNotSupported.
	Unsupported Verdict = "unsupported"
	// NotRun means that the run lacked a restart hook, or was interrupted.
	NotRun Verdict = "not-run"
	// Fail is everything else.
	Fail Verdict = "fail"
)

// A Result is the verdict on one behaviour.
type Result struct {
	ID      string
	Area    string
	Verdict Verdict

	// Detail gives the reason for every verdict but Pass. A pass has one if a
	// part of the behaviour did not apply, such as a delay where there is none.
	Detail string

	Elapsed time.Duration
}

// A Report is the outcome of a run on one backend.
type Report struct {
	// Backend is the URL without its password.
	Backend string

	// Product and Version are what the broker says of itself.
	Product, Version string

	// Results are in the order of the catalogue, followed by a failure for each
	// declared difference whose id is not in it.
	Results []Result

	// Leftovers lists what the run could not remove.
	Leftovers []Leftover
}

// A Leftover lists the destinations and subscriptions that could not be removed
// for one reason. A case that failed early may not have created them all.
type Leftover struct {
	Reason string
	Names  []string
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

// checkDeclaration says why a case's row may not be declared as it is.
func checkDeclaration(c cases.Case, d driver.Difference) error {
	switch {
	case c.Core && !c.Waivable:
		return fmt.Errorf("the driver declares a difference on a core behaviour: %s", d.Reason)
	case strings.TrimSpace(d.Reason) == "":
		return errors.New("the driver declares a difference and gives no reason")
	case !d.Unsupported && c.Weaker == "":
		return fmt.Errorf("the driver declares a difference, but the behaviour has no weaker form: %s", d.Reason)
	}
	return nil
}

// judge turns what a case did into a verdict. d is nil if nothing is declared.
func judge(c cases.Case, d *driver.Difference, out rig.Outcome) (Verdict, string) {
	refused := errors.Is(out.Failure, jms.ErrNotSupported)
	switch {
	case d == nil && refused:
		return Fail, "refused, but not declared as unsupported: " + out.Failure.Error()
	case d == nil && out.Failure != nil:
		return Fail, out.Failure.Error()
	case d == nil:
		return Pass, strings.Join(out.Notes, "; ")
	case d.Unsupported && refused:
		return Unsupported, d.Reason
	case d.Unsupported && out.Failure == nil:
		return Fail, "declared as unsupported, but nothing was refused and the behaviour holds"
	case d.Unsupported:
		return Fail, "declared as unsupported, but not refused with ErrNotSupported: " + out.Failure.Error()
	case out.Failure != nil:
		return Fail, fmt.Sprintf("the weaker guarantee (%s) does not hold: %v", c.Weaker, out.Failure)
	}
	checked := strings.Join(slices.Concat([]string{c.Weaker}, out.Notes), "; ")
	return Differs, fmt.Sprintf("%s. Checked instead: %s.", strings.TrimSuffix(d.Reason, "."), checked)
}
