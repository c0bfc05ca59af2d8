package selector

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// anyChar stands for the _ wildcard in a segment.
const anyChar rune = -1

// A segment is a stretch of a pattern with no % wildcard. It matches a fixed
// number of characters.
type segment []rune

// A pattern is a LIKE pattern cut at its % wildcards. The head must begin a value
// and the tail end it. Each segment between them takes its leftmost match, which
// leaves the most room for the next, so matching never has to go back.
type pattern struct {
	head, tail segment
	middle     []finder
	open       bool // whether the pattern has a % wildcard
}

// A finder returns what follows the leftmost match of its segment in s.
type finder func(s string) (rest string, found bool)

func compilePattern(source, escape string) (*pattern, error) {
	segments := splitPattern(source, escape)
	p := &pattern{head: segments[0], open: len(segments) > 1}
	if !p.open {
		return p, nil
	}
	p.tail = segments[len(segments)-1]
	for _, seg := range segments[1 : len(segments)-1] {
		switch {
		case len(seg) == 0:
		case len(seg) > MaxLikeSegment:
			return nil, fmt.Errorf("the pattern has %d characters between two %% wildcards, and the limit is %d", len(seg), MaxLikeSegment)
		case slices.Contains(seg, anyChar):
			p.middle = append(p.middle, newWildSegment(seg).find)
		default:
			p.middle = append(p.middle, textFinder(string(seg)))
		}
	}
	return p, nil
}

// splitPattern returns one segment more than source has % wildcards. The escape
// character is special only before %, _ or itself.
func splitPattern(source, escape string) []segment {
	var segments []segment
	var seg segment
	chars := []rune(source)
	for i := 0; i < len(chars); i++ {
		switch c := chars[i]; {
		case string(c) == escape && i+1 < len(chars) && strings.ContainsRune("%_"+escape, chars[i+1]):
			i++
			seg = append(seg, chars[i])
		case c == '%':
			segments, seg = append(segments, seg), nil
		case c == '_':
			seg = append(seg, anyChar)
		default:
			seg = append(seg, c)
		}
	}
	return append(segments, seg)
}

func (p *pattern) match(s string) bool {
	s, ok := p.head.cutPrefix(s)
	if !ok || !p.open {
		return ok && s == ""
	}
	s, ok = p.tail.cutSuffix(s)
	for i := 0; ok && i < len(p.middle); i++ {
		s, ok = p.middle[i](s)
	}
	return ok
}

func (seg segment) cutPrefix(s string) (rest string, found bool) {
	for _, want := range seg {
		c, size := utf8.DecodeRuneInString(s)
		if size == 0 || want != anyChar && want != c {
			return "", false
		}
		s = s[size:]
	}
	return s, true
}

func (seg segment) cutSuffix(s string) (rest string, found bool) {
	for _, want := range slices.Backward(seg) {
		c, size := utf8.DecodeLastRuneInString(s)
		if size == 0 || want != anyChar && want != c {
			return "", false
		}
		s = s[:len(s)-size]
	}
	return s, true
}

func textFinder(text string) finder {
	return func(s string) (string, bool) {
		_, rest, found := strings.Cut(s, text)
		return rest, found
	}
}

const wordBits = 64

// A wildSegment finds a segment that has _ wildcards by the shift-and method. It
// reads each character of the value once, and keeps a bit for each position of
// the segment, which is set while the segment matches up to that position.
type wildSegment struct {
	length  int
	wild    []uint64            // the positions of _
	literal map[rune][]wordMask // the positions of each other character
}

// A wordMask is one word of a bit set whose zero words are left out.
type wordMask struct {
	word int
	bits uint64
}

func newWildSegment(seg segment) *wildSegment {
	w := &wildSegment{
		length:  len(seg),
		wild:    make([]uint64, (len(seg)+wordBits-1)/wordBits),
		literal: map[rune][]wordMask{},
	}
	for i, c := range seg {
		word, bit := i/wordBits, uint64(1)<<(i%wordBits)
		switch masks := w.literal[c]; {
		case c == anyChar:
			w.wild[word] |= bit
		case len(masks) > 0 && masks[len(masks)-1].word == word:
			masks[len(masks)-1].bits |= bit
		default:
			w.literal[c] = append(masks, wordMask{word, bit})
		}
	}
	return w
}

func (w *wildSegment) find(s string) (rest string, found bool) {
	var state, advanced [MaxLikeSegment / wordBits]uint64
	lastWord, lastBit := len(w.wild)-1, uint64(1)<<((w.length-1)%wordBits)
	for s != "" {
		c, size := utf8.DecodeRuneInString(s)
		s = s[size:]
		carry := uint64(1) // a match may begin at any character
		for i, wild := range w.wild {
			advanced[i], carry = state[i]<<1|carry, state[i]>>(wordBits-1)
			state[i] = advanced[i] & wild
		}
		for _, mask := range w.literal[c] {
			state[mask.word] |= advanced[mask.word] & mask.bits
		}
		if state[lastWord]&lastBit != 0 {
			return s, true
		}
	}
	return "", false
}
