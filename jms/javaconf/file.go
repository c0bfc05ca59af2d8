package javaconf

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/magiconair/properties"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFile = 1 << 20
	maxKeys = 10_000 // of a YAML file, with its aliases expanded
)

// A source is a configuration file, and the way to read it.
type source struct {
	path, connection string
	profiles, env    []string
}

type property struct{ name, value string }

// A document is the properties of a file, or of one part of it, in their order.
type document []property

func (d document) get(name string) (string, bool) {
	i := slices.IndexFunc(d, func(p property) bool { return p.name == name })
	if i < 0 {
		return "", false
	}
	return d[i].value, true
}

func (s *source) translate() (*translation, error) {
	documents, err := readDocuments(s.path)
	if err != nil {
		return nil, err
	}
	t, all := newTranslation(filepath.Dir(s.path)), slices.Concat(documents...)
	isJNDI := slices.ContainsFunc(all, func(p property) bool { return jndiKey.MatchString(p.name) })
	isSpring := slices.ContainsFunc(all, func(p property) bool { return strings.HasPrefix(relax(p.name), "spring") })
	if isJNDI && !isSpring {
		err = t.readJNDI(s, all)
	} else {
		err = t.readSpring(s, documents)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.path, err)
	}
	return t, nil
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFile+1))
	if err == nil && len(data) > maxFile {
		err = fmt.Errorf("%s is over 1 MiB", path)
	}
	return data, err
}

var (
	lineEnd    = regexp.MustCompile(`[ \t]*(?:\r\n?|\n)`)
	separator  = regexp.MustCompile(`(?m)^[#!]---$`)
	lineNumber = regexp.MustCompile(`(?i)^\w+: line (\d+)`)
)

func readDocuments(path string) ([]document, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	parse := parseProperties
	if ext := strings.ToLower(filepath.Ext(path)); ext == ".yml" || ext == ".yaml" {
		parse = parseYAML
	}
	documents, err := parse(lineEnd.ReplaceAllString(string(data)+"\n", "\n"))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return documents, nil
}

// syntaxError keeps only the line of a parser's error, whose text may quote a password.
func syntaxError(err error, advice string) error {
	if m := lineNumber.FindStringSubmatch(err.Error()); m != nil {
		return fmt.Errorf("near line %s: %s", m[1], advice)
	}
	return errors.New(advice)
}

func parseProperties(text string) (documents []document, err error) {
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	before := 0 // lines, so that errors count from the top of the file
	for _, part := range separator.Split(text, -1) {
		p, err := loader.LoadBytes([]byte(strings.Repeat("\n", before) + part))
		if err != nil {
			return nil, syntaxError(err, `not a valid property: each needs a name, and a backslash is written \\`)
		}
		var d document
		for _, name := range p.Keys() {
			value, _ := p.Get(name)
			d = append(d, property{strings.TrimSpace(name), value}) // a pasted line may have no-break spaces
		}
		if documents = append(documents, d); len(documents) > 100 {
			return nil, errors.New("the file has over 100 documents")
		}
		before += strings.Count(part, "\n")
	}
	return documents, nil
}

const quoteYAML = "check the indentation, and put quotes round a value that begins with one of *&!%@{[ or holds a colon"

func parseYAML(text string) (documents []document, err error) {
	decoder, budget := yaml.NewDecoder(strings.NewReader(text)), maxKeys
	for {
		var root yaml.Node
		if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, syntaxError(err, "not valid YAML: "+quoteYAML)
		}
		var d document
		if err := d.flatten("", root.Content[0], &budget); err != nil {
			return nil, err
		}
		documents = append(documents, d)
	}
}

// flatten adds the scalars under n with the names that a .properties file would give them.
func (d *document) flatten(name string, n *yaml.Node, budget *int) error {
	if *budget--; *budget < 0 || len(name) > 1000 {
		return fmt.Errorf("the file has over %d values, or nests them too deep", maxKeys)
	}
	switch n.Kind {
	case yaml.AliasNode:
		return d.flatten(name, n.Alias, budget)
	case yaml.SequenceNode:
		for i, item := range n.Content {
			if err := d.flatten(fmt.Sprintf("%s[%d]", name, i), item, budget); err != nil {
				return err
			}
		}
	case yaml.MappingNode:
		return d.flattenMapping(name, n, budget)
	default:
		value := n.Value
		// An unquoted !word or &word is a tag or an anchor, with no value.
		if tag := n.ShortTag(); !strings.HasPrefix(tag, "!!") || n.Anchor != "" && value == "" {
			return fmt.Errorf("line %d: %s", n.Line, quoteYAML)
		} else if tag == "!!null" {
			value = ""
		}
		*d = append(*d, property{name, strings.TrimRight(value, "\n")})
	}
	return nil
}

// flattenMapping puts merged keys (<<) first, since of two equal names the later wins.
func (d *document) flattenMapping(name string, n *yaml.Node, budget *int) error {
	var own document
	seen := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := pair[0], pair[1]
		if seen[key.Value] {
			return fmt.Errorf("line %d: the key is given twice", key.Line)
		}
		seen[key.Value] = true
		if key.ShortTag() != "!!merge" {
			if n.Style&yaml.FlowStyle != 0 && value.ShortTag() == "!!null" { // {word}, which was meant as text
				return fmt.Errorf("line %d: %s", key.Line, quoteYAML)
			}
			if err := own.flatten(strings.TrimPrefix(name+"."+key.Value, "."), value, budget); err != nil {
				return err
			}
			continue
		}
		merged := []*yaml.Node{value}
		if value.Kind == yaml.SequenceNode {
			merged = value.Content
		}
		for _, m := range slices.Backward(merged) {
			if err := d.flatten(name, m, budget); err != nil {
				return err
			}
		}
	}
	*d = append(*d, own...)
	return nil
}
