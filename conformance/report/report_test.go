package report_test

import (
	"encoding/xml"
	"io"
	"strings"
	"testing"

	"github.com/polyjms/polyjms/conformance"
	"github.com/polyjms/polyjms/conformance/report"
)

const hostile = "said <script>&\"\x1b[2J"

var reports = []*conformance.Report{{
	Backend: "a://one", Product: "One", Version: "1.2",
	Results: []conformance.Result{
		{ID: "header.id", Area: "Headers", Verdict: conformance.Pass},
		{ID: "tx.atomic", Area: "Transactions", Verdict: conformance.Differs, Detail: "not atomic"},
		{ID: "tx.long", Area: "Transactions", Verdict: conformance.Fail, Detail: hostile},
	},
}, {
	Backend: "b://two",
	Results: []conformance.Result{
		{ID: "header.id", Area: "Headers", Verdict: conformance.NotRun, Detail: "interrupted"},
		{ID: "tx.atomic", Area: "Transactions", Verdict: conformance.Unsupported, Detail: "refused"},
		{ID: "tx.long", Area: "Transactions", Verdict: conformance.Unsupported, Detail: "refused"},
		{ID: "no.such", Area: "Unknown ids", Verdict: conformance.Fail, Detail: "unknown"},
	},
}}

func render(t *testing.T, write func(io.Writer, ...*conformance.Report) error) string {
	t.Helper()
	var out strings.Builder
	if err := write(&out, reports...); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestTable(t *testing.T) {
	const want = `Area           [1] One 1.2                 [2] unknown broker
Headers        1 pass                      1 not-run
Transactions   1 differs, 1 fail           2 unsupported
Unknown ids    -                           1 fail
Total          1 pass, 1 differs, 1 fail   2 unsupported, 1 not-run, 1 fail

[1] One 1.2 at a://one
  differs: tx.atomic
      not atomic
  fail: tx.long
      said <script>&" [2J

[2] unknown broker at b://two
  not-run: header.id
      interrupted
  unsupported: tx.atomic, tx.long
      refused
  fail: no.such
      unknown
`
	if got := render(t, report.Table); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestJSON(t *testing.T) {
	lines := strings.Split(render(t, report.JSON), "\n")
	if len(lines) != 8 || lines[0] != `{"backend":"a://one","id":"header.id","verdict":"pass","detail":""}` ||
		lines[2] != `{"backend":"a://one","id":"tx.long","verdict":"fail","detail":"said <script>&\"\u001b[2J"}` {
		t.Errorf("got %q", lines)
	}
}

func TestJUnit(t *testing.T) {
	text := render(t, report.JUnit)
	if err := xml.Unmarshal([]byte(text), new(struct{})); err != nil {
		t.Errorf("not XML: %v", err)
	}
	contains(t, text,
		`<testsuite name="a://one" tests="3" failures="1" skipped="0">`,
		`<testsuite name="b://two" tests="4" failures="1" skipped="3">`,
		`<system-out>differs: not atomic</system-out>`,
		`<failure message="said &lt;script&gt;`,
		`<skipped message="unsupported: refused">`)
}

func TestHTML(t *testing.T) {
	page := render(t, func(w io.Writer, r ...*conformance.Report) error { return report.HTML(w, "jmsctl conform '<x>'", r...) })
	contains(t, page, "One 1.2", "b://two", "&#39;&lt;x&gt;&#39;", "<code>header.id</code></b> ★", "<code>ID:</code>", "<code>no.such</code>",
		`<td class="differs"><b>differs</b><small>not atomic</small></td>`, "said &lt;script&gt;")
	for _, loads := range []string{"<script", "<link", "src=", "url("} {
		if strings.Contains(page, loads) {
			t.Errorf("the page has %q", loads)
		}
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}
