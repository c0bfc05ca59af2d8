package cases

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/polyjms/polyjms/conformance/internal/rig"
	"github.com/polyjms/polyjms/jms"
)

// readers has jms.As for each type, under a value of that type.
var readers = []struct {
	sample any
	read   func(v any) (any, error)
}{
	{false, as[bool]}, {int8(0), as[int8]}, {int16(0), as[int16]}, {int32(0), as[int32]}, {int64(0), as[int64]},
	{float32(0), as[float32]}, {0.0, as[float64]}, {"", as[string]}, {jms.Char(0), as[jms.Char]}, {[]byte{}, as[[]byte]},
}

func as[V jms.Value](v any) (any, error) { return jms.As[V](v) }

func sameType(a, b any) bool { return reflect.TypeOf(a) == reflect.TypeOf(b) }

// readAs converts v to the type of sample.
func readAs(v, sample any) (any, error) {
	for _, r := range readers {
		if sameType(r.sample, sample) {
			return r.read(v)
		}
	}
	return nil, fmt.Errorf("the suite has no reader for %T", sample)
}

// readsAs requires v, read as the type of each wanted value, to be that value.
func readsAs(t *rig.T, v any, wanted ...any) {
	for _, want := range wanted {
		what := fmt.Sprintf("%T(%[1]v) read as %T", v, want)
		got, err := readAs(v, want)
		t.Check(err == nil, "%s: %w", what, err)
		t.Equal(what, got, want)
	}
}

// unreadableAs requires a format error from reading v as the type of each sample.
func unreadableAs(t *rig.T, v any, samples ...any) {
	for _, sample := range samples {
		t.Is(fmt.Sprintf("reading %T(%[1]v) as %T", v, sample), errorOf(readAs(v, sample)), jms.ErrFormat)
	}
}

// readsOnlyAs is like readsAs, and requires every other type to be refused.
func readsOnlyAs(t *rig.T, v any, wanted ...any) {
	readsAs(t, v, wanted...)
	for _, r := range readers {
		if !slices.ContainsFunc(wanted, func(want any) bool { return sameType(want, r.sample) }) {
			unreadableAs(t, v, r.sample)
		}
	}
}

// carried gives a value as it arrives in a property.
func carried(t *rig.T, v any) any { return t.Echo(with("a", "value", v)).Properties["value"] }
