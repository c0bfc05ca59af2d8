package chaos

import (
	"time"

	"github.com/polyjms/polyjms/conformance/chaos/internal/ledger"
)

// An Account says what became of the messages.
type Account struct {
	// Confirmed, Refused and Doubted divide the messages by what their sends
	// said: nil, an error that promises no effect, or jms.ErrInDoubt.
	Confirmed int `json:"confirmed"`
	Refused   int `json:"refused"`
	Doubted   int `json:"doubted"`

	// Published and Delayed count the confirmed messages that went to a topic, and
	// those that had a delay. Latest is the longest that one of the latter took to
	// arrive once it was due; in JSON it is in nanoseconds.
	Published int           `json:"published"`
	Delayed   int           `json:"delayed"`
	Latest    time.Duration `json:"latest"`

	// Grouped counts the confirmed messages that had a GroupID, and whose order was checked.
	Grouped int `json:"grouped"`

	// AutoAcknowledged counts the deliveries that were consumed in AutoAck mode, and
	// AutoRepeated those of them that were redelivered, one at most for each lost connection.
	AutoAcknowledged int `json:"autoAcknowledged"`
	AutoRepeated     int `json:"autoRepeated"`

	// Moved counts the deliveries that a transaction consumed, Acknowledged those
	// that an Ack did, and Redelivered those that were not a message's first.
	Moved        int `json:"moved"`
	Acknowledged int `json:"acknowledged"`
	Redelivered  int `json:"redelivered"`

	// These count the calls in doubt. The commit of a producer is among the sends.
	SendsInDoubt Doubt `json:"sendsInDoubt"`
	MovesInDoubt Doubt `json:"movesInDoubt"`
	AcksInDoubt  Doubt `json:"acksInDoubt"`

	// Findings is empty if nothing went wrong. It has at most one entry for each
	// pair of Kind and AllowedBy.
	Findings []Finding `json:"findings"`
}

// A Doubt counts the calls that ended in doubt, and those of them that took effect.
type Doubt struct {
	Calls   int `json:"calls"`
	Applied int `json:"applied"`
}

// A Finding counts what went wrong in one way.
type Finding struct {
	Kind  Kind `json:"kind"`
	Count int  `json:"count"`

	// AllowedBy is the id of the behaviour whose declared difference allows the
	// finding. With none it is a breach.
	AllowedBy string `json:"allowedBy,omitempty"`

	// Examples tells, for people, what happened to the first few messages.
	Examples []string `json:"examples"`
}

// A Kind is a way for messages to go wrong. A later release may add more.
type Kind string

// The kinds of finding. The first six count messages, and the others calls.
const (
	// Lost is a message that was confirmed and never wholly consumed, or whose
	// committed output is missing. No declaration allows it.
	Lost = Kind(ledger.Lost)
	// Stuck is a message that was still missing a timeout after the faults, and turned up
	// once the consumers were replaced and all nodes were up. No declaration allows it.
	Stuck = Kind(ledger.Stuck)
	// Duplicated is a message that was consumed twice, or whose output arrived twice.
	Duplicated = Kind(ledger.Duplicated)
	// Unflagged is a message that was handed over again without the redelivered flag.
	Unflagged = Kind(ledger.Unflagged)
	// Early is a delayed message that was handed over before it was due. No
	// declaration allows it.
	Early = Kind(ledger.Early)
	// Reordered is a message that a handler of Serve saw before the previous one of its group
	// was moved, or after which that one was moved again.
	Reordered = Kind(ledger.Reordered)
	// HalfCommitted is a commit of which only a part took effect.
	HalfCommitted = Kind(ledger.HalfCommitted)
	// FalseVerdict is a call that took effect although it said that it had not,
	// or that did not answer exactly once. No declaration allows it.
	FalseVerdict = Kind(ledger.FalseVerdict)
)

// Count adds up the findings of a kind, allowed or not.
func (a *Account) Count(k Kind) int { return a.sum(func(f Finding) bool { return f.Kind == k }) }

// Breaches adds up the findings that no declared difference allows.
func (a *Account) Breaches() int { return a.sum(func(f Finding) bool { return f.AllowedBy == "" }) }

func (a *Account) sum(wanted func(Finding) bool) (n int) {
	for _, f := range a.Findings {
		if wanted(f) {
			n += f.Count
		}
	}
	return n
}

// publish gives an audit in the types of the API, which the ledger cannot import.
func publish(from ledger.Account) *Account {
	a := &Account{
		Confirmed: from.Confirmed, Refused: from.Refused, Doubted: from.Doubted,
		Published: from.Published, Delayed: from.Delayed, Latest: from.Latest, Grouped: from.Grouped,
		AutoAcknowledged: from.AutoAcknowledged, AutoRepeated: from.AutoRepeated,
		Moved: from.Moved, Acknowledged: from.Acknowledged, Redelivered: from.Redelivered,
		SendsInDoubt: Doubt(from.SendsInDoubt), MovesInDoubt: Doubt(from.MovesInDoubt), AcksInDoubt: Doubt(from.AcksInDoubt),
		Findings: []Finding{},
	}
	for _, f := range from.Findings {
		a.Findings = append(a.Findings, Finding{Kind: Kind(f.Kind), Count: f.Count, AllowedBy: f.CaseID, Examples: f.Examples})
	}
	return a
}
