package random_test

import (
	"context"
	"fmt"

	"github.com/polyjms/polyjms/conformance"
	"github.com/polyjms/polyjms/conformance/random"
	_ "github.com/polyjms/polyjms/drivers/mem"
)

func ExampleRun() {
	report, err := random.Run(context.Background(), conformance.Backend{URL: "mem://random"}, random.Options{Programs: 5, Seed: 1})
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, d := range report.Divergences {
		fmt.Println(d) // the seed, the behaviour and the program, shrunk
	}
	fmt.Println(report.Programs, "programs,", len(report.Divergences), "diverged")
	// Output: 5 programs, 0 diverged
}
