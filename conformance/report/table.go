package report

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/polyjms/polyjms/conformance"
)

// Table writes, for a terminal, a table of areas by backends, and then the
// detail of each result that has one.
func Table(w io.Writer, reports ...*conformance.Report) error {
	var out bytes.Buffer
	table := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
	line := func(head string, cell func(int, *conformance.Report) string) {
		cells := []string{head}
		for i, r := range reports {
			cells = append(cells, cmp.Or(cell(i, r), "-"))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	line("Area", heading)
	for _, area := range distinct(reports, func(r conformance.Result) string { return r.Area }) {
		line(area, func(_ int, r *conformance.Report) string { return tally(r, area) })
	}
	line("Total", func(_ int, r *conformance.Report) string { return tally(r, "") })
	if err := table.Flush(); err != nil {
		return err
	}
	for i, r := range reports {
		fmt.Fprintf(&out, "\n%s at %s\n", heading(i, r), printable(r.Backend))
		details(&out, r)
	}
	_, err := out.WriteTo(w)
	return err
}

// heading has a number, as two backends may be one broker with different options.
func heading(i int, r *conformance.Report) string {
	return fmt.Sprintf("[%d] %s", i+1, printable(cmp.Or(broker(r), "unknown broker")))
}

// details gives each reason once, under the ids that share it.
func details(out *bytes.Buffer, r *conformance.Report) {
	type reason struct {
		verdict conformance.Verdict
		detail  string
	}
	var order []reason
	ids := map[reason][]string{}
	for _, result := range r.Results {
		if result.Detail == "" {
			continue
		}
		key := reason{result.Verdict, result.Detail}
		if ids[key] == nil {
			order = append(order, key)
		}
		ids[key] = append(ids[key], result.ID)
	}
	const longest = 8
	for _, key := range order {
		names := strings.Join(ids[key], ", ")
		if n := len(ids[key]); n > longest {
			names = fmt.Sprintf("%s and %d more", strings.Join(ids[key][:longest/2], ", "), n-longest/2)
		}
		fmt.Fprintf(out, "  %s: %s\n", key.verdict, printable(names))
		for line := range strings.Lines(key.detail) {
			fmt.Fprintf(out, "      %s\n", printable(strings.TrimSuffix(line, "\n")))
		}
	}
}

// printable keeps a broker's words from steering the terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, s)
}
