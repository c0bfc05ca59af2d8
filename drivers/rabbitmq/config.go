package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/management"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/names"
	"github.com/polyjms/polyjms/jms/driver"
)

func init() {
	driver.Register("rabbitmq", driver.Scheme{Open: open})
	driver.Register("rabbitmq+tls", driver.Scheme{Open: open, TLS: true})
}

// A QueueType is one of RabbitMQ's types of queue.
type QueueType string

// The types of queue that the driver can create.
const (
	// Classic queues live on one node, and keep all ten priorities apart.
	Classic QueueType = "classic"
	// Quorum queues are replicated, and do not keep strict priority order.
	Quorum QueueType = "quorum"
)

// A Mechanism is a SASL mechanism.
type Mechanism string

// The mechanisms.
const (
	// SASLPlain sends the user and password.
	SASLPlain Mechanism = "PLAIN"
	// SASLExternal logs in with the TLS client certificate.
	SASLExternal Mechanism = "EXTERNAL"
)

// Config describes how to use a RabbitMQ broker. It is a [driver.Connector].
// Credentials, TLS and the client id are options of jms.Connect.
type Config struct {
	// Hosts are tried in order. Each is "host" or "host:port"; the default port
	// is 5672, or 5671 with TLS.
	Hosts []string

	// VirtualHost is "/" if empty. In a URL it is the path.
	VirtualHost string

	// QueueType is the type of the queues and subscriptions that the
	// driver creates: [Classic] if empty. URL option queueType.
	QueueType QueueType

	// PlainQueues has missing queues created with no arguments, as most other clients
	// declare them, so that those can declare them again. Such a queue ignores priorities,
	// and has the virtual host's default type. With [Quorum] its only argument is the type.
	// URL option plainQueues.
	PlainQueues bool

	// TopicExchange is the existing exchange that carries topics: amq.topic if
	// empty. URL option topicExchange.
	TopicExchange string

	// NoCreate makes a missing queue an error, where the driver would create it.
	// Temporary destinations, subscriptions and the delay queues are still made.
	// URL option create=false.
	NoCreate bool

	// AllowScan permits selectors and browsing on quorum queues, and on a queue whose
	// arguments cannot be learnt. Both take messages and return them, so set it only
	// if such a queue has no delivery limit by policy, and no delayed retry. URL option allowScan.
	AllowScan bool

	// ConfirmedCommit has a commit wait for a confirm of each send before it
	// acknowledges. By default it does so too, except that sends to classic queues
	// share an AMQP transaction. URL option commit=confirmed.
	ConfirmedCommit bool

	// TxCommit puts the sends and acknowledgements of a commit into one AMQP
	// transaction. That is atomic if the client or the network fails, but loses
	// messages if a target is full or the broker crashes. URL option commit=tx.
	TxCommit bool

	// SASL is how the client proves who it is: [SASLPlain] if empty. URL option sasl.
	SASL Mechanism

	// BrokerMessageSize is the broker's max_message_size, which it does not tell
	// its clients. Zero means the default of its version: 16 MiB from 4.0 on, and
	// 128 MiB before. URL option brokerMessageSize.
	BrokerMessageSize int

	// Management names the broker's management HTTP API, which listing needs, and which adds
	// to statistics and checks. It is a URL such as "https://host:15671", or a port on the
	// node that the connection uses. Requests have the connection's credentials and TLS
	// settings, and a connection with TLS refuses an http URL. URL option management.
	Management string
}

func open(u *driver.URL) (driver.Connector, error) {
	p := u.Params
	commit := p.Choice("commit", "auto", "confirmed", "tx")
	c := Config{
		Hosts:             u.Hosts,
		VirtualHost:       u.Path,
		QueueType:         QueueType(p.Choice("queueType", string(Classic), string(Quorum))),
		PlainQueues:       p.Bool("plainQueues", false),
		TopicExchange:     p.String("topicExchange", ""),
		NoCreate:          !p.Bool("create", true),
		AllowScan:         p.Bool("allowScan", false),
		ConfirmedCommit:   commit == "confirmed",
		TxCommit:          commit == "tx",
		SASL:              Mechanism(strings.ToUpper(p.Choice("sasl", "plain", "external"))),
		BrokerMessageSize: p.Int("brokerMessageSize", 0),
		Management:        p.String("management", ""),
	}
	return c, c.check()
}

func (c Config) check() error {
	switch {
	case len(c.Hosts) == 0:
		return errors.New("no RabbitMQ host is given, as in rabbitmq://localhost")
	case c.QueueType != "" && c.QueueType != Classic && c.QueueType != Quorum:
		return fmt.Errorf("the queue type must be classic or quorum, not %q", c.QueueType)
	case c.ConfirmedCommit && c.TxCommit:
		return errors.New("set either ConfirmedCommit or TxCommit, not both")
	case c.SASL != "" && c.SASL != SASLPlain && c.SASL != SASLExternal:
		return fmt.Errorf("%w: the SASL mechanism %q; there are PLAIN and EXTERNAL", driver.ErrNotSupported, c.SASL)
	case len(c.VirtualHost) > names.MaxLength:
		return errors.New("the virtual host's name is over 255 bytes")
	case len(c.TopicExchange) > names.MaxLength || strings.ContainsAny(c.TopicExchange, "\r\n"):
		return errors.New("the topic exchange's name is over 255 bytes or has a line break")
	case c.BrokerMessageSize < 0:
		return errors.New("the broker's message size cannot be negative")
	case c.Management != "" && c.SASL == SASLExternal:
		return fmt.Errorf("%w: the management API needs a password or a token, and sasl=external has neither", driver.ErrNotSupported)
	}
	_, err := c.managementRoot("localhost:5672", false)
	return err
}

// managementRoot locates the management API for a connection to addr. It is nil if none is named.
func (c Config) managementRoot(addr string, secure bool) (*url.URL, error) {
	if c.Management == "" {
		return nil, nil
	}
	host, _, _ := net.SplitHostPort(addr)
	return management.Locate(c.Management, host, secure)
}

// Connect implements [driver.Connector]. With no credentials it logs in as
// guest, whom RabbitMQ admits from its own machine only.
func (c Config) Connect(ctx context.Context, o driver.Options) (driver.Conn, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	c.VirtualHost = cmp.Or(c.VirtualHost, "/")
	c.QueueType = cmp.Or(c.QueueType, Classic)
	c.TopicExchange = cmp.Or(c.TopicExchange, "amq.topic")
	return (&connector{config: c}).Connect(ctx, o)
}
