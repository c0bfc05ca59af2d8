package amqp10

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/adapter"
	"github.com/polyjms/polyjms/jms/driver"
)

// conn implements [driver.Conn].
type conn struct {
	amqp        *adapter.Conn
	addr        string
	otherHosts  []string // the listed ones, but for the one that led here
	config      dialConfig
	options     driver.Options
	login       driver.Credentials
	broker      brokerInfo
	containerID string
	next        connector // for the connection that replaces this one

	// control carries the links that belong to no session of the application.
	control *adapter.Session
	pinger  *adapter.Coordinator // for Ping: AMQP has no ping, so it declares an empty transaction

	ignoresDelay atomic.Pointer[bool] // nil until the broker has been asked
	delayWarning sync.Once            // warns of a broker that ignores delays
	renewed      atomic.Bool          // there are newer credentials than login
	volatiles    volatileNames
	silentHosts  sync.Map // those of otherHosts that are left out: see [conn.leaveOut]

	replyQueues       replyQueues
	unfinishedWatches *sync.Map // a set of unfinishedWatch; the next connection gets the same map

	cluster  atomic.Pointer[clusterConnections] // nil until the broker has been asked
	uncopied sync.Map                           // the durable subscriptions whose missing copies have been warned of
	warnings sync.Map                           // the formats that [conn.warnOnce] has used

	mu             sync.Mutex                             // guards what follows; held during Notify, to keep its order
	temporaries    map[driver.Destination]*adapter.Sender // the links that keep them alive
	shared         map[string]bool                        // the shared durable subscriptions attached so far
	blockedSenders int                                    // how many senders the broker is holding up
}

// A dialConfig says how to open one connection.
type dialConfig struct {
	Config
	sharesClientID bool // it acts for the connection that holds the client id
}

func connect(ctx context.Context, addr string, config dialConfig, o driver.Options) (*conn, error) {
	c, err := handshake(ctx, addr, config, o, true)
	if hasDescription(err, noIdleFrames) {
		if c, err = handshake(ctx, addr, config, o, false); err == nil {
			c.inBackground(c.pingEachHeartbeat)
		}
	}
	return c, err
}

// handshake opens a connection on a new socket. With idleFrames it asks the broker for heartbeats.
func handshake(ctx context.Context, addr string, config dialConfig, o driver.Options, idleFrames bool) (*conn, error) {
	login, err := o.Login(ctx)
	if err != nil {
		return nil, err
	}
	var loginRefused func(error) bool
	if o.Credentials != nil { // A fixed login would fare no better on another connection.
		loginRefused = isLoginRefusal
	}
	socket, err := o.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	probed, stopProbing := probeForTLS(ctx, socket, addr, o)
	defer stopProbing()
	c := &conn{
		addr: addr, config: config, options: o, login: login, containerID: cmp.Or(o.ClientID, "polyjms-"+rand.Text()),
		temporaries: map[driver.Destination]*adapter.Sender{}, shared: map[string]bool{},
	}
	c.replyQueues = replyQueues{closing: make(chan struct{}), cleaner: leftoverCleaner{conn: c}, watched: map[string]*watchedQueue{}}
	host, _, _ := net.SplitHostPort(addr)
	c.amqp, err = adapter.Open(ctx, probed, adapter.Options{
		Writer:      socket,
		ContainerID: c.containerID, Exclusive: o.ClientID != "" && !config.sharesClientID, HostName: host,
		Mechanism: string(config.SASL), User: login.User, Password: login.Secret, LoginRefused: loginRefused,
		IdleTimeout: idleHeartbeats * o.Heartbeat, NoIdleFrames: !idleFrames,
		Properties: map[string]any{"product": "polyjms"},
	})
	if err != nil {
		return nil, connectError(err, o)
	}
	if err := c.start(ctx); err != nil {
		c.amqp.Abort(err)
		_ = c.amqp.Close(ctx, false)
		return nil, connectError(err, o)
	}
	return c, nil
}

func (c *conn) start(ctx context.Context) (err error) {
	if c.broker, err = identify(c.amqp); err != nil {
		return cmp.Or(c.amqp.Err(), err)
	}
	if c.broker.classic {
		c.amqp.EnableQuickAck()
	}
	if c.control, err = c.amqp.Begin(ctx); err != nil {
		return err
	}
	c.pinger, err = c.control.Coordinator(ctx)
	return err
}

// artemisMaxDeliveryAttempts is the default of that setting, which a client cannot read.
const artemisMaxDeliveryAttempts = 10

func (c *conn) Info() driver.Info {
	info := driver.Info{
		Product: c.broker.product, Version: c.broker.version, Protocol: driver.ProtocolAMQP10,
		Rejects: true, TopicPatterns: true, GroupOrder: true, Forgets: true, KeepsReturns: c.broker.classic, Differences: c.differences(),
	}
	if !c.broker.classic {
		info.DeliveryLimit, info.MissesRedeliveries = artemisMaxDeliveryAttempts, true
	}
	return info
}

func (c *conn) Ping(ctx context.Context) error {
	return c.abortOnError(ctx, c.pinger.Ping(ctx))
}

// abortOnError ends the connection if a step failed that the driver cannot do without,
// unless the cause is the end of ctx.
func (c *conn) abortOnError(ctx context.Context, err error) error {
	if err == nil || errors.Is(err, ctx.Err()) {
		return err
	}
	c.amqp.Abort(err)
	return c.Err()
}

func (c *conn) Done() <-chan struct{} { return c.amqp.Done() }

func (c *conn) Err() error { return classify(c.amqp.Err()) }

// Close waits for Artemis to close the socket, which it does after freeing the client id.
func (c *conn) Close(ctx context.Context) error {
	c.endWatches(ctx)
	return c.amqp.Close(ctx, !c.broker.classic && c.options.ClientID != "")
}

// whileOpen runs f in the background, under a context that ends with the connection.
func (c *conn) whileOpen(f func(context.Context)) {
	_ = c.amqp.Go(func() {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		if c.amqp.Go(func() {
			select {
			case <-c.Done():
				cancel()
			case <-ctx.Done():
			}
		}) == nil {
			f(ctx)
		}
	})
}

// inBackground runs a step that only Close waits for.
func (c *conn) inBackground(step func(context.Context) error) {
	_ = c.amqp.Go(func() { _ = step(context.Background()) })
}
