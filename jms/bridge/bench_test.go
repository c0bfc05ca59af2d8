package bridge_test

import (
	"testing"
	"time"

	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/bridge"
)

// BenchmarkRate compares the bridge with its two ends, each alone: a consumer that
// empties the source and acknowledges by the thousand, and a producer that fills
// the target without waiting. One iteration is one message of 1 KiB, so give it
// -benchtime 20000x. Each of the three is timed twice, in mirrored order, so that
// a broker that is warming up favours none.
func BenchmarkRate(b *testing.B) {
	for from, to := range pairs {
		b.Run(from+"-"+to, func(b *testing.B) {
			src, dst := dial(b, from), dial(b, to)
			route := bridge.Route{From: src.own(jms.Queue), To: dst.own(jms.Queue)}
			n := max(b.N/2, 1)
			var reading, writing, bridging time.Duration
			timed := func(total *time.Duration, f func()) {
				start := time.Now()
				f()
				*total += time.Since(start)
			}
			read := func() {
				src.fill(route.From, n)
				left := n
				timed(&reading, func() { src.readAll(route.From, func(*jms.Message) bool { left--; return left == 0 }) })
			}
			write := func() { timed(&writing, func() { dst.fill(route.To, n) }) }
			move := func() {
				src.fill(route.From, n)
				mover, err := bridge.New(src.conn, dst.conn, routes(route))
				check(b, err)
				timed(&bridging, func() { _, err = mover.Drain(src.ctx) })
				if check(b, err); mover.Status()[0].Moved != int64(n) {
					b.Fatalf("moved %d of %d", mover.Status()[0].Moved, n)
				}
			}
			dst.fill(route.To, 1) // creates it
			for _, step := range []func(){read, write, move, move, write, read} {
				step()
			}
			rate := func(d time.Duration) float64 { return float64(2*n) / d.Seconds() }
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(rate(reading), "source/s")
			b.ReportMetric(rate(writing), "target/s")
			b.ReportMetric(rate(bridging), "bridge/s")
			b.ReportMetric(rate(bridging)/min(rate(reading), rate(writing)), "ratio")
		})
	}
}
