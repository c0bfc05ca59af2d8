package chaos

import (
	"fmt"
	"strings"
	"time"

	"github.com/polyjms/polyjms/conformance/chaos/internal/ledger"
)

type (
	// An Account says what became of the messages.
	Account = ledger.Account
	// A Finding counts what went wrong in one way. It is a breach unless its Row
	// names the declared difference that allows it.
	Finding = ledger.Finding
	// A Doubt counts the calls that ended in doubt, and those that took effect.
	Doubt = ledger.Doubt
	// A Kind is a way for messages to go wrong.
	Kind = ledger.Kind
)

// The kinds of finding. The first three count messages, and the others calls.
const (
	Lost          = ledger.Lost          // confirmed and never wholly consumed, or its committed output is missing
	Duplicated    = ledger.Duplicated    // consumed twice, or its output arrived twice
	Unflagged     = ledger.Unflagged     // handed over again without the redelivered flag
	HalfCommitted = ledger.HalfCommitted // only a part of the commit took effect
	FalseVerdict  = ledger.FalseVerdict  // took effect although it said not, or did not answer exactly once
)

// Faults counts the faults of a run.
type Faults struct {
	Cuts        int `json:"cuts"`
	ShortStalls int `json:"shortStalls"` // under one heartbeat
	LongStalls  int `json:"longStalls"`  // of four heartbeats
	Crashes     int `json:"crashes"`
}

func (f Faults) String() string {
	return fmt.Sprintf("%d cuts, %d short and %d long stalls, %d crashes", f.Cuts, f.ShortStalls, f.LongStalls, f.Crashes)
}

// Progress is the state of a run.
type Progress struct {
	Elapsed   time.Duration
	Confirmed int // messages
	Faults
	Counting bool // the faults have ended, and the queues are being read
	Counted  int  // the outputs read so far
}

// A Report is the result of a run.
type Report struct {
	Product string  `json:"product"`
	Version string  `json:"version"`
	Seed    uint64  `json:"seed"`
	Seconds float64 `json:"seconds"`
	Faults

	// Account is nil if the run ended before the queues had been read.
	Account *Account `json:"account"`

	// Problems lists what went wrong with the run: a hang, an error that its call
	// does not document, a failed restart, an interrupt.
	Problems []string `json:"problems"`

	// Leftovers lists the queues that could not be removed, each with the reason.
	Leftovers []string `json:"leftovers"`
}

// Passed reports whether the run was completed, with no problem and no breach.
func (r *Report) Passed() bool {
	return r.Account != nil && r.Account.Breaches() == 0 && len(r.Problems) == 0
}

// String gives the figures, the findings with examples of each breach, and the
// problems, a line for each.
func (r *Report) String() string {
	var lines []string
	line := func(label, format string, args ...any) {
		lines = append(lines, fmt.Sprintf("%-15s ", label)+fmt.Sprintf(format, args...))
	}
	line("run", "%s, seed %d, %.0f s", strings.TrimSpace(r.Product+" "+r.Version), r.Seed, r.Seconds)
	line("faults", "%v", r.Faults)
	if a := r.Account; a != nil {
		doubt := func(d Doubt, calls string) string {
			return fmt.Sprintf("%d %s (%d took effect)", d.Calls, calls, d.Applied)
		}
		line("sent", "%d confirmed, %d refused, %d in doubt", a.Confirmed, a.Refused, a.Doubted)
		line("consumed", "%d moved, %d acknowledged, %d redeliveries", a.Moved, a.Acknowledged, a.Redelivered)
		line("in doubt", "%s, %s, %s", doubt(a.SendsInDoubt, "sends"), doubt(a.MovesInDoubt, "moves"), doubt(a.AcksInDoubt, "acks"))
		for _, kind := range ledger.Kinds() {
			if a.Count(kind) == 0 {
				line(string(kind), "0")
			}
			for _, f := range a.Findings {
				switch {
				case f.Kind != kind:
				case f.Row != "":
					line(string(kind), "%d, declared as %s", f.Count, f.Row)
				default:
					line(string(kind), "%d, a BREACH", f.Count)
					for _, example := range f.Examples {
						line("", "%s", example)
					}
				}
			}
		}
	}
	for _, p := range r.Problems {
		line("problem", "%s", p)
	}
	return strings.Join(lines, "\n")
}
