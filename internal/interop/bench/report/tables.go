package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/polyjms/polyjms/internal/bench"
)

// MainSize is the size of body at which every entrant runs.
const MainSize = 1024

var titles = []struct{ backend, title string }{
	{"artemis", "Artemis"}, {"rabbitmq", "RabbitMQ"}, {"kafka-native", "Kafka, native"}, {"kafka", "Kafka, managed"},
}

type index map[Key]Row

func indexOf(rows []Row) index {
	x := index{}
	for _, r := range rows {
		x[r.Key] = r
	}
	return x
}

// Tables returns the figures as Markdown.
func Tables(rows []Row) string {
	x := indexOf(rows)
	var b strings.Builder
	x.serve(&b, rows)
	for _, t := range titles {
		fmt.Fprintf(&b, "### %s\n\n", t.title)
		x.againstRaw(&b, t.backend)
		var others []string
		for _, r := range rows {
			if r.Backend == t.backend && r.Impl != Us && r.Impl != Raw && !r.Job.Serves() && !slices.Contains(others, r.Impl) {
				others = append(others, r.Impl)
			}
		}
		x.againstOthers(&b, t.backend, others)
	}
	b.WriteString("### mem\n\n")
	x.mem(&b)
	x.scale(&b)
	return b.String()
}

func table(b *strings.Builder, head []string, rows [][]string) {
	for _, cells := range append([][]string{head, slices.Repeat([]string{"---"}, len(head))}, rows...) {
		fmt.Fprintf(b, "| %s |\n", strings.Join(cells, " | "))
	}
	b.WriteString("\n")
}

func (x index) againstRaw(b *strings.Builder, backend string) {
	var rows [][]string
	for _, job := range bench.Jobs() {
		us, ok := x[Key{backend, job, MainSize, Us}]
		if !ok || job.Serves() {
			continue
		}
		cells := []string{string(job), rate(us), rate(x[Key{backend, job, MainSize, Raw}])}
		for _, size := range []int{MainSize, 100, 256 << 10} {
			raw := x[Key{backend, job, size, Raw}]
			cells = append(cells, ratio(raw), figure(raw.CPURatio, 2))
		}
		rows = append(rows, cells)
	}
	table(b, []string{"Job", "polyjms, msg/s", "raw, msg/s", "1 KiB", "CPU", "100 B", "CPU", "256 KiB", "CPU"}, rows)
}

func (x index) againstOthers(b *strings.Builder, backend string, others []string) {
	if len(others) == 0 {
		return
	}
	var rows [][]string
	for _, job := range bench.Jobs() {
		cells := []string{string(job)}
		for _, impl := range others {
			cells = append(cells, ratio(x[Key{backend, job, MainSize, impl}]))
		}
		if !job.Serves() && strings.Join(cells, "") != string(job) {
			rows = append(rows, cells)
		}
	}
	table(b, append([]string{"At 1 KiB, against"}, others...), rows)
}

// serve compares Serve with hand-made transactions, and with each rival that has a row.
func (x index) serve(b *strings.Builder, all []Row) {
	others := []string{bench.ByHandName}
	for _, r := range all {
		if r.Job.Serves() && r.Impl != Us && !slices.Contains(others, r.Impl) {
			others = append(others, r.Impl)
		}
	}
	var rows [][]string
	for _, t := range titles {
		for _, job := range bench.ServeJobs() {
			at := func(impl string) Row { return x[Key{t.backend, job, MainSize, impl}] }
			if at(Us).Rate.N == 0 {
				continue
			}
			cells := []string{t.title, string(job), rate(at(Us)), rate(at(bench.ByHandName))}
			for _, impl := range others {
				cells = append(cells, ratio(at(impl)))
			}
			rows = append(rows, cells)
		}
	}
	if len(rows) > 0 {
		b.WriteString("### Serve\n\n")
		table(b, append([]string{"At 1 KiB", "Job", "polyjms, msg/s", "by-hand, msg/s"}, others...), rows)
	}
}

func (x index) mem(b *strings.Builder) {
	var rows [][]string
	for _, impl := range []string{Us, "channel"} {
		for _, job := range bench.Jobs() {
			at := func(size int) Row { return x[Key{"mem", job, size, impl}] }
			if main := at(MainSize); main.Rate.N > 0 {
				rows = append(rows, []string{string(job), impl, rate(main), rate(at(100)), rate(at(256 << 10)), figure(main.Allocs, 1)})
			}
		}
	}
	table(b, []string{"Job", "By", "1 KiB, msg/s", "100 B", "256 KiB", "Allocations at 1 KiB"}, rows)
}

func (x index) scale(b *strings.Builder) {
	head := []string{"msg/s, and µs of CPU a message"}
	var rows [][]string
	for _, p := range bench.ScalePlans() {
		head = append(head, string(p.Job))
	}
	for _, t := range append(slices.Clone(titles), struct{ backend, title string }{"mem", "mem"}) {
		cells := []string{t.title}
		for _, p := range bench.ScalePlans() {
			cell := ""
			if r, ok := x[Key{t.backend, p.Job, p.Size, Us}]; ok {
				cell = rate(r) + "; " + figure(r.CPU, 1)
			}
			cells = append(cells, cell)
		}
		if strings.Join(cells, "") != t.title {
			rows = append(rows, cells)
		}
	}
	if len(rows) > 0 {
		b.WriteString("### Backlogs and consumers\n\n")
		table(b, head, rows)
	}
}

func figure(s Spread, decimals int) string {
	if s.N == 0 {
		return ""
	}
	return strconv.FormatFloat(s.Median, 'f', decimals, 64)
}

// rate has three significant digits, as more would be noise.
func rate(r Row) string {
	if r.Rate.N == 0 {
		return ""
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(r.Rate.Median, 'e', 2, 64), 64)
	return message.NewPrinter(language.English).Sprintf("%.0f", rounded)
}

func ratio(r Row) string {
	s := r.RateRatio
	if s.N == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f (%.2f–%.2f)", s.Median, s.Min, s.Max)
}
