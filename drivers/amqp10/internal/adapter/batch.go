package adapter

import (
	"io"
	"net"
)

// minLoan is from what length on a copy costs more than another part in a write.
const minLoan = 16 << 10

// A batch is frames on their way to the socket.
type batch struct {
	own   []byte
	loans []loan
	lent  int // bytes in loans
}

// A loan is a long run of bytes that is written from where it lies.
type loan struct {
	at    int // its place in batch.own
	bytes []byte
}

func (b *batch) size() int { return len(b.own) + b.lent }

// lend adds bytes that will never change.
func (b *batch) lend(bytes []byte) {
	if len(bytes) < minLoan {
		b.own = append(b.own, bytes...)
		return
	}
	b.loans = append(b.loans, loan{len(b.own), bytes})
	b.lent += len(bytes)
}

// flush writes the batch, and leaves it empty.
func (b *batch) flush(to io.Writer) (err error) {
	if len(b.loans) == 0 {
		_, err = to.Write(b.own)
	} else {
		parts, from := make(net.Buffers, 0, 2*len(b.loans)+1), 0
		for _, l := range b.loans {
			parts, from = append(parts, b.own[from:l.at], l.bytes), l.at
		}
		if from < len(b.own) {
			parts = append(parts, b.own[from:])
		}
		_, err = parts.WriteTo(to)
	}
	if cap(b.own) > 4*backlogLimit {
		b.own = nil
	}
	*b = batch{own: b.own[:0]}
	return err
}
