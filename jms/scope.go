package jms

import (
	"context"
	"fmt"
	"runtime/debug"
)

// A scope, carried by the context of a listener or a send callback, says whose
// it is, so that a call from inside does not wait for itself.
type scope struct {
	session  *Session
	consumer *Consumer // nil in a send callback
}

type scopeKey struct{}

func withScope(ctx context.Context, in scope) context.Context {
	return context.WithValue(ctx, scopeKey{}, in)
}

func scopeOf(ctx context.Context) scope {
	in, _ := ctx.Value(scopeKey{}).(scope)
	return in
}

// listening reports whether the scope is that of a listener that is running.
func (in scope) listening() bool {
	if in.consumer == nil {
		return false
	}
	in.session.mu.Lock()
	defer in.session.mu.Unlock()
	return in.session.dispatch.running == in.consumer
}

var errOwnListener = fmt.Errorf("%w: that would wait for the listener that asks for it (do it on another goroutine, with another context)", ErrIllegalState)

// guarded calls the application, and turns a panic into an error and an event.
func (s *Session) guarded(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
			s.conn.events.warn(fmt.Errorf("jms: a handler or callback ended in a %w\n%s", err, debug.Stack()))
		}
	}()
	return f()
}
