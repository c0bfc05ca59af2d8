package jmssql

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/polyjms/polyjms/internal/ctxtime"
	"github.com/polyjms/polyjms/jms"
)

const (
	// A scan always starts at the front, so that rows which commit late are found. There it passes
	// the deleted rows that the database has not yet purged. Long scans spread that cost, so they
	// grow to maxScan while there is a backlog. After a failure they start again at one row.
	firstScan, scanGrowth, maxScan = 1024, 32, 32768

	// A batch that the broker has not answered after stallTime is reported, and no longer counts
	// against maxActive. It is not given up: a broker that blocks would block the repeat too.
	stallTime = 5 * time.Second
)

// A drain empties the outbox of one destination.
type drain struct {
	*relay
	destination string
}

func (d *drain) warn(err error) { d.store.warn("relay to "+d.destination, err) }

// run returns nil when no row is left or ctx has ended, or else an error that is fatal. What
// has been sent may take until finishing ends.
func (d *drain) run(ctx, finishing context.Context) error {
	for limit, failures := firstScan, 0; ctx.Err() == nil; {
		n, err := d.pass(ctx, finishing, limit)
		switch {
		case ctx.Err() != nil || err == nil && n == 0:
			return nil
		case isFatal(d.conn, err):
			return err
		case err != nil:
			limit, failures = 1, failures+1
			d.warn(err)
			ctxtime.Sleep(ctx, backoff(failures))
		case n == limit:
			limit, failures = min(limit*scanGrowth, maxScan), 0
		default:
			failures = 0
		}
	}
	return nil
}

// pass publishes the first rows, at most limit of them, and returns how many it found. While one
// batch is being published, the next is read and the last is deleted.
func (d *drain) pass(ctx, finishing context.Context, limit int) (n int, err error) {
	release, err := acquire(ctx, d.active)
	if err != nil {
		return 0, err
	}
	release = sync.OnceFunc(release)
	defer release()

	var batches [][]int64
	err = d.withStatement(ctx, func() (err error) {
		batches, n, err = d.store.scan(ctx, waiting, d.destination, math.MinInt64, limit)
		return err
	})
	if err != nil || n == 0 {
		return 0, err
	}

	var g errgroup.Group
	var failed atomic.Bool // Cancelling the read instead would cost a connection to the database.
	loaded, published := make(chan []*row), make(chan []*row)
	g.Go(func() error {
		defer close(loaded)
		for _, ids := range batches {
			var batch []*row
			err := d.withStatement(ctx, func() (err error) {
				batch, err = d.store.load(ctx, waiting, d.destination, ids)
				return err
			})
			if err != nil || failed.Load() {
				return err
			}
			loaded <- batch
		}
		return nil
	})
	g.Go(func() error {
		for batch := range published {
			d.settle(finishing, batch)
		}
		return nil
	})
	for batch := range loaded {
		if err != nil {
			continue
		}
		err = d.publish(ctx, finishing, batch, release)
		failed.Store(err != nil)
		published <- batch
	}
	close(published)
	return n, errors.Join(err, g.Wait())
}

func (d *drain) withStatement(ctx context.Context, f func() error) error {
	release, err := acquire(ctx, d.statements)
	if err != nil {
		return err
	}
	defer release()
	return f()
}

// publish sends the batch with a publisher from the pool. If that takes long, it calls stalled.
func (d *drain) publish(ctx, finishing context.Context, batch []*row, stalled func()) error {
	p := &publisher{relay: d.relay}
	select {
	case p = <-d.idle:
	default:
	}
	result := make(chan error, 1)
	go func() { result <- p.publish(ctx, finishing, batch) }()
	for wait := stallTime; ; wait = time.Minute {
		select {
		case <-time.After(wait):
			stalled()
			d.warn(errors.New("still waiting for the broker, which may be full or out of reach"))
		case err := <-result:
			select {
			case d.idle <- p:
			default:
				p.close(finishing)
			}
			return err
		}
	}
}

// settle deletes the rows that are confirmed or have expired, and parks those that the broker
// can never take.
func (d *drain) settle(ctx context.Context, batch []*row) {
	var finished []*row
	for _, r := range batch {
		if r.confirmed || r.expired {
			finished = append(finished, r)
		}
	}
	if len(finished) > 0 && !d.retry(ctx, func() error { return d.store.deleteRows(ctx, d.destination, finished) }) {
		return
	}
	for _, r := range batch {
		switch {
		case r.expired:
			d.report(jms.EventExpired, r, errors.New("it expired in the outbox"))
		case r.refused && d.retry(ctx, func() error { return d.store.park(ctx, d.destination, r) }):
			d.report(EventParked, r, r.err)
		}
	}
}

func (d *drain) report(kind jms.EventKind, r *row, err error) {
	d.store.events(jms.Event{Kind: kind, Message: r.message, Err: opError(fmt.Sprintf("relay row %d to %s", r.id, d.destination), err)})
}

// retry repeats a statement until it succeeds, which it reports, or ctx ends. Going on without
// it would send the same rows again and again.
func (d *drain) retry(ctx context.Context, statement func() error) bool {
	for failures := 1; ; failures++ {
		err := d.withStatement(ctx, statement)
		if err == nil || ctx.Err() != nil {
			return err == nil
		}
		d.warn(fmt.Errorf("update the outbox: %w", err))
		ctxtime.Sleep(ctx, backoff(failures))
	}
}
