package selector

// An Expr is a node of a syntax tree: a pointer to one of [Ident], [Literal],
// [Unary], [Logical], [Arithmetic], [Comparison], [Between], [In], [Like] and
// [IsNull]. Parentheses shape the tree and have no node.
type Expr interface {
	// Bounds returns the byte offsets of the node in the parsed text, so that
	// text[start:end] is the node without any parentheses around it.
	Bounds() (start, end int)
}

type span struct{ start, end int }

func (s span) Bounds() (start, end int) { return s.start, s.end }

// An Op is an operator, spelled as in a selector.
type Op string

// The operators.
const (
	Or  Op = "OR"
	And Op = "AND"
	Not Op = "NOT"

	Equal        Op = "="
	NotEqual     Op = "<>"
	Less         Op = "<"
	LessEqual    Op = "<="
	Greater      Op = ">"
	GreaterEqual Op = ">="

	Plus   Op = "+"
	Minus  Op = "-"
	Times  Op = "*"
	Divide Op = "/"
)

// An Ident names a header or a property.
type Ident struct {
	span
	Name string
}

// A Literal is a constant. A minus sign directly before a number is part of it.
type Literal struct {
	span
	Value any // bool, int32, int64, float32, float64 or string
}

// A Unary is [Not], [Plus] or [Minus] applied to X.
type Unary struct {
	span
	Op Op
	X  Expr
}

// A Logical joins two or more terms with [And], or with [Or].
type Logical struct {
	span
	Op    Op
	Terms []Expr
}

// An Arithmetic is a chain of operators of one precedence, applied from left to
// right. Ops[i] stands between Terms[i] and Terms[i+1].
type Arithmetic struct {
	span
	Terms []Expr
	Ops   []Op
}

// A Comparison is X Op Y.
type Comparison struct {
	span
	Op   Op
	X, Y Expr
}

// A Between is X [NOT] BETWEEN Low AND High.
type Between struct {
	span
	Negated      bool
	X, Low, High Expr
}

// An In is X [NOT] IN (Values).
type In struct {
	span
	Negated bool
	X       *Ident
	Values  []string
}

// A Like is X [NOT] LIKE Pattern [ESCAPE Escape].
type Like struct {
	span
	Negated bool
	X       *Ident
	Pattern string
	Escape  string // one character, or empty

	compiled *pattern
}

// An IsNull is X IS [NOT] NULL.
type IsNull struct {
	span
	Negated bool
	X       *Ident
}

// Walk calls visit for e and then, if that returns true, walks e's operands in
// the order of the text. A nil e is not visited.
func Walk(e Expr, visit func(Expr) bool) {
	if e == nil || !visit(e) {
		return
	}
	for _, x := range operands(e) {
		Walk(x, visit)
	}
}

func operands(e Expr) []Expr {
	switch e := e.(type) {
	case *Unary:
		return []Expr{e.X}
	case *Logical:
		return e.Terms
	case *Arithmetic:
		return e.Terms
	case *Comparison:
		return []Expr{e.X, e.Y}
	case *Between:
		return []Expr{e.X, e.Low, e.High}
	case *In:
		return []Expr{e.X}
	case *Like:
		return []Expr{e.X}
	case *IsNull:
		return []Expr{e.X}
	}
	return nil
}
