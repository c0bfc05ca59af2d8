package socket

import (
	"net"
	"slices"
)

// A Buffer holds bytes to send. Large parts of them need not be copied into it.
type Buffer struct {
	Bytes []byte
	loans []loan
	lent  int // bytes in loans
}

type loan struct {
	at   int // its place in Bytes
	data []byte
}

// Lend has data sent after the first at bytes, and after all earlier loans. Nobody
// may change data afterwards.
func (b *Buffer) Lend(at int, data []byte) {
	b.loans = append(b.loans, loan{at, data})
	b.lent += len(data)
}

func (b *Buffer) size() int { return len(b.Bytes) + b.lent }

func (b *Buffer) writeTo(conn net.Conn) error {
	if b.lent == 0 {
		_, err := conn.Write(b.Bytes)
		return err
	}
	parts, from := make(net.Buffers, 0, 2*len(b.loans)+1), 0
	for _, l := range b.loans {
		parts, from = append(parts, b.Bytes[from:l.at], l.data), l.at
	}
	parts = append(parts, b.Bytes[from:])
	_, err := parts.WriteTo(conn)
	return err
}

// prepend puts p before all that b holds.
func (b *Buffer) prepend(p []byte) {
	b.Bytes = slices.Insert(b.Bytes, 0, p...)
	for i := range b.loans {
		b.loans[i].at += len(p)
	}
}
