package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

// Scripts depend on the flags as programs do on the API: add lines to the file, and change none.
func TestFlagsAreThoseReleased(t *testing.T) {
	text, err := os.ReadFile("testdata/flags.txt")
	if err != nil {
		t.Fatal(err)
	}
	released := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\r' || r == '\n' })
	var present []string
	for _, cmd := range newRootCommand().Commands() {
		present = append(present, cmd.Name())
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			line := cmd.Name() + " --" + f.Name + " " + f.Value.Type()
			if f.Shorthand != "" {
				line += " -" + f.Shorthand
			}
			present = append(present, line)
		})
	}
	for _, line := range released {
		if !slices.Contains(present, line) {
			t.Errorf("released, and now gone or changed: %s", line)
		}
	}
	for _, line := range present {
		if !slices.Contains(released, line) {
			t.Errorf("to be added to testdata/flags.txt: %s", line)
		}
	}
}
