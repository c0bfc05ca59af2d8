package conformance

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/polyjms/polyjms/conformance/internal/rig"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

// A Backend is a broker to check, and the way to reach it. It needs URL or
// Connector; the rest is optional.
type Backend struct {
	// URL is given to jms.Dial. It must not set a client id.
	URL string

	// Connector is given to jms.Connect, for a driver with no URL scheme.
	Connector driver.Connector

	// Options apply to every connection, for credentials or TLS. The suite sets
	// the client id, events, redelivery and reconnection itself.
	Options []jms.DialOption

	// NewLink makes a separate way to an in-process broker. Leave it nil for a
	// network driver, whose sockets the suite disturbs through jms.WithDialer.
	NewLink func() Link

	// Restart crashes the broker and starts it again on the same data. It is
	// called at most once, when no other case is running. Without it the
	// restart behaviours are not run.
	Restart func(ctx context.Context) error

	// Parallel is how many cases run at once; zero means [DefaultParallel].
	Parallel int

	// Timeout is the time that one case may take, not counting Restart; zero
	// means [DefaultTimeout].
	Timeout time.Duration
}

// The defaults for a [Backend].
const (
	DefaultParallel = 12
	DefaultTimeout  = 2 * time.Minute
)

// A Link connects to an in-process broker, and can disturb the connections made
// through it without touching others. Its methods may be called concurrently.
type Link interface {
	driver.Connector

	// Cut ends the connections as a network failure would, and ends a stall.
	// What the stall held back never arrives.
	Cut()

	// Stall lets nothing pass, either way, until Resume or Cut.
	Stall()

	// Resume ends a stall, if there is one.
	Resume()

	// SetDown makes connecting fail, or work again.
	SetDown(down bool)
}

// label names the backend without its password.
func (b Backend) label() string {
	if b.URL == "" {
		return "connector"
	}
	return driver.Redact(b.URL)
}

// probe connects once, to learn what the driver declares.
func (b Backend) probe(ctx context.Context) (*rig.Env, driver.Info, error) {
	switch {
	case (b.URL == "") == (b.Connector == nil):
		return nil, driver.Info{}, errors.New("a backend needs either a URL or a Connector")
	case b.Parallel < 0 || b.Timeout < 0:
		return nil, driver.Info{}, errors.New("a backend's Parallel and Timeout cannot be negative")
	}
	env := &rig.Env{
		URL: b.URL, Connector: b.Connector, Options: b.Options,
		Timeout:  cmp.Or(b.Timeout, DefaultTimeout),
		Declared: map[string]driver.Difference{},
	}
	if b.NewLink != nil {
		env.NewLink = func() rig.InProcessLink { return b.NewLink() }
	}
	ctx, cancel := context.WithTimeout(ctx, min(env.Timeout, 30*time.Second))
	defer cancel()
	conn, err := env.Connect(ctx, rig.NoReconnect())
	if err != nil {
		return nil, driver.Info{}, err
	}
	info, clientID := conn.Info(), conn.ClientID()
	if err := conn.Close(ctx); err != nil {
		return nil, info, err
	}
	if clientID != "" {
		return nil, info, errors.New("remove the client id: the suite opens many connections, and chooses their ids")
	}
	for _, d := range info.Differences {
		env.Declared[d.Row] = d
	}
	return env, info, nil
}
