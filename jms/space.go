package jms

import (
	"math/bits"
	"sync"
)

// A space holds the copy of a body. Where [driver.Info.Forgets] allows, it holds
// another once the broker has confirmed the first, which spares the garbage collector.
type space struct {
	bytes []byte // empty, with room for the body
	pool  *sync.Pool
}

const (
	minSpace = 64
	maxSpace = 1 << 23
)

// spaces has a pool for each capacity, and four capacities to a doubling.
var spaces [4 * 23]sync.Pool

// newSpace returns room for size bytes, or nil if that is not worth keeping.
func newSpace(size int) *space {
	if size == 0 || size > maxSpace {
		return nil
	}
	last := max(size, minSpace) - 1
	shift := bits.Len(uint(last)) - 3
	steps := last>>shift + 1 // 5 to 8
	pool := &spaces[4*shift+steps]
	if s, ok := pool.Get().(*space); ok {
		return s
	}
	return &space{make([]byte, 0, steps<<shift), pool}
}

// free lets another body overwrite this one. It need not be called.
func (s *space) free() {
	if s != nil {
		s.pool.Put(s)
	}
}
