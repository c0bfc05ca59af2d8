package jms_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/polyjms/polyjms/jms"
)

// A stress drives one connection from many goroutines, and keeps the books of
// what the application was told. The seed fixes the choices, not the scheduling.
type stress struct {
	*rig
	faulty  bool
	commits atomic.Int32

	books    sync.Mutex // guards the rest
	random   *rand.Rand
	sent     map[string]error
	handled  map[string]int   // and perhaps removed from the broker
	removed  map[string]int   // for certain
	forwards map[string]error // the result of the commit, by the text sent in it
}

func TestStressAccountsForEveryMessage(t *testing.T) {
	for seed := range uint64(16) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			withRig(t, func(r *rig) {
				s := &stress{
					rig: r, faulty: seed%4 != 0, random: rand.New(rand.NewPCG(seed, 1)),
					sent: map[string]error{}, handled: map[string]int{}, removed: map[string]int{}, forwards: map[string]error{},
				}
				s.run()
				s.audit()
			},
				jms.WithReconnect(jms.ReconnectPolicy{Delay: time.Nanosecond}),
				jms.WithRedelivery(jms.RedeliveryPolicy{MaxDeliveries: 4, Delay: time.Millisecond}))
		})
	}
}

func (s *stress) roll(n int) int {
	s.books.Lock()
	defer s.books.Unlock()
	return s.random.IntN(n)
}

// span is coarse, so that many goroutines wake at the same instant.
func (s *stress) span(n int) time.Duration { return time.Duration(s.roll(n)) * time.Millisecond }

func (s *stress) run() {
	for _, op := range []string{"NewSession", "Subscribe", "Send", "Settle", "Commit", "Drain", "Stop", "Close"} {
		s.always(op, func(call func() error) error {
			time.Sleep(s.span(2))
			defer runtime.Gosched()
			if s.faulty && (op == "Settle" || op == "Commit") && s.roll(100) == 0 {
				_ = call()
				s.link.Cut()
				return jms.ErrConnectionLost
			}
			return call()
		})
	}
	ctx := s.within(400 * time.Millisecond)
	var wg sync.WaitGroup
	for _, step := range []func(){s.produce, s.produce, s.work, s.work, s.work, s.work, s.disturb} {
		wg.Go(func() {
			for ctx.Err() == nil {
				step()
				time.Sleep(time.Millisecond)
			}
		})
	}
	wg.Wait()
	check(s.conn.Close(s.ctx))
}

func (s *stress) disturb() {
	time.Sleep(s.span(20))
	switch c, n := s.consumer(s.roll(4)), s.roll(8); {
	case n == 0:
		check(s.conn.Stop(s.ctx))
		time.Sleep(s.span(3))
		check(s.conn.Start())
	case n == 1:
		s.link.Stall()
		time.Sleep(s.span(5))
		s.link.Resume()
	case !s.faulty || c == nil:
	case n == 2:
		s.link.Cut()
	case n == 3:
		c.end()
	default:
		c.revoke(1 + s.roll(3))
	}
}

func (s *stress) produce() {
	session := must(s.conn.NewSession(s.ctx, jms.AutoAck))
	for range 10 {
		text := strconv.Itoa(s.roll(1 << 62))
		err := session.Send(s.ctx, inbox, textMessage(text))
		s.books.Lock()
		s.sent[text] = err
		s.books.Unlock()
	}
	check(session.Close(s.ctx))
}

// note records the result of acknowledging or committing.
func (s *stress) note(err error, certain bool, texts ...string) {
	s.books.Lock()
	defer s.books.Unlock()
	for _, text := range texts {
		if !errors.Is(err, jms.ErrRolledBack) {
			s.handled[text]++
		}
		if err == nil && certain {
			s.removed[text]++
		}
	}
}

func (s *stress) work() {
	mode := []jms.AckMode{jms.AutoAck, jms.DupsOKAck, jms.ClientAck, jms.IndividualAck, jms.Transacted}[s.roll(5)]
	opts := [][]jms.ConsumerOption{nil, {jms.WithPrefetch(0)}, {jms.WithPrefetch(1)}, {jms.WithPrefetch(8)}}[s.roll(4)]
	session, c := s.consume(mode, opts...)
	handle := s.handler(session)
	var wg sync.WaitGroup
	if s.roll(2) == 0 {
		check(c.Listen(func(ctx context.Context, m *jms.Message) error {
			if time.Sleep(s.span(2)); (mode == jms.AutoAck || mode == jms.DupsOKAck) && s.roll(4) == 0 {
				return errBoom
			}
			handle(ctx, m)
			return nil
		}))
	} else {
		wg.Go(func() { s.receive(c, handle) })
		if mode != jms.ClientAck && mode != jms.Transacted {
			wg.Go(func() { s.receive(c, handle) })
		}
	}
	if time.Sleep(s.span(40)); s.roll(2) == 0 {
		check(c.Close(s.ctx))
	}
	check(session.Close(s.ctx))
	wg.Wait()
}

