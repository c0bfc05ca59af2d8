package claims

import (
	"maps"
	"slices"
)

// An Epoch is the leader epoch of the data topic in which a state's offsets hold.
// Epochs are one more than Kafka's numbers, so that zero is unknown.
type Epoch struct {
	Present   int32 `json:"present"`
	Previous  int32 `json:"previous,omitempty"`
	Kept      int64 `json:"kept,omitempty"`      // the data from here on is not that of Previous
	Truncated bool  `json:"truncated,omitempty"` // the state had such data, and has forgotten it
}

func (s *State) changeEpoch(c Command) (ok bool) {
	if present := s.Epoch.Present; c.Epoch <= present || present != 0 && present != c.From || c.At < 0 {
		return false
	}
	s.Epoch = Epoch{Present: c.Epoch}
	for _, g := range s.Groups {
		for _, x := range g.Indexes {
			x.Segments = nil
		}
	}
	if c.From != 0 {
		s.Epoch = Epoch{Present: c.Epoch, Previous: c.From, Kept: c.At, Truncated: s.forgetFrom(c.At)}
	}
	return true
}

// forgetFrom reports whether the state had anything at or beyond an offset.
func (s *State) forgetFrom(at int64) (had bool) {
	s.Trimmed = min(s.Trimmed, at)
	for o, pin := range s.Pins {
		s.Pins[o] = min(pin, at)
	}
	for _, txn := range s.Txns {
		for i := range txn {
			txn[i].Spans = slices.DeleteFunc(slices.Clone(txn[i].Spans), func(s Span) bool { return s.Last() >= at })
		}
	}
	for _, g := range s.Groups {
		had = g.forgetFrom(at) || had
	}
	return had
}

func (g *Group) forgetFrom(at int64) (had bool) {
	had = g.Done.End() > at
	g.Done = below(g.Done, at)
	gone := func(offset int64) bool {
		had = had || offset >= at
		return offset >= at
	}
	for offset := range maps.Collect(g.Held.all()) {
		if gone(offset) {
			g.Held.remove(offset)
		}
	}
	maps.DeleteFunc(g.Locked, func(offset int64, _ int) bool { return gone(offset) })
	maps.DeleteFunc(g.Redeliveries, func(offset int64, _ Redeliveries) bool { return gone(offset) })
	maps.DeleteFunc(g.Attempts, func(offset int64, _ Attempts) bool { return gone(offset) })
	g.rebuildKeys()
	return had
}

// below gives the parts of spans that lie below an offset.
func below(spans []Span, at int64) (kept []Span) {
	for _, s := range spans {
		if s[1] = min(s[1], at); s.valid() {
			kept = append(kept, s)
		}
	}
	return kept
}

// inPresentEpoch takes out of an Open or a Skip what it says of data that has gone since.
func (s *State) inPresentEpoch(c Command) Command {
	if c.Epoch != 0 && c.Epoch < s.Epoch.Present && s.Epoch.Previous != 0 && (c.Op == Open || c.Op == Skip) {
		c.At, c.Spans = min(c.At, s.Epoch.Kept), below(c.Spans, s.Epoch.Kept)
	}
	return c
}
