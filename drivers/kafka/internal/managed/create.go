package managed

import (
	"context"
	"errors"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/journal"
)

// ErrForeign says that other software made the data topic first.
var ErrForeign = errors.New("other software created the topic")

// A DataTopic is one that was missing a moment ago.
type DataTopic struct {
	Name   string
	Exists func() (bool, error)
	Create func() (created bool, err error) // with [MarkSetting]
}

// openState follows a state topic while ctx lasts, for one who consumes nothing.
func openState(ctx context.Context, env journal.Env, topic string, m *journal.Monitor) (*journal.Journal[claims.Command, claims.Result, *claims.State], error) {
	return journal.Open[claims.Command, claims.Result](ctx, ctx, journal.Config[*claims.State]{Env: env, Topic: topic, Monitor: m, New: claims.New})
}

// Create records in a state topic that its data topic is the driver's, and then
// makes it. The record comes first, so that no crash leaves a topic of ours
// untrimmed, or a subscription at the mercy of retention. A topic that appears
// with no such record is therefore another's, and gives [ErrForeign].
//
// If the state is about an earlier data topic that somebody deleted, it is
// reset: offsets that it calls settled are about to be used again.
func Create(ctx context.Context, env journal.Env, stateTopic string, data DataTopic) error {
	var monitor journal.Monitor
	j, err := openState(ctx, env, stateTopic, &monitor)
	if err != nil {
		return err
	}
	defer j.Close(ctx) // if it cannot leave, it holds nothing either
	exists, err := data.Exists()
	if err == nil && exists {
		err = j.Sync(ctx)
	}
	monitor.Lock()
	s := j.Machine()
	ours, used := s.Created, len(s.Groups) > 0 || s.Trimmed > 0 || s.TopicID != ""
	monitor.Unlock()
	switch {
	case err != nil, exists && ours:
		return err
	case exists:
		return ErrForeign
	}
	if _, err := j.Submit(claims.Command{Op: claims.Create}).Wait(ctx); err != nil {
		return err
	}
	if created, err := data.Create(); err != nil || !created {
		return err
	}
	if used {
		j.Submit(claims.Command{Op: claims.Create, Reset: true})
	}
	id, err := env.Client.TopicID(ctx, data.Name)
	if err != nil {
		return err
	}
	_, err = j.Submit(claims.Command{Op: claims.Bind, TopicID: id}).Wait(ctx)
	return err
}
