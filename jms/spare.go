package jms

import (
	"math/bits"
	"sync"
)

// Where [driver.Info.Forgets] allows, an outgoing that the broker has confirmed
// serves a later send, with the room of its body. That spares the garbage collector.

const (
	minRoom = 64
	maxRoom = 1 << 23
)

// spares has a pool for each size of room, and four sizes to a doubling.
var spares [4 * 23]sync.Pool

// spareOutgoing returns an empty send with room for size bytes, at most maxRoom.
func spareOutgoing(size int) *outgoing {
	last := max(size, minRoom) - 1
	shift := bits.Len(uint(last)) - 3
	steps := last>>shift + 1 // 5 to 8
	pool := &spares[4*shift+steps]
	if o, ok := pool.Get().(*outgoing); ok {
		return o
	}
	return &outgoing{room: make([]byte, 0, steps<<shift), pool: pool}
}

// recycle gives o up if the driver, the outbox and the sender are all done with it.
// It needs the session's mutex.
func (o *outgoing) recycle() {
	if o.pool != nil && o.confirmed && !o.listed && !o.awaited {
		*o = outgoing{room: o.room, pool: o.pool}
		o.pool.Put(o)
	}
}
