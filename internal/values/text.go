package values

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/polyjms/polyjms/jms/driver"
)

// A Type names the type of a value.
type Type string

// The types of values.
const (
	Null    Type = "null"
	Bool    Type = "bool"
	Int8    Type = "int8"
	Int16   Type = "int16"
	Int32   Type = "int32"
	Int64   Type = "int64"
	Float32 Type = "float32"
	Float64 Type = "float64"
	String  Type = "string"
	Char    Type = "char"
	Bytes   Type = "bytes"
)

// Format gives the type and the text of v. It fails with [driver.ErrFormat] if
// v is not a value of a [driver.Body].
func Format(v any) (Type, string, error) {
	switch v := v.(type) {
	case nil:
		return Null, "", nil
	case bool:
		return Bool, strconv.FormatBool(v), nil
	case int8:
		return Int8, strconv.Itoa(int(v)), nil
	case int16:
		return Int16, strconv.Itoa(int(v)), nil
	case int32:
		return Int32, strconv.Itoa(int(v)), nil
	case int64:
		return Int64, strconv.FormatInt(v, 10), nil
	case float32:
		return Float32, formatFloat(float64(v), 32), nil
	case float64:
		return Float64, formatFloat(v, 64), nil
	case string:
		return String, v, nil
	case driver.Char:
		return Char, strconv.Itoa(int(v)), nil
	case []byte:
		return Bytes, base64.StdEncoding.EncodeToString(v), nil
	}
	return "", "", fmt.Errorf("%w: %T is not a JMS value type", driver.ErrFormat, v)
}

func formatFloat(f float64, bits int) string {
	switch {
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	}
	return strconv.FormatFloat(f, 'g', -1, bits)
}

// Parse reads what [Format] gives. It fails with [driver.ErrFormat] if the type
// is unknown, or the text is not a value of it.
func Parse(t Type, text string) (any, error) {
	v, err := parse(t, text)
	if err != nil {
		return nil, fmt.Errorf("%w: %.40q is not a value of type %.20q", driver.ErrFormat, text, t)
	}
	return v, nil
}

func parse(t Type, text string) (any, error) {
	switch t {
	case Null:
		if text == "" {
			return nil, nil
		}
	case Bool:
		if text == "true" || text == "false" {
			return text == "true", nil
		}
	case Int8:
		return parseInt[int8](text, 8)
	case Int16:
		return parseInt[int16](text, 16)
	case Int32:
		return parseInt[int32](text, 32)
	case Int64:
		return parseInt[int64](text, 64)
	case Char:
		return parseInt[driver.Char](text, 32)
	case Float32:
		f, err := strconv.ParseFloat(text, 32)
		return float32(f), err
	case Float64:
		return strconv.ParseFloat(text, 64)
	case String:
		return text, nil
	case Bytes:
		return base64.StdEncoding.DecodeString(text)
	}
	return nil, errors.ErrUnsupported
}

func parseInt[T ~int8 | ~int16 | ~int32 | ~int64](text string, bits int) (T, error) {
	n, err := strconv.ParseInt(text, 10, bits)
	return T(n), err
}
