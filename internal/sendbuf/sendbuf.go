// Package sendbuf gathers frames for one write to a socket, without copying large bodies.
package sendbuf

import (
	"io"
	"iter"
	"net"
	"slices"
)

// MinLoan is from what length on a copy costs more than another part in a write.
const MinLoan = 16 << 10

// A Buffer holds bytes to send: its own, and long runs that are written from where they lie.
type Buffer struct {
	Bytes []byte // to be appended to

	loans []loan
	lent  int // bytes in loans
}

type loan struct {
	at   int // its place in Bytes
	data []byte
}

// Lend appends data, which nobody may change until it is written. Its last byte is
// copied, so a peer that has received that shows that the loan is over.
func (b *Buffer) Lend(data []byte) {
	if len(data) < MinLoan {
		b.Bytes = append(b.Bytes, data...)
		return
	}
	last := len(data) - 1
	b.loans = append(b.loans, loan{len(b.Bytes), data[:last]})
	b.Bytes = append(b.Bytes, data[last])
	b.lent += last
}

// Prepend puts p before all that b holds.
func (b *Buffer) Prepend(p []byte) {
	b.Bytes = slices.Insert(b.Bytes, 0, p...)
	for i := range b.loans {
		b.loans[i].at += len(p)
	}
}

// Len returns the number of bytes to send. It exceeds len(b.Bytes) if any are lent.
func (b *Buffer) Len() int { return len(b.Bytes) + b.lent }

// Pieces yields the bytes in order, from a place in Bytes before the first loan.
func (b *Buffer) Pieces(from int) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for _, l := range b.loans {
			if !yield(b.Bytes[from:l.at]) || !yield(l.data) {
				return
			}
			from = l.at
		}
		yield(b.Bytes[from:])
	}
}

// Send writes all that b holds, in one system call if w is a TCP connection with room.
func (b *Buffer) Send(w io.Writer) error {
	if b.lent == 0 {
		_, err := w.Write(b.Bytes)
		return err
	}
	parts := slices.AppendSeq(make(net.Buffers, 0, 2*len(b.loans)+1), b.Pieces(0))
	_, err := parts.WriteTo(w)
	return err
}

// Reset empties b. It keeps the space for other bytes, unless that is over limit.
func (b *Buffer) Reset(limit int) {
	if cap(b.Bytes) > limit {
		b.Bytes = nil
	}
	*b = Buffer{Bytes: b.Bytes[:0]}
}
