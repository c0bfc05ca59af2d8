// Publish puts the benchmark's measurements, read from standard input, into
// performance.md and performance.svg in the folder that its argument names.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/polyjms/polyjms/internal/bench"
	"github.com/polyjms/polyjms/internal/interop/bench/report"
)

const begin, end = "<!-- make bench-docs writes from here -->\n\n", "<!-- to here -->"

var generated = regexp.MustCompile(`(?s)` + begin + `.*` + end)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: publish DOCS-FOLDER < bench.jsonl")
		os.Exit(2)
	}
	if err := publish(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "publish:", err)
		os.Exit(1)
	}
}

func publish(dir string) error {
	var results []bench.Result
	for lines := json.NewDecoder(os.Stdin); lines.More(); {
		var r bench.Result
		if err := lines.Decode(&r); err != nil {
			return fmt.Errorf("measurement %d: %w", len(results)+1, err)
		}
		results = append(results, r)
	}
	if len(results) == 0 {
		return errors.New("there are no measurements on standard input")
	}
	rows := report.Rows(results)
	var chart bytes.Buffer
	if err := report.Chart(&chart, rows); err != nil {
		return err
	}
	path := filepath.Join(dir, "performance.md")
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if !generated.Match(page) {
		return fmt.Errorf("%s lacks the marks %q and %q", path, begin, end)
	}
	page = generated.ReplaceAllLiteral(page, []byte(begin+report.Tables(rows)+end))
	return errors.Join(os.WriteFile(path, page, 0o666), os.WriteFile(filepath.Join(dir, "performance.svg"), chart.Bytes(), 0o666))
}
