package kafka_test

import (
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/polyjms/polyjms/jms"
)

const million = 1_000_000

func newBenchRig(b *testing.B, options ...string) *rig {
	r := newRig(b, options...)
	r.Ctx = b.Context()
	return r
}

// BenchmarkStartAfterAMillion times a new connection up to its first message, on
// a fresh queue and on one that a million messages have passed through. Nothing
// is trimmed, so the ratio is owed to snapshots alone.
func BenchmarkStartAfterAMillion(b *testing.B) {
	r := newBenchRig(b, "trim=false", endlessLease)
	fresh, used := jms.Queue(r.name()), jms.Queue(r.name())
	conn := r.Dial()
	r.fill(conn, used, million)
	s := r.Session(conn, jms.DupsOKAck)
	c := r.consumer(s, used, jms.WithPrefetch(1000))
	for range million {
		r.receive(c)
	}
	r.Check(s.Close(r.Ctx))

	sender := r.Session(conn, jms.AutoAck)
	start := func(q jms.Destination) time.Duration {
		r.Put(sender, q, "next")
		began := time.Now()
		newcomer := r.Dial()
		r.expect(r.consumer(r.Session(newcomer, jms.AutoAck), q), "next")
		took := time.Since(began)
		r.Check(newcomer.Close(r.Ctx))
		return took
	}
	var onFresh, onUsed []time.Duration
	for b.Loop() {
		onFresh, onUsed = append(onFresh, start(fresh)), append(onUsed, start(used))
	}
	median := func(times []time.Duration) float64 {
		slices.Sort(times)
		return times[len(times)/2].Seconds() * 1000
	}
	b.ReportMetric(median(onFresh), "fresh-ms")
	b.ReportMetric(median(onUsed), "used-ms")
	b.ReportMetric(median(onUsed)/median(onFresh), "used/fresh")
}

// BenchmarkBacklogMemory measures all the heap that a consumer of a queue with a
// million pending messages keeps, caches included.
func BenchmarkBacklogMemory(b *testing.B) {
	r := newBenchRig(b)
	q := jms.Queue(r.name())
	conn := r.Dial()
	r.fill(conn, q, million)
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	var kept float64
	for b.Loop() {
		before := heap()
		s := r.Session(conn, jms.ClientAck)
		r.expect(r.consumer(s, q), "0")
		kept = max(kept, heap()-before)
		r.Check(s.Close(r.Ctx))
	}
	b.ReportMetric(kept/million, "B/message")
}
