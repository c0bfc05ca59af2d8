package ledger

import (
	"cmp"
	"slices"
)

// GroupOrderCases lists the cases whose differences allow any order between consumers.
func GroupOrderCases() []string { return []string{caseGroupOrder, caseGroupOrderCommit} }

// order compares each confirmed message of a group with the one before it. A send in
// doubt may arrive at any time, so its messages have no place in the order.
func (a *audit) order() {
	previous := map[int]Message{} // by group
	for m := range Message(len(a.messages)) {
		if s := a.sendOf(m); !s.Grouped || s.verdict != Done || len(a.moves(m)) == 0 {
			continue
		}
		if before, ok := previous[m.Group()]; ok {
			a.follows(m, before)
		}
		previous[m.Group()] = m
	}
}

// follows wants no handler to see m until the one that moved before has begun, and before
// not to be moved again once m is. A handler whose consumer has been cut off may see before
// later than that, but cannot commit.
func (a *audit) follows(m, before Message) {
	earlier, first := a.moves(before), a.moves(m)[0]
	switch seen, last := a.messages[m].deliveries[0], earlier[len(earlier)-1]; {
	case seen < earlier[0]:
		a.noteCall(Reordered, a.mayOvertake(seen, earlier[0]), m, "it overtook (%s)", a.story(before))
	case first < last:
		crash := crashBetween(a.deliveries[earlier[0]].at, a.deliveries[last].at)
		a.noteCall(Reordered, cmp.Or(a.allowed(caseRestartSettled, crash), a.mayOvertake(first, last)), m, "it was followed by a repeat of (%s)", a.story(before))
	}
}

// mayOvertake gives the case that lets d come before a delivery of an earlier message.
func (a *audit) mayOvertake(d, overtaken Delivery) string {
	first, second := &a.deliveries[d], &a.deliveries[overtaken]
	// The overtaken message may have been returned, and still have been waiting when a crash erased its mark.
	markLost := a.allowed(caseRestartFlag, crashBetween(first.at, second.at)) != ""
	returned := first.redelivered && (second.redelivered || markLost)
	return cmp.Or(a.allowed(caseGroupOrder, true), a.allowed(caseGroupOrderCommit, true), a.allowed(caseGroupReturned, returned))
}

// moves returns the deliveries of m whose commits succeeded, or stored all their outputs.
func (a *audit) moves(m Message) []Delivery {
	return slices.DeleteFunc(slices.Clone(a.messages[m].deliveries), func(d Delivery) bool { return !a.settled(d) && a.sidesReached(d) < Sides })
}