func (s *stress) receive(c *jms.Consumer, handle func(context.Context, *jms.Message)) {
	for {
		receive := []func(context.Context) (*jms.Message, error){c.Receive, c.Receive, c.TryReceive}[s.roll(3)]
		switch m, err := receive(s.within(s.span(4))); {
		case err == nil:
			handle(s.ctx, m)
		case errors.Is(err, jms.ErrClosed):
			return
		case errors.Is(err, jms.ErrNoMessage), errors.Is(err, context.DeadlineExceeded):
			time.Sleep(s.span(2))
		default:
			s.t.Error(err)
			return
		}
	}
}

func (s *stress) handler(session *jms.Session) func(context.Context, *jms.Message) {
	var batch []string
	return func(ctx context.Context, m *jms.Message) {
		mode, n := session.Mode(), s.roll(6)
		switch {
		case mode == jms.AutoAck || mode == jms.DupsOKAck:
			s.note(nil, !s.faulty, textOf(m))
			return
		case mode == jms.IndividualAck && n == 0:
			_ = m.Retry(ctx, s.span(3))
			return
		case mode == jms.IndividualAck && n == 1:
			_ = m.Reject(ctx, errBoom)
			return
		case mode == jms.IndividualAck:
			s.note(m.Ack(ctx), true, textOf(m))
			return
		}
		switch batch = append(batch, textOf(m)); {
		case n < 2:
			return
		case n == 2 && mode == jms.ClientAck:
			_ = session.Recover(ctx)
		case n == 2:
			_ = session.Rollback(ctx)
		case mode == jms.ClientAck:
			s.note(m.Ack(ctx), !s.faulty, batch...)
		default:
			s.commit(ctx, session, batch)
		}
		batch = nil
	}
}

func (s *stress) commit(ctx context.Context, session *jms.Session, batch []string) {
	text := fmt.Sprint(s.commits.Add(1), " ", strings.Join(batch, " "))
	_ = session.Send(ctx, outbox, textMessage(text)) // A failure shows in the commit.
	err := session.Commit(s.within(s.span(8)))
	if err != nil && errors.Is(err, jms.ErrRolledBack) == errors.Is(err, jms.ErrInDoubt) {
		s.t.Errorf("a commit ended in %v", err)
	}
	s.note(err, true, batch...)
	s.books.Lock()
	defer s.books.Unlock()
	s.forwards[text] = err
}

func (s *stress) tally(queue jms.Destination) map[string]int {
	counts := map[string]int{}
	for _, text := range s.waiting(queue) {
		counts[text]++
	}
	return counts
}

func (s *stress) audit() {
	left, dead, forwarded := s.tally(inbox), s.tally(dlq), s.tally(outbox)
	for text, err := range s.forwards {
		n := forwarded[text]
		if n > 1 || err == nil && n == 0 || errors.Is(err, jms.ErrRolledBack) && n > 0 {
			s.t.Errorf("commit %q gave %v, and was applied %d times", text, err, n)
		}
		if err != nil && n > 0 {
			s.note(nil, true, strings.Fields(text)[1:]...)
		}
	}
	for text, err := range s.sent {
		surely := s.removed[text] + left[text]
		if !s.faulty {
			surely += dead[text]
		}
		switch traces := s.handled[text] + left[text] + dead[text]; {
		case err == nil && traces == 0:
			s.t.Errorf("%s is lost", text)
		case err != nil && !errors.Is(err, jms.ErrInDoubt) && traces > 0:
			s.t.Errorf("%s arrived after %v", text, err)
		case surely > 1:
			s.t.Errorf("%s was removed %d times and dead-lettered %d, and %d are left", text, s.removed[text], dead[text], left[text])
		}
	}
	if len(s.handled) < 20 {
		s.t.Errorf("only %d of %d messages were handled", len(s.handled), len(s.sent))
	}
}
