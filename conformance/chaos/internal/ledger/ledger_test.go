package ledger

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// A script fills a ledger.
type script struct {
	Ledger
	t *testing.T
}

const (
	fresh   = false
	flagged = true
)

func (s *script) send(v Verdict, count int) Message {
	id, first := s.BeginSend("producer", count)
	s.EndSend(id, v, nil)
	return first
}

func (s *script) deliver(by Settlement, m Message, flag bool, outputs ...int) {
	d, err := s.Deliver(by, m, flag)
	for side, copies := range outputs {
		for range copies {
			err = errors.Join(err, s.Output(d, side))
		}
	}
	if err != nil {
		s.t.Fatal(err)
	}
}

// move has worker move m, of which so many copies reach each side.
func (s *script) move(worker string, m Message, flag bool, v Verdict, left, right int) {
	by := s.BeginSettlement(worker, true)
	s.deliver(by, m, flag, left, right)
	s.EndSettlement(by, v, nil)
}

func (s *script) ack(m Message, flag bool, v Verdict) {
	by := s.BeginSettlement("acker", false)
	s.deliver(by, m, flag)
	s.EndSettlement(by, v, nil)
}

func (s *script) duringCrash(f func()) {
	defer s.Crash()()
	f()
}

func summary(a Account) string {
	var words []string
	for _, f := range a.Findings {
		words = append(words, strings.TrimSuffix(fmt.Sprintf("%d %s:%s", f.Count, f.Kind, f.Row), ":"))
	}
	return strings.Join(words, ", ")
}

var allRows = []string{rowFlagLost, rowAtomic, rowRestartFlag, rowRestartSettled, rowRestartAtomic}

