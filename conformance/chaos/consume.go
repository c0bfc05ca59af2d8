package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/polyjms/polyjms/conformance/chaos/internal/ledger"
	"github.com/polyjms/polyjms/internal/ctxtime"
	"github.com/polyjms/polyjms/jms"
)

const (
	linger = 5 * time.Millisecond   // how long a move waits for one more
	idle   = 200 * time.Millisecond // how long a consumer waits for the first
)

var errOnPurpose = errors.New("failed on purpose")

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
	if m == nil && !w.source.durable() {
		// Sends that never arrive must not hold the producers up for good.
		w.run.locked(func() { w.run.backlog = max(w.run.backlog-10, 0) })
	}
	return m, err
}

// begin puts a settlement in the ledger. answer takes its result.
func (w *worker) begin(m ledger.Method) (s ledger.Settlement, answer func(error)) {
	w.run.locked(func() { s = w.run.ledger.BeginSettlement(w.name, m) })
	return s, func(err error) {
		w.answered(err, func(l *ledger.Ledger, v ledger.Verdict) { l.EndSettlement(s, v, err) })
	}
}

func (w *worker) delivered(s ledger.Settlement, m *jms.Message) (d ledger.Delivery, err error) {
	number, err := numberOf(m)
	if err != nil {
		return 0, err
	}
	r, arrival := w.run, ledger.Arrival{Message: ledger.Message(number), Copy: w.source.index, Redelivered: m.Redelivered(), At: time.Now()}
	r.locked(func() {
		reached := func(other ledger.Message) bool { return other <= arrival.Message }
		switch {
		case w.source.durable():
			r.unread[w.source.index] = slices.DeleteFunc(r.unread[w.source.index], reached)
		case w.pool:
			r.unpooled = slices.DeleteFunc(r.unpooled, reached)
		default:
			r.backlog = max(r.backlog-1, 0)
		}
		d, err = r.ledger.Deliver(s, arrival)
	})
	return d, err
}

// A move is a transaction that consumes messages and sends their outputs.
type move struct {
	worker  *worker
	session *jms.Session
	id      ledger.Settlement
	outputs [ledger.Sides]jms.Destination
	answer  func(error) // takes the result of the commit
}

// beginMove opens a move. One in eight sends its right side through a topic, but
// not in a pool: that would excuse the moves that share its commit from being atomic.
func (w *worker) beginMove(s *jms.Session) *move {
	r := w.run
	mv := &move{worker: w, session: s, outputs: r.outputs}
	id, answer := w.begin(ledger.Move)
	mv.id, mv.answer = id, func(err error) {
		answer(err)
		if err != nil && !errors.Is(err, errOnPurpose) {
			r.locked(func() { w.failedMoves++ })
		}
	}
	if !w.pool && w.random.IntN(8) == 0 {
		mv.outputs[right] = r.outputTopic.from
		r.locked(func() { r.ledger.Publishes(mv.id) })
	}
	return mv
}

// forward sends the outputs of m.
func (mv *move) forward(ctx context.Context, m *jms.Message) error {
	d, err := mv.worker.delivered(mv.id, m)
	if err != nil {
		return err
	}
	for _, to := range mv.outputs {
		_ = mv.session.Send(ctx, to, &jms.Message{Body: body(int(d))}) // a failure dooms the commit
	}
	return nil
}

func (w *worker) move(ctx context.Context) error {
	m, err := w.first(ctx)
	if m == nil {
		return err
	}
	mv := w.beginMove(w.session)
	for more := w.random.IntN(w.batch); m != nil; more-- {
		if err := mv.forward(ctx, m); err != nil {
			return err
		}
		if more == 0 {
			break
		}
		if m, err = receive(ctx, w.consumer, linger); err != nil {
			return err
		}
	}
	mv.answer(w.finish(ctx))
	return nil
}

func (w *worker) acknowledge(ctx context.Context) error {
	m, err := w.first(ctx)
	if m == nil {
		return err
	}
	s, answer := w.begin(ledger.Ack)
	if _, err := w.delivered(s, m); err != nil {
		return err
	}
	ctxtime.Sleep(ctx, fastest) // on a broker that answers at once, it would take them all
	w.startArmedFault()
	err = m.Ack(ctx)
	if err != nil && ctx.Err() == nil && !errors.Is(err, jms.ErrConnectionLost) && !errors.Is(err, jms.ErrInDoubt) {
		w.run.problem(fmt.Errorf("%s: an ack must be either lost or in doubt: %w", w.name, err))
	}
	answer(err)
	return nil
}

// receiveAuto takes one message in AutoAck mode. A fault begins just after it, so that it
// meets this acknowledgement and the receives of what was prefetched.
func (w *worker) receiveAuto(ctx context.Context) error {
	m, err := w.first(ctx)
	if m == nil {
		return err
	}
	s, answer := w.begin(ledger.AutoAck)
	if _, err := w.delivered(s, m); err != nil {
		return err
	}
	answer(nil)
	w.startArmedFault()
	return nil
}
