package chaos

import (
	"context"
	"time"

	"github.com/polyjms/polyjms/conformance/chaos/internal/ledger"
	"github.com/polyjms/polyjms/jms"
)

const (
	// maxBacklog keeps the producers near the consumers, so that both are at work
	// when a fault comes.
	maxBacklog = 2000
	producers  = 3
	fastest    = 500 * time.Microsecond // for each message of a producer
)

// burst waits until the producer may send again, and says how many: 1 to most.
func (w *worker) burst(ctx context.Context, most int) int {
	r, n := w.run, 1+w.random.IntN(most)
	pause := time.Duration(n) * max(fastest, r.Duration/MaxMessages*producers)
	for ; sleep(ctx, pause) && !w.stopping.Load(); pause = glance {
		room := false
		r.locked(func() {
			if room = r.backlog < maxBacklog; room {
				r.backlog += n
			}
		})
		if room {
			return n
		}
	}
	return 0
}

// enter puts a send of count messages in the ledger. answer takes its result.
func (w *worker) enter(count int) (first int, answer func(error)) {
	var send ledger.Send
	var number ledger.Message
	w.run.locked(func() { send, number = w.run.ledger.BeginSend(w.name, count) })
	return int(number), func(err error) {
		w.answered(err, func(l *ledger.Ledger, v ledger.Verdict) { l.EndSend(send, v, err) })
	}
}

func (w *worker) sendWaiting(ctx context.Context) error {
	for range w.burst(ctx, 40) {
		number, answer := w.enter(1)
		w.spring()
		answer(w.producer.Send(ctx, &jms.Message{Body: body(number)}))
	}
	return nil
}

func (w *worker) sendAsync(ctx context.Context) error {
	n := w.burst(ctx, 200)
	for i := range n {
		number, answer := w.enter(1)
		if i == n/2 { // so that the fault has sends on both sides of it
			w.spring()
		}
		err := w.producer.SendAsync(ctx, &jms.Message{Body: body(number)}, func(_ context.Context, err error) { answer(err) })
		if err != nil {
			answer(err)
		}
	}
	return nil
}

func (w *worker) sendTransacted(ctx context.Context) error {
	n := w.burst(ctx, 200)
	if n == 0 {
		return nil
	}
	first, answer := w.enter(n)
	for number := first; number < first+n; number++ {
		_ = w.producer.Send(ctx, &jms.Message{Body: body(number)}) // a failure dooms the commit
	}
	answer(w.finish(ctx))
	return nil
}
