package report

import (
	"strings"

	"github.com/polyjms/polyjms/internal/bench"
)

// rival reports whether the entrant gives polyjms's guarantees,
// and not there to show what one of them costs.
func (r Row) rival() bool {
	return r.RateRatio.N > 0 && r.Backend != "mem" && !strings.HasPrefix(r.Impl, Us) && !strings.HasSuffix(r.Impl, "-unconfirmed")
}

// Missed reports whether polyjms misses its target against this entrant.
func (r Row) Missed() bool {
	level := r.RateRatio.Max >= 1
	switch {
	case !r.rival():
		return false
	case r.Backend == "kafka":
		return r.RateRatio.Median < 0.5
	case r.Impl == Raw && (r.Job == bench.SendPipelined || r.Job == bench.SendTransient || r.Job == bench.ConsumeDupsOK):
		return r.RateRatio.Median < 1.2 && (!level || r.CPURatio.Median > 0.7)
	}
	return !level
}
