package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/polyjms/polyjms/conformance/chaos/internal/ledger"
	"github.com/polyjms/polyjms/conformance/internal/rig"
	"github.com/polyjms/polyjms/jms"
)

// A role is the job of one worker.
type role struct {
	name     string
	mode     jms.AckMode
	consumes bool
	options  []jms.ConsumerOption
	batch    int                                  // the most messages in one move
	step     func(*worker, context.Context) error // one burst or transaction; an error ends the run
}

func roles() []role {
	prefetch := func(n int) []jms.ConsumerOption { return []jms.ConsumerOption{jms.WithPrefetch(n)} }
	return []role{
		{name: "sync-producer", mode: jms.AutoAck, step: (*worker).sendWaiting},
		{name: "async-producer", mode: jms.AutoAck, step: (*worker).sendAsync},
		{name: "tx-producer", mode: jms.Transacted, step: (*worker).sendTransacted},
		{name: "mover", mode: jms.Transacted, consumes: true, batch: 20, step: (*worker).move},
		{name: "bulk-mover", mode: jms.Transacted, consumes: true, options: prefetch(1000), batch: 600, step: (*worker).move},
		{name: "prefetch-0-mover", mode: jms.Transacted, consumes: true, options: prefetch(0), batch: 20, step: (*worker).move},
		{name: "acker", mode: jms.IndividualAck, consumes: true, step: (*worker).acknowledge},
	}
}

// A worker is one goroutine with a connection, over a wire of its own.
type worker struct {
	role
	run      *run
	random   *rand.Rand
	wire     *rig.Wire
	conn     *jms.Conn
	session  *jms.Session
	producer *jms.Producer
	consumer *jms.Consumer

	// ambush takes the beginning of a fault, which the worker itself brings about
	// just before its next send, acknowledgement or commit.
	ambush    chan func()
	stopping  atomic.Bool
	stopped   chan struct{}
	dismissed sync.Once

	// The run's mutex guards these.
	successes int
	trouble   error // the last, to explain a hang
}

// hire makes the queues, and starts a worker for each role.
func (r *run) hire(ctx context.Context) error {
	setup, cancel := context.WithTimeout(ctx, r.env.Timeout)
	defer cancel()
	err := r.calmly(setup, func(conn *jms.Conn) error {
		s, err := conn.NewSession(setup, jms.AutoAck)
		for _, q := range r.queues() {
			if err == nil {
				_, err = s.NewProducer(setup, q)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	for i, role := range roles() {
		w := &worker{
			role: role, run: r, random: rand.New(rand.NewPCG(r.Seed, uint64(i+1))), wire: r.env.NewWire(),
			ambush: make(chan func(), 1), stopped: make(chan struct{}),
		}
		r.workers = append(r.workers, w)
		if err := w.connect(setup); err != nil {
			close(w.stopped)
			return fmt.Errorf("%s: %w", w.name, err)
		}
		go w.work(ctx) // dismiss waits for it
	}
	return nil
}

func (w *worker) connect(ctx context.Context) (err error) {
	heartbeat := w.run.Heartbeat
	w.conn, err = w.wire.Connect(ctx, unlimited(), jms.WithSendMode(jms.SendDefault), jms.WithHeartbeat(heartbeat), jms.WithEvents(w.hear),
		jms.WithReconnect(jms.ReconnectPolicy{Delay: heartbeat / 50, MaxDelay: heartbeat / 2}))
	if err != nil {
		return err
	}
	return w.open(ctx)
}

func (w *worker) open(ctx context.Context) (err error) {
	if w.session, err = w.conn.NewSession(ctx, w.mode); err != nil {
		return err
	}
	if w.consumes {
		w.consumer, err = w.session.NewConsumer(ctx, w.run.input, w.options...)
	} else {
		w.producer, err = w.session.NewProducer(ctx, w.run.input)
	}
	return err
}

func (w *worker) hear(e jms.Event) {
	switch e.Kind {
	case jms.EventFailed, jms.EventConsumerFailed, jms.EventDeadLettered:
		w.run.abort(fmt.Errorf("%s: event %v", w.name, e))
	case jms.EventLost, jms.EventBlocked, jms.EventWarning:
		w.run.locked(func() { w.trouble = fmt.Errorf("event %v", e) })
	}
}

func (w *worker) work(ctx context.Context) {
	defer close(w.stopped)
	for !w.stopping.Load() && ctx.Err() == nil {
		if err := w.step(w, ctx); err != nil {
			w.run.abort(fmt.Errorf("%s: %w", w.name, err))
		}
	}
	_ = w.session.Flush(ctx) // the ledger has each send's own answer
}

// spring begins the fault that lies in wait, if there is one.
func (w *worker) spring() {
	select {
	case begin := <-w.ambush:
		begin()
	default:
	}
}

// answered passes the verdict that err stands for to record, under the mutex.
func (w *worker) answered(err error, record func(*ledger.Ledger, ledger.Verdict)) {
	w.run.locked(func() {
		verdict := ledger.Refused
		switch {
		case err == nil:
			verdict = ledger.Done
			w.successes++
		case errors.Is(err, jms.ErrInDoubt):
			verdict = ledger.InDoubt
		}
		if err != nil {
			w.trouble = err
		}
		record(&w.run.ledger, verdict)
	})
}

// commit commits, and checks that an error is exactly one of the two documented.
func (w *worker) commit(ctx context.Context) error {
	w.spring()
	err := w.session.Commit(ctx)
	if err != nil && errors.Is(err, jms.ErrRolledBack) == errors.Is(err, jms.ErrInDoubt) {
		w.run.problem(fmt.Errorf("%s: a commit must be either rolled back or in doubt: %w", w.name, err))
	}
	return err
}

// dismiss lets the workers finish their steps, and closes their connections.
func (r *run) dismiss(ctx context.Context, workers []*worker) {
	var all sync.WaitGroup
	for _, w := range workers {
		all.Go(func() { w.dismissed.Do(func() { w.dismiss(ctx) }) })
	}
	all.Wait()
}

func (w *worker) dismiss(ctx context.Context) {
	defer w.wire.Close()
	w.stopping.Store(true)
	w.wire.Mend()
	select {
	case <-w.stopped:
	case <-time.After(w.run.env.Timeout):
		w.run.problem(w.hung("did not finish its last call"))
	}
	if w.conn == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, w.run.env.Timeout)
	defer cancel()
	// Its other errors are those of sends, which the ledger has.
	if err := w.conn.Close(ctx); err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		w.run.problem(w.hung("did not close its connection"))
	}
}

func (w *worker) hung(what string) (err error) {
	w.run.locked(func() {
		err = fmt.Errorf("hung: %s %s within %v", w.name, what, w.run.env.Timeout)
		if w.trouble != nil {
			err = fmt.Errorf("%w; its last trouble: %w", err, w.trouble)
		}
	})
	return err
}

// body is the text of the message or output with this number: 50 to 450 bytes.
func body(number int) jms.Text {
	return jms.Text(strconv.Itoa(number) + " " + strings.Repeat("chaos", 10+number%80))
}

// numberOf reads the number of a message, and checks the rest of its body.
func numberOf(m *jms.Message) (int, error) {
	text, _ := m.Body.(jms.Text)
	digits, _, _ := strings.Cut(string(text), " ")
	number, err := strconv.Atoi(digits)
	if err != nil || number < 0 || text != body(number) {
		return 0, fmt.Errorf("a message arrived with a body that was never sent: %.60q", fmt.Sprint(m.Body))
	}
	return number, nil
}
