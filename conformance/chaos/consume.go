package chaos

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/polyjms/polyjms/conformance/chaos/internal/ledger"
	"github.com/polyjms/polyjms/jms"
)

const (
	linger = 5 * time.Millisecond   // how long a move waits for one more
	idle   = 200 * time.Millisecond // how long a consumer waits for the first
)

var errOnPurpose = errors.New("rolled back on purpose")

// finish commits the transaction, or now and then rolls it back.
func (w *worker) finish(ctx context.Context) error {
	if w.random.IntN(25) > 0 {
		return w.commit(ctx)
	}
	if err := w.session.Rollback(ctx); err != nil {
		w.run.problem(fmt.Errorf("%s: %w", w.name, err))
	}
	return errOnPurpose
}

// receive returns nil if nothing comes in time.
func receive(ctx context.Context, c *jms.Consumer, wait time.Duration) (*jms.Message, error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	m, err := c.Receive(ctx)
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil, nil
	}
	return m, err
}

// first waits for the message that begins a step.
func (w *worker) first(ctx context.Context) (*jms.Message, error) {
	m, err := receive(ctx, w.consumer, idle)
	if m == nil {
		// Sends that never arrive must not hold the producers up for good.
		w.run.locked(func() { w.run.backlog = max(w.run.backlog-10, 0) })
	}
	return m, err
}

// begin puts a settlement in the ledger. answer takes its result.
func (w *worker) begin(move bool) (s ledger.Settlement, answer func(error)) {
	w.run.locked(func() { s = w.run.ledger.BeginSettlement(w.name, move) })
	return s, func(err error) {
		w.answered(err, func(l *ledger.Ledger, v ledger.Verdict) { l.EndSettlement(s, v, err) })
	}
}

func (w *worker) delivered(s ledger.Settlement, m *jms.Message) (d ledger.Delivery, err error) {
	number, err := numberOf(m)
	if err != nil {
		return 0, err
	}
	w.run.locked(func() {
		w.run.backlog = max(w.run.backlog-1, 0)
		d, err = w.run.ledger.Deliver(s, ledger.Message(number), m.Redelivered())
	})
	return d, err
}

// forward sends the outputs of m, in the open transaction.
func (w *worker) forward(ctx context.Context, s ledger.Settlement, m *jms.Message) error {
	d, err := w.delivered(s, m)
	if err != nil {
		return err
	}
	for _, q := range w.run.outputs {
		_ = w.session.Send(ctx, q, &jms.Message{Body: body(int(d))}) // a failure dooms the commit
	}
	return nil
}

func (w *worker) move(ctx context.Context) error {
	m, err := w.first(ctx)
	if m == nil {
		return err
	}
	s, answer := w.begin(true)
	for more := w.random.IntN(w.batch); m != nil; more-- {
		if err := w.forward(ctx, s, m); err != nil {
			return err
		}
		if more == 0 {
			break
		}
		if m, err = receive(ctx, w.consumer, linger); err != nil {
			return err
		}
	}
	answer(w.finish(ctx))
	return nil
}

func (w *worker) acknowledge(ctx context.Context) error {
	m, err := w.first(ctx)
	if m == nil {
		return err
	}
	s, answer := w.begin(false)
	if _, err := w.delivered(s, m); err != nil {
		return err
	}
	sleep(ctx, fastest) // on a broker that answers at once, it would take them all
	w.spring()
	err = m.Ack(ctx)
	if err != nil && ctx.Err() == nil && !errors.Is(err, jms.ErrConnectionLost) && !errors.Is(err, jms.ErrInDoubt) {
		w.run.problem(fmt.Errorf("%s: an ack must be either lost or in doubt: %w", w.name, err))
	}
	answer(err)
	return nil
}
