package report

import (
	_ "embed"
	"html/template"
	"io"
	"math"

	"github.com/polyjms/polyjms/internal/bench"
)

//go:embed chart.svg.tmpl
var chartText string

// The axis is logarithmic, from 1/chartReach to chartReach.
const (
	chartReach            = 8
	chartLeft, chartWidth = 150, 520
	chartTop, chartLine   = 56, 17
)

var chart = template.Must(template.New("chart").Funcs(template.FuncMap{"x": func(ratio float64) int {
	share := min(max(math.Log(ratio)/math.Log(chartReach), -1), 1)
	return chartLeft + int(math.Round((share+1)/2*chartWidth))
}}).Parse(chartText))

// Chart writes an SVG of polyjms's rate over raw's, for each backend and job at MainSize.
func Chart(w io.Writer, rows []Row) error {
	type line struct {
		Y     int
		Title string
		Row   Row
	}
	page := struct {
		Lines  []line
		Ticks  []float64
		Height int
	}{Ticks: []float64{0.125, 0.25, 0.5, 1, 2, 4, 8}, Height: chartTop}
	add := func(l line, gap int) {
		page.Height += gap
		l.Y = page.Height
		page.Lines = append(page.Lines, l)
	}
	x := indexOf(rows)
	for _, t := range titles {
		add(line{Title: t.title}, chartLine*3/2)
		for _, job := range bench.Jobs() {
			if r := x[Key{t.backend, job, MainSize, Raw}]; r.RateRatio.N > 0 {
				add(line{Row: r}, chartLine)
			}
		}
	}
	page.Height += chartLine
	return chart.Execute(w, page)
}
