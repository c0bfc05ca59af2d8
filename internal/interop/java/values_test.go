package java_test

import (
	"math"
	"slices"

	"github.com/polyjms/polyjms/internal/interop/java/peer"
	"github.com/polyjms/polyjms/jms"
)

const (
	unicodeText = "Grüße, 世界"

	// awkwardText has the two things that Java's modified UTF-8 writes its own way.
	awkwardText = "a🌍\x00é"
)

// A sample is one value in both languages.
type sample struct {
	name string
	Go   any
	Java peer.Value
}

type samples []sample

// propertySamples has each type of property, at its extremes.
var propertySamples = samples{
	{"yes", true, "Boolean:true"},
	{"no", false, "Boolean:false"},
	{"minByte", int8(math.MinInt8), "Byte:-128"},
	{"maxByte", int8(math.MaxInt8), "Byte:127"},
	{"minShort", int16(math.MinInt16), "Short:-32768"},
	{"maxShort", int16(math.MaxInt16), "Short:32767"},
	{"minInt", int32(math.MinInt32), "Integer:-2147483648"},
	{"maxInt", int32(math.MaxInt32), "Integer:2147483647"},
	{"smallInt", int32(-1), "Integer:-1"}, // AMQP has a short form for these two
	{"smallLong", int64(-1), "Long:-1"},
	{"minLong", int64(math.MinInt64), "Long:-9223372036854775808"},
	{"maxLong", int64(math.MaxInt64), "Long:9223372036854775807"},
	{"minFloat", float32(math.SmallestNonzeroFloat32), "Float:1.4E-45"},
	{"maxFloat", float32(math.MaxFloat32), "Float:3.4028235E38"},
	{"minDouble", math.SmallestNonzeroFloat64, "Double:4.9E-324"},
	{"maxDouble", math.MaxFloat64, "Double:1.7976931348623157E308"},
	{"infinite", math.Inf(-1), "Double:-Infinity"},
	{"text", unicodeText, "String:" + unicodeText},
	{"empty", "", "String:"},
}

// bodySamples adds the types that only maps and streams hold, but for byte arrays.
var bodySamples = slices.Concat(propertySamples, samples{
	{"ascii", jms.Char('x'), "Character:x"},
	{"null", nil, "null"},
	{"highChar", jms.Char('語'), "Character:語"}, // negative as a Java short
})

var bytesSamples = samples{
	{"bytes", []byte{0, 0x7f, 0x80, 0xff}, "byte[]:007f80ff"},
	{"noBytes", []byte{}, "byte[]:"},
}

func (ss samples) goMap() map[string]any {
	m := map[string]any{}
	for _, s := range ss {
		m[s.name] = s.Go
	}
	return m
}

func (ss samples) javaMap() map[string]peer.Value {
	m := map[string]peer.Value{}
	for _, s := range ss {
		m[s.name] = s.Java
	}
	return m
}

func (ss samples) goList() (list []any) {
	for _, s := range ss {
		list = append(list, s.Go)
	}
	return list
}

func (ss samples) javaList() (list []peer.Value) {
	for _, s := range ss {
		list = append(list, s.Java)
	}
	return list
}
