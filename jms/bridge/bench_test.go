package bridge_test

import (
	"crypto/rand"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/bridge"
)

// BenchmarkRate compares the bridge with its two ends, each alone and with the
// guarantee that the bridge needs: a consumer whose acknowledgements are confirmed,
// and a producer whose sends are. Neither waits for its confirmations but at the end.
//
// "ratio" is the bridge's rate over that of the slower end. "both-ratio" is the same
// for the two ends running at once with nothing between them, which shows what a
// machine that they share leaves to any bridge.
//
// One iteration is one message of 1 KiB, so give it -benchtime 20000x. Each rate is
// timed twice, in mirrored order, so that a broker that is warming up favours none.
func BenchmarkRate(b *testing.B) {
	for from, to := range pairs {
		b.Run(from+"-"+to, func(b *testing.B) {
			src, dst := dial(b, from), dial(b, to)
			backlog, n := src.own(jms.Queue), max(b.N/2, 1)
			steps := map[string]func(target jms.Destination){
				"source": func(jms.Destination) { src.empty(backlog, n) },
				"target": func(target jms.Destination) { dst.fill(target, n) },
				"both": func(target jms.Destination) {
					var reader sync.WaitGroup
					defer reader.Wait()
					reader.Go(func() { src.empty(backlog, n) })
					dst.fill(target, n)
				},
				"bridge": func(target jms.Destination) {
					mover, err := bridge.New(src.conn, dst.conn, routes(bridge.Route{From: backlog, To: target}))
					check(b, err)
					_, err = mover.Drain(src.ctx)
					if check(b, err); mover.Status()[0].Moved != int64(n) {
						b.Fatalf("moved %d of %d", mover.Status()[0].Moved, n)
					}
				},
			}
			took := map[string]time.Duration{}
			for _, name := range []string{"source", "target", "both", "bridge", "bridge", "both", "target", "source"} {
				target := jms.Queue("bridge-test-" + rand.Text()[:12])
				if name != "source" {
					dst.fill(target, 1) // creates it
				}
				if name != "target" {
					src.fill(backlog, n)
				}
				start := time.Now()
				steps[name](target)
				if took[name] += time.Since(start); name != "source" {
					check(b, dst.conn.DeleteDestination(dst.ctx, target))
				}
			}
			b.ReportMetric(0, "ns/op")
			for name, d := range took {
				b.ReportMetric(float64(2*n)/d.Seconds(), name+"/s")
			}
			slower := max(took["source"], took["target"]).Seconds()
			b.ReportMetric(slower/took["bridge"].Seconds(), "ratio")
			b.ReportMetric(slower/took["both"].Seconds(), "both-ratio")
		})
	}
}

// empty takes n messages, and acknowledges them by the thousand while it goes on.
func (c *client) empty(from jms.Destination, n int) {
	s, err := c.conn.NewSession(c.ctx, jms.IndividualAck)
	check(c.t, err)
	consumer, err := s.NewConsumer(c.ctx, from, jms.WithPrefetch(2000))
	check(c.t, err)
	var acks errgroup.Group
	acks.SetLimit(1)
	for batch := range slices.Chunk(make([]*jms.Message, n), 1000) {
		for i := range batch {
			if batch[i], err = consumer.Receive(c.ctx); err != nil {
				c.t.Fatal(err)
			}
		}
		acks.Go(func() error {
			defer clear(batch)
			return s.Ack(c.ctx, batch...)
		})
	}
	check(c.t, acks.Wait())
	check(c.t, s.Close(c.ctx))
}
