package report_test

import (
	"encoding/xml"
	"fmt"
	"html"
	"io"
	"regexp"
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

func pageOf(t *testing.T, command string, reports ...*conformance.Report) string {
	t.Helper()
	var out strings.Builder
	if err := report.HTML(&out, command, reports...); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestHTML(t *testing.T) {
	page := pageOf(t, "jmsctl conform a://one", reports...)
	contains(t, page, "<bdi>One</bdi> <bdi>1.2</bdi>", "b://two", "jmsctl conform a://one", "<code>header.id</code></a> ★", "<code>ID:</code>",
		`<td class="differs"><span>differs</span></td><td class="unsupported"><span>unsupported</span></td>`,
		`<span class="n">1</span> <bdi>One</bdi>, <b>differs:</b> <span class="detail">not atomic</span>`,
		`<td></td><td class="fail">`, fmt.Sprintf("left out %d of", len(conformance.Catalogue())-3))
	for _, loads := range []string{"<script", "<link", "src=", "url(", "@import"} {
		if strings.Contains(page, loads) {
			t.Errorf("the page has %q", loads)
		}
	}
}

func TestHTMLHidesOnlyPlainPasses(t *testing.T) {
	page := pageOf(t, "", &conformance.Report{Results: []conformance.Result{
		{ID: "tx.close", Verdict: conformance.Pass},
		{ID: "tx.clock", Verdict: conformance.Pass, Detail: "checked without a delay"},
		{ID: "tx.long", Verdict: conformance.Fail},
	}})
	contains(t, page, `id="tx.close" class="row plain"`, `id="tx.clock" class="row"`, `id="tx.long" class="row"`, "<tbody>")
}

// Whatever a broker or a driver says, the page has the same elements and attributes.
func TestHTMLKeepsForeignTextAsText(t *testing.T) {
	saying := func(s string) string {
		return pageOf(t, s, &conformance.Report{
			Backend: s + "?" + s, Product: s, Version: s,
			Results: []conformance.Result{{ID: s, Area: s, Verdict: conformance.Verdict(s), Detail: s}},
		})
	}
	markup := func(page string) string {
		return strings.Join(regexp.MustCompile(`</?\w+|[<>"']`).FindAllString(page, -1), "")
	}
	want := markup(saying("plain"))
	for _, s := range []string{`<script>alert(1)</script>`, `" onclick="x`, `' onclick='x`, `</table><!--`, "`<b>`"} {
		page := saying(s)
		if markup(page) != want {
			t.Errorf("%q changes the markup:\n%s", s, page)
		}
		contains(t, html.UnescapeString(page), `<span class="detail">`+s+`</span>`)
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