// Each history begins with the confirmed message m. It is judged with no row
// declared, and with each alone: only those in allowed may change the findings.
var histories = []struct {
	name    string
	play    func(s *script, m Message)
	want    string
	allowed map[string]string
}{
	{"moved", func(s *script, m Message) { s.move("a", m, fresh, Done, 1, 1) }, "", nil},
	{"acknowledged", func(s *script, m Message) { s.ack(m, fresh, Done) }, "", nil},
	{"moved in doubt", func(s *script, m Message) { s.move("a", m, fresh, InDoubt, 1, 1) }, "", nil},
	{"acknowledged in doubt", func(s *script, m Message) { s.ack(m, fresh, InDoubt) }, "", nil},
	{"moved in the end", func(s *script, m Message) {
		s.move("a", m, fresh, Refused, 0, 0)
		s.ack(m, flagged, InDoubt)
		s.move("b", m, flagged, InDoubt, 0, 0)
		s.move("a", m, flagged, Done, 1, 1)
	}, "", nil},
	{"sends that need not arrive", func(s *script, m Message) {
		s.ack(m, fresh, Done)
		s.send(Refused, 1)
		s.send(InDoubt, 3)
		s.ack(s.send(InDoubt, 1), fresh, Done)
	}, "", nil},
	{"the first delivery is handed over late", func(s *script, m Message) {
		s.move("a", m, flagged, Done, 1, 1)
		s.move("b", m, fresh, Refused, 0, 0)
	}, "", nil},
	{"seen before it was stored", func(s *script, m Message) {
		s.ack(m, fresh, Done)
		s.duringCrash(func() { s.move("a", s.send(InDoubt, 1), fresh, Refused, 0, 0) })
	}, "", nil},

	{"never delivered", func(*script, Message) {}, "1 lost", nil},
	{"gone after a rollback", func(s *script, m Message) { s.move("a", m, fresh, Refused, 0, 0) }, "1 lost", nil},
	{"gone after a refused ack", func(s *script, m Message) { s.ack(m, fresh, Refused) }, "1 lost", nil},
	{"acks without sends", func(s *script, m Message) {
		s.duringCrash(func() { s.move("a", m, fresh, InDoubt, 0, 0) })
	}, "1 lost", nil},
	{"a send in doubt is seen and then gone", func(s *script, m Message) {
		s.ack(m, fresh, Done)
		s.move("a", s.send(InDoubt, 1), fresh, Refused, 0, 0)
	}, "1 lost", nil},
	{"a commit undone by a crash", func(s *script, m Message) {
		s.move("a", m, fresh, Done, 0, 0)
		s.Crash()()
		s.move("a", m, flagged, Done, 1, 1)
	}, "1 lost, 1 duplicated", map[string]string{rowRestartSettled: "1 lost, 1 duplicated:restart.settled"}},
	{"one side of a commit", func(s *script, m Message) { s.move("a", m, fresh, Done, 1, 0) }, "1 lost, 1 half-committed", nil},

	{"an output twice", func(s *script, m Message) {
		s.duringCrash(func() { s.move("a", m, fresh, Done, 1, 2) })
	}, "1 duplicated", nil},
	{"committed twice", func(s *script, m Message) {
		s.Crash()()
		s.move("a", m, fresh, Done, 1, 1)
		s.move("b", m, flagged, Done, 1, 1)
		s.Crash()()
	}, "1 duplicated", nil},
	{"back after a crash", func(s *script, m Message) {
		s.ack(m, fresh, Done)
		s.Crash()()
		s.move("b", m, flagged, Done, 1, 1)
	}, "1 duplicated", map[string]string{rowRestartSettled: "1 duplicated:restart.settled"}},
	{"back after a crash, and again for no reason", func(s *script, m Message) {
		s.ack(m, fresh, Done)
		s.Crash()()
		s.ack(m, flagged, Done)
		s.ack(m, flagged, Done)
	}, "1 duplicated", nil},
	{"back after a crash, unflagged", func(s *script, m Message) {
		s.ack(m, flagged, Done)
		s.Crash()()
		s.move("b", m, fresh, Done, 1, 1)
	}, "1 duplicated, 1 unflagged", map[string]string{
		rowRestartSettled: "1 duplicated:restart.settled, 1 unflagged",
		rowRestartFlag:    "1 duplicated, 1 unflagged:restart.flag",
	}},
	{"unflagged after a cut", func(s *script, m Message) {
		s.move("a", m, fresh, Refused, 0, 0)
		s.move("b", m, fresh, Done, 1, 1)
	}, "1 unflagged", map[string]string{rowFlagLost: "1 unflagged:redeliver.flag.lost"}},
	{"the flag is forgotten in a crash", func(s *script, m Message) {
		s.move("a", m, flagged, Refused, 0, 0)
		s.duringCrash(func() { s.move("a", m, fresh, Done, 1, 1) })
	}, "1 unflagged", map[string]string{rowFlagLost: "1 unflagged:redeliver.flag.lost", rowRestartFlag: "1 unflagged:restart.flag"}},

	{"sends without acks", func(s *script, m Message) {
		s.move("a", m, fresh, InDoubt, 1, 1)
		s.move("b", m, flagged, Done, 1, 1)
	}, "1 duplicated, 1 half-committed", map[string]string{rowAtomic: "1 duplicated:tx.atomic, 1 half-committed:tx.atomic"}},
	{"split by a crash", func(s *script, m Message) {
		s.duringCrash(func() { s.move("a", m, fresh, InDoubt, 0, 1) })
		s.move("b", m, flagged, Done, 1, 1)
	}, "1 duplicated, 1 half-committed", map[string]string{
		rowAtomic:         "1 duplicated:tx.atomic, 1 half-committed:tx.atomic",
		rowRestartAtomic:  "1 duplicated:restart.atomic, 1 half-committed:restart.atomic",
		rowRestartSettled: "1 duplicated:restart.settled, 1 half-committed",
	}},
	{"split by a crash, with its acks", func(s *script, m Message) {
		s.duringCrash(func() { s.move("a", m, fresh, InDoubt, 0, 1) })
	}, "1 lost, 1 half-committed", map[string]string{
		rowAtomic:        "1 lost, 1 half-committed:tx.atomic",
		rowRestartAtomic: "1 lost, 1 half-committed:restart.atomic",
	}},
	{"half of a producer's commit", func(s *script, m Message) {
		s.ack(m, fresh, Done)
		s.ack(s.send(InDoubt, 2), fresh, Done)
	}, "1 half-committed", map[string]string{rowAtomic: "1 half-committed:tx.atomic"}},

	{"a refused send arrives", func(s *script, m Message) {
		s.ack(m, fresh, Done)
		s.duringCrash(func() { s.ack(s.send(Refused, 1), fresh, Done) })
	}, "1 false-verdict", nil},
	{"a rolled back move arrives", func(s *script, m Message) { s.move("a", m, fresh, Refused, 1, 1) }, "1 false-verdict", nil},
	{"a send does not answer", func(s *script, m Message) {
		s.ack(m, fresh, Done)
		s.BeginSend("producer", 1)
	}, "1 false-verdict", nil},
	{"a send answers twice", func(s *script, m Message) {
		s.ack(m, fresh, Done)
		s.EndSend(0, Done, nil)
	}, "1 false-verdict", nil},
}

