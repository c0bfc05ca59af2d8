package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/polyjms/polyjms/conformance"
)

var verdicts = []conformance.Verdict{
	conformance.Pass, conformance.Differs, conformance.Unsupported, conformance.NotRun, conformance.Fail,
}

// tally sums up the results in one area, or in all if area is empty: "7 pass, 1 fail".
func tally(r *conformance.Report, area string) string {
	counts := map[conformance.Verdict]int{}
	for _, result := range r.Results {
		if area == "" || result.Area == area {
			counts[result.Verdict]++
		}
	}
	var parts []string
	for _, v := range verdicts {
		if counts[v] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[v], v))
		}
	}
	return strings.Join(parts, ", ")
}

// distinct lists a field of the results, each value once, in order of appearance.
func distinct(reports []*conformance.Report, field func(conformance.Result) string) (values []string) {
	for _, r := range reports {
		for _, result := range r.Results {
			if v := field(result); !slices.Contains(values, v) {
				values = append(values, v)
			}
		}
	}
	return values
}

func broker(r *conformance.Report) string { return strings.TrimSpace(r.Product + " " + r.Version) }
