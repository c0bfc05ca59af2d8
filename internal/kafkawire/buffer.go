package kafkawire

import "sync"

// largeFrame is the size from which an answer's memory is worth using again.
const largeFrame = 512 << 10

// A Frame is the memory of an answer, which its records point into.
type Frame struct{ b []byte }

var frames = sync.Pool{New: func() any { return new(Frame) }}

func newFrame(size int) *Frame {
	if size < largeFrame {
		return &Frame{make([]byte, size)}
	}
	f := frames.Get().(*Frame)
	if cap(f.b) < size || cap(f.b) > 4*size {
		f.b = make([]byte, size+size/16)
	}
	f.b = f.b[:size]
	return f
}

// Free lets another answer overwrite the records. It need not be called.
func (f *Frame) Free() {
	if len(f.b) >= largeFrame {
		frames.Put(f)
	}
}
