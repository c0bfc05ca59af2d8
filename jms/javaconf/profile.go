package javaconf

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// settings are Spring's properties once every override is made, under their relaxed keys.
type settings struct {
	keys   []string // in the order first seen
	values map[string]property
}

var listItem = regexp.MustCompile(`^(.*)\[(\d+)\]$`)

// overlay adds d. A list becomes one value with commas, and replaces an earlier list whole.
func (s *settings) overlay(d document) *settings {
	if s.values == nil {
		s.values = map[string]property{}
	}
	lists := map[string][]property{}
	for _, p := range d {
		if m := listItem.FindStringSubmatch(p.name); m != nil {
			key := relax(m[1])
			items := slices.DeleteFunc(lists[key], func(q property) bool { return q.name == m[2] })
			lists[key] = append(items, property{m[2], p.value})
			p.name = m[1]
		}
		key := relax(p.name)
		if _, ok := s.values[key]; !ok {
			s.keys = append(s.keys, key)
		}
		s.values[key] = p
	}
	for key, items := range lists {
		slices.SortFunc(items, func(a, b property) int { return cmp.Or(len(a.name)-len(b.name), strings.Compare(a.name, b.name)) })
		values := make([]string, len(items))
		for i, item := range items {
			values[i] = item.value
		}
		s.values[key] = property{s.values[key].name, strings.Join(values, ",")}
	}
	return s
}

func (s *settings) get(name string) string { return s.values[relax(name)].value }

// condition is the expression of the profiles for which a document holds, or "".
func (d document) condition() string {
	s := new(settings).overlay(d)
	return cmp.Or(s.get("spring.config.activate.on-profile"), s.get("spring.profiles"))
}

// springEnv is the variables that override Spring's keys, such as SPRING_ARTEMIS_PASSWORD.
func (s *source) springEnv() (d document) {
	for _, variable := range s.env {
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(strings.ToUpper(name), "SPRING_") {
			d = append(d, property{name, value})
		}
	}
	return d
}

func (s *source) springExpander(all *settings) *expander {
	return &expander{separator: ":", escape: `\`, lookUp: func(name string) (string, bool) {
		underscored := strings.NewReplacer(".", "_", "-", "_").Replace(name)
		for _, variable := range []string{name, strings.ToUpper(underscored), strings.ToUpper(strings.NewReplacer(".", "_", "-", "").Replace(name))} {
			if value, ok := s.getenv(variable); ok {
				return value, true
			}
		}
		p, ok := all.values[relax(name)]
		return p.value, ok
	}}
}

// merge lays over each other the documents that hold for the active profiles, those
// of the file in Spring's other syntaxes and of the profiles' own files, and the environment.
func (s *source) merge(documents []document) (_ *settings, profiles []string, err error) {
	stem := strings.TrimSuffix(s.path, filepath.Ext(s.path))
	if slices.Contains(springExtensions, filepath.Ext(s.path)) {
		if documents, err = readEverySyntax(stem); err != nil {
			return nil, nil, err
		}
	}
	if profiles, err = s.activeProfiles(documents); err != nil {
		return nil, nil, err
	}
	for _, profile := range profiles {
		more, err := readEverySyntax(stem + "-" + profile)
		if err != nil {
			return nil, nil, err
		}
		documents = append(documents, more...)
	}
	all := new(settings)
	for _, d := range documents {
		holds, err := matchProfiles(d.condition(), profiles)
		if err != nil {
			return nil, nil, err
		}
		if holds {
			all.overlay(d)
		}
	}
	return all.overlay(s.springEnv()), profiles, nil
}

// springExtensions are in Spring's order: the last wins.
var springExtensions = []string{".yaml", ".yml", ".properties"}

func readEverySyntax(stem string) (documents []document, err error) {
	for _, ext := range springExtensions {
		more, err := readDocuments(stem + ext)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		documents = append(documents, more...)
	}
	return documents, nil
}

var profileName = regexp.MustCompile(`^[\pL\pN][\pL\pN_.+@-]*$`)

func (s *source) activeProfiles(documents []document) (profiles []string, err error) {
	base := new(settings)
	for _, d := range documents {
		if d.condition() == "" {
			base.overlay(d)
		}
	}
	x := s.springExpander(base.overlay(s.springEnv()))
	list := func(key string) []string {
		value, fillErr := x.fill(base.get("spring.profiles." + key))
		if fillErr != nil {
			err = errors.Join(errors.New("spring.profiles."+key+" cannot be read"), fillErr)
		}
		return splitList(value)
	}
	var activate func(names []string)
	activate = func(names []string) {
		for _, name := range names {
			if !profileName.MatchString(name) {
				err = errors.New("a profile's name is not made of letters, digits and -_.+@; is it a placeholder of the build?")
			} else if !slices.Contains(profiles, name) {
				profiles = append(profiles, name)
				activate(list("group." + name))
			}
		}
	}
	activate(list("include"))
	if activate(s.profiles); len(s.profiles) == 0 {
		activate(list("active"))
	}
	if profiles == nil {
		activate(list("default"))
	}
	if profiles == nil {
		activate([]string{"default"})
	}
	return profiles, err
}
