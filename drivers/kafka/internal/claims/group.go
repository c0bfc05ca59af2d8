package claims

import (
	"maps"
	"slices"

	"github.com/polyjms/polyjms/drivers/kafka/internal/replica"
)

// A Group is the state of a queue, or of one subscription to a topic. Its size
// follows the messages in hand and the holes among the settled ones.
type Group struct {
	Done         OffsetSet              `json:"done,omitempty"`
	Held         HeldOffsets            `json:"held,omitempty"`
	Locked       map[int64]int          `json:"locked,omitempty"` // by so many open transactions
	Redeliveries map[int64]Redeliveries `json:"returns,omitempty"`
	Waiters      []Waiter               `json:"waiters,omitempty"`
	Served       replica.Owner          `json:"served,omitempty"` // who last won a claim
	Keys         map[int64]KeyedClaim   `json:"keys,omitempty"`
	Attempts     map[int64]Attempts     `json:"attempts,omitempty"`

	Indexes map[string]*SharedIndex `json:"indexes,omitempty"`

	keyHolders map[Key]keyHolder
	keyReturns int
}

// A Waiter is an owner that would take a message if there were one. Wait queues are
// advice: consumers leave messages to those ahead of them, for a moment.
type Waiter struct {
	Owner     replica.Owner `json:"owner"`
	WaitQueue string        `json:"line,omitempty"`
}

func (g *Group) normalize() {
	done := g.Done
	g.Done = nil
	for _, s := range done {
		g.Done.add(s)
	}
	g.Held, g.Locked, g.Redeliveries = orEmpty(g.Held), orEmpty(g.Locked), orEmpty(g.Redeliveries)
	g.Attempts = orEmpty(g.Attempts)
	g.rebuildKeys()
	g.normalizeIndexes()
}

func orEmpty[M ~map[K]V, K comparable, V any](m M) M {
	if m == nil {
		return M{}
	}
	return m
}

// Floor returns the lowest offset that is not settled.
func (g *Group) Floor() int64 { return g.Done.Gap(0) }

// Taken reports whether the message at offset is held or locked.
func (g *Group) Taken(offset int64) bool {
	return g.Held.By(offset) != "" || g.Locked[offset] > 0
}

// WaitPosition tells how many others are in w's wait queue, how many of them are ahead of
// w, and whether w is in it.
func (g *Group) WaitPosition(w Waiter) (others, ahead int, waiting bool) {
	for _, other := range g.Waiters {
		switch {
		case other == w:
			waiting = true
		case other.WaitQueue == w.WaitQueue:
			others++
			if !waiting {
				ahead++
			}
		}
	}
	return others, ahead, waiting
}

func (g *Group) grant(to Claimant, c Command) (granted []Grant) {
	granted = slices.Grow(granted, max(0, min(c.Want, len(c.Offsets))))
	refused := map[Key]bool{}
	for i, offset := range c.Offsets {
		if len(granted) >= c.Want {
			break
		}
		if offset < 0 || g.Done.Has(offset) {
			continue
		}
		if i < len(c.Keys) && c.Keys[i] != 0 {
			key := c.Keys[i]
			if allowed, _ := g.KeyStatus(key, to); !allowed || refused[key] || g.Taken(offset) {
				refused[key] = true
				continue
			}
			g.addKey(offset, key, to)
		} else if g.Taken(offset) {
			continue
		}
		g.Held.add(offset, to.Owner)
		granted = append(granted, Grant{offset, g.Redeliveries[offset]})
	}
	return granted
}

func (g *Group) claim(by replica.Owner, c Command) []Grant {
	granted := g.grant(Claimant{by, c.View}, c)
	for _, x := range g.Indexes { // also while nobody adds to them
		x.Segments.prune(g.Done)
	}
	waiter := Waiter{by, c.WaitQueue}
	if c.Overtake {
		ahead := true
		g.Waiters = slices.DeleteFunc(g.Waiters, func(w Waiter) bool {
			ahead = ahead && w != waiter
			return ahead && w.WaitQueue == c.WaitQueue
		})
	}
	if len(granted) > 0 {
		g.Served = by
		g.unwait(waiter)
	}
	if len(granted) < c.Credit && !slices.Contains(g.Waiters, waiter) {
		g.Waiters = append(g.Waiters, waiter)
	}
	return granted
}

func (g *Group) unwait(waiter Waiter) {
	g.Waiters = slices.DeleteFunc(g.Waiters, func(w Waiter) bool { return w == waiter })
}

func (g *Group) holds(by replica.Owner, spans []Span) bool {
	return !slices.ContainsFunc(spans, func(s Span) bool { return !s.valid() || g.Held.By(s.Last()) != by })
}

func (g *Group) settle(s Span) {
	g.Done.add(s)
	g.Held.remove(s.Last())
	delete(g.Locked, s.Last())
	delete(g.Redeliveries, s.Last())
	delete(g.Attempts, s.Last())
	g.updateKey(s.Last())
}

func (g *Group) unlock(offset int64) {
	if g.Locked[offset]--; g.Locked[offset] <= 0 {
		delete(g.Locked, offset)
	}
	g.updateKey(offset)
}

func (g *Group) free(offset int64, more Redeliveries) {
	g.Held.remove(offset)
	g.updateKey(offset)
	if more != (Redeliveries{}) {
		r := g.Redeliveries[offset]
		g.Redeliveries[offset] = Redeliveries{r.Failed + more.Failed, r.Lost + more.Lost}
	}
}

// takenOffsets lists the messages that are held or locked, in order.
func (g *Group) takenOffsets() []int64 {
	taken := slices.Collect(maps.Keys(g.Locked))
	for offset := range g.Held.all() {
		taken = append(taken, offset)
	}
	slices.Sort(taken)
	return slices.Compact(taken)
}

// DoneOrTaken gives the offsets that no claim can win, and how many of them are held or locked.
func (g *Group) DoneOrTaken() (set OffsetSet, taken int) {
	set = slices.Clone(g.Done)
	for _, offset := range g.takenOffsets() {
		set.add(Span{offset, offset + 1})
		taken++
	}
	return set, taken
}

func (g *Group) skip(spans []Span) (skipped []int64) {
	taken := g.takenOffsets()
	for _, s := range spans {
		if !s.valid() {
			continue
		}
		if !g.Done.Has(s.Last()) && !g.Taken(s.Last()) {
			skipped = append(skipped, s.Last())
		}
		i, _ := slices.BinarySearch(taken, s[0])
		for ; i < len(taken) && taken[i] < s[1]; i++ {
			g.Done.add(Span{s[0], taken[i]})
			s[0] = taken[i] + 1
		}
		g.Done.add(s)
	}
	maps.DeleteFunc(g.Redeliveries, func(offset int64, _ Redeliveries) bool { return g.Done.Has(offset) })
	maps.DeleteFunc(g.Attempts, func(offset int64, _ Attempts) bool { return g.Done.Has(offset) })
	return skipped
}

func (g *Group) evict(o replica.Owner) {
	for offset, holder := range maps.Collect(g.Held.all()) {
		if holder == o {
			g.free(offset, Redeliveries{Lost: 1})
		}
	}
	g.Waiters = slices.DeleteFunc(g.Waiters, func(w Waiter) bool { return w.Owner == o })
	for index := range g.Indexes {
		g.unshare(index, o)
	}
	if g.Served == o {
		g.Served = ""
	}
}
