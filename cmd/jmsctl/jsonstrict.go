package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// unicodeEscape matches each escape in JSON. Its group is half a surrogate pair that stands alone.
var unicodeEscape = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.`)

// checkUnambiguous refuses valid JSON that package json would alter in silence: it
// keeps the last of two members with one name, and replaces half a character.
func checkUnambiguous(line []byte) error {
	if bytes.Contains(line, []byte(`\ud`)) || bytes.Contains(line, []byte(`\uD`)) {
		for _, match := range unicodeEscape.FindAllSubmatch(line, -1) {
			if half := match[1]; half != nil {
				return fmt.Errorf("%s is half of a character, and the other half is missing", half)
			}
		}
	}
	tokens := json.NewDecoder(bytes.NewReader(line))
	tokens.UseNumber()
	return checkNames(tokens, true)
}

// checkNames reads one value. The names of fields, unlike those of properties and
// map entries, are taken in any case.
func checkNames(tokens *json.Decoder, fields bool) error {
	first, err := tokens.Token()
	if _, nests := first.(json.Delim); !nests {
		return err
	}
	for seen := map[string]bool{}; tokens.More(); {
		key := ""
		if first == json.Delim('{') {
			token, err := tokens.Token()
			if err != nil {
				return err
			}
			if key, _ = token.(string); fields {
				key = strings.ToLower(key)
			}
			if seen[key] {
				return fmt.Errorf("%.40q is given twice", token)
			}
			seen[key] = true
		}
		if err := checkNames(tokens, fields && key == "object"); err != nil {
			return err
		}
	}
	_, err = tokens.Token()
	return err
}
