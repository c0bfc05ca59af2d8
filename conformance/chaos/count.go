package chaos

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/polyjms/polyjms/conformance/chaos/internal/ledger"
	"github.com/polyjms/polyjms/jms"
)

// count completes the ledger once the faults have ended. The consumers that went
// through them must empty the input by themselves: what turns up only when they
// have closed was stuck.
func (r *run) count(ctx context.Context) error {
	r.locked(func() { r.counting = true })
	r.dismiss(ctx, r.workers[:producers])
	return r.calmly(ctx, func(conn *jms.Conn) error {
		readers, err := r.openReaders(ctx, conn)
		if err != nil {
			return err
		}
		read := func() error { return r.readOutputs(ctx, readers) }
		before, err := r.untilComplete(ctx, read)
		if err != nil {
			return err
		}
		r.dismiss(ctx, r.workers[producers:])

		sweeper := &worker{role: role{name: "sweeper", mode: jms.Transacted, consumes: true, batch: 100}, run: r, conn: conn}
		if err := r.inTime(ctx, sweeper.open); err != nil {
			return err
		}
		after, err := r.untilComplete(ctx, func() error { return errors.Join(sweeper.sweep(ctx), read()) })
		if err == nil && after < before {
			r.problem(fmt.Errorf("hung: %d messages or commits were missing for %v, and turned up when the consumers had closed", before-after, r.env.Timeout))
		}
		return err
	})
}

func (r *run) inTime(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, r.env.Timeout)
	defer cancel()
	return call(ctx)
}

// untilComplete repeats look until nothing is missing, or no less for the timeout.
func (r *run) untilComplete(ctx context.Context, look func() error) (missing int, err error) {
	least, since := -1, time.Now()
	for pause := glance; ; pause = min(2*pause, time.Second) {
		if err := look(); err != nil {
			return 0, err
		}
		r.locked(func() { missing = new(r.ledger.Audit(r.differs...)).Missing() })
		if least < 0 || missing < least {
			least, since = missing, time.Now()
		}
		if missing == 0 || time.Since(since) > r.env.Timeout {
			return missing, nil
		}
		if !sleep(ctx, pause) {
			return 0, context.Cause(ctx)
		}
	}
}

func (r *run) openReaders(ctx context.Context, conn *jms.Conn) (readers [ledger.Sides]*jms.Consumer, err error) {
	err = r.inTime(ctx, func(ctx context.Context) error {
		for side, q := range r.outputs {
			s, err := conn.NewSession(ctx, jms.DupsOKAck)
			if err != nil {
				return err
			}
			if readers[side], err = s.NewConsumer(ctx, q, jms.WithPrefetch(1000)); err != nil {
				return err
			}
		}
		return nil
	})
	return readers, err
}

func (r *run) readOutputs(ctx context.Context, readers [ledger.Sides]*jms.Consumer) error {
	var all sync.WaitGroup
	var errs [ledger.Sides]error
	for side, c := range readers {
		all.Go(func() {
			errs[side] = r.empty(ctx, c, func(m *jms.Message) error {
				number, err := numberOf(m)
				if err == nil {
					r.locked(func() {
						r.counted++
						err = r.ledger.Output(ledger.Delivery(number), side)
					})
				}
				return err
			})
		})
	}
	all.Wait()
	return errors.Join(errs[:]...)
}

// sweep moves what is left in the input.
func (w *worker) sweep(ctx context.Context) error {
	var s ledger.Settlement
	var answer func(error)
	held := 0
	commit := func(ctx context.Context) error {
		if held == 0 {
			return nil
		}
		held = 0
		err := w.commit(ctx)
		answer(err)
		return err
	}
	err := w.run.empty(ctx, w.consumer, func(m *jms.Message) error {
		if held++; held == 1 {
			s, answer = w.begin(true)
		}
		if err := w.forward(ctx, s, m); err != nil || held < w.batch {
			return err
		}
		return w.run.inTime(ctx, commit)
	})
	if err != nil {
		return err
	}
	return w.run.inTime(ctx, commit)
}

// empty gives take each message that c has now.
func (r *run) empty(ctx context.Context, c *jms.Consumer, take func(*jms.Message) error) error {
	var plausible int
	r.locked(func() { plausible = 100_000 + 10*max(r.ledger.Confirmed(), r.ledger.Deliveries()) })
	for range plausible {
		// Receive is the quick way through a backlog, and TryReceive the proof of its end.
		m, err := receive(ctx, c, r.Heartbeat)
		if m == nil && err == nil {
			err = r.inTime(ctx, func(ctx context.Context) (err error) {
				m, err = c.TryReceive(ctx)
				return err
			})
		}
		if errors.Is(err, jms.ErrNoMessage) {
			return nil
		}
		if err == nil {
			err = take(m)
		}
		if err != nil {
			return fmt.Errorf("reading %v after the faults: %w", c.Destination(), err)
		}
	}
	return fmt.Errorf("%v gave %d messages, far more than were sent, and has more", c.Destination(), plausible)
}
