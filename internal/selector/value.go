package selector

// A truth is a value of three-valued logic.
type truth int8

const (
	no      truth = -1
	unknown truth = 0
	yes     truth = 1
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

// With the order no < unknown < yes, AND is the minimum and OR the maximum.
func (t truth) and(u truth) truth { return min(t, u) }
func (t truth) or(u truth) truth  { return max(t, u) }
func (t truth) not() truth        { return -t }

type kind uint8

// The numeric kinds come last, in Java's order of promotion.
const (
	nullKind kind = iota
	boolKind
	stringKind
	intKind
	longKind
	floatKind
	doubleKind
)

// A value is an operand, held without boxing. The zero value is NULL.
type value struct {
	kind kind
	n    int64   // intKind, longKind; a truth for boolKind
	f    float64 // floatKind, doubleKind
	s    string  // stringKind
}

// valueOf converts a property or a literal.
func valueOf(v any) value {
	switch v := v.(type) {
	case string:
		return value{kind: stringKind, s: v}
	case bool:
		return truthOf(v).value()
	case int8:
		return integer(intKind, int64(v))
	case int16:
		return integer(intKind, int64(v))
	case int32:
		return integer(intKind, int64(v))
	case int64:
		return integer(longKind, v)
	case float32:
		return float(floatKind, float64(v))
	case float64:
		return float(doubleKind, v)
	}
	return value{}
}

// integer wraps n around to the width of k.
func integer(k kind, n int64) value {
	if k == intKind {
		n = int64(int32(n))
	}
	return value{kind: k, n: n}
}

// float rounds f to the precision of k. A sum, difference, product or quotient
// of float32 values that is worked out in float64 and then rounded is the same
// as one worked out in float32.
func float(k kind, f float64) value {
	if k == floatKind {
		f = float64(float32(f))
	}
	return value{kind: k, f: f}
}

func (t truth) value() value {
	if t == unknown {
		return value{}
	}
	return value{kind: boolKind, n: int64(t)}
}

func (v value) truth() truth {
	if v.kind != boolKind {
		return unknown
	}
	return truth(v.n)
}

func (v value) numeric() bool { return v.kind >= intKind }

// promoted gives the number v as k, a floating kind no narrower than v's own.
func (v value) promoted(k kind) float64 {
	switch {
	case v.kind >= floatKind:
		return v.f
	case k == floatKind:
		return float64(float32(v.n))
	}
	return float64(v.n)
}

func (v value) negated() value {
	switch v.kind {
	case intKind, longKind:
		return integer(v.kind, -v.n)
	case floatKind, doubleKind:
		return float(v.kind, -v.f)
	}
	return value{}
}

// calculate gives NULL unless x and y are numbers, and for an integer division by zero.
func calculate(op Op, x, y value) value {
	switch k := max(x.kind, y.kind); {
	case !x.numeric() || !y.numeric():
		return value{}
	case k >= floatKind:
		return float(k, apply(op, x.promoted(k), y.promoted(k)))
	case op == Divide && y.n == 0:
		return value{}
	default:
		return integer(k, apply(op, x.n, y.n))
	}
}

func apply[T int64 | float64](op Op, x, y T) T {
	switch op {
	case Plus:
		return x + y
	case Minus:
		return x - y
	case Times:
		return x * y
	}
	return x / y
}

func compare(op Op, x, y value) truth {
	switch {
	case x.kind == nullKind || y.kind == nullKind:
		return unknown
	case x.numeric() && y.numeric():
		if k := max(x.kind, y.kind); k >= floatKind {
			return truthOf(holds(op, x.promoted(k), y.promoted(k)))
		}
		return truthOf(holds(op, x.n, y.n))
	case x.kind == y.kind && (op == Equal || op == NotEqual):
		return truthOf((x.n == y.n && x.s == y.s) == (op == Equal))
	}
	return no
}

func holds[T int64 | float64](op Op, x, y T) bool {
	switch op {
	case Equal:
		return x == y
	case NotEqual:
		return x != y
	case Less:
		return x < y
	case LessEqual:
		return x <= y
	case Greater:
		return x > y
	}
	return x >= y
}
