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

// take returns an empty send for the body, room for a copy if that is Bytes, and a new id.
func (k *stock) take(c *Conn, body Body) (o *outgoing, room []byte, id string) {
	size := 0
	switch b := body.(type) {
	case nil:
	case Bytes:
		size = len(b)
	case Text:
		if len(b) > stockBody {
			size = len(b)
		}
	default:
		size = stockBody + 1
	}
	if size > stockBody {
		return new(outgoing), nil, c.newName("ID:")
	}
	var buf [nameRoom]byte
	name := c.appendName(buf[:0], "ID:")

	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.outgoings) == 0 {
		k.outgoings = make([]outgoing, stockPieces)
	}
	o, k.outgoings = &k.outgoings[0], k.outgoings[1:]
	if len(k.data) < size {
		k.data = make([]byte, stockPieces*size)
	}
	room, k.data = k.data[:0:size], k.data[size:]
	if k.ids.Cap()-k.ids.Len() < len(name) {
		k.ids.Reset()
		k.ids.Grow(stockPieces * len(name))
	}
	k.ids.Write(name)
	return o, room, k.ids.String()[k.ids.Len()-len(name):]
}
