// Package claims is the reducer of a claim log: the state machine that decides,
// from the order of state records alone, who holds each message of a managed
// destination and which are settled. It does no I/O, reads no clock and never
// sees a message. Its rules are those of [replica.Version].
package claims

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/polyjms/polyjms/drivers/kafka/internal/replica"
)

// droppedKept is how many dropped groups are remembered, so that the late Open
// of a stalled consumer does not bring one back to pin the data forever.
const droppedKept = 32

// A State is all that is known of one destination. It is a [replica.Machine].
type State struct {
	Created bool  `json:"created,omitempty"` // the driver made the data topic
	Resets  int   `json:"resets,omitempty"`  // how often it made it anew
	Trimmed int64 `json:"trimmed,omitempty"` // the data below may be deleted

	TopicID string `json:"topicId,omitempty"` // of the data topic that the offsets belong to
	Epoch   Epoch  `json:"epoch,omitzero"`

	Groups  map[string]*Group       `json:"groups,omitempty"`
	Dropped []string                `json:"dropped,omitempty"`
	Pins    map[replica.Owner]int64 `json:"pins,omitempty"`

	// Txns holds the acknowledgements of each producer's open transaction.
	Txns map[int64][]PreparedAck `json:"txns,omitempty"`
}

// PreparedAck is an acknowledgement that waits for its transaction to end.
type PreparedAck struct {
	Group string `json:"group,omitempty"`
	Spans []Span `json:"spans"`
}

// New returns the state of a destination of which nothing is known.
func New() *State {
	s := new(State)
	s.Normalize()
	return s
}

// Normalize implements [replica.Machine].
func (s *State) Normalize() {
	s.Groups, s.Pins, s.Txns = orEmpty(s.Groups), orEmpty(s.Pins), orEmpty(s.Txns)
	maps.DeleteFunc(s.Groups, func(_ string, g *Group) bool { return g == nil })
	for _, g := range s.Groups {
		g.normalize()
	}
}

// Floor returns the lowest offset that a group or a pin needs.
func (s *State) Floor() int64 {
	floor := int64(math.MaxInt64)
	for _, g := range s.Groups {
		floor = min(floor, g.Floor())
	}
	for _, pin := range s.Pins {
		floor = min(floor, pin)
	}
	return floor
}

// Apply implements [replica.Machine]. Only an Ack may be in a transaction.
func (s *State) Apply(by replica.Owner, c Command, producer int64) Result {
	if producer != replica.NoTxn && c.Op != Ack {
		return Result{}
	}
	if (c.Op == Claim || c.Op == Skip) && c.TopicID != "" && s.TopicID != "" && c.TopicID != s.TopicID {
		return Result{} // its writer was stalled while the destination was deleted and made again
	}
	c = s.inPresentEpoch(c)
	switch c.Op {
	case NewEpoch:
		return Result{OK: s.changeEpoch(c)}
	case Create:
		if c.Reset {
			*s = State{Resets: s.Resets + 1}
			s.Normalize()
		}
		s.Created = true
	case Bind:
		s.TopicID = cmp.Or(s.TopicID, c.TopicID)
	case Open:
		return Result{OK: s.open(c.Group, c.At)}
	case Drop:
		s.drop(c.Group)
	case Pin:
		s.Pins[by] = c.At
	case Unpin:
		delete(s.Pins, by)
	case Trim:
		if len(s.Groups) > 0 {
			s.Trimmed = max(s.Trimmed, min(c.At, s.Floor()))
		}
	default:
		if g := s.Groups[c.Group]; g != nil {
			return s.applyTo(g, by, c, producer)
		}
		return Result{}
	}
	return Result{OK: true}
}

func (s *State) applyTo(g *Group, by replica.Owner, c Command, producer int64) Result {
	switch c.Op {
	case Claim:
		return Result{OK: true, Granted: g.claim(by, c)}
	case Unwait:
		g.unwait(Waiter{by, c.WaitQueue})
	case Share:
		return Result{OK: s.share(g, by, c)}
	case Unshare:
		g.unshare(c.Index, by)
	case Skip:
		return Result{OK: true, Skipped: g.skip(c.Spans)}
	case Attempt:
		if g.Held.By(c.At) != by {
			return Result{}
		}
		g.Attempts[c.At] = c.Attempts
	case Ack, Fail, Release:
		if !g.holds(by, c.Spans) {
			return Result{}
		}
		if producer != replica.NoTxn {
			s.Txns[producer] = append(s.Txns[producer], PreparedAck{c.Group, c.Spans})
		}
		for _, span := range c.Spans {
			switch {
			case producer != replica.NoTxn:
				g.Locked[span.Last()]++
			case c.Op == Ack:
				g.settle(span)
			case c.Op == Fail:
				g.free(span.Last(), Redeliveries{Failed: 1})
			default:
				g.free(span.Last(), Redeliveries{})
			}
		}
	default:
		return Result{}
	}
	return Result{OK: true}
}

func (s *State) open(id string, at int64) bool {
	if s.Groups[id] == nil && !slices.Contains(s.Dropped, id) {
		g := &Group{Done: OffsetSet{{0, max(at, s.Trimmed)}}}
		g.normalize()
		s.Groups[id] = g
	}
	return s.Groups[id] != nil
}

func (s *State) drop(id string) {
	delete(s.Groups, id)
	if !slices.Contains(s.Dropped, id) {
		s.Dropped = append(s.Dropped[max(0, len(s.Dropped)+1-droppedKept):], id)
	}
}

// End implements [replica.Machine].
func (s *State) End(producer int64, committed bool) {
	for _, p := range s.Txns[producer] {
		g := s.Groups[p.Group]
		if g == nil {
			continue
		}
		for _, span := range p.Spans {
			if committed {
				g.settle(span)
			} else {
				g.unlock(span.Last())
			}
		}
	}
	delete(s.Txns, producer)
}

// Evict implements [replica.Machine]. What a transaction has locked stays
// locked: its marker alone says whether it was consumed.
func (s *State) Evict(o replica.Owner) {
	delete(s.Pins, o)
	for _, g := range s.Groups {
		g.evict(o)
	}
}

// Holders returns the owners that hold a message.
func (s *State) Holders() map[replica.Owner]bool {
	holders := map[replica.Owner]bool{}
	for _, g := range s.Groups {
		for _, o := range g.Held.all() {
			holders[o] = true
		}
	}
	return holders
}
