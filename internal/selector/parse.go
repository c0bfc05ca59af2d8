package selector

import (
	"slices"
	"unicode/utf8"
)

// Parse returns the syntax tree of text, which the caller must not change. Blank
// text gives nil and no error. Any error is an [*Error].
func Parse(text string) (Expr, error) {
	if len(text) > MaxLength {
		at := MaxLength
		for at > 0 && !utf8.RuneStart(text[at]) {
			at--
		}
		return nil, errorAt(text, at, "the selector has %d bytes, and the limit is %d", len(text), MaxLength)
	}
	tokens, err := scan(text)
	if err != nil || len(tokens) == 1 {
		return nil, err
	}
	p := parser{text: text, tokens: tokens}
	tree, err := p.or()
	if err != nil {
		return nil, err
	}
	if p.peek().kind != endToken {
		return nil, p.expected("an operator or the end of the selector")
	}
	if err := check(text, tree); err != nil {
		return nil, err
	}
	return tree, nil
}

// A parser descends this grammar, with a method for each rule:
//
//	or        = and {"OR" and}
//	and       = not {"AND" not}
//	not       = "NOT" not | predicate
//	predicate = sum [comparator sum | ["NOT"] "BETWEEN" sum "AND" sum]
//	          | name ["NOT"] "IN" "(" string {"," string} ")"
//	          | name ["NOT"] "LIKE" string ["ESCAPE" string]
//	          | name "IS" ["NOT"] "NULL"
//	sum       = product {("+" | "-") product}
//	product   = signed {("*" | "/") signed}
//	signed    = ("+" | "-") signed | primary
//	primary   = name | literal | "(" or ")"
type parser struct {
	text   string
	tokens []token
	next   int // index of the first token not yet taken
	depth  int
}

type rule func() (Expr, error)

func (p *parser) peek() token { return p.tokens[p.next] }
func (p *parser) last() token { return p.tokens[p.next-1] }

// accept takes the next token if it is one of the given symbols.
func (p *parser) accept(oneOf ...Op) bool {
	t := p.peek()
	if t.kind != symbolToken || !slices.Contains(oneOf, Op(t.text)) {
		return false
	}
	p.next++
	return true
}

// since spans from start to the end of the last token taken.
func (p *parser) since(start int) span { return span{start, p.last().end} }

func (p *parser) expected(what string) error {
	t := p.peek()
	found := "the end of the selector"
	if t.kind != endToken {
		found = excerpt(p.text[t.start:t.end])
	}
	return errorAt(p.text, t.start, "expected %s, found %s", what, found)
}

// nested applies a rule one level below the token just taken.
func (p *parser) nested(inner rule) (Expr, error) {
	if p.depth == MaxDepth {
		return nil, errorAt(p.text, p.last().start, "the selector nests deeper than the limit of %d levels", MaxDepth)
	}
	p.depth++
	e, err := inner()
	p.depth--
	return e, err
}

// chain reads terms joined by any of the given operators. A chain is one node,
// so that its length adds nothing to the depth of the tree.
func (p *parser) chain(term rule, joiners ...Op) (Expr, error) {
	start := p.peek().start
	first, err := term()
	if err != nil || !p.accept(joiners...) {
		return first, err
	}
	terms, ops := []Expr{first}, []Op(nil)
	for more := true; more; more = p.accept(joiners...) {
		ops = append(ops, Op(p.last().text))
		e, err := term()
		if err != nil {
			return nil, err
		}
		terms = append(terms, e)
	}
	if ops[0] == And || ops[0] == Or {
		return &Logical{p.since(start), ops[0], terms}, nil
	}
	return &Arithmetic{p.since(start), terms, ops}, nil
}

func (p *parser) or() (Expr, error)      { return p.chain(p.and, Or) }
func (p *parser) and() (Expr, error)     { return p.chain(p.not, And) }
func (p *parser) sum() (Expr, error)     { return p.chain(p.product, Plus, Minus) }
func (p *parser) product() (Expr, error) { return p.chain(p.signed, Times, Divide) }

func (p *parser) not() (Expr, error) {
	if p.accept(Not) {
		return p.unary(p.not)
	}
	return p.predicate()
}

// unary reads the operand of the operator just taken.
func (p *parser) unary(operand rule) (Expr, error) {
	op := p.last()
	x, err := p.nested(operand)
	if err != nil {
		return nil, err
	}
	return &Unary{p.since(op.start), Op(op.text), x}, nil
}

