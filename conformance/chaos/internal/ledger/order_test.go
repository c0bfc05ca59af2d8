package ledger

import "testing"

func TestGroupOrder(t *testing.T) {
	// In each history, a and b are of one group, and a was sent first. Other is of another group.
	for name, c := range map[string]struct {
		sendOfA Verdict
		play    func(s *script, a, b, other Message)
		differs []string
		want    string
	}{
		"in order": {Done, func(s *script, a, b, other Message) {
			s.move("p", other, fresh, Done, 1, 1)
			s.move("p", a, fresh, Refused, 0, 0)
			s.move("q", a, redelivered, InDoubt, 1, 1)
			s.move("q", b, fresh, Done, 1, 1)
			s.move("p", a, redelivered, Refused, 0, 0) // by a pool that has been cut off
		}, nil, ""},
		"overtaken":             {Done, overtake, nil, "1 reordered"},
		"overtaken as declared": {Done, overtake, []string{caseGroupOrder}, "1 reordered:group.order"},
		"overtaken unreturned":  {Done, overtake, []string{caseGroupReturned}, "1 reordered"},
		"returned out of order": {Done, func(s *script, a, b, other Message) {
			for _, m := range []Message{b, a, other} {
				s.move("p", m, redelivered, Done, 1, 1)
			}
		}, []string{caseGroupReturned}, "1 reordered:group.order.returned"},
		"returned, and a crash erased the mark": {Done, overtakeAndCrash(redelivered), []string{caseGroupReturned, caseRestartFlag}, "1 reordered:group.order.returned"},
		"unmarked where a crash keeps marks":    {Done, overtakeAndCrash(redelivered), []string{caseGroupReturned}, "1 reordered"},
		"overtaken unreturned before a crash":   {Done, overtakeAndCrash(fresh), []string{caseGroupReturned, caseRestartFlag}, "1 reordered"},
		"sent in doubt":                         {InDoubt, overtake, nil, ""},
		"seen early, and moved in order": {Done, func(s *script, a, b, other Message) {
			s.move("p", a, fresh, InDoubt, 0, 0)
			s.move("p", b, fresh, Refused, 0, 0)
			s.move("p", a, redelivered, Done, 1, 1)
			s.move("p", b, redelivered, Done, 1, 1)
			s.move("p", other, fresh, Done, 1, 1)
		}, nil, "1 reordered"},
		"repeated late": {Done, repeatAfter(func(*script) {}), []string{caseRestartSettled}, "1 duplicated, 1 reordered"},
		"repeated after a crash": {Done, repeatAfter(func(s *script) { s.Crash()() }), []string{caseRestartSettled},
			"1 duplicated:restart.settled, 1 reordered:restart.settled"},
	} {
		s := &script{t: t}
		a := s.batch(c.sendOfA, Batch{Count: 1, Grouped: true})
		other := s.batch(Done, Batch{Count: 1, Grouped: true})
		s.send(Refused, Groups-2)
		c.play(s, a, s.batch(Done, Batch{Count: 1, Grouped: true}), other)
		if got := summary(s.Audit(c.differs...)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func overtake(s *script, a, b, other Message) {
	for _, m := range []Message{b, a, other} {
		s.move("p", m, fresh, Done, 1, 1)
	}
}

func overtakeAndCrash(marked bool) func(s *script, a, b, other Message) {
	return func(s *script, a, b, other Message) {
		s.move("p", b, marked, Done, 1, 1)
		s.Crash()()
		s.move("p", a, fresh, Done, 1, 1)
		s.move("p", other, fresh, Done, 1, 1)
	}
}

func repeatAfter(f func(*script)) func(s *script, a, b, other Message) {
	return func(s *script, a, b, other Message) {
		for _, m := range []Message{a, b, other} {
			s.move("p", m, fresh, Done, 1, 1)
		}
		f(s)
		s.move("p", a, redelivered, Done, 1, 1)
	}
}
