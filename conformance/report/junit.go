package report

import (
	"encoding/xml"
	"fmt"
	"io"

	"github.com/polyjms/polyjms/conformance"
)

type (
	junitSuites struct {
		XMLName xml.Name     `xml:"testsuites"`
		Suites  []junitSuite `xml:"testsuite"`
	}
	junitSuite struct {
		Name     string      `xml:"name,attr"`
		Tests    int         `xml:"tests,attr"`
		Failures int         `xml:"failures,attr"`
		Skipped  int         `xml:"skipped,attr"`
		Cases    []junitCase `xml:"testcase"`
	}
	junitCase struct {
		Name    string        `xml:"name,attr"`
		Class   string        `xml:"classname,attr"`
		Seconds string        `xml:"time,attr"`
		Failure *junitMessage `xml:"failure"`
		Skipped *junitMessage `xml:"skipped"`
		Output  string        `xml:"system-out,omitempty"`
	}
	junitMessage struct {
		Message string `xml:"message,attr"`
	}
)

// JUnit writes a test suite for each backend. Unsupported and not-run behaviours
// are skipped tests; one that differs passes, with the detail as its output.
func JUnit(w io.Writer, reports ...*conformance.Report) error {
	var doc junitSuites
	for _, r := range reports {
		suite := junitSuite{Name: r.Backend, Tests: len(r.Results)}
		for _, result := range r.Results {
			c := junitCase{Name: result.ID, Class: r.Backend, Seconds: fmt.Sprintf("%.3f", result.Elapsed.Seconds())}
			detail := fmt.Sprintf("%s: %s", result.Verdict, result.Detail)
			switch {
			case result.Verdict == conformance.Fail:
				c.Failure = &junitMessage{result.Detail}
				suite.Failures++
			case result.Verdict == conformance.Unsupported || result.Verdict == conformance.NotRun:
				c.Skipped = &junitMessage{detail}
				suite.Skipped++
			case result.Detail != "":
				c.Output = detail
			}
			suite.Cases = append(suite.Cases, c)
		}
		doc.Suites = append(doc.Suites, suite)
	}
	data, err := xml.MarshalIndent(doc, "", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, data)
	return err
}
