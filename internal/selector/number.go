package selector

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// numberSyntax matches the longest Java numeric literal at the start of a text.
var numberSyntax = func() *regexp.Regexp {
	const (
		dec      = `[0-9](?:[0-9_]*[0-9])?`
		hex      = `[0-9a-f](?:[0-9a-f_]*[0-9a-f])?`
		bin      = `[01](?:[01_]*[01])?`
		integer  = `(?:` + dec + `|0x` + hex + `|0b` + bin + `)l?`
		decFloat = `(?:` + dec + `\.?|(?:` + dec + `)?\.` + dec + `)(?:e[+-]?` + dec + `)?[fd]?`
		hexFloat = `0x(?:` + hex + `\.?|(?:` + hex + `)?\.` + hex + `)p[+-]?` + dec + `[fd]?`
	)
	re := regexp.MustCompile(`(?i)^(?:` + integer + `|` + decFloat + `|` + hexFloat + `)`)
	re.Longest()
	return re
}()

// parseNumber gives the value of a match of numberSyntax. It needs the sign,
// because the most negative integers have no positive counterpart.
func parseNumber(literal string, negative bool) (any, error) {
	literal = strings.ToLower(strings.ReplaceAll(literal, "_", ""))
	exponentMark, floatMarks := "e", ".efd"
	if strings.HasPrefix(literal, "0x") {
		exponentMark, floatMarks = "p", "p"
	}
	if strings.ContainsAny(literal, floatMarks) {
		return parseFloat(literal, exponentMark, negative)
	}
	return parseInteger(literal, negative)
}

func parseInteger(literal string, negative bool) (any, error) {
	digits, long := strings.CutSuffix(literal, "l")
	magnitude, err := strconv.ParseUint(digits, 0, 64)
	if errors.Is(err, strconv.ErrSyntax) {
		return nil, errors.New("begins with 0, so it is octal and cannot have an 8 or a 9")
	}
	// As in Java, a literal in another base than ten may set the sign bit of a long.
	decimal := digits[0] != '0'
	most := uint64(math.MaxInt64)
	if negative {
		most++
	}
	if err != nil || decimal && magnitude > most {
		return nil, errors.New("is outside the range of a 64-bit integer")
	}
	n := int64(magnitude)
	if negative {
		n = -n
	}
	if !long && magnitude <= most && n == int64(int32(n)) {
		return int32(n), nil
	}
	return n, nil
}

func parseFloat(literal, exponentMark string, negative bool) (any, error) {
	digits, single := strings.CutSuffix(strings.TrimSuffix(literal, "d"), "f")
	bits := 64
	if single {
		bits = 32
	}
	f, err := strconv.ParseFloat(digits, bits)
	mantissa, _, _ := strings.Cut(digits, exponentMark)
	if underflow := f == 0 && strings.Trim(mantissa, "0x.") != ""; err != nil || underflow {
		return nil, errors.New("is outside the range of a " + strconv.Itoa(bits) + "-bit float")
	}
	if negative {
		f = -f
	}
	if single {
		return float32(f), nil
	}
	return f, nil
}
