package selector

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	endToken    tokenKind = iota
	symbolToken           // a keyword, an operator or punctuation
	nameToken
	numberToken
	stringToken
)

type token struct {
	span
	kind tokenKind
	text string // a keyword is in upper case, and a string is without its quoting
}

const whiteSpace = " \t\f\r\n"

var keywords = []string{"AND", "OR", "NOT", "BETWEEN", "LIKE", "ESCAPE", "IN", "IS", "NULL", "TRUE", "FALSE"}

// symbols has each symbol before any that is a prefix of it.
var symbols = []string{"<>", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "(", ")", ","}

// foreignSymbols are habits from other languages and from word processors.
var foreignSymbols = []struct{ symbol, advice string }{
	{"==", "use ="},
	{"!=", "use <>"},
	{"&&", "use AND"},
	{"||", "use OR"},
	{"!", "use NOT"},
	{"%", "there is no remainder operator"},
	{"/*", "there are no comments"},
	{`"`, "put strings in single quotes"},
	{"‘", "put strings in straight single quotes"},
	{"’", "put strings in straight single quotes"},
	{"“", "put strings in straight single quotes"},
}

// scan splits text into tokens, of which the last is an endToken.
func scan(text string) ([]token, error) {
	for i, r := range text {
		if r == utf8.RuneError && !strings.HasPrefix(text[i:], string(utf8.RuneError)) {
			return nil, errorAt(text, i, "the text is not valid UTF-8")
		}
	}
	var tokens []token
	for at := 0; ; {
		at = len(text) - len(strings.TrimLeft(text[at:], whiteSpace))
		if at == len(text) {
			return append(tokens, token{span: span{at, at}}), nil
		}
		t, err := scanToken(text, at)
		if err != nil {
			return nil, err
		}
		tokens = append(tokens, t)
		at = t.end
	}
}

func scanToken(text string, at int) (token, error) {
	rest := text[at:]
	first, _ := utf8.DecodeRuneInString(rest)
	switch {
	case first == '\'':
		return scanString(text, at)
	case startsWithDigit(strings.TrimPrefix(rest, ".")):
		return scanNumber(text, at)
	case isNameStart(first):
		word := leadingRun(rest, isNamePart)
		if k, ok := keyword(word); ok {
			return token{span{at, at + len(word)}, symbolToken, k}, nil
		}
		return token{span{at, at + len(word)}, nameToken, word}, nil
	}
	for _, f := range foreignSymbols {
		if strings.HasPrefix(rest, f.symbol) {
			return token{}, errorAt(text, at, "unexpected %s: %s", f.symbol, f.advice)
		}
	}
	for _, s := range symbols {
		if strings.HasPrefix(rest, s) {
			return token{span{at, at + len(s)}, symbolToken, s}, nil
		}
	}
	return token{}, errorAt(text, at, "unexpected character %#U", first)
}

func scanString(text string, at int) (token, error) {
	for end := at + 1; ; end++ {
		n := strings.IndexByte(text[end:], '\'')
		if n < 0 {
			return token{}, errorAt(text, at, "the string has no closing quote")
		}
		end += n + 1
		if !strings.HasPrefix(text[end:], "'") {
			return token{span{at, end}, stringToken, strings.ReplaceAll(text[at+1:end-1], "''", "'")}, nil
		}
	}
}

func scanNumber(text string, at int) (token, error) {
	number := numberSyntax.FindString(text[at:])
	tail := leadingRun(text[at+len(number):], func(r rune) bool { return r == '.' || isNamePart(r) })
	if _, ok := keyword(tail); tail != "" && !ok {
		return token{}, errorAt(text, at, "malformed number %s", excerpt(number+tail))
	}
	return token{span{at, at + len(number)}, numberToken, number}, nil
}

// keyword returns the keyword that word spells in any case of ASCII letters.
func keyword(word string) (string, bool) {
	for _, k := range keywords {
		// Comparing lengths keeps out ſ and the Kelvin sign, which fold to S and K.
		if len(word) == len(k) && strings.EqualFold(word, k) {
			return k, true
		}
	}
	return "", false
}

func leadingRun(s string, in func(rune) bool) string {
	return s[:len(s)-len(strings.TrimLeftFunc(s, in))]
}

func startsWithDigit(s string) bool { return s != "" && '0' <= s[0] && s[0] <= '9' }

// isNameStart is Java's Character.isJavaIdentifierStart.
func isNameStart(r rune) bool {
	return unicode.IsLetter(r) || unicode.In(r, unicode.Nl, unicode.Sc, unicode.Pc)
}

// isNamePart is Java's Character.isJavaIdentifierPart without the invisible
// characters, which would give a name that looks right and never matches.
func isNamePart(r rune) bool {
	return isNameStart(r) || unicode.In(r, unicode.Nd, unicode.Mn, unicode.Mc)
}
