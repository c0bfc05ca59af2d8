package filter

import (
	"slices"
	"strings"
)

// A formula is a condition in the broker's dialect. The broker evaluates its
// terms from left to right and stops early, so a term can guard those after it.
type formula struct {
	text  string
	op    string   // that joins the terms; empty for a single test
	terms []string // each ready to stand beside op
}

var (
	always = formula{text: "TRUE"}
	never  = formula{text: "FALSE"}
)

func test(parts ...string) formula { return formula{text: strings.Join(parts, " ")} }

func and(terms ...formula) formula { return join(" AND ", always, never, terms) }
func or(terms ...formula) formula  { return join(" OR ", never, always, terms) }

func join(op string, neutral, decisive formula, terms []formula) formula {
	var texts []string
	only := neutral
	for _, f := range terms {
		parts := []string{f.text}
		switch {
		case f.text == decisive.text:
			return decisive
		case f.text == neutral.text:
			continue
		case f.op == op:
			parts = f.terms
		case f.op != "":
			parts[0] = "(" + f.text + ")"
		}
		for _, part := range parts {
			if !slices.Contains(texts, part) {
				texts = append(texts, part)
			}
		}
		only = f
	}
	if len(texts) <= 1 {
		return only
	}
	return formula{text: strings.Join(texts, op), op: op, terms: texts}
}

// not is sound only behind guards that leave nothing in f unknown.
func not(f formula) formula {
	switch f.text {
	case always.text:
		return never
	case never.text:
		return always
	}
	return test("NOT (" + f.text + ")")
}