func TestHistories(t *testing.T) {
	for _, h := range histories {
		t.Run(h.name, func(t *testing.T) {
			s := &script{t: t}
			h.play(s, s.send(Done, 1))
			for _, row := range append([]string{"order.subset"}, allRows...) {
				want, ok := h.allowed[row]
				if !ok {
					want = h.want
				}
				if got := summary(s.Audit(row)); got != want {
					t.Errorf("with %s declared: found %q, want %q", row, got, want)
				}
			}
			for _, f := range s.Audit(allRows...).Findings {
				if f.Row != "" && slices.Contains([]Kind{Lost, FalseVerdict}, f.Kind) {
					t.Errorf("%s allows a finding of kind %s", f.Row, f.Kind)
				}
			}
		})
	}
}

func TestFigures(t *testing.T) {
	s := &script{t: t}
	m := s.send(Done, 3)
	s.send(Refused, 4)
	s.send(InDoubt, 5)
	s.ack(s.send(InDoubt, 1), fresh, Done)
	s.move("a", m, fresh, InDoubt, 0, 0)
	s.move("a", m, flagged, InDoubt, 1, 1)
	s.ack(m+1, fresh, InDoubt)
	s.ack(m+1, flagged, InDoubt)
	s.move("a", m+2, fresh, Done, 1, 1)
	got := fmt.Sprintf("%+v", s.Audit())
	const want = "{Confirmed:3 Refused:4 Doubted:6 Moved:2 Acknowledged:1 Redelivered:2 SendsInDoubt:{Calls:2 Applied:1} " +
		"MovesInDoubt:{Calls:2 Applied:1} AcksInDoubt:{Calls:2 Applied:1} Findings:[]}"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestExamplesAreFewAndTellTheStory(t *testing.T) {
	s := &script{t: t}
	m := s.send(Done, 1)
	s.send(Done, 9)
	by := s.BeginSettlement("mover", true)
	s.deliver(by, m, fresh)
	s.duringCrash(func() { s.EndSettlement(by, InDoubt, errors.New("no answer")) })
	a := s.Audit()
	const want = "message 0: sent by producer, done; to mover unflagged, commit 0 in doubt around crash 1 (no answer), outputs 0+0"
	if f := a.Findings[0]; f.Count != 10 || len(f.Examples) != maxExamples || f.Examples[0] != want || f.Row != "" || a.Missing() != 10 {
		t.Errorf("got %+v", a)
	}
}

func TestWhatWasNeverSentIsRefused(t *testing.T) {
	s := &script{t: t}
	m := s.send(Done, 1)
	s.ack(m, fresh, Done)
	if _, err := s.Deliver(0, m+1, fresh); err == nil {
		t.Error("an unknown message was accepted")
	}
	if s.Output(0, 0) == nil || s.Output(1, 0) == nil {
		t.Error("the output of an acknowledgement, or of no delivery, was accepted")
	}
}
