package rabbitmq

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/polyjms/polyjms/jms/driver"
)

// A connector connects with a configuration, and keeps what its connections have learned.
type connector struct {
	config      Config
	delayLevels atomic.Int64 // see [topology.Options]

	// timedOut has the sources whose next channel needs a marker. It outlasts a connection: the broker
	// may deliver on a channel that it has timed out, and the client library then ends the connection.
	timedOut sync.Map
}

func (k *connector) Connect(ctx context.Context, o driver.Options) (driver.Conn, error) {
	if k.config.SASL == SASLExternal && (o.TLS == nil || o.User != "" || o.Password != "") {
		return nil, fmt.Errorf("%w: sasl=external logs in with a client certificate: use rabbitmq+tls://, with no user or password", driver.ErrSecurity)
	}
	if o.User == "" && o.Password == "" {
		o.User, o.Password = "guest", "guest"
	}
	port := "5672"
	if o.TLS != nil {
		port = "5671"
	}
	return driver.FirstHost(ctx, k.config.Hosts, port, func(ctx context.Context, addr string) (driver.Conn, error) {
		return connect(ctx, k, o, addr)
	})
}

// NextConnector implements [driver.Reconnector].
func (c *conn) NextConnector() driver.Connector { return c.connector }
