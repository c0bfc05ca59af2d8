package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"
	"github.com/segmentio/kafka-go/protocol/metadata"

	"github.com/polyjms/polyjms/jms/driver"
)

// Config says how to reach a cluster.
type Config struct {
	// Dial opens every socket, with TLS if that is wanted: [driver.Options.Dial].
	Dial func(ctx context.Context, addr string) (net.Conn, error)
	// Login is asked for each socket, and for each renewal of its session. It is nil for no
	// authentication. After an error that matches [driver.ErrCredentialsUnavailable], calls try again.
	Login func(context.Context) (Login, error)
	// Rotating says that they also do so after a refusal, as Login may soon know better.
	Rotating bool
	// ClientID is the name under which brokers log and meter the client.
	ClientID string
	// Heartbeat is the interval of liveness checks; zero means 10 seconds.
	Heartbeat time.Duration
	// Warn learns of trouble that no call returns, such as throttling. It may be nil, and must not block.
	Warn func(error)
}

// A Client is one connection to a cluster. It is safe for concurrent use.
type Client struct {
	cfg    Config
	ctx    context.Context
	cancel context.CancelCauseFunc
	tasks  sync.WaitGroup

	connected    time.Time
	descriptions *coalescer[Topic]
	topicIDs     *coalescer[topicIdentity]

	warnOfThrottle, warnOfLogin func(error)

	replication atomic.Pointer[replicationDefaults] // nil until a topic is created

	mu           sync.Mutex // guards the fields below, and additions to tasks
	sockets      map[*socket]struct{}
	idle         map[string][]*socket
	queues       map[queueKey]*requestQueue
	fetches      map[string]*brokerFetches
	watched      []string // the brokers that are alive, longest watched first
	watchers     int
	brokers      map[int32]string
	leaders      map[string][]int32
	topics       map[string]topicMetadata
	coordinators map[coordinatorKey]string

	throttles     map[throttleKey]time.Time // when each ends
	loginFailures map[string]loginFailure   // by broker
}

