package chaos

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/polyjms/polyjms/conformance/chaos/internal/ledger"
	"github.com/polyjms/polyjms/internal/ctxtime"
	"github.com/polyjms/polyjms/jms"
)

const (
	poolWorkers = 4 // fewer than there are groups

	// These are in heartbeats.
	groupPace = 0.04 // for each message
	standBy   = 2    // how long a fault waits for a pool to make a call
)

// prepareGroups has the pools use WithGroupOrder if the backend declares that it keeps no order
// between connections without. Its differences then allow nothing, unless it refuses the option.
func (r *chaosRun) prepareGroups(ctx context.Context, s *jms.Session) error {
	unordered := func(caseID string) bool { return slices.Contains(ledger.GroupOrderCases(), caseID) }
	if !slices.ContainsFunc(r.differs, unordered) {
		return nil
	}
	c, err := s.NewConsumer(ctx, r.grouped, jms.WithGroupOrder())
	if errors.Is(err, jms.ErrNotSupported) {
		r.remark("no WithGroupOrder, as the backend refuses it: " + err.Error())
		return nil
	}
	if err != nil {
		return err
	}
	r.groupOptions, r.differs = []jms.ConsumerOption{jms.WithGroupOrder()}, slices.DeleteFunc(r.differs, unordered)
	return c.Close(ctx)
}

func (w *worker) sendGrouped(ctx context.Context) error {
	w.sendEitherWay(ctx, w.burst(4*ledger.Groups, w.run.heartbeats(groupPace)), 0)
	return nil
}

// servePool moves messages with several handlers at a time, until the worker is dismissed.
// A handler takes an uneven time and fails now and then, which both invite overtaking.
func (w *worker) servePool(context.Context) error {
	options := []jms.ServeOption{jms.WithConcurrency(poolWorkers)}
	for _, o := range w.run.groupOptions {
		options = append(options, o)
	}
	return w.conn.Serve(w.quit, w.source.from, func(ctx context.Context, s *jms.Session, m *jms.Message) error {
		var fails bool
		var work time.Duration
		w.run.locked(func() { fails, work = w.random.IntN(25) == 0, time.Duration(w.random.Int64N(int64(fastest))) })
		mv := w.beginMove(s)
		afterHandler(ctx, func(err error) {
			if !errors.Is(err, errOnPurpose) {
				err = w.checkCommit(err)
			}
			mv.answer(err)
		})
		if err := mv.forward(ctx, m); err != nil {
			w.giveUp(err)
			return nil
		}
		if ctxtime.Sleep(ctx, work); fails {
			return errOnPurpose
		}
		w.startArmedFault()
		return nil
	}, options...)
}
