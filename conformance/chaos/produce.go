package chaos

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/polyjms/polyjms/conformance/chaos/internal/ledger"
	"github.com/polyjms/polyjms/internal/ctxtime"
	"github.com/polyjms/polyjms/jms"
)

const (
	// maxBacklog keeps the producers near the consumers, so that both are at work
	// when a fault comes. maxUnread does the same for the publisher and
	// for the producer of groups.
	maxBacklog = 2000
	maxUnread  = 50

	producers = 5
	fastest   = 500 * time.Microsecond // for each message of a producer

	// fillingPace holds while a target is full. That can take long, and messages that
	// meet no cut or crash should not use up those that the run was asked for.
	fillingPace = 20 * fastest

	// publishPace is in heartbeats for each publication, which costs a commit and two
	// acknowledgements of its own. Faster, they would slow the whole run; slower, faults
	// would find few of them.
	publishPace = 0.05
)

// burst waits until the producer may send again, and says how many: 1 to most,
// or none if it is to stop.
func (w *worker) burst(most int, pace time.Duration) int {
	r, n := w.run, 1+w.random.IntN(most)
	r.locked(func() {
		if r.filling {
			pace = max(pace, fillingPace)
		}
	})
	pause := time.Duration(n) * max(pace, fastest, r.Duration/MaxMessages*producers)
	for ; ctxtime.Sleep(w.quit, pause); pause = glance {
		room := false
		r.locked(func() { room = r.reserveLocked(w.target, n) })
		if room {
			return n
		}
	}
	return 0
}

// reserveLocked reports whether the consumers of to are near enough for n more messages.
func (r *chaosRun) reserveLocked(to jms.Destination, n int) bool {
	if to.IsTopic() {
		return !slices.ContainsFunc(r.unread[:], func(unread []ledger.Message) bool { return len(unread) >= maxUnread })
	}
	if to == r.grouped {
		return len(r.unpooled) < maxUnread
	}
	if r.backlog >= maxBacklog {
		return false
	}
	r.backlog += n
	return true
}

// enter puts a send in the ledger, and gives the numbers of its messages. answer
// takes its result.
func (w *worker) enter(b ledger.Batch, delay time.Duration) (numbers []ledger.Message, answer func(error)) {
	r := w.run
	if w.target.IsTopic() {
		b.Subscriptions = subscriptions
	}
	b.Grouped = w.target == r.grouped
	if delay > 0 {
		b.Due = time.Now().Truncate(time.Millisecond).Add(delay) // no later than the timestamp will make it
	}
	var send ledger.Send
	var first ledger.Message
	r.locked(func() {
		send, first = r.ledger.BeginSend(w.name, b)
		if b.Due.After(r.lastDue) {
			r.lastDue = b.Due
		}
	})
	for i := range b.Count {
		numbers = append(numbers, first+ledger.Message(i*b.Copies()))
	}
	return numbers, func(err error) {
		w.answered(err, func(l *ledger.Ledger, v ledger.Verdict) {
			l.EndSend(send, v, err)
			if v == ledger.Done {
				for i := range b.Subscriptions {
					r.unread[i] = append(r.unread[i], numbers...)
				}
				if b.Grouped {
					r.unpooled = append(r.unpooled, numbers...)
				}
			}
		})
	}
}

func (w *worker) message(number ledger.Message) *jms.Message {
	m := &jms.Message{Body: body(int(number))}
	if w.target == w.run.grouped {
		m.GroupID = "group-" + strconv.Itoa(number.Group())
	}
	return m
}

// sendEach sends n messages, and waits for each.
func (w *worker) sendEach(ctx context.Context, n int, delay time.Duration) {
	for range n {
		numbers, answer := w.enter(ledger.Batch{Count: 1}, delay)
		w.startArmedFault()
		answer(w.producer.Send(ctx, w.message(numbers[0]), jms.WithDelay(delay)))
	}
}

// sendTogether sends n messages in one transaction.
func (w *worker) sendTogether(ctx context.Context, n int, delay time.Duration) {
	if n == 0 {
		return
	}
	numbers, answer := w.enter(ledger.Batch{Count: n, Commit: true}, delay)
	for _, number := range numbers {
		_ = w.txProducer.Send(ctx, w.message(number), jms.WithDelay(delay)) // a failure dooms the commit
	}
	answer(w.finish(ctx))
}

func (w *worker) sendEitherWay(ctx context.Context, n int, delay time.Duration) {
	if w.random.IntN(2) == 0 {
		w.sendEach(ctx, n, delay)
	} else {
		w.sendTogether(ctx, n, delay)
	}
}

func (w *worker) sendWaiting(ctx context.Context) error {
	w.sendEach(ctx, w.burst(40, fastest), 0)
	return nil
}

func (w *worker) sendTransacted(ctx context.Context) error {
	w.sendTogether(ctx, w.burst(200, fastest), 0)
	return nil
}

func (w *worker) sendAsync(ctx context.Context) error {
	n := w.burst(200, fastest)
	for i := range n {
		numbers, answer := w.enter(ledger.Batch{Count: 1}, 0)
		if i == n/2 { // so that the fault has sends on both sides of it
			w.startArmedFault()
		}
		err := w.producer.SendAsync(ctx, w.message(numbers[0]), func(_ context.Context, err error) { answer(err) })
		if err != nil {
			answer(err)
		}
	}
	return nil
}

func (w *worker) publish(ctx context.Context) error {
	w.sendEitherWay(ctx, w.burst(10, w.run.heartbeats(publishPace)), 0)
	return nil
}
