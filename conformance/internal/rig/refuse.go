package rig

import (
	"context"
	"sync"
	"time"

	"github.com/polyjms/polyjms/jms"
)

// hookTimeout limits a call of the backend's Refuse, or of its undoing. That time does not count against the case:
// the cases' commands take turns, and a busy RabbitMQ can take a minute to change a policy.
const hookTimeout = 5 * time.Minute

// Refuse has the broker refuse sends to a queue, until accept is called or the case
// ends. The queue must hold a message and have no consumer. A broker may refuse only
// the next send of each session that has sent there before, and block all others.
func (t *T) Refuse(queue jms.Destination) (accept func()) {
	ctx, cancel := context.WithTimeout(t.Ctx, hookTimeout)
	defer cancel()
	t.clock.Stop()
	undo, err := t.env.Refuse(ctx, queue.Name())
	t.restartClock()
	t.Check(err == nil, "make the broker refuse sends: %w", err)
	undoOnce := sync.OnceValue(func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Ctx), hookTimeout)
		defer cancel()
		return undo(ctx)
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	t.made.refusals = append(t.made.refusals, refusal{queue, undoOnce})
	return func() {
		t.clock.Stop()
		err := undoOnce()
		t.restartClock()
		t.Check(err == nil, "make the broker accept sends: %w", err)
	}
}

func (t *T) restartClock() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.clock.Reset(t.allowed)
}

type refusal struct {
	queue jms.Destination
	undo  func() error
}
