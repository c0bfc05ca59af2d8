package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/polyjms/polyjms/internal/values"
)

// rawString tags the base64 of a string that is not UTF-8, which JSON cannot hold.
const rawString values.Type = "rawString"

// A jsonValue is a property, map or stream value. Null, booleans, strings and
// int32 are plain JSON. The others are an object whose one member is named for
// the type, as in the bodies of package values.
type jsonValue struct{ value any }

func (v jsonValue) MarshalJSON() ([]byte, error) {
	t, text, err := values.Format(v.value)
	switch {
	case err != nil:
		return nil, err
	case t == values.String && !utf8.ValidString(text):
		return marshal(map[values.Type][]byte{rawString: []byte(text)})
	case t == values.Null || t == values.Bool || t == values.String || t == values.Int32:
		return marshal(v.value)
	case t == values.Bytes || t == values.Int64 || text == "-0" || !json.Valid([]byte(text)):
		// In quotes, since JSON has no NaN or infinity, and tools round long integers and drop the sign of zero.
		return marshal(map[values.Type]string{t: text})
	}
	return marshal(map[values.Type]json.Number{t: json.Number(text)})
}

func (v *jsonValue) UnmarshalJSON(data []byte) (err error) {
	switch data[0] {
	case 'n', 't', 'f', '"':
		return json.Unmarshal(data, &v.value)
	case '{', '[':
		v.value, err = parseTagged(data)
	default:
		v.value, err = parseNumber(data)
	}
	return err
}

// parseNumber reads a plain number as int32 or else int64, or if it has a fraction or exponent as float64.
func parseNumber(data []byte) (any, error) {
	if bytes.ContainsAny(data, ".eE") {
		return values.Parse(values.Float64, string(data))
	}
	if small, err := values.Parse(values.Int32, string(data)); err == nil {
		return small, nil
	}
	return values.Parse(values.Int64, string(data))
}

func parseTagged(data []byte) (any, error) {
	var tagged map[values.Type]json.RawMessage
	if json.Unmarshal(data, &tagged) == nil && len(tagged) == 1 {
		for t, raw := range tagged {
			var text string
			if json.Unmarshal(raw, &text) != nil || raw[0] != '"' {
				text = string(raw)
				if t == values.String || t == values.Bytes || t == rawString {
					break
				}
			}
			if t == rawString {
				decoded, err := base64.StdEncoding.DecodeString(text)
				return string(decoded), err
			}
			return values.Parse(t, text)
		}
	}
	return nil, fmt.Errorf(`%.40s is not a JMS value: those do not nest, and a typed one is like {"int64":"42"}`, data)
}

func toJSONValues(m map[string]any) (map[string]jsonValue, error) {
	out := make(map[string]jsonValue, len(m))
	for name, v := range m {
		if !utf8.ValidString(name) {
			return nil, fmt.Errorf("JSON cannot hold the name %.40q, which is not UTF-8 (leave out --json to see the message)", name)
		}
		out[name] = jsonValue{v}
	}
	return out, nil
}

func fromJSONValues(m map[string]jsonValue) map[string]any {
	out := make(map[string]any, len(m))
	for name, v := range m {
		out[name] = v.value
	}
	return out
}

// A jsonText is a string that survives JSON even if it is not UTF-8.
type jsonText string

func (t jsonText) MarshalJSON() ([]byte, error) { return jsonValue{string(t)}.MarshalJSON() }

func (t *jsonText) UnmarshalJSON(data []byte) error {
	var v jsonValue
	err := v.UnmarshalJSON(data)
	s, isString := v.value.(string)
	if err != nil || !isString && v.value != nil {
		return &json.UnmarshalTypeError{Type: reflect.TypeFor[string]()} // the decoder adds the field's name
	}
	*t = jsonText(s)
	return nil
}

// A jsonTime is in milliseconds of the Unix clock. It is written as RFC 3339 or,
// outside the years that allows, as the number: Java programs send Long.MAX_VALUE.
type jsonTime int64

func toJSONTime(t time.Time) *jsonTime {
	if t.IsZero() {
		return nil
	}
	return new(jsonTime(t.UnixMilli()))
}

func (t *jsonTime) time() time.Time {
	if t == nil || *t == 0 {
		return time.Time{}
	}
	return time.UnixMilli(int64(*t))
}

func (t *jsonTime) MarshalJSON() ([]byte, error) {
	utc := time.UnixMilli(int64(*t)).UTC()
	if utc.Year() < 1 || utc.Year() > 9999 {
		return marshal(int64(*t))
	}
	return marshal(utc.Format("2006-01-02T15:04:05.000Z"))
}

func (t *jsonTime) UnmarshalJSON(data []byte) error {
	ms, err := strconv.ParseInt(string(data), 10, 64)
	if err != nil {
		text := strings.Replace(string(data), " ", "T", 1)
		parsed, err := time.Parse(`"`+time.RFC3339+`"`, text)
		if err != nil { // Java's SimpleDateFormat writes +0100
			parsed, err = time.Parse(`"2006-01-02T15:04:05Z0700"`, text)
		}
		if err != nil {
			return fmt.Errorf(`%.40s is not a time such as "2026-01-31T12:00:00Z"`, data)
		}
		ms = parsed.UnixMilli()
	}
	*t = jsonTime(ms)
	return nil
}
