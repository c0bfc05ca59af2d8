// Package socket wraps a network connection so that writing to it never blocks.
//
// amqp091-go writes each frame under locks that nothing can interrupt, and a
// broker with a resource alarm stops reading. Here a write only joins a buffer,
// which one goroutine sends: a lone frame leaves at once, and frames that come
// while a write is under way leave together in the next.
package socket

import (
	"context"
	"net"
	"sync"
	"time"
)

// Backlog is the number of unsent bytes at which [Socket.Wait] begins to wait.
const Backlog = 1 << 20

// A Socket is the transport of one AMQP connection. It is safe for concurrent use.
type Socket struct {
	conn    net.Conn
	wake    chan struct{} // tells the writer of new bytes
	closed  chan struct{}
	stopped chan struct{} // closed when the writer has returned

	mu       sync.Mutex // guards the fields below
	pending  []byte
	room     chan struct{} // closed when pending is taken; nil if nobody waits
	greeting []byte
	err      error
}

// New takes conn over. The caller must call [Socket.Close].
func New(conn net.Conn) *Socket {
	s := &Socket{conn: conn, wake: make(chan struct{}, 1), closed: make(chan struct{}), stopped: make(chan struct{})}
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
		err = s.err
	}
	return n, err
}

// Greeting returns the first bytes that the peer sent, up to eight.
func (s *Socket) Greeting() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.greeting)
}

// SetReadDeadline lets the client library watch for missed heartbeats.
func (s *Socket) SetReadDeadline(t time.Time) error { return s.conn.SetReadDeadline(t) }

// Write queues p, however much is queued already: see [Socket.Wait].
func (s *Socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return 0, s.err
	}
	s.pending = append(s.pending, p...)
	select {
	case s.wake <- struct{}{}:
	default:
	}
	return len(p), nil
}

// Wait returns nil when less than [Backlog] is queued, or else the error of the
// context or the socket, whichever ends first.
func (s *Socket) Wait(ctx context.Context) error {
	for {
		s.mu.Lock()
		if err := s.err; err != nil || len(s.pending) < Backlog {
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
	s.fail(net.ErrClosed)
	<-s.stopped
	return nil
}

func (s *Socket) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.end(err)
	}
}

// end is called once, with mu held.
func (s *Socket) end(err error) {
	s.err, s.pending = err, nil
	close(s.closed)
	raw := s.conn
	if secured, ok := raw.(interface{ NetConn() net.Conn }); ok {
		raw = secured.NetConn() // a TLS farewell would wait for a peer that does not read
	}
	_ = raw.Close()
}

func (s *Socket) send() {
	defer close(s.stopped)
	var batch []byte
	for {
		select {
		case <-s.wake:
		case <-s.closed:
			return
		}
		if cap(batch) > 2*Backlog {
			batch = nil // do not keep the space of one huge message
		}
		s.mu.Lock()
		batch, s.pending = s.pending, batch[:0]
		if s.room != nil {
			close(s.room)
			s.room = nil
		}
		s.mu.Unlock()
		if len(batch) == 0 {
			continue
		}
		if _, err := s.conn.Write(batch); err != nil {
			s.fail(err)
		}
	}
}
