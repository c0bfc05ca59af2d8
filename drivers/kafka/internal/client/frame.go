package client

import (
	"sync"
	"sync/atomic"
)

// largeFrame is the size from which a response's memory is worth using again.
const largeFrame = 512 << 10

// A Frame is the memory of a response and of its records, which point into it.
type Frame struct {
	b       []byte
	decoded []recordBuffer // one for each partition that was asked for
	users   atomic.Int32   // results that have not freed it
}

var frames = sync.Pool{New: func() any { return new(Frame) }}

func newFrame(size int) *Frame {
	if size < largeFrame {
		return &Frame{b: make([]byte, size)}
	}
	f := frames.Get().(*Frame)
	if cap(f.b) < size || cap(f.b) > 4*size {
		*f = Frame{b: make([]byte, size+size/16)}
	}
	f.b = f.b[:size]
	return f
}

// buffer gives the buffer for one of so many partitions.
func (f *Frame) buffer(i, partitions int) *recordBuffer {
	if len(f.decoded) != partitions {
		f.decoded = make([]recordBuffer, partitions)
	}
	return &f.decoded[i]
}

// Free lets another response overwrite the records, once each result that has the frame has
// called it. A result calls it once at most. It does nothing to nil.
func (f *Frame) Free() {
	if f == nil || len(f.b) < largeFrame || f.users.Add(-1) > 0 {
		return
	}
	for i := range f.decoded {
		f.decoded[i].empty()
	}
	f.users.Store(0) // it is -1 if no result had the frame
	frames.Put(f)
}

// A recordBuffer is where records are decoded to. The zero value is empty.
type recordBuffer struct {
	records []Record
	headers []Header // the latest block; the records may also use earlier ones
}

// reserve makes an empty buffer fit so many records, without much to spare.
func (m *recordBuffer) reserve(n int) {
	if cap(m.records) < n || cap(m.records) > 4*n {
		*m = recordBuffer{records: make([]Record, 0, n+n/16)}
	}
}

// takeHeaders gives n headers. If that takes a new block, it is for likely ones at least.
func (m *recordBuffer) takeHeaders(n, likely int) []Header {
	if cap(m.headers)-len(m.headers) < n {
		m.headers = make([]Header, 0, max(n, likely, 2*cap(m.headers)))
	}
	from := len(m.headers)
	m.headers = m.headers[:from+n]
	return m.headers[from : from+n : from+n]
}

func (m *recordBuffer) empty() {
	clear(m.records)
	clear(m.headers)
	m.records, m.headers = m.records[:0], m.headers[:0]
}
