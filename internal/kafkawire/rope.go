package kafkawire

import (
	"io"
	"iter"
	"net"
	"slices"
)

// loanSize is the length from which bytes are cheaper to point to than to copy.
const loanSize = 32 << 10

// A rope is bytes to be written, whose long stretches stay where they are.
type rope struct {
	b     []byte // all but the loans; it may be appended to
	loans []loan
	lent  int // bytes in the loans
}

// A loan belongs before b[at].
type loan struct {
	at   int
	data []byte
}

func (r *rope) size() int { return len(r.b) + r.lent }

// add appends data. If that has loanSize bytes or more, it must not change while r is in use.
func (r *rope) add(data []byte) {
	if len(data) < loanSize {
		r.b = append(r.b, data...)
		return
	}
	r.loans, r.lent = append(r.loans, loan{len(r.b), data}), r.lent+len(data)
}

// pieces gives the bytes in order, from a place before the first loan.
func (r *rope) pieces(from int) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for _, l := range r.loans {
			if l.at > from && !yield(r.b[from:l.at]) || !yield(l.data) {
				return
			}
			from = l.at
		}
		if from < len(r.b) {
			yield(r.b[from:])
		}
	}
}

// flat gives the bytes in one piece, which may be the memory of r.
func (r *rope) flat() []byte {
	if r.lent == 0 {
		return r.b
	}
	return slices.Concat(slices.Collect(r.pieces(0))...)
}

func (r *rope) writeTo(w io.Writer) (err error) {
	if r.lent == 0 {
		_, err = w.Write(r.b)
		return err
	}
	all := net.Buffers(slices.Collect(r.pieces(0)))
	_, err = all.WriteTo(w)
	return err
}

// reset empties r, and keeps its own memory.
func (r *rope) reset() {
	clear(r.loans)
	*r = rope{b: r.b[:0], loans: r.loans[:0]}
}
