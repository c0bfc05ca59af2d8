package claims

import (
	"slices"
	"sort"

	"github.com/polyjms/polyjms/drivers/kafka/internal/replica"
)

const (
	// maxIndexBytes bounds what one index adds to a snapshot. With less, a newcomer would
	// more often have to read the start of a backlog itself.
	maxIndexBytes = 256 << 10

	// segmentOverhead is about what a segment takes beside its runs.
	segmentOverhead = 64

	// A segment shorter than joinBytes takes in the next, so that a stream of single messages
	// does not fill the index with overhead. Its readers decode it again each time.
	joinBytes = 512
)

// A SharedIndex saves the owners that consume a group with one selector from all reading
// all the data. It has no bearing on who holds what. It may lack any range, which an owner
// then reads for itself.
type SharedIndex struct {
	Members  []replica.Owner `json:"members"` // the oldest first; one at least
	Segments Segments        `json:"segments,omitempty"`
}

// Segments are in the order of their ends. They may overlap, and have holes between them.
type Segments []Segment

// after gives the position of the first segment that ends after an offset.
func (l Segments) after(offset int64) int {
	return sort.Search(len(l), func(i int) bool { return l[i].Span[1] > offset })
}

// At gives a segment that describes an offset, or nil.
func (l Segments) At(offset int64) *Segment {
	for i := l.after(offset); i < len(l); i++ {
		if l[i].Span[0] <= offset && offset < l[i].Span[1] {
			return &l[i]
		}
	}
	return nil
}

// Before gives the last segment that ends at or before an offset, or nil.
func (l Segments) Before(offset int64) *Segment {
	if i := l.after(offset); i > 0 {
		return &l[i-1]
	}
	return nil
}

// Covers reports whether each offset of a span is described, or is in done.
func (l Segments) Covers(span Span, done OffsetSet) bool {
	for at := done.Gap(span[0]); at < span[1]; {
		s := l.At(at)
		if s == nil {
			return false
		}
		at = done.Gap(s.Span[1])
	}
	return true
}

// Add inserts a copy of a valid segment. It forgets those that are all done, and the first ones if they take too much room.
func (l *Segments) Add(s Segment, done OffsetSet) {
	list := *l
	i := list.after(s.Span[1])
	if i > 0 && list[i-1].Span[1] == s.Span[0] && len(list[i-1].Runs) < joinBytes && !done.contains(list[i-1].Span) {
		before := &list[i-1]
		before.Span[1], before.Runs, before.By = s.Span[1], append(before.Runs, s.Runs...), s.By
	} else {
		s.Runs = slices.Clone(s.Runs)
		list = slices.Insert(list, i, s)
	}
	last := list[len(list)-1] // tells who is reading
	list = append(slices.DeleteFunc(list[:len(list)-1], func(s Segment) bool { return done.contains(s.Span) }), last)
	first := len(list) - 1
	for size := 0; first > 0; first-- {
		if size += len(list[first].Runs) + segmentOverhead; size > maxIndexBytes {
			break
		}
	}
	*l = slices.Delete(list, 0, first)
}

// prune forgets the first segments while they are all done. Like Add, it keeps the last.
func (l *Segments) prune(done OffsetSet) {
	n := 0
	for n < len(*l)-1 && done.contains((*l)[n].Span) {
		n++
	}
	*l = slices.Delete(*l, 0, n)
}

// share carries out a [Share]. Offsets mean nothing in another topic or epoch, so there must be no doubt about either.
func (s *State) share(g *Group, by replica.Owner, c Command) (ok bool) {
	if c.TopicID == "" || c.TopicID != s.TopicID {
		return false
	}
	x := g.Indexes[c.Index]
	if x == nil {
		x = new(SharedIndex)
		g.Indexes[c.Index] = x
	}
	if !slices.Contains(x.Members, by) {
		x.Members = append(x.Members, by)
	}
	if c.Segment != nil && c.Epoch == s.Epoch.Present && c.Segment.valid() && !x.Segments.Covers(c.Segment.Span, nil) {
		x.Segments.Add(Segment{c.Segment.Span, c.Segment.Runs, by}, g.Done)
	}
	return true
}

func (g *Group) unshare(index string, o replica.Owner) {
	if x := g.Indexes[index]; x != nil {
		if x.Members = slices.DeleteFunc(x.Members, func(m replica.Owner) bool { return m == o }); len(x.Members) == 0 {
			delete(g.Indexes, index)
		}
	}
}

func (g *Group) normalizeIndexes() {
	g.Indexes = orEmpty(g.Indexes)
	for name, x := range g.Indexes {
		if x == nil || len(x.Members) == 0 {
			delete(g.Indexes, name)
			continue
		}
		x.Segments = slices.DeleteFunc(x.Segments, func(s Segment) bool { return !s.valid() })
	}
}
