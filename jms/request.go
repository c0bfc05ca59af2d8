package jms

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"strings"
	"sync"

	"github.com/polyjms/polyjms/jms/driver"
)

// Request sends m and waits for its reply. The copy that is sent has a temporary queue of
// the connection as its ReplyTo, and its own id as its CorrelationID if m has none. A reply
// is recognised by either. Requests may run concurrently, each with a correlation id of its
// own, and also while the connection is stopped.
//
// When ctx ends it returns ctx.Err(), and a later reply is dropped with an
// [EventReplyDropped]. If the connection is lost after the send, so is the reply: the
// error then matches [ErrInDoubt], as the request may have been served.
func (c *Conn) Request(ctx context.Context, to Destination, m *Message, opts ...SendOption) (*Message, error) {
	if call := scopeOf(ctx).call; call != nil {
		defer call.beginRequest()()
	}
	r := &c.requests
	if err := r.start(ctx, c); err != nil {
		return nil, opErrorOn("request from", to, transientError{err})
	}
	dc, err := c.awaitDriverConn(ctx)
	if err != nil {
		return nil, opErrorOn("request from", to, transientError{err})
	}
	req := &pendingRequest{answered: make(chan struct{})}
	var keys []string
	defer func() { r.forget(keys) }()
	adjust := func(w *driver.Message) (err error) {
		uuid := requestUUID()
		if w.ID != m.originalHeaders().id { // or else it is forwarded under its original id
			w.ID = "ID:AMQP_UUID:" + uuid
		}
		w.ReplyTo, w.CorrelationID = r.queue.d, cmp.Or(w.CorrelationID, w.ID)
		keys, err = r.expect(req, w.ID, w.CorrelationID, uuid)
		return err
	}
	awaitReply := func(sendFailed <-chan struct{}) {
		select {
		case <-req.answered:
		case <-sendFailed:
		case <-ctx.Done():
		case <-r.session.closeDone:
		case <-dc.ctx.Done():
		}
	}
	// The send waits in every mode, so that its failure is not mistaken for silence. It sleeps
	// through its confirmation, unless an interceptor is to see when that comes.
	intercepted := c.config.interceptor.Send != nil || c.config.interceptor.Sent != nil
	afterSend := func(used *driverConn, failed <-chan struct{}) {
		dc = used
		if !intercepted {
			awaitReply(failed)
		}
	}
	if err := r.session.send(ctx, sendCall{to: to, m: m, adjust: adjust, sync: true, afterSend: afterSend}, opts); err != nil {
		return nil, err
	}
	awaitReply(nil)
	switch {
	case isClosed(req.answered):
		return req.reply, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case isClosed(r.session.closeDone):
		err = ErrClosed
	default:
		err = withSentinel(ErrConnectionLost, context.Cause(dc.ctx))
	}
	return nil, opErrorOn("request from", to, transientError{withSentinel(ErrInDoubt, err)})
}

// requestUUID returns a random UUID that is marked as version 1. No other id
// reaches a Core client of Artemis unchanged, to be copied into its reply.
func requestUUID() string {
	var u [16]byte
	rand.Read(u[:])
	u[6], u[8] = u[6]&0x0f|0x10, u[8]&0x3f|0x80
	text := make([]byte, 0, 37)
	for _, group := range [...][]byte{u[:4], u[4:6], u[6:8], u[8:10], u[10:]} {
		text = append(hex.AppendEncode(text, group), '-')
	}
	return string(text[:36])
}

// Reply sends reply to the request's ReplyTo. It sets the reply's CorrelationID
// to that of the request, or, if that has none, to the id that the request came with.
//
// If ReplyTo is a temporary destination that has ended, the requester has gone:
// the reply is dropped with an [EventReplyDropped], and neither the call nor its
// transaction fails. A request with no ReplyTo gives [ErrInvalidDestination].
func (s *Session) Reply(ctx context.Context, request, reply *Message, opts ...SendOption) error {
	call := sendCall{m: reply, reply: true}
	switch {
	case request == nil || request.ReplyTo.IsZero():
		call.err = fmt.Errorf("%w: the request has no ReplyTo", ErrInvalidDestination)
	case reply != nil:
		call.to, reply.CorrelationID = request.ReplyTo, cmp.Or(request.CorrelationID, request.originalHeaders().id)
	}
	return s.send(ctx, call, opts)
}

// A requester serves all of a connection's requests from one temporary queue.
type requester struct {
	events *eventQueue

	setup   chan struct{} // holds a token while the next two fields are read or made
	session *Session
	queue   Destination

	mu      sync.Mutex // guards waiting; locked after the session's
	waiting map[string]*pendingRequest
}

// A pendingRequest is a call of Request that waits for its reply.
type pendingRequest struct {
	answered chan struct{}
	reply    *Message // set under requester.mu, before answered is closed
}

func (r *requester) start(ctx context.Context, c *Conn) (err error) {
	select {
	case r.setup <- struct{}{}:
		defer func() { <-r.setup }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if r.session != nil {
		return nil
	}
	if r.queue.IsZero() {
		if r.queue, err = c.newTemporary(ctx, replyQueue); err != nil {
			return err
		}
	}
	s, err := c.newSession(ctx, DupsOKAck, true)
	if err != nil {
		return err
	}
	consumer, err := s.newConsumer(ctx, r.queue, consumerConfig{prefetch: maxAdaptivePrefetch, redelivery: c.config.redelivery})
	if err == nil {
		err = consumer.Listen(r.route)
	}
	if err != nil {
		s.beginClose()
		return err
	}
	r.session = s
	return nil
}

func (r *requester) expect(req *pendingRequest, keys ...string) ([]string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range keys {
		if r.waiting[key] != nil {
			return nil, fmt.Errorf("%w: another request with the correlation id %q is waiting", ErrIllegalState, key)
		}
	}
	if r.waiting == nil {
		r.waiting = map[string]*pendingRequest{}
	}
	for _, key := range keys {
		r.waiting[key] = req
	}
	return keys, nil
}

func (r *requester) forget(keys []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range keys {
		delete(r.waiting, key)
	}
}

// routeRepliesLocked does the work of the requester's listener on the driver's goroutine, which
// saves each reply a goroutine switch. It reports whether work is left for the listener: to call
// an interceptor, which may block, or to grant credit, which a sink must not.
func (cs *consumerState) routeRepliesLocked() (listenerNeeded bool) {
	s := cs.session
	if !cs.listeningLocked() || s.halted || s.listeners.running != nil || s.conn.config.interceptor.Handle != nil {
		return true
	}
	for d, _ := cs.takeLocked(); d != nil; d, _ = cs.takeLocked() {
		_ = s.conn.requests.route(s.handlerCtx, d.newMessage(d.handovers, true))
		s.queueDupsOKAckLocked(d)
	}
	if cs.driverConsumer == nil {
		return true
	}
	_, due := cs.creditWantedLocked(true)
	return due
}

// route gives a reply to the request that waits for it. It never blocks.
func (r *requester) route(_ context.Context, m *Message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	req := r.waiting[m.CorrelationID]
	if i := strings.LastIndexByte(m.CorrelationID, ':'); req == nil && i >= 0 {
		req = r.waiting[m.CorrelationID[i+1:]] // Java clients put various prefixes before a UUID
	}
	if req != nil && req.reply == nil {
		req.reply = m
		close(req.answered)
	} else {
		err := fmt.Errorf("jms: no request waits for the reply to %q: it is late, or a second answer", m.CorrelationID)
		r.events.emitForMessage(EventReplyDropped, err, m.delivery.Message)
	}
	return nil
}
