package jms

import (
	"strings"
	"sync"
)

// A stock cuts what a session's small sends need from blocks, which saves three
// allocations on each. A piece keeps its block alive, so the blocks are short, and
// ids, which an application may keep for long, have blocks of their own.
type stock struct {
	mu        sync.Mutex // guards the rest
	outgoings []outgoing
	data      []byte
	ids       strings.Builder
}

const (
	stockPieces = 8       // in a block
	stockBody   = 2 << 10 // the largest body of a small send
)

// take returns an empty send for the body, and a new id.
func (k *stock) take(c *Conn, body Body) (o *outgoing, id string) {
	size, small := 0, false // size counts the bytes to copy
	switch b := body.(type) {
	case nil:
		small = true
	case Text:
		small = len(b) <= stockBody
	case Bytes:
		size, small = len(b), len(b) <= stockBody
	case Object:
		size, small = len(b.Data), len(b.Data) <= stockBody
	}
	var buf [nameRoom]byte
	name := c.appendName(buf[:0], "ID:")

	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case c.forgets && size <= maxRoom:
		o = spareOutgoing(size)
	case small:
		o = k.cut(size)
	default:
		o = new(outgoing)
	}
	if k.ids.Cap()-k.ids.Len() < len(name) {
		k.ids.Reset()
		k.ids.Grow(stockPieces * len(name))
	}
	k.ids.Write(name)
	return o, k.ids.String()[k.ids.Len()-len(name):]
}

// cut needs k.mu.
func (k *stock) cut(size int) (o *outgoing) {
	if len(k.outgoings) == 0 {
		k.outgoings = make([]outgoing, stockPieces)
	}
	o, k.outgoings = &k.outgoings[0], k.outgoings[1:]
	if len(k.data) < size {
		k.data = make([]byte, stockPieces*size)
	}
	o.room, k.data = k.data[:0:size], k.data[size:]
	return o
}
