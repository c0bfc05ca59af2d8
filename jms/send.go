package jms

import (
	"context"
	"errors"

	"github.com/polyjms/polyjms/jms/driver"
)

// Send sends a copy of m, and stamps m with the headers that the copy got.
// A missing queue or topic is created, unless the URL has create=false.
//
// A received or browsed message can be sent on. A property that it came with and that
// instructs the broker, such as one for duplicate detection, then does not act a second time.
//
// By default it waits for the broker to confirm a persistent message, and does
// not wait for a non-persistent one: see [SendMode]. After an error that matches
// [ErrInDoubt] the message may still arrive; after any other it will not.
//
// In a transacted session the message waits in memory for the commit, and after any error
// the transaction can only roll back.
func (s *Session) Send(ctx context.Context, to Destination, m *Message, opts ...SendOption) error {
	return s.send(ctx, sendCall{to: to, m: m}, opts)
}

// A sendCall holds the arguments of one send, from Send, SendAsync, Request or Reply.
type sendCall struct {
	to     Destination
	m      *Message
	config sendConfig
	err    error // a reason to refuse the send, found by the caller

	sync  bool // wait, whatever the send mode
	async bool // do not
	done  func(context.Context, error)

	reply     bool                        // the requester may have gone
	adjust    func(*driver.Message) error // makes final changes to the copy
	afterSend afterSendFunc
}

// An afterSendFunc runs when the driver has taken an awaited send, before the wait for its
// outcome. failed is closed if the outcome is an error.
type afterSendFunc func(used *driverConn, failed <-chan struct{})

func (s *Session) send(ctx context.Context, call sendCall, opts []SendOption) (err error) {
	if call.err == nil {
		call.err = call.config.apply(opts)
	}
	if call.m == nil && call.err == nil {
		call.err = errNilMessage
	}
	if s.conn.config.interceptor.Send != nil && call.m != nil {
		err = s.sendIntercepted(ctx, call)
	} else {
		err = s.sendNow(ctx, &call)
	}
	if err != nil && s.mode == Transacted {
		s.mu.Lock()
		s.tx.setRollbackOnly(err)
		s.mu.Unlock()
	}
	if sent := s.conn.config.interceptor.Sent; sent != nil && s.mode != Transacted {
		sent(call.to, err)
	}
	return err
}

func (s *Session) sendIntercepted(ctx context.Context, call sendCall) error {
	return s.conn.config.interceptor.Send(ctx, call.to, call.m, func(ctx context.Context) error { return s.sendNow(ctx, &call) })
}

func (s *Session) sendNow(ctx context.Context, call *sendCall) error {
	ps, err := s.prepare(ctx, call)
	switch {
	case err != nil:
	case s.mode == Transacted:
		err = s.enlist(ctx, ps)
	default:
		err = markTransient(s.transmit(ctx, ps, call.afterSend), call.reply)
	}
	return opErrorOn("send to", call.to, err)
}

// prepare checks and copies the message, and stamps the original.
func (s *Session) prepare(ctx context.Context, call *sendCall) (*pendingSend, error) {
	if call.err != nil {
		return nil, call.err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	config := s.conn.config
	ps := s.conn.newPendingSend(call.m.Body)
	ps.session, ps.callback, ps.reply = s, call.done, call.reply
	w := &ps.message
	var err error
	if ps.size, err = call.encode(w, ps.bodyBuf, &config.limits, s.conn.newName("ID:")); err != nil {
		return nil, err
	}
	if call.to.IsTopic() {
		w.Origin = s.conn.options.Origin
	}
	if call.adjust != nil {
		if err := call.adjust(w); err != nil {
			return nil, err
		}
	}
	call.m.headers = headersOf(w)
	ps.awaited = call.sync || !call.async && (config.sendMode == SendSync || config.sendMode == SendDefault && w.Persistent)
	return ps, nil
}

// encode checks the destination and the message, and copies them into w with the headers of
// the send. It returns the size of w.
func (call *sendCall) encode(w *driver.Message, buf []byte, limits *Limits, id string) (size int, err error) {
	if err := call.to.check(); err != nil {
		return 0, err
	}
	if err := encode(w, call.m, buf, limits); err != nil {
		return 0, err
	}
	size = w.Size()
	if err := limits.checkSize(size); err != nil {
		return 0, err
	}
	if was := call.m.received; isForeign(was) {
		passOn(w, was)
		size = w.Size()
	}
	w.Destination, w.Expendable = call.to.d, call.reply && call.to.IsTemporary()
	call.config.setHeaders(w, call.m, id)
	w.Inherited = call.m.inheritedProperties(w.Properties)
	return size, nil
}

// transmit sends ps outside a transaction. It sends again on the next driver connection
// only if the message certainly never left.
func (s *Session) transmit(ctx context.Context, ps *pendingSend, afterSend afterSendFunc) error {
	for try := 1; ; try++ {
		s.mu.Lock()
		err := s.awaitOutboxSpaceLocked(ctx, ps)
		var ds *driverSession
		if err == nil {
			ds, err = s.awaitDriverSessionLocked(ctx, ps.message.Destination, ps.message.ReplyTo)
		}
		if err != nil {
			s.mu.Unlock()
			return err
		}
		s.outbox.push(ps)
		awaited := ps.awaited
		if afterSend != nil {
			ps.failed = make(chan struct{})
		}
		s.mu.Unlock()

		if err = ds.session.Send(ctx, s.conn.temporaries.withBrokerNames(&ps.message), ps); err != nil {
			err = ps.finishUnsent(err)
		} else if awaited {
			if afterSend != nil {
				afterSend(ds.driverConn, ps.failed)
			}
			err = ps.await(ctx)
		}
		if err == nil || try == maxTries || !ds.endedBy(ctx, err) {
			return err
		}
		ps = &pendingSend{message: ps.message, session: s, size: ps.size, reply: ps.reply, callback: ps.callback, awaited: awaited}
	}
}

// requesterGone reports whether err only means that w, a reply, has nobody to go
// to, and tells the application so.
func (s *Session) requesterGone(w *driver.Message, err error) bool {
	if !w.Expendable || !errors.Is(err, ErrInvalidDestination) {
		return false
	}
	s.conn.events.emitForMessage(EventReplyDropped, opErrorOn("reply to", Destination{w.Destination}, err), w)
	return true
}
