package chaos_test

import (
	"context"
	"fmt"
	"time"

	"github.com/polyjms/polyjms/conformance"
	"github.com/polyjms/polyjms/conformance/chaos"
	"github.com/polyjms/polyjms/drivers/mem"
)

// For a real broker, give a URL in place of Connector and NewLink, and leave the heartbeat alone.
func ExampleRun() {
	broker := mem.New()
	backend := conformance.Backend{
		Connector: broker,
		NewLink:   func() conformance.Link { return broker.NewLink() },
		Restart: func(context.Context) error {
			broker.Restart()
			return nil
		},
	}
	report, err := chaos.Run(context.Background(), backend, chaos.Options{Messages: 500, Crashes: 1, Heartbeat: 20 * time.Millisecond})
	switch {
	case err != nil:
		fmt.Println(err)
	case !report.Passed():
		fmt.Println(report)
	default:
		fmt.Println(report.Faults.Crashes, "crash,", report.Account.Count(chaos.Lost), "lost")
	}
	// Output: 1 crash, 0 lost
}
