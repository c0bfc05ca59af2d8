package javaconf

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
)

// An entry is one option on its way into the report. The methods that give a
// verdict do nothing on a nil entry, which stands for an absent option.
type entry struct {
	name, key, value string // name is for people, and key for look-up
	status           Status // empty until there is a verdict
	note             string
	twins            []*entry // the same option given again, which shares the verdict

	partial bool // given for only some hosts of a list
	suspect bool // follows a password in a URL, and so may be the rest of it
	relaxed bool // from Spring, where a key has many spellings
	hidden  bool // the value stays out of the report
}

// A sheet holds the options of a configuration. A dialect takes those that it can
// translate, and leaves the rest to its rules.
type sheet struct {
	entries []*entry
	known   []string // every key that was asked for
}

var (
	secretName = regexp.MustCompile(`(?i)pass|pwd|secret|token|credential|jaas`)
	// strayed matches a password that a wrong separator has left in another value.
	strayed   = regexp.MustCompile(`(?i)(?:password|passwd|pwd|secret)\s*[=:]|://[^/]*:[^/]*@`)
	encrypted = regexp.MustCompile(`^\s*(?:ENC\(|\{cipher\})`)
	perHost   = regexp.MustCompile(`(?i)ssl|store|trust|verify|cipher|protocol|key|sni`)
	plainName = regexp.MustCompile(`^[A-Za-z][\w.\[\]/-]{0,127}$`)
)

func (s *sheet) add(name, key, value string) *entry {
	e := &entry{name: name, key: key, value: value, hidden: secretName.MatchString(name) || strayed.MatchString(value)}
	switch {
	case encrypted.MatchString(value):
		e.refuse("ENC(...) and {cipher} values cannot be decrypted: supply the plain value, as from the environment")
	case strings.ContainsRune(value, '\uFFFD'):
		e.refuse(`the value is not UTF-8: save the file as UTF-8, or write the character as \uXXXX`)
	}
	s.entries = append(s.entries, e)
	return e
}

// take returns the option that has one of the keys, which are synonyms. It is nil
// if the option is absent or already refused.
func (s *sheet) take(keys ...string) *entry {
	s.known = append(s.known, keys...)
	var first *entry
	for _, e := range s.entries {
		switch {
		case e.status != "" || !slices.ContainsFunc(keys, e.is):
		case e.partial && perHost.MatchString(e.key):
			e.refuse("it is given for only some hosts, and a connection has one setting for all")
		case first == nil:
			first = e
		case e.value == first.value:
			first.twins = append(first.twins, e)
		default:
			e.refuse("it contradicts %s, and a connection has one value for all its hosts", first.name)
		}
	}
	return first
}

func (e *entry) is(key string) bool {
	if e.relaxed {
		key = relax(key)
	}
	if prefix, wild := strings.CutSuffix(key, "*"); wild {
		return strings.HasPrefix(e.key, prefix)
	}
	return key != "" && e.key == key
}

// relax gives all of Spring's spellings of a key one form.
func relax(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '.' || r == '-' || r == '_' || r == '[' || r == ']' {
			return -1
		}
		return r
	}, strings.ToLower(key))
}

// decide gives a verdict, but never lifts a refusal.
func (e *entry) decide(status Status, format string, args ...any) {
	if e == nil || e.status == Refused {
		return
	}
	e.status, e.note = status, fmt.Sprintf(format, args...)
	for _, twin := range e.twins {
		twin.decide(status, format, args...)
	}
}

func (e *entry) apply(format string, args ...any)  { e.decide(Applied, format, args...) }
func (e *entry) ignore(format string, args ...any) { e.decide(Ignored, format, args...) }
func (e *entry) refuse(format string, args ...any) { e.decide(Refused, format, args...) }

// The readers below return false for an absent option, and for a bad value, which
// they refuse without quoting it.

// secret is the value as it stands, or "".
func (e *entry) secret() string {
	if e == nil {
		return ""
	}
	return e.value
}

// text is for a value that may be shown.
func (e *entry) text() (string, bool) {
	if e == nil {
		return "", false
	}
	if strayed.MatchString(e.value) {
		e.refuse("its value seems to hold a password: check the separators")
		return "", false
	}
	return e.value, true
}

func (e *entry) list() []string { return splitList(e.secret()) }

