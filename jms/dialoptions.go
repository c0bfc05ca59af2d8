package jms

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"
)

// A DialOption configures a connection. It overrides what the URL says.
type DialOption struct{ apply func(*dialConfig) }

type dialConfig struct {
	host           string // the URL's first
	clientID       string
	user, password string
	credentials    func(ctx context.Context) (Credentials, error)
	tls            *tls.Config
	dialer         func(ctx context.Context, network, addr string) (net.Conn, error)
	heartbeat      time.Duration
	stopped        bool
	sendMode       SendMode
	prefetch       int // the consumers' default, or adaptive
	redelivery     RedeliveryPolicy
	reconnect      ReconnectPolicy
	limits         Limits
	events         func(Event)
	logger         *slog.Logger
	interceptor    Interceptor
}

const defaultHeartbeat = 10 * time.Second

// finish applies opts and the defaults, and checks the result.
func (c *dialConfig) finish(opts []DialOption) (err error) {
	fromURL := *c
	for _, o := range opts {
		if o.apply != nil {
			o.apply(c)
		}
	}
	c.fillPolicies(&fromURL)
	if c.clientID != "" {
		if err := checkName(c.clientID); err != nil {
			return fmt.Errorf("%w: it %w", ErrInvalidClientID, err)
		}
	}
	if c.sendMode > SendSync {
		return fmt.Errorf("unknown send mode %d", c.sendMode)
	}
	c.heartbeat = cmp.Or(c.heartbeat, defaultHeartbeat)
	if c.heartbeat < time.Millisecond {
		return errors.New("the heartbeat is under 1 ms")
	}
	if c.redelivery, err = c.redelivery.withDefaults(); err != nil {
		return err
	}
	if c.reconnect, err = c.reconnect.withDefaults(); err != nil {
		return err
	}
	c.limits, err = c.limits.withDefaults()
	return err
}

// fillPolicies keeps what the URL says of the fields that an option left zero.
func (c *dialConfig) fillPolicies(url *dialConfig) {
	d, r := &c.redelivery, &c.reconnect
	d.MaxDeliveries = cmp.Or(d.MaxDeliveries, url.redelivery.MaxDeliveries)
	if !d.RejectToBroker {
		d.DeadLetter = cmp.Or(d.DeadLetter, url.redelivery.DeadLetter)
	}
	r.MaxAttempts, r.Timeout = cmp.Or(r.MaxAttempts, url.reconnect.MaxAttempts), cmp.Or(r.Timeout, url.reconnect.Timeout)
	r.Delay, r.MaxDelay = cmp.Or(r.Delay, url.reconnect.Delay), cmp.Or(r.MaxDelay, url.reconnect.MaxDelay)
}

// WithClientID gives the connection a client id, which scopes its subscription
// names. Only one connection at a time may hold an id.
func WithClientID(id string) DialOption {
	return DialOption{func(c *dialConfig) { c.clientID = id }}
}

// WithTLS connects over TLS with this configuration, whatever the URL's scheme.
// A nil one verifies the broker against the system's roots.
func WithTLS(c *tls.Config) DialOption {
	config := cmp.Or(c.Clone(), &tls.Config{})
	return DialOption{func(c *dialConfig) { c.tls = config }}
}

// WithDialer opens every socket of the connection with d. TLS runs on top.
func WithDialer(d func(ctx context.Context, network, addr string) (net.Conn, error)) DialOption {
	return DialOption{func(c *dialConfig) { c.dialer = d }}
}

// WithHeartbeat sets the interval of liveness checks, 10 s by default. A broker
// that is silent for two or three intervals counts as lost.
func WithHeartbeat(d time.Duration) DialOption {
	return DialOption{func(c *dialConfig) { c.heartbeat = d }}
}

// WithRedelivery sets the redelivery policy of the connection's consumers. A zero
// field keeps what the URL says, but not what an earlier WithRedelivery did.
func WithRedelivery(p RedeliveryPolicy) DialOption {
	return DialOption{func(c *dialConfig) { c.redelivery = p }}
}

// WithReconnect says how a lost connection is restored. A zero field keeps what
// the URL says, but not what an earlier WithReconnect did.
func WithReconnect(p ReconnectPolicy) DialOption {
	return DialOption{func(c *dialConfig) { c.reconnect = p }}
}

// WithLimits replaces the default limits.
func WithLimits(l Limits) DialOption {
	return DialOption{func(c *dialConfig) { c.limits = l }}
}

// WithStopped hands over no message until [Conn.Start]. Sending works at once.
func WithStopped() DialOption {
	return DialOption{func(c *dialConfig) { c.stopped = true }}
}

// A SendMode says which sends outside a transaction wait for the broker. In a
// transaction only the commit waits.
type SendMode uint8

// The send modes.
const (
	// SendDefault waits for persistent messages only.
	SendDefault SendMode = iota
	// SendAsync never waits. Failures reach the event callback, [Session.Flush]
	// and [Session.Close].
	SendAsync
	// SendSync always waits.
	SendSync
)

// WithSendMode sets the send mode. In a URL, useAsyncSend=true means SendAsync,
// and alwaysSyncSend=true, which wins, means SendSync.
func WithSendMode(m SendMode) DialOption {
	return DialOption{func(c *dialConfig) { c.sendMode = m }}
}

// WithEvents calls f for each [Event], one at a time and in order, on a
// goroutine of the connection. It may use the connection, and close it, which
// then takes 2 s longer. [Conn.Close] passes the remaining events on before it returns.
// With neither a callback nor a logger, trouble is logged to [slog.Default].
func WithEvents(f func(Event)) DialOption {
	return DialOption{func(c *dialConfig) { c.events = f }}
}

// WithLogger logs events, and the driver's diagnostics, to l.
func WithLogger(l *slog.Logger) DialOption {
	return DialOption{func(c *dialConfig) { c.logger = l }}
}

// WithInterceptor adds an interceptor. The first one given is the outermost.
func WithInterceptor(i Interceptor) DialOption {
	return WithInterceptorFunc(func(string) Interceptor { return i })
}

// WithInterceptorFunc is [WithInterceptor] for one that depends on the broker. For each
// connection, f gets what [Conn.Host] will return.
func WithInterceptorFunc(f func(host string) Interceptor) DialOption {
	return DialOption{func(c *dialConfig) { c.interceptor = c.interceptor.around(f(c.host)) }}
}
