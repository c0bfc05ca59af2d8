package kafka

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/polyjms/polyjms/internal/bench"
)

const (
	// batchBytes is just below what a stock broker takes in one batch.
	batchBytes = 1_000_000
	// fetchBytes is the size of a fetch, as in polyjms and by default in most clients.
	fetchBytes = 1 << 20
	// fetchWait bounds a fetch that finds nothing, for which some libraries wait when they close.
	fetchWait = 100 * time.Millisecond
	// unbounded is the window of a sender that waits only at the end.
	unbounded = 10_000
)

// receiveAll times a consumer that commits after every so many messages. If that is one,
// it waits for each commit. Otherwise it never waits, as polyjms does not: one commit is
// under way, and the next takes the latest offset. It commits the rest after the clock has stopped.
func receiveAll[M any](r *bench.Round, every int, next func() (M, []byte, error), commit func(M) error) error {
	due := make(chan M, 1)
	var committer errgroup.Group
	committer.Go(func() error {
		for m := range due {
			if err := commit(m); err != nil {
				return err
			}
		}
		return nil
	})
	var last M
	count := 0
	err := r.Time(func(n int) error {
		return bench.Repeat(n, func() error {
			m, body, err := next()
			if err == nil {
				err = r.Got(body)
			}
			switch last, count = m, count+1; {
			case err != nil:
			case every == 1:
				err = commit(m)
			case count%every == 0:
				select {
				case <-due:
				default:
				}
				due <- m
			}
			return err
		})
	})
	close(due)
	if err := errors.Join(err, committer.Wait()); err != nil {
		return err
	}
	return commit(last)
}

// converse times a requester and a responder, each of which handles one message a call.
func converse(ctx context.Context, r *bench.Round, request, respond func(context.Context) error) error {
	return r.Time(func(n int) error {
		g, ctx := errgroup.WithContext(ctx)
		for _, step := range []func(context.Context) error{request, respond} {
			g.Go(func() error { return bench.Repeat(n, func() error { return step(ctx) }) })
		}
		return g.Wait()
	})
}

// sendAll times a library whose send waits for the broker, from so many goroutines.
func sendAll(r *bench.Round, senders int, send func(body []byte) error) error {
	return r.Time(func(n int) error {
		var g errgroup.Group
		for i := range senders {
			g.Go(func() error { return bench.Repeat((n+i)/senders, func() error { return send(r.Next()) }) })
		}
		return g.Wait()
	})
}
