package claims

import (
	"slices"
	"sort"
)

// A Span is the offsets from its first element up to, but without, its second.
//
// In a command a span stands for the message at its last offset, together with
// the offsets before it at which there is nothing to deliver: transaction
// markers, aborted records, and messages that a subscription does not select.
// Settling those with the message is what lets settled spans join up.
type Span [2]int64

// Last is the offset of the message that s stands for.
func (s Span) Last() int64 { return s[1] - 1 }

func (s Span) valid() bool { return 0 <= s[0] && s[0] < s[1] }

// An OffsetSet is a set of offsets, as ascending spans that do not touch.
type OffsetSet []Span

// Has reports whether offset is in the set.
func (s OffsetSet) Has(offset int64) bool { return s.Gap(offset) != offset }

func (s OffsetSet) contains(span Span) bool { return s.Gap(span[0]) >= span[1] }

// Gap returns the first offset at or after from that is not in the set.
func (s OffsetSet) Gap(from int64) int64 {
	if from >= s.End() {
		return from
	}
	i := sort.Search(len(s), func(i int) bool { return s[i][1] > from })
	if i < len(s) && s[i][0] <= from {
		return s[i][1]
	}
	return from
}

// End returns the offset after the set's last.
func (s OffsetSet) End() int64 {
	if len(s) == 0 {
		return 0
	}
	return s[len(s)-1][1]
}

func (s *OffsetSet) add(n Span) {
	if !n.valid() {
		return
	}
	set := *s
	if last := len(set) - 1; last >= 0 && set[last][1] == n[0] {
		set[last][1] = n[1]
		return
	}
	first := sort.Search(len(set), func(i int) bool { return set[i][1] >= n[0] })
	end := sort.Search(len(set), func(i int) bool { return set[i][0] > n[1] })
	if first < end {
		n = Span{min(n[0], set[first][0]), max(n[1], set[end-1][1])}
	}
	*s = slices.Replace(set, first, end, n)
}
