package main

import (
	"bytes"
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/polyjms/polyjms/internal/bench"
)

// channel is the floor under mem: a Go channel, with a copy of the body at each end
// as JMS demands, and no headers or acknowledgements.
var channel = bench.Entrant{
	Name:  "channel",
	Stage: bench.Stage{Create: noQueue, Delete: noQueue, Empty: noQueue},
	Jobs: map[bench.Job]bench.Func{bench.EndToEnd: func(_ context.Context, r *bench.Round) error {
		return r.Time(func(n int) (err error) {
			bodies := make(chan []byte, 1000)
			var g errgroup.Group
			g.Go(func() error {
				for range n {
					if bad := r.Got(bytes.Clone(<-bodies)); bad != nil {
						err = bad
					}
				}
				return err
			})
			for range n {
				bodies <- bytes.Clone(r.Next())
			}
			return g.Wait()
		})
	}},
}

func noQueue(context.Context, string) error { return nil }
