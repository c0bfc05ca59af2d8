package jms

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/polyjms/polyjms/internal/isolation"
	"github.com/polyjms/polyjms/jms/driver"
)

// A Conn is a connection to a broker. When the broker is lost, it reconnects and
// restores its sessions, consumers and temporary destinations; calls made
// meanwhile wait for that, for as long as their contexts last. Each of those is
// restored by itself and without limit, and [Conn.Ping] names the ones that are down.
type Conn struct {
	connector     driver.Connector // only connect uses it, and its calls never overlap
	config        *dialConfig
	options       driver.Options
	idPrefix      string             // begins the names and ids that this connection makes
	idSeq         atomic.Uint64      // ends them
	poolSends     bool               // see [driver.Info.Forgets]
	adaptiveLimit int                // see [driver.Info.Window]
	process       *isolation.Process // whose pools pause for each other
	goroutines    goroutineGroup
	events        eventQueue
	requests      requester
	sources       sourceRegistry
	temporaries   temporaryRegistry

	runCtx       context.Context    // ends when the driver's connection is to close
	stopRunning  context.CancelFunc // ends runCtx
	abortCtx     context.Context    // ends when Close runs out of time, or has finished
	abort        context.CancelFunc // ends abortCtx
	disconnected chan struct{}      // closed when the last driver connection is closed
	closeDone    chan struct{}      // closed when shutdown has set closeErr
	closeErr     error

	// mu guards the rest. It may be taken before a session's mutex, never after.
	mu           sync.Mutex
	changed      condition
	driverConn   *driverConn // nil while reconnecting
	restoring    bool        // not every resource is yet known to be up or down on driverConn
	info         driver.Info
	failure      error // why reconnection gave up
	stopped      bool  // by Stop, until Start
	closing      bool  // Close has begun; listeners and callbacks may still use the connection
	closed       bool
	sessions     map[*Session]struct{}
	failedServes map[servedSource]*serveFailure
}

func open(ctx context.Context, connector driver.Connector, config *dialConfig, opts []DialOption) (*Conn, error) {
	if err := config.finish(opts); err != nil {
		return nil, err
	}
	c := &Conn{
		connector: connector, config: config, idPrefix: rand.Text()[:20], stopped: config.stopped,
		events:       eventQueue{callback: config.events, intercept: config.interceptor.Event, logger: config.logger},
		disconnected: make(chan struct{}), closeDone: make(chan struct{}),
		sessions: map[*Session]struct{}{}, failedServes: map[servedSource]*serveFailure{},
	}
	c.requests.events, c.requests.setup = &c.events, make(chan struct{}, 1)
	c.options = driver.Options{
		ClientID: config.clientID, Origin: cmp.Or(config.clientID, c.idPrefix),
		User: config.user, Password: config.password, Credentials: config.credentials,
		TLS: config.tls, Dialer: config.dialer,
		Heartbeat: config.heartbeat, MaxMessageSize: config.limits.MessageSize,
		Logger: cmp.Or(config.logger, slog.New(slog.DiscardHandler)), Notify: c.events.onDriverNotice,
	}
	c.abortCtx, c.abort = context.WithCancel(context.Background())
	c.runCtx, c.stopRunning = context.WithCancel(c.abortCtx)
	dc, err := c.connect(ctx)
	if err == nil {
		if err = config.redelivery.supportedBy(infoOf(dc.info)); err != nil {
			_ = dc.conn.Close(ctx)
		}
	}
	if err != nil {
		c.abort()
		return nil, err
	}
	c.driverConn, c.info, c.process = dc, dc.info, isolation.Of(dc.conn)
	c.poolSends, c.adaptiveLimit = dc.info.Forgets, cmp.Or(dc.info.Window, maxAdaptivePrefetch)
	c.goroutines.start(func() { c.supervise(dc) })
	return c, nil
}

// newName returns prefix followed by a text that no other call, on any
// connection, returns.
func (c *Conn) newName(prefix string) string {
	var buf [64]byte // on the stack, so that only the result is allocated
	b := append(append(append(buf[:0], prefix...), c.idPrefix...), '-')
	return string(strconv.AppendUint(b, c.idSeq.Add(1), 10))
}

// ClientID returns the connection's client id, or "" if it has none.
func (c *Conn) ClientID() string { return c.config.clientID }

// Info describes a broker, as the driver is configured. See [Conn.Info].
type Info struct {
	// Product and Version name the broker, as far as it tells them.
	Product, Version string

	// MaxMessageSize is the broker's limit in bytes, or zero if it has none or does
	// not tell.
	MaxMessageSize int

	// Rejects is set if the broker has a dead-letter route of its own, as
	// [RedeliveryPolicy.RejectToBroker] needs.
	Rejects bool

	// Differences lists the behaviours that are weaker on this backend, or refused.
	Differences []Difference

	// Protocol names the wire protocol, such as [driver.ProtocolKafka], as the [Metadata] of the
	// broker's messages does. It is empty if they have none.
	Protocol string

	// TopicPatterns is set if a [TopicPattern] can be subscribed to.
	TopicPatterns bool
}

func infoOf(d driver.Info) Info {
	return Info{d.Product, d.Version, d.MaxMessageSize, d.Rejects, slices.Clone(d.Differences), d.Protocol, d.TopicPatterns}
}

// A Difference declares that one behaviour is weaker on a backend, or refused.
type Difference = driver.Difference

