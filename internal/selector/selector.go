// Package selector compiles and evaluates JMS message selectors, as section
// 3.8.1 of Jakarta Messaging 3.1 defines them. docs/selectors.md describes the
// language, and what this package does where the specification is silent.
//
// [Compile] gives a matcher. [Parse] gives a syntax tree, for a driver that has
// to translate a selector into its broker's dialect. They accept the same texts.
package selector

import (
	"fmt"
	"unicode/utf8"

	"github.com/polyjms/polyjms/jms/driver"
)

// The limits past which a selector is refused.
const (
	// MaxLength is the size of the longest selector, in bytes.
	MaxLength = 1 << 20

	// MaxDepth is how far parentheses, NOT and signs may nest. Lists and chains
	// of operators do not count towards it.
	MaxDepth = 2000

	// MaxLikeSegment is the most characters that a LIKE pattern may have between
	// two % wildcards. It bounds the work done for each character of a value.
	MaxLikeSegment = 1024
)

// A Selector is a compiled selector. It is safe for concurrent use. The nil
// Selector matches every message.
type Selector struct {
	test condition
}

// Compile prepares text for matching. Blank text gives nil and no error. Any
// error is an [*Error].
func Compile(text string) (*Selector, error) {
	tree, err := Parse(text)
	if tree == nil {
		return nil, err
	}
	return &Selector{test: compileCondition(tree)}, nil
}

// Match reports whether the selector is true of m, as opposed to false or
// unknown. It does not allocate.
func (s *Selector) Match(m *driver.Message) bool {
	return s == nil || s.test(m) == yes
}

// An Error tells where and why a selector was refused. It wraps
// [driver.ErrInvalidSelector].
type Error struct {
	// Position counts characters from 1. It is one past the last character when
	// the selector ends too soon.
	Position int
	Reason   string
}

func (e *Error) Error() string {
	return fmt.Sprintf("%v: at character %d: %s", driver.ErrInvalidSelector, e.Position, e.Reason)
}

// Unwrap returns [driver.ErrInvalidSelector].
func (e *Error) Unwrap() error { return driver.ErrInvalidSelector }

// errorAt reports a fault at a byte offset of text.
func errorAt(text string, offset int, format string, args ...any) error {
	return &Error{Position: utf8.RuneCountInString(text[:offset]) + 1, Reason: fmt.Sprintf(format, args...)}
}

// excerpt quotes a piece of a selector for an error, shortened if it is long.
func excerpt(s string) string {
	const most = 40
	if utf8.RuneCountInString(s) > most {
		return fmt.Sprintf("%.*q...", most, s)
	}
	return fmt.Sprintf("%q", s)
}
