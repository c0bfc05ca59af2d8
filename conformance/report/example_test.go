package report_test

import (
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/polyjms/polyjms/conformance"
	"github.com/polyjms/polyjms/conformance/report"
)

// outcome stands for what conformance.Run returns.
var outcome = &conformance.Report{
	Backend: "mybroker://localhost", Product: "MyBroker", Version: "1.0",
	Results: []conformance.Result{
		{ID: "selector.queue", Area: "Selectors", Verdict: conformance.Unsupported, Detail: "It cannot skip a message."},
	},
}

func ExampleTable() {
	if err := report.Table(os.Stdout, outcome); err != nil {
		log.Fatal(err)
	}
	// Output:
	// Area        [1] MyBroker 1.0
	// Selectors   1 unsupported
	// Total       1 unsupported
	//
	// [1] MyBroker 1.0 at mybroker://localhost
	//   unsupported: selector.queue
	//       It cannot skip a message.
}

func ExampleJSON() {
	if err := report.JSON(os.Stdout, outcome); err != nil {
		log.Fatal(err)
	}
	// Output:
	// {"backend":"mybroker://localhost","id":"selector.queue","verdict":"unsupported","detail":"It cannot skip a message."}
}

func ExampleJUnit() {
	if err := report.JUnit(os.Stdout, outcome); err != nil {
		log.Fatal(err)
	}
	// Output:
	// <?xml version="1.0" encoding="UTF-8"?>
	// <testsuites>
	//   <testsuite name="mybroker://localhost" tests="1" failures="0" skipped="1">
	//     <testcase name="selector.queue" classname="mybroker://localhost" time="0.000">
	//       <skipped message="unsupported: It cannot skip a message."></skipped>
	//     </testcase>
	//   </testsuite>
	// </testsuites>
}

func ExampleHTML() {
	var page strings.Builder // or a file
	if err := report.HTML(&page, "go test ./mydriver", outcome); err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Contains(page.String(), "It cannot skip a message."))
	// Output: true
}