// Info describes the broker last connected to, and lists the behaviours that
// differ on it.
func (c *Conn) Info() Info {
	c.mu.Lock()
	defer c.mu.Unlock()
	return infoOf(c.info)
}

// DeleteDestination removes a queue or a topic from the broker, with its messages. Removing
// one that does not exist succeeds. It may need more permissions than sending and receiving
// do.
func (c *Conn) DeleteDestination(ctx context.Context, d Destination) error {
	if d.IsTemporary() {
		return c.DeleteTemporary(ctx, d)
	}
	err := d.check()
	if err == nil {
		err = c.withDriverConn(ctx, func(dc *driverConn) error { return dc.conn.Delete(ctx, d.d) })
	}
	return opErrorOn("delete", d, err)
}

// checkUsableLocked fails if the connection is closed, or reconnection has given up.
func (c *Conn) checkUsableLocked() error {
	if c.closed {
		return ErrClosed
	}
	return c.failure
}

// sessionsLocked returns a snapshot of the open sessions.
func (c *Conn) sessionsLocked() []*Session { return slices.Collect(maps.Keys(c.sessions)) }

// wakeAll makes whoever waits on the connection or a session check its condition again.
func (c *Conn) wakeAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changed.broadcast()
	for s := range c.sessions {
		s.mu.Lock()
		s.changed.broadcast()
		s.mu.Unlock()
	}
}

// Start begins or resumes handing over messages.
func (c *Conn) Start() error {
	_, err := c.setStopped(false)
	return opError("start", err)
}

// Stop pauses the handing over of messages until [Conn.Start], and waits for
// running listeners to return. Nothing is lost, and sending goes on. A listener
// that calls Stop with its own context gets [ErrIllegalState].
func (c *Conn) Stop(ctx context.Context) error {
	if scope := scopeOf(ctx); scope.session != nil && scope.session.conn == c && scope.inListener() {
		return opError("stop", errOwnListener)
	}
	sessions, err := c.setStopped(true)
	for _, s := range sessions {
		err = cmp.Or(err, s.awaitListener(ctx))
	}
	return opError("stop", err)
}

func (c *Conn) setStopped(stopped bool) (affected []*Session, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, ErrClosed
	}
	c.stopped = stopped
	for s := range c.sessions {
		if !s.internal {
			s.setStopped(stopped)
			affected = append(affected, s)
		}
	}
	return affected, nil
}

// disconnectGrace is how long Close still waits for the sockets to close after its context
// has ended. The driver is then closing abruptly, so no answer of the broker is awaited.
// The bound keeps a driver or a dialer that is slow to stop from holding up Close.
const disconnectGrace = 250 * time.Millisecond

// Close waits for running listeners, closes every session as [Session.Close]
// does, and disconnects, which ends the temporary destinations. It returns the
// failures of sends that did not wait.
//
// If ctx ends first, handlers' contexts end and the connection is dropped:
// unconfirmed sends are in doubt, and the broker takes unacknowledged messages
// back. Closing again does no harm. A listener or send callback that calls Close
// with its own context gets [ErrIllegalState].
func (c *Conn) Close(ctx context.Context) error {
	if scope := scopeOf(ctx); scope.session != nil && scope.session.conn == c {
		if err := scope.session.checkCanClose(ctx); err != nil {
			return opError("close connection", err)
		}
	}
	callback := c.events.currentCallback() // It may be the caller, so drain must not wait long for it.
	c.mu.Lock()
	first := !c.closing
	if first {
		c.closing = true
		c.goroutines.start(c.shutdown)
	}
	c.mu.Unlock()
	if err := c.goroutines.wait(ctx); err != nil && !isClosed(c.closeDone) {
		c.abort()
		grace, cancel := context.WithTimeout(context.Background(), disconnectGrace)
		defer cancel()
		if first && await(grace, c.closeDone) == nil {
			err = joinErrors(err, c.closeErr)
		}
		return opError("close connection", err)
	}
	_ = c.events.drain(ctx, callback) // The connection is closed, whatever the callback does.
	if !first {
		return nil
	}
	return opError("close connection", c.closeErr)
}

// shutdown lets the application's sessions finish before the requester's, which
// their listeners may be using.
func (c *Conn) shutdown() {
	c.mu.Lock()
	sessions := slices.DeleteFunc(c.sessionsLocked(), func(s *Session) bool { return s.internal })
	c.mu.Unlock()
	for _, s := range sessions {
		s.halt()
	}
	for _, s := range sessions {
		_ = s.awaitListener(c.abortCtx)
	}
	errs := closeSessions(sessions)

	c.mu.Lock()
	c.closed = true
	c.changed.broadcast()
	sessions = c.sessionsLocked()
	c.mu.Unlock()
	errs = append(errs, closeSessions(sessions)...)

	c.stopRunning()
	<-c.disconnected
	c.abort()
	c.closeErr = joinErrors(errs...)
	close(c.closeDone)
}

// closeSessions closes the sessions concurrently, and returns the errors of those that
// nobody else was closing.
func closeSessions(sessions []*Session) (errs []error) {
	mine := make([]bool, len(sessions))
	for i, s := range sessions {
		mine[i] = s.beginClose()
	}
	for i, s := range sessions {
		<-s.closeDone
		if mine[i] {
			errs = append(errs, s.closeErr)
		}
	}
	return errs
}
