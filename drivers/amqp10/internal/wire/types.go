// Package wire reads and writes the AMQP 1.0 type system and its frames.
//
// go-amqp keeps its own codec internal, and that codec knows neither chars nor
// decimals. This one takes any input without a panic, in time and memory
// proportional to its length.
package wire

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math/big"
	"slices"
)

// ErrMalformed is matched by every error about bytes that are not AMQP.
var ErrMalformed = errors.New("malformed AMQP")

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

// A value is nil, a bool, an integer or float of a fixed width, a string, a
// []byte, an []any for a list or most arrays, or has one of these types.
type (
	// A Symbol is an ASCII name.
	Symbol string
	// Symbols is written as an array of symbols, and read back as an []any.
	Symbols []Symbol
	// A ByteArray is an array of signed bytes, which Java reads as a byte[].
	ByteArray []byte
	// A Char is one Unicode code point.
	Char rune
	// A Timestamp counts milliseconds of the Unix clock.
	Timestamp int64
	// A UUID is sixteen bytes in network order.
	UUID [16]byte
	// A Decimal is an IEEE 754 decimal of 4, 8 or 16 bytes, in the binary integer encoding.
	Decimal []byte
	// A Map keeps its entries in their order on the wire.
	Map []Entry
	// Raw is a value that is already encoded. Empty means null.
	Raw []byte
)

// An Entry is one key of a [Map] with its value.
type Entry struct{ Key, Value any }

// Described is a value with a descriptor. The descriptors of the standard are
// read as their uint64 codes, however they were written.
type Described struct{ Descriptor, Value any }

// Get returns the value under a key that is a symbol or a string, or nil.
func (m Map) Get(key string) any {
	for _, e := range m {
		if name, ok := Text(e.Key); ok && name == key {
			return e.Value
		}
	}
	return nil
}

// Text returns the characters of a string or a symbol.
func Text(v any) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case Symbol:
		return string(v), true
	}
	return "", false
}

func (u UUID) String() string {
	return string(u.Append(make([]byte, 0, uuidTextSize)))
}

const uuidTextSize = 36

// Append adds the text of u to b.
func (u UUID) Append(b []byte) []byte {
	for _, group := range [...][]byte{u[:4], u[4:6], u[6:8], u[8:10]} {
		b = append(hex.AppendEncode(b, group), '-')
	}
	return hex.AppendEncode(b, u[10:])
}

// ParseUUID accepts only the text that [UUID.String] gives.
func ParseUUID(text string) (u UUID, ok bool) {
	if len(text) != uuidTextSize {
		return u, false
	}
	digits := make([]byte, 0, uuidTextSize)
	for _, group := range [...]string{text[:8], text[9:13], text[14:18], text[19:23], text[24:]} {
		digits = append(digits, group...)
	}
	_, err := hex.Decode(u[:], digits)
	return u, err == nil && string(u.Append(digits[:0])) == text
}

// String gives d exactly, as a coefficient and a power of ten: 1999E-2.
func (d Decimal) String() string {
	exponentBits, bias := 8, int64(101)
	switch len(d) {
	case 8:
		exponentBits, bias = 10, 398
	case 16:
		exponentBits, bias = 14, 6176
	}
	sign := ""
	if d[0]&0x80 != 0 {
		sign = "-"
	}
	switch d[0] & 0x7c {
	case 0x7c:
		return "NaN"
	case 0x78:
		return sign + "Infinity"
	}
	unsigned := slices.Clone(d)
	unsigned[0] &= 0x7f
	width := 8*len(d) - 1 - exponentBits
	large := d[0]&0x60 == 0x60 // the coefficient begins with the bits 100, which are left out
	if large {
		unsigned[0] &= 0x1f
		width -= 2
	}
	unit := new(big.Int).Lsh(big.NewInt(1), uint(width))
	exponent, coefficient := new(big.Int).DivMod(new(big.Int).SetBytes(unsigned), unit, new(big.Int))
	if large {
		coefficient.SetBit(coefficient, width+2, 1)
	}
	return fmt.Sprintf("%s%sE%d", sign, coefficient, exponent.Int64()-bias)
}

// The descriptors of the standard that the driver uses.
const (
	Open        uint64 = 0x10
	Begin       uint64 = 0x11
	Attach      uint64 = 0x12
	Flow        uint64 = 0x13
	Transfer    uint64 = 0x14
	Disposition uint64 = 0x15
	Detach      uint64 = 0x16
	End         uint64 = 0x17
	Close       uint64 = 0x18
	Error       uint64 = 0x1d

	Accepted uint64 = 0x24
	Rejected uint64 = 0x25
	Released uint64 = 0x26
	Modified uint64 = 0x27
	Source   uint64 = 0x28
	Target   uint64 = 0x29

	Coordinator   uint64 = 0x30
	Declare       uint64 = 0x31
	Discharge     uint64 = 0x32
	Declared      uint64 = 0x33
	Transactional uint64 = 0x34

	SASLMechanisms uint64 = 0x40
	SASLOutcome    uint64 = 0x44

	Header                uint64 = 0x70
	DeliveryAnnotations   uint64 = 0x71
	MessageAnnotations    uint64 = 0x72
	Properties            uint64 = 0x73
	ApplicationProperties uint64 = 0x74
	Data                  uint64 = 0x75
	Sequence              uint64 = 0x76
	Value                 uint64 = 0x77
	Footer                uint64 = 0x78
)

var descriptorCodes = map[Symbol]uint64{
	"amqp:open:list": Open, "amqp:begin:list": Begin, "amqp:attach:list": Attach,
	"amqp:flow:list": Flow, "amqp:transfer:list": Transfer, "amqp:disposition:list": Disposition,
	"amqp:detach:list": Detach, "amqp:end:list": End, "amqp:close:list": Close, "amqp:error:list": Error,
	"amqp:accepted:list": Accepted, "amqp:rejected:list": Rejected, "amqp:released:list": Released,
	"amqp:modified:list": Modified, "amqp:source:list": Source, "amqp:target:list": Target,
	"amqp:coordinator:list": Coordinator, "amqp:declared:list": Declared,
	"amqp:transactional-state:list": Transactional,
	"amqp:sasl-mechanisms:list":     SASLMechanisms, "amqp:sasl-outcome:list": SASLOutcome,
	"amqp:header:list": Header, "amqp:delivery-annotations:map": DeliveryAnnotations,
	"amqp:message-annotations:map": MessageAnnotations, "amqp:properties:list": Properties,
	"amqp:application-properties:map": ApplicationProperties, "amqp:data:binary": Data,
	"amqp:amqp-sequence:list": Sequence, "amqp:amqp-value:*": Value, "amqp:footer:map": Footer,
}