// Connect reaches the cluster through the broker at addr. The context covers
// the connecting only.
func Connect(ctx context.Context, addr string, cfg Config) (*Client, error) {
	cfg.Heartbeat = cmp.Or(cfg.Heartbeat, 10*time.Second)
	c := &Client{
		cfg:          cfg,
		sockets:      map[*socket]struct{}{},
		connected:    time.Now(),
		idle:         map[string][]*socket{},
		queues:       map[queueKey]*requestQueue{},
		fetches:      map[string]*brokerFetches{},
		leaders:      map[string][]int32{},
		topics:       map[string]topicMetadata{},
		coordinators: map[coordinatorKey]string{},

		throttles:      map[throttleKey]time.Time{},
		loginFailures:  map[string]loginFailure{},
		warnOfThrottle: LimitWarnings(cfg.Warn),
		warnOfLogin:    LimitWarnings(cfg.Warn),
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.descriptions, c.topicIDs = newCoalescer(c, c.describeEach), newCoalescer(c, c.identify)
	c.spawn(c.checkSockets)
	s, err := c.open(ctx, addr)
	var res metadata.Response
	if err == nil {
		err = s.roundTrip(ctx, &metadata.Request{TopicNames: []string{}}, &res)
		if cfg.Login == nil && errors.Is(err, io.EOF) {
			err = fmt.Errorf("%w: the broker hung up after its greeting, as one does that wants a user and password: %w", driver.ErrSecurity, err)
		}
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	c.watched, c.watchers = []string{addr}, 1
	c.spawn(func() { c.watch(s) })
	c.updateMetadata(&res)
	return c, nil
}

// Done is closed when the client has ended: by Close, or because all the
// brokers that it watches were cut off, or silent for three heartbeats, at once.
func (c *Client) Done() <-chan struct{} { return c.ctx.Done() }

// Err says why the client ended, and is nil until then. It matches
// [driver.ErrConnectionLost].
func (c *Client) Err() error { return context.Cause(c.ctx) }

// Fail ends the client with this cause, without waiting.
func (c *Client) Fail(cause error) {
	if !errors.Is(cause, driver.ErrConnectionLost) {
		cause = fmt.Errorf("%w: %w", driver.ErrConnectionLost, cause)
	}
	c.mu.Lock()
	c.cancel(cause)
	sockets := slices.Collect(maps.Keys(c.sockets))
	c.mu.Unlock()
	for _, s := range sockets {
		s.fail(cause)
	}
}

// Close ends the client at once, and waits for its goroutines and its
// producers' callbacks.
func (c *Client) Close() {
	c.Fail(errors.New("the connection was closed"))
	c.tasks.Wait()
}

// Ping makes a round trip.
func (c *Client) Ping(ctx context.Context) error {
	return c.retry(ctx, func() error {
		return c.request(ctx, c.anyBroker(), &apiversions.Request{}, &apiversions.Response{}, 0)
	})
}

// spawn runs task in a goroutine that Close waits for, unless the client has ended.
func (c *Client) spawn(task func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Err() != nil {
		return false
	}
	c.tasks.Go(task)
	return true
}

// open connects and authenticates a socket.
func (c *Client) open(ctx context.Context, addr string) (*socket, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	conn, err := c.cfg.Dial(ctx, addr)
	if err != nil {
		return nil, cmp.Or[error](c.Err(), &socketError{addr, err})
	}
	s := newSocket(c, addr, conn)
	c.mu.Lock()
	c.sockets[s] = struct{}{}
	c.mu.Unlock()
	if !c.spawn(s.read) {
		s.fail(errSocketClosed)
		return nil, c.Err()
	}
	if err := s.handshake(ctx); err != nil {
		s.fail(err)
		return nil, cmp.Or(c.Err(), err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready = true
	return s, nil
}

func (s *socket) handshake(ctx context.Context) error {
	var res apiversions.Response
	if err := s.roundTrip(ctx, &apiversions.Request{}, &res); err != nil {
		return err
	}
	s.versions = make(map[protocol.ApiKey]versionRange, len(res.ApiKeys))
	for _, api := range res.ApiKeys {
		s.versions[protocol.ApiKey(api.ApiKey)] = versionRange{api.MinVersion, api.MaxVersion}
	}
	if err := brokerError(res.ErrorCode, ""); err != nil || s.client.cfg.Login == nil {
		return err
	}
	x, err := s.beginLogin(ctx)
	if err == nil {
		err = s.authenticate(ctx, x)
	}
	if err == nil {
		s.client.spawn(s.keepAuthenticated)
	}
	return err
}

// send starts a request, which asks the broker to hold it for up to wait, on a
// socket of its own. An error means that nothing was written.
func (c *Client) send(ctx context.Context, addr string, req protocol.Message, wait time.Duration, wake wakeup) (*call, error) {
	if err := c.awaitThrottle(ctx, throttleKey{addr, req.ApiKey()}); err != nil {
		return nil, err
	}
	k := &call{wait: wait, wake: wake}
	if wait == 0 {
		var err error
		if k.leave, err = c.admit(ctx, queueKey{addr, classOf(req.ApiKey())}); err != nil {
			return nil, err
		}
	}
	return c.startPooled(ctx, addr, req, k)
}

// startPooled writes req as the call k, on a socket from the pool.
func (c *Client) startPooled(ctx context.Context, addr string, req protocol.Message, k *call) (*call, error) {
	k.pooled = true
	s, err := c.acquire(ctx, addr)
	if err == nil {
		if err = s.start(ctx, req, k); err == nil {
			return k, nil
		}
		c.release(s)
	}
	if k.leave != nil {
		k.leave(err)
	}
	return nil, err
}

// request makes one attempt at a request.
func (c *Client) request(ctx context.Context, addr string, req protocol.Message, res any, wait time.Duration) error {
	k, err := c.send(ctx, addr, req, wait, nil)
	if err != nil {
		return err
	}
	return k.await(ctx, res)
}
