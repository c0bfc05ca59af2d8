package managed

import (
	"context"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/journal"
)

// Create records in a state topic that its data topic, which is missing, is the
// driver's, and then has create make it. The record comes first, so that no crash
// leaves a topic of ours untrimmed, or a subscription at the mercy of retention.
//
// If the state is about an earlier data topic that somebody deleted, it is
// reset: offsets that it calls settled are about to be used again.
func Create(ctx context.Context, env journal.Env, stateTopic string, create func() (created bool, err error)) error {
	var monitor journal.Monitor
	j, err := journal.Open[claims.Command, claims.Result](ctx, ctx, journal.Config[*claims.State]{
		Env: env, Topic: stateTopic, Monitor: &monitor, New: claims.New,
	})
	if err != nil {
		return err
	}
	defer j.Close(ctx) // if it cannot leave, it holds nothing either
	monitor.Lock()
	used := len(j.Machine().Groups) > 0 || j.Machine().Trimmed > 0
	monitor.Unlock()
	if _, err := j.Submit(claims.Command{Op: claims.Create}).Wait(ctx); err != nil {
		return err
	}
	created, err := create()
	if err != nil || !created || !used {
		return err
	}
	_, err = j.Submit(claims.Command{Op: claims.Create, Reset: true}).Wait(ctx)
	return err
}
