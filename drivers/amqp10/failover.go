package amqp10

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/adapter"
	"github.com/polyjms/polyjms/jms/driver"
)

const (
	// maxRedirects is how many redirects one host may lead through. Routers in layers need
	// two or three, and routers that name each other would otherwise never stop.
	maxRedirects = 5
	// maxBackups is how many announced backups are remembered. One that no longer exists
	// takes a share of the time of each attempt to reconnect.
	maxBackups = 4
)

// A connector connects with a configuration, and with what earlier connections have learned.
type connector struct {
	config  Config
	backups []string // announced by brokers, the latest first; none is among config.Hosts

	lastNode, lastAddr string    // of the previous connection, if there was one
	unfinishedWatches  *sync.Map // likewise
}

func (k connector) Connect(ctx context.Context, o driver.Options) (_ driver.Conn, err error) {
	config := dialConfig{Config: k.config}
	if config.SASL, err = config.mechanism(o); err != nil {
		return nil, err
	}
	hosts := slices.Concat(config.Hosts, k.backups)
	var silent []string
	return driver.FirstHost(ctx, hosts, defaultPort(o), func(ctx context.Context, addr string) (driver.Conn, error) {
		began := time.Now()
		c, err := followRedirects(ctx, addr, config, o)
		if metSilence(began, err) && !slices.Contains(k.backups, addr) {
			silent = append(silent, addr)
		}
		if errors.Is(err, driver.ErrSecurity) && slices.Contains(k.backups, addr) {
			// Refusals end reconnection. That of a host which the application never named, such
			// as for a name that its certificate lacks, must not end the wait for the others.
			return nil, fmt.Errorf("the announced backup: %s", err.Error())
		}
		if err != nil {
			return nil, err
		}
		k.warnIfMoved(c)
		c.unfinishedWatches = cmp.Or(k.unfinishedWatches, new(sync.Map))
		c.next = k.after(c)
		c.otherHosts = slices.DeleteFunc(k.listed(o), func(host string) bool { return host == addr })
		if c.broker.classic {
			return c, nil
		}
		c.resumeWatches()
		for _, host := range silent {
			c.leaveOut(host)
		}
		if !c.login.Expiry.IsZero() {
			c.whileOpen(c.watchExpiry)
		}
		return c, nil
	})
}

// listed returns the addresses of the configured hosts.
func (k connector) listed(o driver.Options) (addrs []string) {
	for _, host := range k.config.Hosts {
		addrs = append(addrs, driver.WithPort(host, defaultPort(o)))
	}
	return addrs
}

func defaultPort(o driver.Options) string {
	if o.TLS != nil {
		return "5671"
	}
	return "5672"
}

// followRedirects connects to addr, or to where its connection router sends the client. Each
// socket is opened with the same options, so no broker can turn TLS or its verification off.
func followRedirects(ctx context.Context, addr string, config dialConfig, o driver.Options) (*conn, error) {
	c, err := connect(ctx, addr, config, o)
	for redirects := 0; ; redirects++ {
		target, redirected := adapter.RedirectTarget(err)
		if !redirected {
			if err != nil && redirects > 0 {
				err = fmt.Errorf("redirected to %s: %w", addr, err)
			}
			return c, err
		}
		if redirects == maxRedirects {
			return nil, fmt.Errorf("gave up after %d redirects; check that the connection routers do not name each other: %w", redirects, err)
		}
		addr = target
		c, err = connect(ctx, addr, config, o)
	}
}

// after returns the connector for the successor of c. Earlier backups stay, since a broker
// announces its backup only in the open frame, and only if that is running then.
func (k connector) after(c *conn) connector {
	next := connector{config: k.config, lastNode: c.amqp.PeerID(), lastAddr: c.addr, unfinishedWatches: c.unfinishedWatches}
	for _, addr := range slices.Concat(c.amqp.FailoverServers(), k.backups) {
		if !slices.Contains(k.listed(c.options), addr) && !slices.Contains(next.backups, addr) && len(next.backups) < maxBackups {
			next.backups = append(next.backups, addr)
		}
	}
	return next
}

// NextConnector implements [driver.Reconnector].
func (c *conn) NextConnector() driver.Connector { return c.next }

// warnIfMoved reports a reconnection to an Artemis node with a store of its own. The container id
// of Artemis is the node id in its store, so a backup that takes over has that of its primary.
func (k connector) warnIfMoved(c *conn) {
	if c.broker.classic || k.lastNode == "" || k.lastNode == c.amqp.PeerID() {
		return
	}
	c.options.Notify(driver.Notice{Kind: driver.Warning, Reason: fmt.Errorf(
		"reconnected to %s, which does not have the store of the broker that was at %s: the messages there reach this connection "+
			"only while that broker runs, and only if its redistribution-delay is 0 or more", c.addr, k.lastAddr)})
}
