package conformance

import "testing"

// Test checks a backend from go test, with one subtest for each behaviour, named
// by its id. A [Fail] fails the subtest, [Unsupported] and [NotRun] skip it, and
// any other detail is logged. The report holds the behaviours that -run selected.
//
// The cases run concurrently, as [Backend.Parallel] says. With [Backend.Restart],
// no other test may be using the broker.
func Test(t *testing.T, b Backend) *Report {
	t.Helper()
	r := newRunner(t.Context(), b)
	if r.unusable != nil {
		t.Fatalf("cannot use %s: %v", r.report.Backend, r.unusable)
	}
	report := r.run(t.Context(), func(id string, check func() Result) {
		t.Run(id, func(t *testing.T) {
			switch result := check(); {
			case result.Verdict == Fail:
				t.Error(result.Detail)
			case result.Verdict == Unsupported || result.Verdict == NotRun:
				t.Skipf("%s: %s", result.Verdict, result.Detail)
			case result.Detail != "":
				t.Logf("%s: %s", result.Verdict, result.Detail)
			}
		})
	})
	if left := report.Leftovers; len(left) > 0 {
		t.Logf("%d not removed, such as %s: %s", len(left), left[0].Name, left[0].Reason)
	}
	return report
}
