// Package socket wraps a network connection so that writing to it never blocks.
//
// amqp091-go writes each frame under locks that nothing can interrupt, and a
// broker with a resource alarm stops reading. Here a write joins a buffer. The
// caller sends a lone frame itself, as far as the kernel takes it at once. One
// goroutine sends the rest, and frames that come meanwhile leave together.
package socket

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/polyjms/polyjms/internal/sendbuf"
)

// Backlog is the number of unsent bytes at which [Socket.Wait] begins to wait.
const Backlog = 1 << 20

// An Urgency says when appended bytes leave.
type Urgency uint8

// The urgencies.
const (
	Later    Urgency = iota // with the next bytes that have a higher one
	Gathered                // once gatherBytes are queued, or after gatherTime
	Soon                    // as soon as the socket's goroutine runs
	Now                     // before the call returns, if that takes no waiting
)

const (
	gatherBytes = 64 << 10
	gatherTime  = time.Millisecond
)

// A Socket is the transport of one AMQP connection. It is safe for concurrent use.
type Socket struct {
	conn    net.Conn
	direct  func([]byte) int // see directWriter
	wake    chan struct{}    // tells the writer of new bytes
	closed  chan struct{}
	stopped chan struct{} // closed when the writer has returned

	mu       sync.Mutex // guards the fields below
	pending  sendbuf.Buffer
	spare    []byte        // the buffer of the last write
	writing  bool          // whether a write is under way
	alarm    *time.Timer   // wakes the writer for gathered bytes
	armed    bool          // whether alarm is set for those in pending
	patience time.Duration // see SetReadDeadline
	renewed  time.Time     // when the read deadline was last set
	room     chan struct{} // closed when pending is taken; nil if nobody waits
	greeting []byte
	err      error
}

// New takes conn over. The caller must call [Socket.Close].
func New(conn net.Conn) *Socket {
	s := &Socket{conn: conn, direct: directWriter(conn), wake: make(chan struct{}, 1), closed: make(chan struct{}), stopped: make(chan struct{})}
	s.alarm = time.AfterFunc(gatherTime, s.rouse)
	s.alarm.Stop()
	go s.send()
	return s
}

// Read reads from the network.
func (s *Socket) Read(p []byte) (int, error) {
	const greetingSize = 8
	n, err := s.conn.Read(p)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.greeting = append(s.greeting, p[:min(n, greetingSize-len(s.greeting))]...)
	if err != nil {
		if s.err == nil {
			s.end(err)
		}
		return n, s.err
	}
	if s.patience > 0 && time.Since(s.renewed) > s.patience/16 {
		s.renewed = time.Now()
		_ = s.conn.SetReadDeadline(s.renewed.Add(s.patience)) // the next read tells of a failure
	}
	return n, nil
}

// Plain reports whether the socket is known to be bare TCP, where a read that leaves
// room has taken all that had arrived. One of TLS takes a single record.
func (s *Socket) Plain() bool { return s.direct != nil }

// Greeting returns the first bytes that the peer sent, up to eight.
func (s *Socket) Greeting() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.greeting)
}

// SetReadDeadline lets the client library watch for missed heartbeats. As that does
// not see every frame, the deadline also moves on whenever bytes arrive.
func (s *Socket) SetReadDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.renewed = time.Now()
	s.patience = t.Sub(s.renewed)
	return s.conn.SetReadDeadline(t)
}

// Write is [Socket.Append] of p, to leave [Now].
func (s *Socket) Write(p []byte) (int, error) {
	err := s.Append(Now, func(b *sendbuf.Buffer) error {
		b.Bytes = append(b.Bytes, p...)
		return nil
	})
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

// Append queues what add appends to its argument, unless add fails. It does so
// however much is queued already: see [Socket.Wait].
func (s *Socket) Append(urgency Urgency, add func(*sendbuf.Buffer) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return s.err
	}
	before := s.pending
	if err := add(&s.pending); err != nil {
		s.pending = before
		return err
	}
	switch size := s.pending.Len(); {
	case s.writing, urgency == Later && size < gatherBytes: // whoever writes looks again
		return nil
	case urgency == Gathered && size < gatherBytes:
		if !s.armed {
			s.armed = true
			s.alarm.Reset(gatherTime)
		}
		return nil
	case urgency != Soon && s.direct != nil && size == len(s.pending.Bytes):
		s.write(func(b sendbuf.Buffer) []byte { return b.Bytes[s.direct(b.Bytes):] })
	}
	if s.pending.Len() > 0 {
		s.rouse()
	}
	return nil
}

func (s *Socket) rouse() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// write gives all that is pending to out, and queues again what that returns.
// It needs s.mu, and releases it meanwhile.
func (s *Socket) write(out func(sendbuf.Buffer) []byte) {
	batch := s.pending
	s.pending, s.spare, s.writing = sendbuf.Buffer{Bytes: s.spare[:0]}, nil, true
	if s.armed {
		s.armed = false
		s.alarm.Stop()
	}
	if s.room != nil {
		close(s.room)
		s.room = nil
	}
	s.mu.Unlock()
	unsent := out(batch)
	s.mu.Lock()
	s.writing = false
	if len(unsent) > 0 && s.err == nil {
		s.pending.Prepend(unsent)
	}
	if cap(batch.Bytes) <= 2*Backlog { // do not keep the space of one huge message
		s.spare = batch.Bytes
	}
}

// Wait returns nil when less than [Backlog] is queued, or else the error of the
// context or the socket, whichever ends first.
func (s *Socket) Wait(ctx context.Context) error {
	for {
		s.mu.Lock()
		if err := s.err; err != nil || s.pending.Len() < Backlog {
			s.mu.Unlock()
			return err
		}
		if s.room == nil {
			s.room = make(chan struct{})
		}
		room := s.room
		s.mu.Unlock()
		select {
		case <-room:
		case <-s.closed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Err says why the socket ended. It is nil while the socket lives.
func (s *Socket) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Close drops what is unsent, and returns when the writer has. It can be repeated.
func (s *Socket) Close() error {
	s.Fail(net.ErrClosed)
	<-s.stopped
	return nil
}

// Fail ends the socket with err, unless it has ended.
func (s *Socket) Fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.end(err)
	}
}

// end is called once, with mu held.
func (s *Socket) end(err error) {
	s.err, s.pending = err, sendbuf.Buffer{}
	close(s.closed)
	raw := s.conn
	if secured, ok := raw.(interface{ NetConn() net.Conn }); ok {
		raw = secured.NetConn() // a TLS farewell would wait for a peer that does not read
	}
	_ = raw.Close()
}

func (s *Socket) send() {
	defer close(s.stopped)
	out := func(b sendbuf.Buffer) []byte {
		if err := b.Send(s.conn); err != nil {
			s.Fail(err)
		}
		return nil
	}
	for {
		select {
		case <-s.wake:
		case <-s.closed:
			return
		}
		s.mu.Lock()
		for s.pending.Len() > 0 && !s.writing {
			s.write(out)
		}
		s.mu.Unlock()
	}
}
