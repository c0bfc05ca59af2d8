package driver

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/hashicorp/go-multierror"
)

// Options is what jms passes to every driver when it connects.
type Options struct {
	// ClientID, if set, is held by one connection at a time, across processes.
	ClientID string

	// Origin is the [Message.Origin] of what this connection publishes: the
	// client id, or else a unique text that outlasts reconnections.
	Origin string

	// User and Password are empty if the application gave none. If it gave a function,
	// they are its answer just before this connection.
	User, Password string

	// Credentials is the application's function for credentials that change, or nil.
	// A driver asks it through [Options.Login] and [Options.Renew].
	Credentials func(ctx context.Context) (Credentials, error)

	// TLS is nil for a connection without TLS.
	TLS *tls.Config

	// Dialer opens a socket; nil means a [net.Dialer]. A driver opens all its
	// sockets with [Options.Dial].
	Dialer func(ctx context.Context, network, addr string) (net.Conn, error)

	// Heartbeat is the interval of liveness checks. A driver ends a connection
	// that has been silent for two or three of them.
	Heartbeat time.Duration

	// MaxMessageSize is the application's limit on the messages that it sends, and
	// on the bodies of those that it receives: see [Delivery.Err].
	MaxMessageSize int

	// Logger is never nil.
	Logger *slog.Logger

	// Notify passes a notice on to the application. It is never nil.
	Notify func(Notice)
}

// A Notice is something that the application should know and no call returns.
type Notice struct {
	Kind   NoticeKind
	Reason error

	// Message is the one that the notice is about, as far as the driver has it, or nil.
	Message *Message
}

// A NoticeKind tells what a [Notice] is about.
type NoticeKind uint8

// The kinds of notice.
const (
	// Blocked says that the broker takes no messages for now.
	Blocked NoticeKind = iota + 1
	// Unblocked says that it takes them again.
	Unblocked
	// Warning reports harm outside any call, such as messages that the broker
	// deleted before they were consumed.
	Warning
	// Discarded reports expired messages that the driver itself removed, where no
	// broker does. The application gets the event "expired".
	Discarded
	// ReplyDropped reports a reply that the broker had taken, and that the driver
	// removed because its temporary destination had ended.
	ReplyDropped
)

// Format implements [fmt.Formatter], so that no verb prints the password.
func (o Options) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "{ClientID:%q User:%q TLS:%t Heartbeat:%v}", o.ClientID, o.User, o.TLS != nil, o.Heartbeat)
}

// Dial opens a socket to addr, a host and port, and completes the TLS handshake
// if o asks for one. A certificate that either side refuses is [ErrSecurity];
// under TLS 1.3 the broker's refusal comes from the first Read or Write.
//
// A TLS socket has the method NetConn of [tls.Conn], for a driver that must close it
// without the TLS close alert that a stalled broker would hold up.
func (o Options) Dial(ctx context.Context, addr string) (net.Conn, error) {
	dial := o.Dialer
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	raw, err := dial(ctx, "tcp", addr)
	if err != nil || o.TLS == nil {
		return raw, err
	}
	return handshake(ctx, raw, addr, o.TLS)
}

// FirstHost calls connect for one host after another, and returns the first
// connection made. Each host gets an equal share of the time that ctx has left,
// so that a silent one does not hide the others. A host with no port gets port.
// The error holds that of each host tried.
func FirstHost(ctx context.Context, hosts []string, port string, connect func(ctx context.Context, addr string) (Conn, error)) (Conn, error) {
	if len(hosts) == 0 {
		return nil, errors.New("no host to connect to")
	}
	var failures *multierror.Error
	for i, host := range hosts {
		addr := WithPort(host, port)
		attempt, cancel := share(ctx, len(hosts)-i)
		conn, err := connect(attempt, addr)
		cancel()
		if err == nil {
			return conn, nil
		}
		err = fmt.Errorf("%s: %w", addr, err)
		if errors.Is(err, ErrInvalidClientID) {
			return nil, err
		}
		if failures = multierror.Append(failures, err); ctx.Err() != nil {
			break
		}
	}
	if failures.Len() == 1 {
		return nil, failures.Errors[0]
	}
	return nil, failures
}

func share(ctx context.Context, among int) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok || among == 1 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, time.Until(deadline)/time.Duration(among))
}

// WithPort returns host as an address to dial, with port if it has none.
func WithPort(host, port string) string {
	if _, _, err := net.SplitHostPort(host); err == nil {
		return host
	}
	return host + ":" + port
}
