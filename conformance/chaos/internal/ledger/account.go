package ledger

import (
	"fmt"
	"strings"
)

// A Kind is a way for messages to go wrong.
type Kind string

// The kinds. The first three count messages, and the others calls.
const (
	// Lost is a message that was confirmed and never wholly consumed, or whose
	// committed output is missing.
	Lost Kind = "lost"
	// Duplicated is a message that was consumed twice, or whose output arrived twice.
	Duplicated Kind = "duplicated"
	// Unflagged is a message that was handed over again without the redelivered flag.
	Unflagged Kind = "unflagged"
	// HalfCommitted is a commit of which only a part took effect.
	HalfCommitted Kind = "half-committed"
	// FalseVerdict is a call that took effect although it said that it had not,
	// or that did not answer exactly once.
	FalseVerdict Kind = "false-verdict"
)

// Kinds lists the kinds, in the order of an account.
func Kinds() []Kind { return []Kind{Lost, Duplicated, Unflagged, HalfCommitted, FalseVerdict} }

// A Finding counts what went wrong in one way.
type Finding struct {
	Kind  Kind `json:"kind"`
	Count int  `json:"count"`

	// Row is the declared difference that allows it. With none it is a breach.
	Row string `json:"row,omitempty"`

	// Examples tells the stories of the first few.
	Examples []string `json:"examples"`
}

// A Doubt counts the calls that ended in doubt, and those of them that took effect.
type Doubt struct {
	Calls   int `json:"calls"`
	Applied int `json:"applied"`
}

// An Account is the audit of a ledger.
type Account struct {
	// Confirmed, Refused and Doubted divide the messages by what their sends said.
	Confirmed int `json:"confirmed"`
	Refused   int `json:"refused"`
	Doubted   int `json:"doubted"`

	// Moved and Acknowledged count the deliveries that were consumed in each way,
	// and Redelivered those that were not a message's first.
	Moved        int `json:"moved"`
	Acknowledged int `json:"acknowledged"`
	Redelivered  int `json:"redelivered"`

	// The calls in doubt. The commit of a producer is among the sends.
	SendsInDoubt Doubt `json:"sendsInDoubt"`
	MovesInDoubt Doubt `json:"movesInDoubt"`
	AcksInDoubt  Doubt `json:"acksInDoubt"`

	Findings []Finding `json:"findings"`
}

// Count adds up the findings of a kind, declared or not.
func (a *Account) Count(k Kind) int { return a.sum(func(f Finding) bool { return f.Kind == k }) }

// Breaches adds up the findings that no declared difference allows.
func (a *Account) Breaches() int { return a.sum(func(f Finding) bool { return f.Row == "" }) }

// Missing adds up the breaches that a late arrival could still mend.
func (a *Account) Missing() int {
	return a.sum(func(f Finding) bool { return f.Row == "" && (f.Kind == Lost || f.Kind == HalfCommitted) })
}

func (a *Account) sum(wanted func(Finding) bool) (n int) {
	for _, f := range a.Findings {
		if wanted(f) {
			n += f.Count
		}
	}
	return n
}

const maxExamples = 3

func (a *Account) add(k Kind, row string, story func() string) {
	i := 0
	for i < len(a.Findings) && (a.Findings[i].Kind != k || a.Findings[i].Row != row) {
		i++
	}
	if i == len(a.Findings) {
		a.Findings = append(a.Findings, Finding{Kind: k, Row: row})
	}
	f := &a.Findings[i]
	if f.Count++; f.Count <= maxExamples {
		f.Examples = append(f.Examples, story())
	}
}

// story tells all that is known of a message.
func (l *Ledger) story(m Message) string {
	s := &l.sends[l.messages[m].send]
	parts := []string{fmt.Sprintf("message %d: sent by %s, %v", m, s.worker, &s.call)}
	for _, id := range l.messages[m].deliveries {
		d, by := l.deliveries[id], l.settlementOf(id)
		flag := "unflagged"
		if d.flagged {
			flag = "flagged"
		}
		end := fmt.Sprintf("ack %v", &by.call)
		if by.move {
			end = fmt.Sprintf("commit %d %v, outputs %d+%d", d.settlement, &by.call, d.outputs[0], d.outputs[1])
		}
		parts = append(parts, fmt.Sprintf("to %s %s, %s", by.worker, flag, end))
	}
	return strings.Join(parts, "; ")
}

func (c *call) String() string {
	text := c.verdict.String()
	switch {
	case c.answers == 0:
		return text
	case c.crashed():
		text += fmt.Sprintf(" around crash %d", (c.ended+1)/2)
	case c.ended > 0:
		text += fmt.Sprintf(" after crash %d", c.ended/2)
	}
	if c.cause != nil {
		text += fmt.Sprintf(" (%v)", c.cause)
	}
	return text
}
