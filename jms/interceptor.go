package jms

import "context"

// An Interceptor wraps the work of a connection, for tracing, metrics or
// logging. Any field may be nil. A function that is given next calls it at most once, before it
// returns, with ctx or a context derived from it. See [WithInterceptor].
type Interceptor struct {
	// Send wraps each send call, and may change m before calling next. For a
	// send that does not wait, next does not either.
	Send func(ctx context.Context, to Destination, m *Message, next func(context.Context) error) error

	// Receive wraps each Receive and TryReceive, and each step of Messages.
	Receive func(ctx context.Context, from Destination, next func(context.Context) (*Message, error)) (*Message, error)

	// Handle wraps each call of a listener or of a Serve handler, together with
	// the acknowledgement or commit that follows its success. If Handle does not
	// call next, its own result counts as the handler's.
	//
	// In [Conn.ServeBatch] it is called for each message, and the calls nest around the one
	// call of the handler, which gets the context passed on for its first message. Without
	// a call of next, nil acknowledges that message unhandled, and an error fails the batch.
	Handle func(ctx context.Context, m *Message, next func(context.Context) error) error

	// Sent is told of each send outside a transaction when its call returns, and of each
	// send in one when that is committed or in doubt. It is not told of those that are rolled
	// back. It must not block or use the connection.
	Sent func(to Destination, err error)

	// Event is told of each event, before the callback of [WithEvents]. If that callback is so slow
	// that events are dropped, Event still gets those, later and with only their Kind and Destination.
	Event func(Event)
}

// around returns the interceptor that runs outer, and inner within it.
func (outer Interceptor) around(inner Interceptor) Interceptor {
	both := outer
	if inner.Send != nil {
		both.Send = inner.Send
		if outer.Send != nil {
			both.Send = func(ctx context.Context, to Destination, m *Message, next func(context.Context) error) error {
				return outer.Send(ctx, to, m, func(ctx context.Context) error { return inner.Send(ctx, to, m, next) })
			}
		}
	}
	if inner.Receive != nil {
		both.Receive = inner.Receive
		if outer.Receive != nil {
			both.Receive = func(ctx context.Context, from Destination, next func(context.Context) (*Message, error)) (*Message, error) {
				return outer.Receive(ctx, from, func(ctx context.Context) (*Message, error) { return inner.Receive(ctx, from, next) })
			}
		}
	}
	if inner.Handle != nil {
		both.Handle = inner.Handle
		if outer.Handle != nil {
			both.Handle = func(ctx context.Context, m *Message, next func(context.Context) error) error {
				return outer.Handle(ctx, m, func(ctx context.Context) error { return inner.Handle(ctx, m, next) })
			}
		}
	}
	if inner.Sent != nil {
		both.Sent = inner.Sent
		if outer.Sent != nil {
			both.Sent = func(to Destination, err error) { outer.Sent(to, err); inner.Sent(to, err) }
		}
	}
	if inner.Event != nil {
		both.Event = inner.Event
		if outer.Event != nil {
			both.Event = func(e Event) { outer.Event(e); inner.Event(e) }
		}
	}
	return both
}

// reportCommit tells Interceptor.Sent of the application's sends in a commit that was not rolled back.
func (c *Conn) reportCommit(sends []*pendingSend, err error) {
	sent := c.config.interceptor.Sent
	if sent == nil {
		return
	}
	for _, ps := range sends {
		if ps.session != nil { // or else it is the copy of a retry
			sent(Destination{ps.message.Destination}, err)
		}
	}
}
