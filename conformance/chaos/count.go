package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/polyjms/polyjms/conformance/chaos/internal/ledger"
	"github.com/polyjms/polyjms/internal/ctxtime"
	"github.com/polyjms/polyjms/jms"
)

// count completes the ledger once the faults have ended. The consumers that went
// through them must empty their sources by themselves, without the node that is kept
// down. What turns up only when they have closed and the node is back was stuck.
func (r *chaosRun) count(ctx context.Context) error {
	r.locked(func() { r.counting = true })
	r.dismiss(ctx, false)
	sweep := func(read func() error) error {
		r.dismiss(ctx, true)
		return r.sweepAll(ctx, read)
	}
	err := r.withReaders(ctx, func(read func() error) error {
		if err := r.untilComplete(ctx, true, read); err != nil {
			return err
		}
		r.locked(func() { r.ledger.Deadline(r.differs...) })
		if r.down != nil {
			return nil
		}
		return sweep(read)
	})
	if err != nil || r.down == nil {
		return err
	}
	// The node's return can end connections, as when a primary takes over from its backup.
	r.dismiss(ctx, true)
	if err := r.startNode(ctx); err != nil {
		return err
	}
	return r.withReaders(ctx, sweep)
}

// withReaders gives f a function that reads the outputs that have arrived.
func (r *chaosRun) withReaders(ctx context.Context, f func(read func() error) error) error {
	return r.calmly(ctx, r.outputTopic.clientID, func(conn *jms.Conn) error {
		readers, err := r.openReaders(ctx, conn)
		if err != nil {
			return err
		}
		return f(func() error { return r.readOutputs(ctx, readers) })
	})
}

// sweepAll gives each source a new consumer, which moves what is left in it.
func (r *chaosRun) sweepAll(ctx context.Context, read func() error) error {
	var sweepers []*worker
	for i, src := range append([]messageSource{{from: r.input}, {from: r.grouped}}, r.subscriptions[:]...) {
		sweepers = append(sweepers, &worker{
			role: role{name: "sweeper", mode: jms.Transacted, source: src, batch: 100},
			run:  r, random: rand.New(rand.NewPCG(r.Seed, uint64(i))),
		})
	}
	each := func(f func(*worker) error) error {
		var all errgroup.Group
		for _, w := range sweepers {
			all.Go(func() error { return f(w) })
		}
		return all.Wait()
	}
	err := each(func(w *worker) (err error) {
		if w.conn, err = r.dial(ctx, w.source.clientID); err != nil {
			return err
		}
		return r.inTime(ctx, w.open)
	})
	if err == nil {
		err = r.untilComplete(ctx, false, func() error {
			return errors.Join(each(func(w *worker) error { return w.sweep(ctx) }), read())
		})
	}
	return errors.Join(err, each(func(w *worker) error {
		if w.conn == nil {
			return nil
		}
		return r.inTime(ctx, w.conn.Close)
	}))
}

func (r *chaosRun) inTime(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, r.env.Timeout)
	defer cancel()
	return call(ctx)
}

// overdueTimeouts is how many timeouts a delayed message is waited for after a
// crash. RabbitMQ tries to forward one again only every three minutes.
const overdueTimeouts = 4

// untilComplete repeats look until nothing is missing or still to fall due, or no
// less is missing for the timeout. If patient, it waits longer for delayed messages.
func (r *chaosRun) untilComplete(ctx context.Context, patient bool, look func() error) error {
	least, since := -1, time.Now()
	for pause := glance; ; pause = min(2*pause, time.Second) {
		if err := look(); err != nil {
			return err
		}
		var account ledger.Account
		var waiting bool
		r.locked(func() { account, waiting = r.ledger.Audit(r.differs...), time.Now().Before(r.lastDue) })
		missing := len(account.Missing)
		if least < 0 || missing < least || waiting {
			least, since = missing, time.Now()
		}
		timeout := r.env.Timeout
		if patient && account.Overdue > 0 && len(r.outages) > 0 {
			timeout *= overdueTimeouts
		}
		if !waiting && (missing == 0 || time.Since(since) > timeout) {
			return nil
		}
		if !ctxtime.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

// An outputReader takes the outputs of one side from one source.
type outputReader struct {
	side     int
	consumer *jms.Consumer
}

func (r *chaosRun) openReaders(ctx context.Context, conn *jms.Conn) (readers []outputReader, err error) {
	open := func(side int, src messageSource) error {
		return r.inTime(ctx, func(ctx context.Context) error {
			s, err := conn.NewSession(ctx, jms.DupsOKAck)
			if err != nil {
				return err
			}
			c, err := s.NewConsumer(ctx, src.from, append(src.options(), jms.WithPrefetch(1000))...)
			readers = append(readers, outputReader{side, c})
			return err
		})
	}
	err = errors.Join(open(left, messageSource{from: r.outputs[left]}), open(right, messageSource{from: r.outputs[right]}), open(right, r.outputTopic))
	return readers, err
}

func (r *chaosRun) readOutputs(ctx context.Context, readers []outputReader) error {
	var all errgroup.Group
	for _, rd := range readers {
		all.Go(func() error {
			return r.empty(ctx, rd.consumer, func(m *jms.Message) error {
				number, err := numberOf(m)
				if err == nil {
					r.locked(func() {
						r.counted++
						err = r.ledger.Output(ledger.Delivery(number), rd.side)
					})
				}
				return err
			})
		})
	}
	return all.Wait()
}

// sweep moves what is left in the worker's source.
func (w *worker) sweep(ctx context.Context) error {
	var mv *move
	held := 0
	commit := func(ctx context.Context) error {
		if held == 0 {
			return nil
		}
		held = 0
		err := w.commit(ctx)
		mv.answer(err)
		return err
	}
	err := w.run.empty(ctx, w.consumer, func(m *jms.Message) error {
		if held++; held == 1 {
			mv = w.beginMove(w.session)
		}
		if err := mv.forward(ctx, m); err != nil || held < w.batch {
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
func (r *chaosRun) empty(ctx context.Context, c *jms.Consumer, take func(*jms.Message) error) error {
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
