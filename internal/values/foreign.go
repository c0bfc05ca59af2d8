package values

import "strings"

// Widen returns a bool or a number of other software as the smallest type of property
// that holds every value of its type. It reports false for anything else, uint64 too.
func Widen(v any) (any, bool) {
	switch n := v.(type) {
	case bool, int8, int16, int32, int64, float32, float64:
		return v, true
	case uint8:
		return int16(n), true
	case uint16:
		return int32(n), true
	case uint32:
		return int64(n), true
	}
	return nil, false
}

// Integer returns an integer of any type that a property may have.
func Integer(v any) (int64, bool) {
	switch v := v.(type) {
	case int8:
		return int64(v), true
	case int16:
		return int64(v), true
	case int32:
		return int64(v), true
	case int64:
		return v, true
	}
	return 0, false
}

// IsUTF8 reports whether text that names this charset, or none, can be read as UTF-8.
func IsUTF8(charset string) bool {
	switch strings.ToLower(charset) {
	case "", "utf-8", "utf8", "us-ascii":
		return true
	}
	return false
}
