package jms_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/polyjms/polyjms/jms"
)

func readAs[T jms.Value](t *testing.T, v any) string {
	t.Helper()
	got, err := jms.As[T](v)
	if err == nil {
		return fmt.Sprintf("%#v", got)
	}
	if !errors.Is(err, jms.ErrFormat) {
		t.Errorf("As[%T](%#v) = %v, want ErrFormat", got, v, err)
	}
	return "-"
}

func TestAsIsTheConversionTable(t *testing.T) {
	for _, row := range []struct {
		value any
		want  string // as bool, int8, int16, int32, int64, float32, float64, string, Char, []byte
	}{
		{true, `true - - - - - - "true" - -`},
		{int8(-1), `- -1 -1 -1 -1 - - "-1" - -`},
		{int16(1), `- - 1 1 1 - - "1" - -`},
		{int32(1), `- - - 1 1 - - "1" - -`},
		{int64(1), `- - - - 1 - - "1" - -`},
		{7, `- - - 7 7 - - "7" - -`},
		{float32(1.5), `- - - - - 1.5 1.5 "1.5" - -`},
		{1.5, `- - - - - - 1.5 "1.5" - -`},
		{"300", `false - 300 300 300 300 300 "300" - -`},
		{"1e300", `false - - - - - 1e+300 "1e300" - -`},
		{"TRUE", `true - - - - - - "TRUE" - -`},
		{jms.Char('é'), `- - - - - - - "é" 233 -`},
		{[]byte{1}, `- - - - - - - - - []byte{0x1}`},
		{nil, `false - - - - - - "" - []byte(nil)`},
		{uint8(1), `- - - - - - - - - -`},
	} {
		v := row.value
		got := strings.Join([]string{
			readAs[bool](t, v), readAs[int8](t, v), readAs[int16](t, v), readAs[int32](t, v), readAs[int64](t, v),
			readAs[float32](t, v), readAs[float64](t, v), readAs[string](t, v), readAs[jms.Char](t, v), readAs[[]byte](t, v),
		}, " ")
		if got != row.want {
			t.Errorf("%T %v reads as\n%s, want\n%s", v, v, got, row.want)
		}
	}
	if n, err := jms.As[int](int32(math.MinInt32)); n != math.MinInt32 || err != nil {
		t.Errorf("As[int] = %d, %v", n, err)
	}
}
