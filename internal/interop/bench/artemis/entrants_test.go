package artemis

import (
	"testing"

	"github.com/polyjms/polyjms/internal/bench"
	"github.com/polyjms/polyjms/internal/test/brokertest"
)

func TestEveryEntrantDoesItsJobs(t *testing.T) {
	err := entrants(brokertest.URL(t, "artemis"), brokertest.ArtemisAppURL(t), false, func(all []bench.Entrant) error {
		for _, e := range all {
			for job := range e.Jobs {
				res, err := bench.Measure(t.Context(), e, bench.Plan{Job: job, Size: 100, Count: 20})
				if err != nil || res.Rate <= 0 {
					t.Errorf("%s of %s: rate %v, %v", job, e.Name, res.Rate, err)
				}
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
