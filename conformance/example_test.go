package conformance_test

import (
	"context"
	"fmt"
	"regexp"
	"testing"

	"github.com/polyjms/polyjms/conformance"
	"github.com/polyjms/polyjms/drivers/mem"
)

// A driver joins the suite with one test. A network driver gives a URL, and no NewLink.
func ExampleTest() {
	testConformance := func(t *testing.T) {
		broker := mem.New()
		conformance.Test(t, conformance.Backend{
			Connector: broker,
			NewLink:   func() conformance.Link { return broker.NewLink() },
			Restart: func(context.Context) error {
				broker.Restart()
				return nil
			},
		})
	}
	_ = testConformance // in a test file, this is func TestConformance
}

func ExampleRun() {
	broker := mem.New()
	backend := conformance.Backend{Connector: broker, NewLink: func() conformance.Link { return broker.NewLink() }}
	filter := regexp.MustCompile(`^tx\.send\.(commit|rollback)|^restart\.flag`)
	for _, result := range conformance.Run(context.Background(), backend, conformance.Options{Filter: filter}).Results {
		fmt.Println(result.ID, result.Verdict)
	}
	// Output:
	// tx.send.commit pass
	// tx.send.rollback pass
	// restart.flag not-run
}
