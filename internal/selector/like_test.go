package selector

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/polyjms/polyjms/jms/driver"
)

func like(s *Selector, value string) bool {
	return s.Match(&driver.Message{Properties: props{"s": value}})
}

// A likeSample is a pattern, a regular expression that means the same, and a
// value that both match.
type likeSample struct {
	pattern, expression string
	value               []rune
}

var likeAlphabet = []rune("aaaabbé😀\n.%_!'")

func randomChar(r *rand.Rand) rune { return likeAlphabet[r.IntN(len(likeAlphabet))] }

// randomLike makes a pattern of n elements, of which about one in spacing is a %.
func randomLike(r *rand.Rand, n, spacing int) (s likeSample) {
	add := func(pattern, expression string, chars int) {
		s.pattern += pattern
		s.expression += expression
		for range chars {
			s.value = append(s.value, randomChar(r))
		}
	}
	for range n {
		switch c := randomChar(r); {
		case r.IntN(spacing) == 0:
			add("%", ".*", r.IntN(4))
		case r.IntN(4) == 0:
			add("_", ".", 1)
		default:
			if strings.ContainsRune("%_!", c) {
				s.pattern += "!"
			}
			add(string(c), regexp.QuoteMeta(string(c)), 0)
			s.value = append(s.value, c)
		}
	}
	return s
}

// mutated replaces, drops or inserts up to two characters.
func mutated(r *rand.Rand, value []rune) string {
	for range r.IntN(3) {
		from := r.IntN(len(value) + 1)
		to := min(from+r.IntN(2), len(value))
		value = []rune(string(value[:from]) + strings.Repeat(string(randomChar(r)), r.IntN(2)) + string(value[to:]))
	}
	return string(value)
}

func TestLikeAgreesWithRegexp(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	// The long patterns have segments of several words.
	for _, shape := range []struct{ patterns, length, spacing int }{{3000, 10, 3}, {200, 500, 100}} {
		verdicts := map[bool]int{}
		for range shape.patterns {
			sample := randomLike(r, r.IntN(shape.length), shape.spacing)
			s := mustCompile(t, "s LIKE '"+strings.ReplaceAll(sample.pattern, "'", "''")+"' ESCAPE '!'")
			oracle := regexp.MustCompile(`(?s)^` + sample.expression + `$`)
			for range 8 {
				value := mutated(r, sample.value)
				want := oracle.MatchString(value)
				if like(s, value) != want {
					t.Fatalf("%q LIKE %q is not %v", value, sample.pattern, want)
				}
				verdicts[want]++
			}
		}
		if min(verdicts[true], verdicts[false]) < shape.patterns {
			t.Errorf("the samples are lopsided: %v", verdicts)
		}
	}
}

func TestLikeEscape(t *testing.T) {
	expectAll(t, []evaluation{
		{`s LIKE 'a\%'`, props{"s": `a\b`}, yes},
		{`s LIKE 'a!b!' ESCAPE '!'`, props{"s": "a!b!"}, yes},
		{`s LIKE 'a!!%' ESCAPE '!'`, props{"s": "a!b"}, yes},
		{`s LIKE '5%%' ESCAPE '%'`, props{"s": "5%"}, yes},
		{`s LIKE '5%%' ESCAPE '%'`, props{"s": "50"}, no},
		{`s LIKE '😀_' ESCAPE '😀'`, props{"s": "_"}, yes},
	})
}

// A matcher that backtracks would not finish these.
func TestLikeOnLongValues(t *testing.T) {
	value := strings.Repeat("a", 1<<18)
	for _, pattern := range []string{
		strings.Repeat("%a", 1000) + "%b%",
		strings.Repeat("%a_", 1000) + "%b%",
		"%" + strings.Repeat("a", MaxLikeSegment-1) + "b%",
		"%" + strings.Repeat("a_", 1<<16) + "b",
		"%" + strings.Repeat("a_", MaxLikeSegment/2-1) + "ab%",
	} {
		s := mustCompile(t, "s LIKE '"+pattern+"'")
		if like(s, value) || !like(s, value+"b") {
			t.Errorf("%s gives a wrong verdict", excerpt(pattern))
		}
	}
}

func TestLikeSegmentLimit(t *testing.T) {
	expectRefusal(t, "s LIKE '%_"+strings.Repeat("a", MaxLikeSegment)+"%'", 8, "limit is 1024")
	expectRefusal(t, "s LIKE '%é"+strings.Repeat("a", MaxLikeSegment)+"%'", 8, "has 1025 characters")
}
