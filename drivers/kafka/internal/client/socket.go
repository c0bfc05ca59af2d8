package client

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/polyjms/polyjms/internal/sendbuf"
	"github.com/polyjms/polyjms/jms/driver"
)

const (
	// brokerTimeout is how long a broker may work on a request.
	brokerTimeout = 20 * time.Second
	// requestTimeout is the longest that a response may take, beyond a wait that the request
	// asks for. Like dialTimeout, it is for a broker that does not respond.
	requestTimeout = 30 * time.Second
	// dialTimeout covers the connecting and authenticating of a further socket.
	dialTimeout = 10 * time.Second

	firstFrameLimit = 64 << 10
	frameLimit      = 1 << 30
)

var errSocketClosed = errors.New("the socket was closed by the client")

func millis(d time.Duration) int32 { return int32(min(d.Milliseconds(), 1<<31-1)) }

// A socket carries requests to one broker, which answers them one at a time and
// in order. A request that waits therefore needs a socket to itself.
type socket struct {
	client *Client
	addr   string
	conn   net.Conn

	ctx     context.Context // ends when the socket fails
	cancel  context.CancelFunc
	retired context.Context // ends when the socket is to be replaced, although it may still work
	retire  context.CancelFunc

	versions map[protocol.ApiKey]versionRange // set while the socket is opened

	availableAt time.Time // since or from when the pool may give it out; guarded by the client's mutex

	// writeLock guards writes to conn, so that they are in the order of pending. It is held
	// throughout a SASL exchange, so waiting for it ends with a context.
	writeLock chan struct{}

	mu          sync.Mutex // guards the fields below
	pending     []*call
	lastID      uint32
	err         error
	ready       bool          // it has been opened
	beating     bool          // a heartbeat is being written
	heard       time.Time     // when bytes last came
	mutedUntil  time.Time     // the end of the last throttle time
	maxThrottle time.Duration // see [Producer.MaxThrottle]

	session          saslSession
	reauthenticating bool // stays set if that fails
}