func splitList(s string) (items []string) {
	for item := range strings.SplitSeq(s, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func (e *entry) flag() (value, ok bool) {
	if e == nil {
		return false, false
	}
	switch word := strings.ToLower(strings.TrimSpace(e.value)); {
	case word == "true", e.relaxed && (word == "yes" || word == "on" || word == "1"):
		return true, true
	case word == "false", e.relaxed && (word == "no" || word == "off" || word == "0"):
		return false, true
	}
	e.refuse("it must be true or false")
	return false, false
}

func (e *entry) number(least int) (int, bool) {
	if e == nil {
		return 0, false
	}
	n, err := strconv.ParseInt(strings.TrimSpace(e.value), 10, 32)
	if err != nil || int(n) < least {
		e.refuse("it must be a whole number from %d to %d", least, math.MaxInt32)
		return 0, false
	}
	return int(n), true
}

func (e *entry) factor() (float64, bool) {
	if e == nil {
		return 0, false
	}
	f, err := strconv.ParseFloat(strings.TrimSpace(e.value), 64)
	if err != nil || !(f >= 1 && f <= 1000) {
		e.refuse("it must be a number from 1 to 1000")
		return 0, false
	}
	return f, true
}

const (
	day = 24 * time.Hour
	// forever stands for any longer time, such as Java's Long.MAX_VALUE.
	forever = 100 * 365 * day
)

var (
	simpleDuration = regexp.MustCompile(`^([+-]?\d+)(ns|us|ms|s|m|h|d|)$`)
	isoDuration    = regexp.MustCompile(`^p(?:(\d{1,4})d)?(?:t([\d.hms]+))?$`)
	units          = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": day,
	}
)

// millis reads a time whose unit, if it has none, is the millisecond.
func (e *entry) millis() (time.Duration, bool) { return e.duration(time.Millisecond) }

// duration reads a number of units, or in Spring also 5s or PT5S. It gives -1 for
// any negative time.
func (e *entry) duration(unit time.Duration) (time.Duration, bool) {
	if e == nil {
		return 0, false
	}
	text := strings.ToLower(strings.TrimSpace(e.value))
	if m := simpleDuration.FindStringSubmatch(text); m != nil && (e.relaxed || m[2] == "") {
		if m[2] != "" {
			unit = units[m[2]]
		}
		n, _ := strconv.ParseInt(m[1], 10, 64) // out of range, it gives the nearest
		if n < 0 {
			return -1, true
		}
		return time.Duration(min(n, int64(forever/unit))) * unit, true
	}
	if !e.relaxed {
		e.refuse("it must be a whole number of milliseconds")
		return 0, false
	}
	if m := isoDuration.FindStringSubmatch(text); m != nil && text != "p" {
		days, _ := strconv.Atoi(m[1])
		if d, err := time.ParseDuration("0s" + m[2]); err == nil {
			return time.Duration(days)*day + min(d, forever), true
		}
	}
	e.refuse("it must be a duration such as 500ms, 10s or PT1M")
	return 0, false
}

// A rule gives the verdict on options that need no translation.
type rule struct {
	status Status
	keys   string // separated by spaces; a final * stands for any ending
	note   string
	only   string // if set, the one value that is applied; any other gets status and note
}

// harmless options are ignored.
func harmless(note, keys string) rule { return rule{Ignored, keys, note, ""} }

// met options ask for nothing that polyjms does not do anyway.
func met(note, keys string) rule { return rule{Applied, keys, note, ""} }

// unsupported options are refused.
func unsupported(note, keys string) rule { return rule{Refused, keys, note, ""} }

// only refuses options unless they have the value that matches what polyjms does.
func only(value, note, keys string) rule { return rule{Refused, keys, note, value} }

// judge gives each option that is left the verdict of the first rule that has it.
func (s *sheet) judge(rules []rule) {
	for _, r := range rules {
		for key := range strings.FieldsSeq(r.keys) {
			s.known = append(s.known, key)
			for _, e := range s.entries {
				if e.status == "" && e.is(key) {
					r.judge(e, strings.HasSuffix(key, "*"))
				}
			}
		}
	}
}

func (r rule) judge(e *entry, wild bool) {
	e.hidden = e.hidden || wild && e.suspect
	if r.only != "" && strings.EqualFold(strings.TrimSpace(e.value), r.only) {
		e.apply("polyjms always behaves so")
		return
	}
	e.decide(r.status, "%s", r.note)
}

// settings refuses the options that have no verdict, and returns the report of all.
func (s *sheet) settings() []Setting {
	settings := make([]Setting, 0, len(s.entries))
	for i, e := range s.entries {
		switch {
		case e.status != "":
		case e.relaxed && e.value == "": // such as a YAML section with all its keys commented out
			e.ignore("it is empty")
		default:
			e.refuse("an unknown option, on which security or durability may depend%s", s.suggest(e))
		}
		if e.suspect && e.status == Refused && !slices.ContainsFunc(s.known, e.is) {
			e.name = fmt.Sprintf("(option %d)", i+1)
			e.note += "; its name is withheld, as it may be part of a password, where & is written %26 and ; is %3B"
		}
		setting := Setting{Name: e.name, Status: e.status, Note: e.note}
		if !e.hidden && e.status != Refused {
			setting.Value = e.value
		}
		settings = append(settings, setting)
	}
	return settings
}

func (s *sheet) suggest(e *entry) string {
	best, least, own := "", 3, relax(e.key)
	for _, key := range s.known {
		if d := levenshtein.ComputeDistance(own, relax(key)); d < least && len(key) > 2*d {
			best, least = key, d
		}
	}
	if best == "" {
		return ""
	}
	return " (is " + best + " meant?)"
}
