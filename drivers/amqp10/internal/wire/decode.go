package wire

import (
	"encoding/binary"
	"math"
)

const (
	maxDepth = 64

	// freeItems is how many values may take no bytes, as those in an array of nulls do.
	freeItems = 1 << 12
)

// Decode reads the value at the start of b and returns what follows it.
// Binary values point into b.
func Decode(b []byte) (v any, rest []byte, err error) {
	d := NewDecoder(len(b))
	return d.value(b, 0)
}

// A Decoder reads the values of one input. They share one allowance of elements: with
// one each, many short values could each claim as many as the whole input has bytes.
type Decoder struct {
	items int // how many more elements the input may claim to hold
}

// NewDecoder returns a decoder for an input of size bytes.
func NewDecoder(size int) Decoder { return Decoder{items: size + freeItems} }

// Content decodes an item without its descriptor.
func (d *Decoder) Content(it Item) (any, error) {
	v, _, err := d.value(it.encoded, 0)
	if described, ok := v.(Described); ok {
		v = described.Value
	}
	return v, err
}

func (d *Decoder) value(b []byte, depth int) (any, []byte, error) {
	if len(b) == 0 {
		return nil, nil, malformed("a value is missing")
	}
	if b[0] != 0 {
		return d.primitive(b[0], b[1:], depth)
	}
	descriptor, b, err := d.descriptor(b[1:], depth)
	if err != nil {
		return nil, nil, err
	}
	v, b, err := d.value(b, depth+1)
	return Described{descriptor, v}, b, err
}

func (d *Decoder) descriptor(b []byte, depth int) (any, []byte, error) {
	if depth > maxDepth {
		return nil, nil, malformed("values nest deeper than %d", maxDepth)
	}
	v, b, err := d.value(b, depth+1)
	if name, ok := v.(Symbol); ok {
		if code, ok := descriptorCodes[name]; ok {
			v = code
		}
	}
	return v, b, err
}

// content splits off the bytes of a value whose format code has been read.
func content(code byte, b []byte) (own, rest []byte, err error) {
	var size uint64
	switch category := code >> 4; {
	case category < 0x4:
		return nil, nil, malformed("unknown format code %#02x", code)
	case category == 0x4:
	case category < 0xa:
		size = 1 << (category - 0x5)
	default:
		if size, b, err = length(code, b); err != nil {
			return nil, nil, err
		}
	}
	if size > uint64(len(b)) {
		return nil, nil, malformed("a value of %d bytes is cut short", size)
	}
	return b[:size:size], b[size:], nil
}

// length reads a size or a count, whose width the format code gives.
func length(code byte, b []byte) (uint64, []byte, error) {
	switch wide := code&0x10 != 0; {
	case wide && len(b) >= 4:
		return uint64(binary.BigEndian.Uint32(b)), b[4:], nil
	case !wide && len(b) >= 1:
		return uint64(b[0]), b[1:], nil
	}
	return 0, nil, malformed("a length is cut short")
}

func (d *Decoder) primitive(code byte, b []byte, depth int) (v any, rest []byte, err error) {
	if b, rest, err = content(code, b); err != nil {
		return nil, nil, err
	}
	switch code {
	case 0xc0, 0xd0, 0xc1, 0xd1, 0xe0, 0xf0:
		v, err = d.compound(code, b, depth+1)
	default:
		v, err = scalar(code, b)
	}
	return v, rest, err
}

func scalar(code byte, b []byte) (any, error) {
	be := binary.BigEndian
	switch code {
	case 0x40:
		return nil, nil
	case 0x41, 0x42:
		return code == 0x41, nil
	case 0x56:
		return b[0] != 0, nil
	case 0x43:
		return uint32(0), nil
	case 0x44:
		return uint64(0), nil
	case 0x45:
		return []any{}, nil
	case 0x50:
		return b[0], nil
	case 0x51:
		return int8(b[0]), nil
	case 0x52:
		return uint32(b[0]), nil
	case 0x53:
		return uint64(b[0]), nil
	case 0x54:
		return int32(int8(b[0])), nil
	case 0x55:
		return int64(int8(b[0])), nil
	case 0x60:
		return be.Uint16(b), nil
	case 0x61:
		return int16(be.Uint16(b)), nil
	case 0x70:
		return be.Uint32(b), nil
	case 0x71:
		return int32(be.Uint32(b)), nil
	case 0x72:
		return math.Float32frombits(be.Uint32(b)), nil
	case 0x73:
		return Char(be.Uint32(b)), nil
	case 0x80:
		return be.Uint64(b), nil
	case 0x81:
		return int64(be.Uint64(b)), nil
	case 0x82:
		return math.Float64frombits(be.Uint64(b)), nil
	case 0x83:
		return Timestamp(be.Uint64(b)), nil
	case 0x74, 0x84, 0x94:
		return Decimal(b), nil
	case 0x98:
		return UUID(b), nil
	case 0xa0, 0xb0:
		return b, nil
	case 0xa1, 0xb1:
		return string(b), nil
	case 0xa3, 0xb3:
		return Symbol(b), nil
	}
	return nil, malformed("unknown format code %#02x", code)
}

func (d *Decoder) compound(code byte, b []byte, depth int) (any, error) {
	if depth > maxDepth {
		return nil, malformed("values nest deeper than %d", maxDepth)
	}
	count, b, err := length(code, b)
	if err != nil {
		return nil, err
	}
	if count > uint64(d.items) {
		return nil, malformed("a count of %d is more than the input holds", count)
	}
	d.items -= int(count)
	switch code {
	case 0xc1, 0xd1:
		return d.entries(int(count), b, depth)
	case 0xe0, 0xf0:
		if len(b) == int(count)+1 && b[0] == 0x51 {
			return ByteArray(b[1:]), nil
		}
		return d.array(int(count), b, depth)
	}
	items := make([]any, count)
	for i := range items {
		if items[i], b, err = d.value(b, depth); err != nil {
			return nil, err
		}
	}
	return items, nil
}

func (d *Decoder) entries(count int, b []byte, depth int) (m Map, err error) {
	if count%2 != 0 {
		return nil, malformed("a map has a key with no value")
	}
	m = make(Map, count/2)
	for i := range m {
		if m[i].Key, b, err = d.value(b, depth); err != nil {
			return nil, err
		}
		if m[i].Value, b, err = d.value(b, depth); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// array drops the descriptor that the elements may share: repeating it would
// let a short input stand for a huge value.
func (d *Decoder) array(count int, b []byte, depth int) (items []any, err error) {
	items = make([]any, count)
	if count == 0 {
		return items, nil
	}
	for len(b) > 0 && b[0] == 0 {
		if _, b, err = d.descriptor(b[1:], depth); err != nil {
			return nil, err
		}
	}
	if len(b) == 0 {
		return nil, malformed("an array has no element type")
	}
	code, b := b[0], b[1:]
	for i := range items {
		if items[i], b, err = d.primitive(code, b, depth); err != nil {
			return nil, err
		}
	}
	return items, nil
}
