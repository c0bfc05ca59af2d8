package report

import (
	"cmp"
	_ "embed" // for the page's template
	"html/template"
	"io"
	"slices"
	"strings"

	"github.com/polyjms/polyjms/conformance"
)

//go:embed page.html
var pageText string

var page = template.Must(template.New("page").Funcs(template.FuncMap{"spans": spans}).Parse(pageText))

type (
	pageBackend struct {
		*conformance.Report
		Number        int
		Name, Options string // what tells it from the others, in a column's heading
		Counts        []string
	}
	pageArea struct {
		Name  string
		Rows  []pageRow
		Plain bool // all its rows are
	}
	pageRow struct {
		conformance.Behaviour
		Cells   []conformance.Verdict // one for each backend, or empty
		Reasons []pageReason
		Plain   bool // every backend passes, with no remark
	}
	pageReason struct {
		conformance.Result
		Backends []pageBackend // those that share it
	}
	span struct {
		Text string
		Code bool
	}
)

// HTML writes one page of behaviours by backends, with the reason for each
// verdict. The page has no script, and loads nothing else. It quotes command as
// the way that the results were made, so the caller removes any password.
func HTML(w io.Writer, command string, reports ...*conformance.Report) error {
	var backends []pageBackend
	for i, r := range reports {
		_, options, _ := strings.Cut(r.Backend, "?")
		options = strings.NewReplacer("=", "=\u200b", "&", " ").Replace(options) // so that a line can break there
		backends = append(backends, pageBackend{r, i + 1, cmp.Or(r.Product, "unknown broker"), options, strings.Split(tally(r, ""), ", ")})
	}
	behaviours := map[string]conformance.Behaviour{}
	for _, b := range conformance.Catalogue() {
		behaviours[b.ID] = b
	}
	var areas []pageArea
	omitted := len(behaviours)
	for _, id := range distinct(reports, func(r conformance.Result) string { return r.ID }) {
		row := pageRow{Behaviour: behaviours[id], Plain: true}
		if row.ID != "" {
			omitted--
		}
		row.ID = id
		for _, b := range backends {
			row.add(b)
		}
		if len(areas) == 0 || areas[len(areas)-1].Name != row.Area {
			areas = append(areas, pageArea{Name: row.Area, Plain: true})
		}
		last := &areas[len(areas)-1]
		last.Rows, last.Plain = append(last.Rows, row), last.Plain && row.Plain
	}
	return page.Execute(w, struct {
		Command  string
		Backends []pageBackend
		Columns  int
		Areas    []pageArea
		Omitted  int
	}{command, backends, len(backends) + 1, areas, omitted})
}

// add gives the row its next cell.
func (row *pageRow) add(b pageBackend) {
	var result conformance.Result
	if at := slices.IndexFunc(b.Results, func(r conformance.Result) bool { return r.ID == row.ID }); at >= 0 {
		result = b.Results[at]
		row.Area = result.Area
	}
	row.Cells = append(row.Cells, result.Verdict)
	row.Plain = row.Plain && result.Verdict == conformance.Pass && result.Detail == ""
	if result.Detail == "" {
		return
	}
	at := slices.IndexFunc(row.Reasons, func(r pageReason) bool { return r.Verdict == result.Verdict && r.Detail == result.Detail })
	if at < 0 {
		at, row.Reasons = len(row.Reasons), append(row.Reasons, pageReason{Result: result})
	}
	row.Reasons[at].Backends = append(row.Reasons[at].Backends, b)
}

// spans splits a description at its backquotes.
func spans(description string) (parts []span) {
	for i, text := range strings.Split(description, "`") {
		parts = append(parts, span{text, i%2 == 1})
	}
	return parts
}
