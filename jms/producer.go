package jms

import (
	"context"
	"sync/atomic"
)

// A Producer sends to one destination, with defaults for its send options.
type Producer struct {
	session  *Session
	to       Destination
	defaults sendConfig
	closed   atomic.Bool
}

// NewProducer returns a producer for to. It creates a missing queue or topic, unless the URL has
// create=false, and fails now if the broker cannot take the name.
func (s *Session) NewProducer(ctx context.Context, to Destination, defaults ...SendOption) (*Producer, error) {
	p := &Producer{session: s, to: to}
	err := to.check()
	if err == nil {
		err = p.defaults.apply(defaults)
	}
	if err == nil {
		err = s.withDriverSession(ctx, func(ds *driverSession) error {
			return ds.session.Resolve(ctx, s.conn.temporaries.brokerName(to.d))
		}, to.d)
	}
	if err != nil {
		return nil, opErrorOn("create producer for", to, err)
	}
	return p, nil
}

// Destination returns where the producer sends.
func (p *Producer) Destination() Destination { return p.to }

// Send is [Session.Send] to the producer's destination. The options override
// the producer's defaults.
func (p *Producer) Send(ctx context.Context, m *Message, opts ...SendOption) error {
	return p.sessionFor(ctx).send(ctx, p.call(m), opts)
}

// SendAsync sends without waiting for the broker. It blocks only while the
// session has too many unconfirmed sends, or the broker or the connection is not
// ready for more, and ctx covers only that wait. The message may be reused at once.
//
// If it returns nil, done is called exactly once with what Send would have
// returned; in a transaction that comes before the commit, and promises no more.
// A session's callbacks run one at a time, in the order of the sends. They must
// pass the context that they are given to any call on the session. If done is
// nil, a failure reaches the event callback, [Session.Flush] and [Session.Close].
func (p *Producer) SendAsync(ctx context.Context, m *Message, done func(context.Context, error), opts ...SendOption) error {
	call := p.call(m)
	call.async, call.done = true, done
	return p.sessionFor(ctx).send(ctx, call, opts)
}

// sessionFor returns the session to send on. A producer that a handler of Serve made serves
// every call of that handler, and the context tells which one is sending.
func (p *Producer) sessionFor(ctx context.Context) *Session {
	if made := p.session.call; made != nil {
		if s := scopeOf(ctx).session; s != nil && s.call != nil && s.call.pool == made.pool {
			return s
		}
	}
	return p.session
}

func (p *Producer) call(m *Message) sendCall {
	call := sendCall{to: p.to, m: m, config: p.defaults}
	if p.closed.Load() {
		call.err = ErrClosed
	}
	return call
}

// Close waits for the session's outstanding sends and their callbacks. Their
// failures are left for [Session.Flush] or [Session.Close] to return.
func (p *Producer) Close(ctx context.Context) error {
	s := p.sessionFor(ctx)
	err := s.checkNotInCallback(ctx)
	if err == nil {
		p.closed.Store(true)
		s.mu.Lock()
		err = s.awaitSendsLocked(ctx)
		s.mu.Unlock()
	}
	return opErrorOn("close producer for", p.to, err)
}
