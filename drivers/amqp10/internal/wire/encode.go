package wire

import (
	"encoding/binary"
	"fmt"
	"math"
)

// Append adds the encoding of v to b. A type that is not a value of this
// package is a bug in the caller, and panics.
func Append(b []byte, v any) []byte {
	be := binary.BigEndian
	switch v := v.(type) {
	case nil:
		return append(b, 0x40)
	case bool:
		return AppendBool(b, v)
	case uint8:
		return append(b, 0x50, v)
	case uint16:
		return be.AppendUint16(append(b, 0x60), v)
	case uint32:
		return AppendUint(b, v)
	case uint64:
		if v <= math.MaxUint8 {
			return append(b, 0x53, byte(v))
		}
		return be.AppendUint64(append(b, 0x80), v)
	case int8:
		return append(b, 0x51, byte(v))
	case int16:
		return be.AppendUint16(append(b, 0x61), uint16(v))
	case int32:
		return be.AppendUint32(append(b, 0x71), uint32(v))
	case int64:
		return be.AppendUint64(append(b, 0x81), uint64(v))
	case float32:
		return be.AppendUint32(append(b, 0x72), math.Float32bits(v))
	case float64:
		return be.AppendUint64(append(b, 0x82), math.Float64bits(v))
	case Char:
		return be.AppendUint32(append(b, 0x73), uint32(v))
	case Timestamp:
		return AppendTimestamp(b, v)
	case UUID:
		return append(append(b, 0x98), v[:]...)
	case Decimal:
		return append(append(b, 0x74+byte(len(v)/8)<<4), v...)
	case []byte:
		return AppendBinary(b, v)
	case string:
		return AppendString(b, v)
	case Symbol:
		return AppendSymbol(b, v)
	case Raw:
		if len(v) == 0 {
			return append(b, 0x40)
		}
		return append(b, v...)
	case Described:
		return Append(Append(append(b, 0), v.Descriptor), v.Value)
	case Composite:
		return appendList(AppendDescriptor(b, v.Code), v.Fields)
	case []any:
		return appendList(b, v)
	case Map:
		b, start := BeginMap(b, len(v))
		for _, e := range v {
			b = Append(Append(b, e.Key), e.Value)
		}
		return EndCompound(b, start)
	case ByteArray:
		b, start := beginCompound(b, 0xf0, len(v))
		return EndCompound(append(append(b, 0x51), v...), start)
	case Symbols:
		b, start := beginCompound(b, 0xf0, len(v))
		b = append(b, 0xb3)
		for _, s := range v {
			b = append(be.AppendUint32(b, uint32(len(s))), s...)
		}
		return EndCompound(b, start)
	}
	panic(fmt.Sprintf("wire: cannot encode a %T", v))
}

// AppendDescriptor adds one of the standard's descriptors, which a value must follow.
func AppendDescriptor(b []byte, code uint64) []byte {
	return append(b, 0, 0x53, byte(code))
}

// AppendBool is [Append] for a bool. Like those that follow, it spares the value an allocation.
func AppendBool(b []byte, v bool) []byte {
	if v {
		return append(b, 0x41)
	}
	return append(b, 0x42)
}

// AppendUint is [Append] for a uint32.
func AppendUint(b []byte, v uint32) []byte {
	if v <= math.MaxUint8 {
		return append(b, 0x52, byte(v))
	}
	return binary.BigEndian.AppendUint32(append(b, 0x70), v)
}

// AppendTimestamp is [Append] for a timestamp.
func AppendTimestamp(b []byte, v Timestamp) []byte {
	return binary.BigEndian.AppendUint64(append(b, 0x83), uint64(v))
}

// AppendBinary is [Append] for a []byte.
func AppendBinary(b, v []byte) []byte { return appendVariable(b, 0xa0, v) }

// BeginBinary adds all of a binary value but its bytes, of which size must follow.
func BeginBinary(b []byte, size int) []byte { return appendLength(b, 0xa0, size) }

// AppendString is [Append] for a string.
func AppendString(b []byte, v string) []byte { return appendVariable(b, 0xa1, v) }

// AppendSymbol is [Append] for a symbol.
func AppendSymbol(b []byte, v Symbol) []byte { return appendVariable(b, 0xa3, v) }

// BeginList starts a list of so many elements, after which comes [EndCompound] with start.
func BeginList(b []byte, elements int) (_ []byte, start int) { return beginCompound(b, 0xd0, elements) }

// BeginMap is [BeginList] for a map.
func BeginMap(b []byte, entries int) (_ []byte, start int) { return beginCompound(b, 0xd1, 2*entries) }

func appendVariable[T ~string | ~[]byte](b []byte, code byte, v T) []byte {
	return append(appendLength(b, code, len(v)), v...)
}

func appendLength(b []byte, code byte, size int) []byte {
	if size <= math.MaxUint8 {
		return append(b, code, byte(size))
	}
	return binary.BigEndian.AppendUint32(append(b, code|0x10), uint32(size))
}

func appendList(b []byte, items []any) []byte {
	if len(items) == 0 {
		return append(b, 0x45)
	}
	b, start := BeginList(b, len(items))
	for _, v := range items {
		b = Append(b, v)
	}
	return EndCompound(b, start)
}

func beginCompound(b []byte, code byte, count int) (_ []byte, start int) {
	return binary.BigEndian.AppendUint32(append(b, code, 0, 0, 0, 0), uint32(count)), len(b)
}

// EndCompound fills in the size, and changes to the short form where that fits.
func EndCompound(b []byte, start int) []byte {
	const long, short = 9, 3
	size := len(b) - start - long
	if size >= math.MaxUint8 {
		binary.BigEndian.PutUint32(b[start+1:], uint32(size+4))
		return b
	}
	b[start], b[start+1], b[start+2] = b[start]&^0x10, byte(size+1), b[start+long-1]
	return append(b[:start+short], b[start+long:]...)
}
