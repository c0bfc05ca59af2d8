package amqp10

import (
	"context"
	"errors"
	"fmt"

	"github.com/polyjms/polyjms/jms/driver"
)

func init() {
	driver.Register("amqp", driver.Scheme{Open: open})
	driver.Register("amqps", driver.Scheme{Open: open, TLS: true})
}

// Config says how to reach a broker. It is a [driver.Connector], for jms.Connect.
// Credentials, TLS and the client id are options of that call.
type Config struct {
	// Hosts are tried in order. Each is "host" or "host:port"; the default port
	// is 5672, or 5671 with TLS. A reconnection then tries the backups that Artemis has announced.
	Hosts []string

	// SASL is how the client proves who it is. The default is [SASLPlain] with a
	// user, and [SASLAnonymous] without.
	SASL Mechanism

	// NoCreate makes a queue or topic that does not exist an invalid destination,
	// where the broker would create it. Temporary destinations and subscriptions
	// are still made. If the broker cannot be asked, the error is ErrNotSupported.
	NoCreate bool

	// Clustered makes the driver send to another connection's temporary queue on Artemis
	// without asking whether it still exists. That can save a round trip, and a late reply then
	// creates a permanent queue. A cluster does not need it.
	Clustered bool

	// ManagementAddress is where Artemis takes management requests, such as those
	// that delete queues and topics. The default is "activemq.management".
	ManagementAddress string
}

// A Mechanism is a SASL mechanism.
type Mechanism string

// The mechanisms.
const (
	SASLPlain     Mechanism = "PLAIN"     // a user and a password
	SASLAnonymous Mechanism = "ANONYMOUS" // no credentials
	SASLExternal  Mechanism = "EXTERNAL"  // the TLS client certificate
)

func open(u *driver.URL) (driver.Connector, error) {
	if u.Path != "" {
		return nil, errors.New("an amqp URL has no path; for a RabbitMQ virtual host use rabbitmq://")
	}
	if len(u.Hosts) == 0 {
		return nil, errors.New("the URL names no host, as in amqp://localhost:5672")
	}
	mechanisms := map[string]Mechanism{"plain": SASLPlain, "anonymous": SASLAnonymous, "external": SASLExternal}
	return Config{
		Hosts:             u.Hosts,
		SASL:              mechanisms[u.Params.Choice("sasl", "auto", "plain", "anonymous", "external")],
		NoCreate:          !u.Params.Bool("create", true),
		Clustered:         u.Params.Bool("clustered", false),
		ManagementAddress: u.Params.String("managementAddress", ""),
	}, nil
}

// Connect implements [driver.Connector].
func (c Config) Connect(ctx context.Context, o driver.Options) (driver.Conn, error) {
	return connector{config: c}.Connect(ctx, o)
}

func (c Config) mechanism(o driver.Options) (Mechanism, error) {
	credentials := o.User != "" || o.Password != ""
	switch c.SASL {
	case "":
		if credentials {
			return SASLPlain, nil
		}
		return SASLAnonymous, nil
	case SASLPlain:
		if o.User == "" {
			return "", fmt.Errorf("%w: SASL PLAIN needs a user", driver.ErrSecurity)
		}
	case SASLAnonymous, SASLExternal:
		if credentials {
			return "", fmt.Errorf("%w: SASL %s takes no user or password", driver.ErrSecurity, c.SASL)
		}
	default:
		return "", fmt.Errorf("%w: the SASL mechanism %q; there are PLAIN, ANONYMOUS and EXTERNAL", driver.ErrNotSupported, c.SASL)
	}
	return c.SASL, nil
}
