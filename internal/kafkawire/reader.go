package kafkawire

import (
	"encoding/binary"
	"errors"
)

var errMalformed = errors.New("a length or a number is malformed")

// A reader takes Kafka's primitive types from bytes. After a failure it keeps
// err and gives zeros.
type reader struct {
	b   []byte
	err error
}

func (r *reader) fail() { r.b, r.err = nil, errMalformed }

func (r *reader) take(n int64) []byte {
	if n < 0 || n > int64(len(r.b)) {
		r.fail()
		return nil
	}
	b := r.b[:n:n]
	r.b = r.b[n:]
	return b
}

func (r *reader) fixed(size int64) (v int64) {
	for _, b := range r.take(size) {
		v = v<<8 | int64(b)
	}
	return v
}

func (r *reader) int16() int16 { return int16(r.fixed(2)) }
func (r *reader) int32() int32 { return int32(r.fixed(4)) }
func (r *reader) int64() int64 { return r.fixed(8) }

func (r *reader) uvarint() uint64 {
	v, n := binary.Uvarint(r.b)
	if n <= 0 {
		r.fail()
		return 0
	}
	r.b = r.b[n:]
	return v
}

func (r *reader) varint() int64 {
	v := r.uvarint()
	return int64(v>>1) ^ -int64(v&1)
}

// count checks a number of items, each of which takes a byte at least.
func (r *reader) count(n int64) int {
	if n < 0 || n > int64(len(r.b)) {
		r.fail()
		return 0
	}
	return int(n)
}

// length reads that of an array or of bytes, and gives 0 for null.
func (r *reader) length() int { return r.count(int64(max(r.int32(), 0))) }

func (r *reader) varBytes() []byte {
	n := r.varint()
	if n == -1 {
		return nil
	}
	return r.take(n)
}

func (r *reader) compactLength() int {
	n := r.uvarint()
	if n == 0 {
		return 0
	}
	return r.count(int64(n - 1))
}

func (r *reader) compactString() string { return string(r.take(int64(r.compactLength()))) }

func (r *reader) skipTags() {
	for range r.count(int64(r.uvarint())) {
		r.uvarint()
		r.take(int64(r.uvarint()))
	}
}
