package record

import (
	"encoding/binary"
	"math"
	"strings"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
)

// A nullable is a key or a header value.
type nullable struct {
	text string // any bytes
	null bool
}

func (n nullable) bytes() []byte {
	if n.null {
		return nil
	}
	return append([]byte{}, n.text...)
}

// A packed is a record's key, and then the name and value of each header, each after its
// length. It is one allocation, of which the strings of the JMS view are parts.
type packed string

const (
	lengthSize = 4
	nullLength = math.MaxUint32
)

// packedNothing is a null key with no headers.
const packedNothing packed = "\xff\xff\xff\xff"

func pack(r *client.Record) packed {
	if r.Key == nil && len(r.Headers) == 0 {
		return packedNothing
	}
	size := lengthSize + len(r.Key)
	for i := range r.Headers {
		size += 2*lengthSize + len(r.Headers[i].Key) + len(r.Headers[i].Value)
	}
	var b strings.Builder
	b.Grow(size)
	length := func(n uint32, null bool) {
		if null {
			n = nullLength
		}
		var buf [lengthSize]byte
		b.Write(binary.LittleEndian.AppendUint32(buf[:0], n))
	}
	length(uint32(len(r.Key)), r.Key == nil)
	b.Write(r.Key)
	for i := range r.Headers {
		h := &r.Headers[i]
		length(uint32(len(h.Key)), false)
		b.WriteString(h.Key)
		length(uint32(len(h.Value)), h.Value == nil)
		b.Write(h.Value)
	}
	return packed(b.String())
}

// next splits off the first item.
func (p packed) next() (first nullable, rest packed) {
	n, p := binary.LittleEndian.Uint32([]byte(p[:lengthSize])), p[lengthSize:]
	if n == nullLength {
		return nullable{null: true}, p
	}
	return nullable{text: string(p[:n])}, p[n:]
}

// all yields the headers that follow the key, once that is split off.
func (p packed) all(yield func(name string, value nullable) bool) {
	for p != "" {
		var name, value nullable
		name, p = p.next()
		if value, p = p.next(); !yield(name.text, value) {
			return
		}
	}
}
