package amqpconn

import (
	"bufio"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// maxUnsent is the number of unsent bytes at which publishers wait. Less would make
// writes small, and more would only hold memory while the broker does not read.
const maxUnsent = 1 << 20

// A socket is a network connection whose Write never blocks.
//
// amqp091-go writes under locks that nothing can interrupt, and a broker with a
// resource alarm stops reading. So a write joins a buffer, which one goroutine sends.
type socket struct {
	conn    net.Conn
	in      *bufio.Reader // the library reads only 4 KiB at a time
	gather  atomic.Bool   // see [Channel.GatherWrites]
	wake    chan struct{} // tells the writer of new bytes
	closed  chan struct{}
	stopped chan struct{} // closed when the writer has returned

	maxSilence    atomic.Int64 // a time.Duration: see [socket.limitSilence]
	deadlineMoved time.Time    // only Read uses it

	mu       sync.Mutex // guards the fields below
	unsent   []byte
	room     chan struct{} // closed when the writer takes unsent; nil if nobody waits
	greeting []byte        // the first bytes that the peer sent
	err      error
}

// newSocket takes conn over. The caller must call Close.
func newSocket(conn net.Conn) *socket {
	s := &socket{conn: conn, in: bufio.NewReaderSize(conn, 64<<10), wake: make(chan struct{}, 1), closed: make(chan struct{}), stopped: make(chan struct{})}
	go s.writeLoop()
	return s
}

func (s *socket) Read(p []byte) (int, error) {
	const greetingSize = 8
	// Moving the deadline is dear, and a peer writes three times within it.
	if d := time.Duration(s.maxSilence.Load()); d > 0 && time.Since(s.deadlineMoved) > d/100 {
		s.deadlineMoved = time.Now()
		_ = s.conn.SetReadDeadline(s.deadlineMoved.Add(d)) // this fails only if the read does
	}
	n, err := s.in.Read(p)
	if err != nil {
		s.fail(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.greeting = append(s.greeting, p[:min(n, greetingSize-len(s.greeting))]...)
	if err != nil {
		return n, s.err
	}
	return n, nil
}

// limitSilence ends the socket when the peer has sent nothing for d, unless that is zero.
//
// The client library would do this if a socket had the method SetReadDeadline, but it
// would wake another goroutine for it with every frame.
func (s *socket) limitSilence(d time.Duration) {
	if d > 0 {
		s.maxSilence.Store(int64(d))
		_ = s.conn.SetReadDeadline(time.Now().Add(d)) // for a Read that is under way
	}
}

// Write buffers p, however much is unsent already: see [socket.awaitRoom].
func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return 0, s.err
	}
	s.unsent = append(s.unsent, p...)
	Signal(s.wake)
	return len(p), nil
}

func (s *socket) writeLoop() {
	defer close(s.stopped)
	var batch []byte
	for {
		select {
		case <-s.wake:
		case <-s.closed:
			return
		}
		if s.gather.Swap(false) {
			time.Sleep(time.Millisecond) // only the application knows whether more is coming
		}
		if cap(batch) > 2*maxUnsent { // do not keep the space of one huge message
			batch = nil
		}
		s.mu.Lock()
		batch, s.unsent = s.unsent, batch[:0]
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

// awaitRoom returns nil when less than maxUnsent is buffered, or else the error of
// the context or the socket, whichever ends first.
func (s *socket) awaitRoom(ctx context.Context) error {
	for {
		s.mu.Lock()
		if err := s.err; err != nil || len(s.unsent) < maxUnsent {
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

// state returns the peer's first bytes, and why the socket ended if it has.
func (s *socket) state() (greeting string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.greeting), s.err
}

// Close drops what is unsent, and returns when the writer has. It can be repeated.
func (s *socket) Close() error {
	s.fail(net.ErrClosed)
	<-s.stopped
	return nil
}

func (s *socket) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return
	}
	s.err, s.unsent = err, nil
	close(s.closed)
	raw := s.conn
	if secured, ok := raw.(interface{ NetConn() net.Conn }); ok {
		raw = secured.NetConn() // closing TLS would wait for a peer that does not read
	}
	_ = raw.Close()
}
