package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/polyjms/polyjms/internal/test/fuzz"
)

func unhex(t testing.TB, s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

var values = []any{
	nil, true, false, uint8(200), uint16(60000), uint32(0), uint32(256), uint64(255), uint64(math.MaxUint64),
	int8(-128), int16(-300), int32(math.MinInt32), int64(math.MinInt64), float32(1.5), math.Inf(-1),
	Char('é'), Timestamp(-1), UUID{1, 2, 15: 3}, Decimal{1, 2, 3, 4}, Decimal(make([]byte, 8)), Decimal(make([]byte, 16)),
	[]byte{}, make([]byte, 256), "", strings.Repeat("é", 200), Symbol("s"), ByteArray{}, ByteArray{0xff, 0x51}, ByteArray(make([]byte, 300)),
	[]any{}, []any{int32(1), []any{"a"}}, make([]any, 254), make([]any, 255), make([]any, 70000),
	Map{}, Map{{"k", Map{{Symbol("n"), nil}}}}, Described{Symbol("other"), "v"},
}

func TestValuesComeBack(t *testing.T) {
	for _, want := range values {
		got, rest, err := Decode(append(Append(nil, want), "rest"...))
		if err != nil || string(rest) != "rest" || !reflect.DeepEqual(got, want) {
			t.Errorf("%T %.40v came back as %.40v, %q, %v", want, want, got, rest, err)
		}
	}
}

func TestAgreesWithGoAMQP(t *testing.T) {
	for _, want := range []any{
		true, uint8(1), uint16(2), uint32(3), uint32(1 << 20), uint64(4), uint64(1 << 40), int8(-1), int16(-2), int32(-3), int32(1 << 20),
		int64(-4), int64(1 << 40), float32(0.5), 0.25, "é", strings.Repeat("x", 300), []byte{1}, []any{"a", int64(1)},
	} {
		theirs, err := (&amqp.Message{Value: want}).MarshalBinary()
		if err != nil {
			t.Fatal(err)
		}
		if got, _, err := Decode(theirs); err != nil || !reflect.DeepEqual(got, Described{Value, want}) {
			t.Errorf("go-amqp's %T %v reads as %v, %v", want, want, got, err)
		}
		var m amqp.Message
		if err := m.UnmarshalBinary(Append(AppendDescriptor(nil, Value), want)); err != nil || !reflect.DeepEqual(m.Value, want) {
			t.Errorf("our %T %v reads as %v, %v", want, want, m.Value, err)
		}
	}
}

func TestOtherEncodings(t *testing.T) {
	for text, want := range map[string]any{
		"56 01":                     true,
		"e0 06 02 a3 01 61 01 62":   []any{Symbol("a"), Symbol("b")},
		"e0 07 02 00 53 01 54 0102": []any{int32(1), int32(2)},
		"00 a3 0e" + hex.EncodeToString([]byte("amqp:open:list")) + "45": Described{Open, []any{}},
	} {
		if got, _, err := Decode(unhex(t, text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
}

func TestDecimals(t *testing.T) {
	for text, want := range map[string]string{
		"32800001": "1E0", "b18007cf": "-1999E-2", "77f8967f": "9999999E90", "7c000000": "NaN", "f8000000": "-Infinity",
		"31c0000000000001": "1E0", "30400000000000000000000000000001": "1E0",
	} {
		if got := Decimal(unhex(t, text)).String(); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

var malformedValues = []string{
	"", "00", "01", "57 00", "a1 05 61", "b0 ffffffff", "71 0000", "c0 00", "c1 02 01 40", "c0 02 02 40",
	"d0 00000004 ffffffff", "f0 00000005 7fffffff 40", "e0 01 01", strings.Repeat("00", 1000), strings.Repeat("0040", 1000),
}

func TestMalformedValues(t *testing.T) {
	for _, text := range malformedValues {
		if v, _, err := Decode(unhex(t, text)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%.40s: got %v, %v", text, v, err)
		}
	}
}

func TestMalformedFrames(t *testing.T) {
	for _, text := range []string{
		"00000007 02000000", "7fffffff 02000000", "00000008 01000000", "00000008 03000000", "00000008 02020000",
		"00000009 02000000 40", "0000000c 02000000 005310c0",
	} {
		raw, err := ReadFrame(bytes.NewReader(unhex(t, text)), nil, 512)
		if err == nil {
			_, err = ParseFrame(raw)
		}
		if !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

// Whatever parses must be written in a form that parses to the same.
func FuzzFrame(f *testing.F) {
	f.Add(AppendFrame(nil, Frame{}))
	for _, v := range values {
		if seed := AppendFrame(nil, Frame{Channel: 1, Body: Of(Transfer, v, true), Payload: []byte("p")}); len(seed) < 1000 {
			f.Add(seed)
		}
	}
	for _, text := range malformedValues {
		f.Add(AppendFrame(nil, Frame{SASL: true, Body: Of(Open, Raw(unhex(f, text)))}))
	}
	fuzz.Run(f, func(t *testing.T, b []byte) {
		raw, err := ReadFrame(bytes.NewReader(b), nil, 1<<16)
		if err != nil {
			return
		}
		first, err := ParseFrame(raw)
		if err != nil {
			return
		}
		written := AppendFrame(nil, first)
		second, err := ParseFrame(written)
		if err != nil || !slices.Equal(AppendFrame(nil, second), written) {
			t.Fatalf("%x was written as %x, which reads as %v, %v", raw, written, second, err)
		}
	})
}

func TestParseUUIDAcceptsOnlyCanonicalText(t *testing.T) {
	const text = "00112233-4455-6677-8899-aabbccddeeff"
	want := UUID{0x00, 0x11, 0x22, 0x33, 0x44, 0x55, 0x66, 0x77, 0x88, 0x99, 0xaa, 0xbb, 0xcc, 0xdd, 0xee, 0xff}
	if got, ok := ParseUUID(text); !ok || got != want || want.String() != text {
		t.Errorf("ParseUUID gave %x, %v, and String %s", got[:], ok, want)
	}
	for _, bad := range []string{"", text[1:], text + "0", text[:35] + "F", text[:35] + "g", text[:8] + "0" + text[9:]} {
		if _, ok := ParseUUID(bad); ok {
			t.Errorf("%q was accepted", bad)
		}
	}
}
