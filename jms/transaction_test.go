package jms_test

import (
	"context"
	"testing"
	"time"

	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

// forward begins a transaction that has received "a" and "b" and sent "x".
func (r *rig) forward() (*jms.Session, *jms.Consumer) {
	r.put("a", "b", "c")
	s, c := r.consume(jms.Transacted, jms.WithPrefetch(0))
	r.expect(c, "a")
	r.expect(c, "b")
	check(s.Send(r.ctx, outbox, textMessage("x")))
	return s, c
}

func TestCommitAfterLosingAMessageRollsBack(t *testing.T) {
	for name, lose := range map[string]func(*rig){
		"cut":            func(r *rig) { r.link.Cut() },
		"revoked":        func(r *rig) { r.consumer(0).revoke(1) },
		"consumer ended": func(r *rig) { r.consumer(0).end() },
		"refused":        func(r *rig) { r.once("Commit", refuse(driver.ErrRolledBack)) },
		"revoked during the commit": func(r *rig) {
			r.once("Commit", func(call func() error) error { r.consumer(0).revoke(1); return call() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				s, _ := r.forward()
				lose(r)
				r.is(s.Commit(r.ctx), jms.ErrRolledBack)
				check(s.Commit(r.ctx))
				check(s.Close(r.ctx))
				r.holds(inbox, "a", "b", "c")
				r.holds(outbox)
			})
		})
	}
}

func TestCommitWhoseAnswerIsLostIsInDoubtAndNotReplayed(t *testing.T) {
	withRig(t, func(r *rig) {
		s, c := r.forward()
		r.once("Commit", r.loseAnswer)
		r.is(s.Commit(r.ctx), jms.ErrInDoubt)
		check(s.Rollback(r.ctx))
		time.Sleep(time.Second)
		r.expect(c, "c")
		r.holds(outbox, "x")
	})
}

func TestNothingOvertakesAnAbandonedCommit(t *testing.T) {
	withRig(t, func(r *rig) {
		s, c := r.forward()
		r.once("Commit", func(func() error) error { time.Sleep(10 * time.Second); return driver.ErrRolledBack })
		start := time.Now()
		r.is(s.Commit(r.within(time.Second)), jms.ErrInDoubt)
		if took := time.Since(start); took != time.Second {
			r.t.Errorf("the commit took %v", took)
		}
		r.expect(c, "a")
	})
}

func TestCloseWaitsForAnAbandonedCommit(t *testing.T) {
	withRig(t, func(r *rig) {
		s, _ := r.forward()
		r.once("Commit", slow(10*time.Second))
		r.is(s.Commit(r.within(time.Second)), jms.ErrInDoubt)
		check(s.Close(r.ctx))
		r.holds(inbox, "c")
		r.holds(outbox, "x")
	})
}

func TestTransactionOfSendsOutlastsTheConnection(t *testing.T) {
	withRig(t, func(r *rig) {
		s := must(r.conn.NewSession(r.ctx, jms.Transacted))
		r.link.SetDown(true)
		r.link.Cut()
		check(s.Send(r.ctx, outbox, textMessage("given up")))
		r.is(s.Commit(r.within(time.Second)), jms.ErrRolledBack)
		check(s.Send(r.ctx, outbox, textMessage("kept")))
		r.link.SetDown(false)
		check(s.Commit(r.ctx))
		r.holds(outbox, "kept")
	})
}

func TestServeForwardsOnceThoughTheConnectionEndsInTheHandler(t *testing.T) {
	withRig(t, func(r *rig) {
		r.put("a", "b")
		check(r.conn.Serve(r.within(time.Minute), inbox, func(ctx context.Context, s *jms.Session, m *jms.Message) error {
			if !m.Redelivered() {
				r.link.Cut()
				time.Sleep(time.Second)
			}
			return s.Send(ctx, outbox, m)
		}))
		r.holds(inbox)
		r.holds(outbox, "a", "b")
	})
}
