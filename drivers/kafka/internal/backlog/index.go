// Package backlog indexes the pending messages of a managed destination in the
// order of delivery. It keeps a few numbers for each and no content, and does
// no I/O.
package backlog

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
)

// Priorities is the number of priorities, which start at zero.
const Priorities = 10

// slack is how many settled entries may linger in an index however small.
const slack = 1024

// An Entry is one message. Times are milliseconds of the Unix clock.
type Entry struct {
	Span       claims.Span
	Expiration int64 // zero for never
}

// An Index lists messages by falling priority and then by offset. It learns
// that one is settled from the group that its methods are given, and forgets it
// then. The zero value is empty.
type Index struct {
	lanes   [Priorities][]Entry
	delayed delays
	swept   int // the length after the last sweep
}

// Len returns the number of entries, some of which may be settled.
func (x *Index) Len() int {
	n := len(x.delayed)
	for _, lane := range x.lanes {
		n += len(lane)
	}
	return n
}

// Add appends a message, whose offset is above all earlier ones. If due is not
// zero, the message stays hidden until [Index.Ripen] is called with that time.
func (x *Index) Add(e Entry, priority uint8, due int64) {
	priority = min(priority, Priorities-1)
	if due != 0 {
		heap.Push(&x.delayed, delay{e, due, priority})
		return
	}
	lane := &x.lanes[priority]
	if len(*lane) == cap(*lane) {
		*lane = slices.Grow(*lane, len(*lane)/2) // append would copy a long backlog five times over
	}
	*lane = append(*lane, e)
}

// Ripen reveals the delayed messages that are due by now, and returns when the
// next one is, or zero.
func (x *Index) Ripen(now int64) (next int64) {
	var ripe [Priorities][]Entry
	for len(x.delayed) > 0 && x.delayed[0].due <= now {
		d := heap.Pop(&x.delayed).(delay)
		ripe[d.priority] = append(ripe[d.priority], d.Entry)
	}
	for p, entries := range ripe {
		if len(entries) > 0 {
			x.lanes[p] = merge(x.lanes[p], entries)
		}
	}
	if len(x.delayed) == 0 {
		x.delayed = nil
		return 0
	}
	return x.delayed[0].due
}

// merge adds entries to a sorted lane, working from the back.
func merge(lane, entries []Entry) []Entry {
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Span[1], b.Span[1]) })
	i := len(lane) - 1
	lane = append(lane, entries...)
	for j := len(entries) - 1; j >= 0; {
		if i >= 0 && lane[i].Span[1] > entries[j].Span[1] {
			lane[i+j+1] = lane[i]
			i--
		} else {
			lane[i+j+1] = entries[j]
			j--
		}
	}
	return lane
}

// Free returns the first limit messages that g has not settled or given to
// anybody, and apart from them up to limit expired ones that it met on the way.
// If it returns limit expired ones, there may be more free ones behind them.
func (x *Index) Free(g *claims.Group, now int64, limit int) (free, expired []claims.Span) {
	for p := Priorities - 1; p >= 0; p-- {
		lane := x.lanes[p]
		kept, seen := 0, 0
		for ; seen < len(lane) && len(free) < limit && len(expired) < limit; seen++ {
			e := lane[seen]
			if g.Done.Has(e.Span.Last()) {
				continue
			}
			lane[kept] = e
			kept++
			switch {
			case g.Taken(e.Span.Last()):
			case e.Expiration != 0 && e.Expiration <= now:
				expired = append(expired, e.Span)
			default:
				if free == nil {
					free = make([]claims.Span, 0, min(limit, len(lane)-seen))
				}
				free = append(free, e.Span)
			}
		}
		copy(lane[seen-kept:], lane[:kept])
		if x.lanes[p] = lane[seen-kept:]; len(x.lanes[p]) == 0 {
			x.lanes[p] = nil
		}
	}
	return free, expired
}

// Crowded reports whether the index has doubled since it was last swept, which
// makes a sweep cost little for each message added.
func (x *Index) Crowded() bool { return x.Len() > 2*x.swept+slack }

// Sweep forgets all that g has settled, and gives back the memory.
func (x *Index) Sweep(g *claims.Group) {
	for p, lane := range x.lanes {
		x.lanes[p] = slices.Clone(slices.DeleteFunc(lane, func(e Entry) bool { return g.Done.Has(e.Span.Last()) }))
	}
	x.delayed = slices.Clone(slices.DeleteFunc(x.delayed, func(d delay) bool { return g.Done.Has(d.Span.Last()) }))
	heap.Init(&x.delayed)
	x.swept = x.Len()
}

type delay struct {
	Entry
	due      int64
	priority uint8
}

// delays is a heap, earliest first.
type delays []delay

func (h delays) Len() int           { return len(h) }
func (h delays) Less(i, j int) bool { return h[i].due < h[j].due }
func (h delays) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *delays) Push(d any)        { *h = append(*h, d.(delay)) }
func (h *delays) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
