package claims

import (
	"encoding/binary"
	"iter"
	"math"

	"github.com/polyjms/polyjms/drivers/kafka/internal/replica"
)

// A Segment tells what a range of the data topic holds for the consumers with one selector.
// It depends on the data alone, so any two that overlap agree.
type Segment struct {
	Span Span          `json:"span"`
	Runs []byte        `json:"runs"`
	By   replica.Owner `json:"by,omitempty"` // who read its end; the reducer sets it
}

// A Content says what an offset holds.
type Content uint8

// The contents of offsets. Claim logs store these numbers.
const (
	// Nothing may be settled with the next message. See [Span].
	Nothing Content = iota
	// Selected is a message for these consumers.
	Selected
	// Unselected is a message of a queue that other consumers may take.
	Unselected
)

// An Entry describes one offset. Only a selected message has more than its Content.
type Entry struct {
	Content                  Content
	Priority                 uint8 // up to 15
	Key                      Key
	Expiration, DeliveryTime int64
}

// A run is a count of offsets with equal entries, a tag, and the fields that the tag names.
// The tag has the priority in its low four bits.
const (
	tagPriority     = 0x0f
	tagKey          = 0x10
	tagExpiration   = 0x20
	tagDeliveryTime = 0x40

	tagNothing, tagUnselected = 0x80, 0x81
)

// maxSegmentBytes keeps a segment well within one Kafka record.
const maxSegmentBytes = 32 << 10

func appendRun(b []byte, count int64, e Entry) []byte {
	if count == 0 {
		return b
	}
	b = binary.AppendUvarint(b, uint64(count))
	switch e.Content {
	case Nothing:
		return append(b, tagNothing)
	case Unselected:
		return append(b, tagUnselected)
	}
	tag := len(b)
	b = append(b, e.Priority&tagPriority)
	if e.Key != 0 {
		b[tag] |= tagKey
		b = binary.BigEndian.AppendUint64(b, uint64(e.Key))
	}
	if e.Expiration != 0 {
		b[tag] |= tagExpiration
		b = binary.AppendUvarint(b, uint64(e.Expiration))
	}
	if e.DeliveryTime != 0 {
		b[tag] |= tagDeliveryTime
		b = binary.AppendUvarint(b, uint64(e.DeliveryTime))
	}
	return b
}

// cutRun takes the first run off b. The count is not positive if that is malformed.
func cutRun(b []byte) (count int64, e Entry, rest []byte) {
	whole := true
	number := func() int64 {
		v, n := binary.Uvarint(b)
		b, whole = b[max(n, 0):], whole && n > 0
		return int64(v)
	}
	if count = number(); !whole || len(b) == 0 {
		return 0, e, nil
	}
	tag := b[0]
	switch b = b[1:]; {
	case tag == tagNothing:
		return count, e, b
	case tag == tagUnselected:
		return count, Entry{Content: Unselected}, b
	case tag > tagUnselected, tag&tagKey != 0 && len(b) < 8, count > math.MaxInt32:
		return 0, e, nil
	}
	e = Entry{Content: Selected, Priority: tag & tagPriority}
	if tag&tagKey != 0 {
		e.Key, b = Key(binary.BigEndian.Uint64(b)), b[8:]
	}
	if tag&tagExpiration != 0 {
		e.Expiration = number()
	}
	if tag&tagDeliveryTime != 0 {
		e.DeliveryTime = number()
	}
	if !whole {
		return 0, e, nil
	}
	return count, e, b
}

// valid reports whether the runs describe each offset of the span, and no other.
func (s *Segment) valid() bool {
	if !s.Span.valid() {
		return false
	}
	left := s.Span[1] - s.Span[0]
	for b := s.Runs; len(b) > 0; {
		count, _, rest := cutRun(b)
		if count <= 0 || count > left {
			return false
		}
		left, b = left-count, rest
	}
	return left == 0
}

// Messages yields the offsets of a valid segment that hold a message, from an offset on.
func (s *Segment) Messages(from int64) iter.Seq2[int64, Entry] {
	return func(yield func(int64, Entry) bool) {
		for at, b := s.Span[0], s.Runs; len(b) > 0; {
			count, e, rest := cutRun(b)
			for offset := max(at, from); e.Content != Nothing && offset < at+count; offset++ {
				if !yield(offset, e) {
					return
				}
			}
			at, b = at+count, rest
		}
	}
}

// A SegmentBuilder describes a range of offsets.
type SegmentBuilder struct {
	full    []Segment
	current Segment // up to the run
	run     Entry
	next    int64
}

// NewSegmentBuilder starts at an offset.
func NewSegmentBuilder(from int64) SegmentBuilder {
	return SegmentBuilder{current: Segment{Span: Span{from, from}}, next: from}
}

// Add describes an offset above all earlier ones. Those between hold nothing.
func (b *SegmentBuilder) Add(offset int64, e Entry) {
	if offset > b.next {
		b.extend(offset, Entry{})
	}
	b.extend(offset+1, e)
}

func (b *SegmentBuilder) extend(to int64, e Entry) {
	if e != b.run {
		b.endRun()
		b.run = e
	}
	b.next = to
}

func (b *SegmentBuilder) endRun() {
	b.current.Runs = appendRun(b.current.Runs, b.next-b.current.Span[1], b.run)
	if b.current.Span[1] = b.next; len(b.current.Runs) >= maxSegmentBytes {
		b.full, b.current = append(b.full, b.current), Segment{Span: Span{b.next, b.next}}
	}
}

// Finish gives the segments up to an offset above all that were added.
func (b *SegmentBuilder) Finish(to int64) []Segment {
	b.extend(to, Entry{})
	if b.endRun(); len(b.current.Runs) == 0 {
		return b.full
	}
	return append(b.full, b.current)
}
