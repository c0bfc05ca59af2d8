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

// take returns an empty send for the body, room for a copy of its bytes, and a new id.
func (k *stock) take(c *Conn, body Body) (o *outgoing, room []byte, id string) {
	size, small := 0, false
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
	var used *space
	if c.forgets {
		if used = newSpace(size); used != nil {
			size = 0
		}
	}
	if small {
		o, room, id = k.cut(c, size)
	} else {
		o, id = new(outgoing), c.newName("ID:")
	}
	if o.space = used; used != nil {
		room = used.bytes
	}
	return o, room, id
}

func (k *stock) cut(c *Conn, size int) (o *outgoing, room []byte, id string) {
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
