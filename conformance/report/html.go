package report

import (
	_ "embed" // for the page's template
	"html/template"
	"io"
	"slices"
	"strings"

	"github.com/polyjms/polyjms/conformance"
)

//go:embed page.html
var pageText string

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"broker": broker,
	"total":  func(r *conformance.Report) string { return tally(r, "") },
	"spans":  spans,
}).Parse(pageText))

type (
	pageArea struct {
		Name string
		Rows []pageRow
	}
	pageRow struct {
		conformance.Behaviour
		Cells []*conformance.Result // one for each backend, or nil
	}
	span struct {
		Text string
		Code bool
	}
)

// spans splits a description at its backquotes.
func spans(description string) (parts []span) {
	for i, text := range strings.Split(description, "`") {
		parts = append(parts, span{text, i%2 == 1})
	}
	return parts
}

// HTML writes one page, which loads nothing else, of behaviours by backends.
// It quotes command as the way that the results were made.
func HTML(w io.Writer, command string, reports ...*conformance.Report) error {
	behaviours := map[string]conformance.Behaviour{}
	for _, b := range conformance.Catalogue() {
		behaviours[b.ID] = b
	}
	var areas []pageArea
	for _, id := range distinct(reports, func(r conformance.Result) string { return r.ID }) {
		row := pageRow{Behaviour: behaviours[id], Cells: make([]*conformance.Result, len(reports))}
		for i, r := range reports {
			if at := slices.IndexFunc(r.Results, func(result conformance.Result) bool { return result.ID == id }); at >= 0 {
				row.Cells[i] = &r.Results[at]
				row.ID, row.Area = id, r.Results[at].Area
			}
		}
		if len(areas) == 0 || areas[len(areas)-1].Name != row.Area {
			areas = append(areas, pageArea{Name: row.Area})
		}
		last := &areas[len(areas)-1]
		last.Rows = append(last.Rows, row)
	}
	return page.Execute(w, struct {
		Command string
		Reports []*conformance.Report
		Columns int
		Areas   []pageArea
	}{command, reports, len(reports) + 1, areas})
}