func newSocket(c *Client, addr string, conn net.Conn) *socket {
	s := &socket{client: c, addr: addr, conn: conn, writeLock: make(chan struct{}, 1)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.retired, s.retire = context.WithCancel(context.Background())
	return s
}

func (s *socket) lockWrites(ctx context.Context) error {
	select {
	case s.writeLock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *socket) unlockWrites() { <-s.writeLock }

// A call is a request that has been, or is being, written.
type call struct {
	key       protocol.ApiKey
	version   int16
	id        uint32
	started   time.Time
	wait      time.Duration      // how long the request asks the broker to hold it
	timeout   time.Duration      // the socket fails after so long a silence; zero for wait and the usual time
	pooled    bool               // the socket goes back to the pool when the call ends
	exclusive bool               // the caller holds the write lock
	leave     func(unsent error) // gives up its place among the broker's requests; may be nil
	wake      wakeup             // notified after done is closed; may be nil

	done     chan struct{}
	throttle time.Duration
	frame    *Frame
	err      error
}

// A wakeup wakes one goroutine, now or when it next waits.
type wakeup chan struct{}

func newWakeup() wakeup { return make(wakeup, 1) }

func (s wakeup) notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s *socket) finish(k *call, frame *Frame, err error) {
	k.frame, k.err = frame, err
	if k.pooled {
		s.client.release(s)
	}
	if k.leave != nil {
		k.leave(nil)
	}
	close(k.done)
	k.wake.notify()
}

func (k *call) ended() bool {
	select {
	case <-k.done:
		return true
	default:
		return false
	}
}

// await decodes the response into res. A call outlives a ctx that ends first.
func (k *call) await(ctx context.Context, res any) error {
	if !k.ended() {
		select {
		case <-k.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if k.err != nil {
		return k.err
	}
	return decodeResponse(k.frame.b, k.key, k.version, res)
}

var requests = sync.Pool{New: func() any { return new(sendbuf.Buffer) }}

// start writes req as the call k. An error means that nothing was written.
func (s *socket) start(ctx context.Context, req protocol.Message, k *call) (err error) {
	if err := s.awaitUnmuted(ctx); err != nil {
		return err
	}
	k.key, k.done = req.ApiKey(), make(chan struct{})
	if k.version, err = s.version(req); err != nil {
		return err
	}
	frame := requests.Get().(*sendbuf.Buffer)
	defer requests.Put(frame)
	defer frame.Reset(maxPooledBytes)
	if err := encodeRequest(frame, req, k.version, s.client.cfg.ClientID); err != nil {
		return err
	}
	if !k.exclusive {
		if err := s.lockWrites(ctx); err != nil {
			return err
		}
		defer s.unlockWrites()
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	if s.err != nil {
		defer s.mu.Unlock()
		return s.err
	}
	s.lastID++
	k.id = s.lastID
	k.started, k.timeout = time.Now(), cmp.Or(k.timeout, k.wait+s.client.responseTimeout(k.key, frame.Len()))
	s.pending = append(s.pending, k)
	s.mu.Unlock()

	binary.BigEndian.PutUint32(frame.Bytes[8:], k.id)
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, func() { s.fail(errSocketClosed) })()
	}
	if err := frame.Send(s.conn); err != nil {
		s.fail(err)
	}
	return nil
}

func (s *socket) roundTrip(ctx context.Context, req protocol.Message, res any) error {
	k := call{timeout: requestTimeout}
	if err := s.start(ctx, req, &k); err != nil {
		return err
	}
	return k.await(ctx, res)
}

func (s *socket) version(req protocol.Message) (int16, error) {
	key := req.ApiKey()
	ours := supportedVersions[key]
	if own, ok := req.(interface{ versions() versionRange }); ok {
		ours = own.versions()
	}
	theirs, ok := s.versions[key]
	if v := min(ours.max, theirs.max); key == protocol.ApiVersions || ok && v >= max(ours.min, theirs.min) {
		return v, nil
	}
	return 0, fmt.Errorf("%w: broker %s lacks version %d of %v, which Kafka has from 2.5 on", driver.ErrNotSupported, s.addr, ours.min, key)
}

// read passes responses to their calls until the socket fails, and then fails the rest.
func (s *socket) read() {
	r := bufio.NewReader(s)
	for limit := uint32(firstFrameLimit); ; limit = frameLimit {
		frame, err := readFrame(r, limit)
		var k *call
		if err == nil {
			k, err = s.takePending(frame.b)
		}
		if err != nil {
			s.fail(err)
			break
		}
		if k.throttle > 0 {
			s.client.noteThrottle(s.addr, k)
			if k.key == protocol.Fetch {
				_ = s.awaitUnmuted(context.Background())
			}
		}
		s.finish(k, frame, nil)
	}
	s.client.forget(s)
	s.mu.Lock()
	pending, err := s.pending, s.err
	s.pending = nil
	s.mu.Unlock()
	for _, k := range pending {
		s.finish(k, nil, err)
	}
}

// takePending finds the call that a response answers, and notes its throttle time.
func (s *socket) takePending(response []byte) (*call, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) == 0 || s.pending[0].id != binary.BigEndian.Uint32(response[4:]) {
		return nil, errors.New("the broker answered a request that was not made")
	}
	k := s.pending[0]
	s.pending = slices.Delete(s.pending, 0, 1)
	if k.throttle = throttleTime(response, k.key, k.version); k.throttle > 0 {
		s.mutedUntil = time.Now().Add(k.throttle)
	}
	return k, nil
}

func readFrame(r *bufio.Reader, limit uint32) (*Frame, error) {
	head, err := r.Peek(4)
	if err != nil {
		return nil, err
	}
	const tlsAlert = "\x15\x03"
	size := binary.BigEndian.Uint32(head)
	switch {
	case size >= 4 && size <= limit:
		frame := newFrame(4 + int(size))
		_, err := io.ReadFull(r, frame.b)
		return frame, err
	case limit != firstFrameLimit:
		return nil, fmt.Errorf("an answer claims %d bytes", size)
	case string(head[:2]) == tlsAlert:
		return nil, fmt.Errorf("%w: the server expects TLS: use kafka+tls://", driver.ErrNotSupported)
	case string(head) == "AMQP":
		return nil, fmt.Errorf("%w: the server speaks AMQP, not Kafka: use amqp:// or rabbitmq://", driver.ErrNotSupported)
	}
	return nil, fmt.Errorf("%w: the server does not speak Kafka's protocol", driver.ErrNotSupported)
}

// fail closes the socket. Its calls end with the first cause given.
func (s *socket) fail(cause error) {
	s.mu.Lock()
	first := s.err == nil
	if first {
		if s.err = s.client.Err(); s.err == nil {
			s.err = &socketError{s.addr, cause}
		}
		s.cancel()
	}
	s.mu.Unlock()
	if !first {
		return
	}
	conn := s.conn
	if secure, ok := conn.(interface{ NetConn() net.Conn }); ok {
		conn = secure.NetConn() // TLS would try, for seconds, to say goodbye
	}
	_ = conn.Close()
}

func (s *socket) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}