func (p *parser) predicate() (Expr, error) {
	start := p.peek().start
	x, err := p.sum()
	if err != nil {
		return nil, err
	}
	if p.accept(Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual) {
		op := Op(p.last().text)
		y, err := p.sum()
		if err != nil {
			return nil, err
		}
		return &Comparison{p.since(start), op, x, y}, nil
	}
	negated := p.accept(Not)
	switch {
	case p.accept("BETWEEN"):
		return p.between(start, x, negated)
	case p.accept("IN", "LIKE"), !negated && p.accept("IS"):
		return p.nameTest(start, x, negated)
	case negated:
		return nil, p.expected("BETWEEN, IN or LIKE after NOT")
	}
	return x, nil
}

func (p *parser) between(start int, x Expr, negated bool) (Expr, error) {
	low, err := p.sum()
	if err != nil {
		return nil, err
	}
	if !p.accept(And) {
		return nil, p.expected("AND and the upper bound of BETWEEN")
	}
	high, err := p.sum()
	if err != nil {
		return nil, err
	}
	return &Between{p.since(start), negated, x, low, high}, nil
}

// nameTest reads what follows the IN, LIKE or IS just taken.
func (p *parser) nameTest(start int, x Expr, negated bool) (Expr, error) {
	test := p.last().text
	name, ok := x.(*Ident)
	if !ok || name.start != start {
		return nil, errorAt(p.text, start, "only the name of a property or header can stand before %s", test)
	}
	switch test {
	case "IN":
		return p.in(name, negated)
	case "LIKE":
		return p.like(name, negated)
	}
	negated = p.accept(Not)
	if !p.accept("NULL") {
		return nil, p.expected("NULL or NOT NULL after IS")
	}
	return &IsNull{p.since(start), negated, name}, nil
}

func (p *parser) in(name *Ident, negated bool) (Expr, error) {
	if !p.accept("(") {
		return nil, p.expected("( after IN")
	}
	var values []string
	for more := true; more; more = p.accept(",") {
		t, err := p.quoted("a string in the IN list")
		if err != nil {
			return nil, err
		}
		values = append(values, t.text)
	}
	if !p.accept(")") {
		return nil, p.expected("a comma or ) in the IN list")
	}
	return &In{p.since(name.start), negated, name, values}, nil
}

func (p *parser) like(name *Ident, negated bool) (Expr, error) {
	source, err := p.quoted("a string after LIKE")
	if err != nil {
		return nil, err
	}
	var escape token
	if p.accept("ESCAPE") {
		if escape, err = p.quoted("a string after ESCAPE"); err != nil {
			return nil, err
		}
		if utf8.RuneCountInString(escape.text) != 1 {
			return nil, errorAt(p.text, escape.start, "ESCAPE needs exactly one character")
		}
	}
	compiled, err := compilePattern(source.text, escape.text)
	if err != nil {
		return nil, errorAt(p.text, source.start, "%v", err)
	}
	return &Like{p.since(name.start), negated, name, source.text, escape.text, compiled}, nil
}

func (p *parser) quoted(what string) (token, error) {
	if p.peek().kind != stringToken {
		return token{}, p.expected(what)
	}
	p.next++
	return p.last(), nil
}

func (p *parser) signed() (Expr, error) {
	if !p.accept(Plus, Minus) {
		return p.primary()
	}
	if sign := p.last(); Op(sign.text) == Minus && p.peek().kind == numberToken {
		return p.number(sign.start, true)
	}
	return p.unary(p.signed)
}

func (p *parser) number(start int, negative bool) (Expr, error) {
	t := p.peek()
	p.next++
	v, err := parseNumber(t.text, negative)
	if err != nil {
		return nil, errorAt(p.text, t.start, "the number %s %v", excerpt(t.text), err)
	}
	return &Literal{p.since(start), v}, nil
}

func (p *parser) primary() (Expr, error) {
	switch t := p.peek(); {
	case t.kind == nameToken:
		p.next++
		return &Ident{t.span, t.text}, nil
	case t.kind == stringToken:
		p.next++
		return &Literal{t.span, t.text}, nil
	case t.kind == numberToken:
		return p.number(t.start, false)
	case p.accept("TRUE", "FALSE"):
		return &Literal{t.span, t.text == "TRUE"}, nil
	case p.accept("NULL"):
		return nil, errorAt(p.text, t.start, "NULL is not a value: use IS NULL or IS NOT NULL")
	case p.accept("("):
		e, err := p.nested(p.or)
		if err == nil && !p.accept(")") {
			return nil, p.expected("an operator or )")
		}
		return e, err
	}
	return nil, p.expected("a name, a value or (")
}
