package rabbitmq

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/amqpconn"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/attempts"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/consume"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/doctor"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/management"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/topology"
	"github.com/polyjms/polyjms/jms/driver"
)

// A conn implements [driver.Conn].
type conn struct {
	*connector
	client   *amqpconn.Client
	topology *topology.Topology
	attempts *attempts.Store
	api      *management.Client // nil without the option

	apiFailing atomic.Bool // see [conn.noteAPI]
	warnedOfTx sync.Map    // the names of the queues to which commit=tx has been found not to apply
}

func connect(ctx context.Context, k *connector, o driver.Options, addr string) (driver.Conn, error) {
	config := k.config
	root, err := config.managementRoot(addr, o.TLS != nil)
	if err != nil {
		return nil, err
	}
	client, err := amqpconn.Dial(ctx, amqpconn.Config{
		Options: o, Addr: addr, VirtualHost: config.VirtualHost,
		ExternalAuth: config.SASL == SASLExternal, BrokerMessageSize: config.BrokerMessageSize,
	})
	if err != nil {
		return nil, err
	}
	c := &conn{connector: k, client: client, topology: topology.New(client, topology.Options{
		DelayLevels: &k.delayLevels, QueueType: topology.Type(config.QueueType), TopicExchange: config.TopicExchange,
		PlainQueues: config.PlainQueues, NoCreate: config.NoCreate, AllowScan: config.AllowScan,
	})}
	c.attempts = attempts.New(client, c.topology)
	if root != nil {
		c.api = management.New(client.Context(), root, config.VirtualHost, o)
	}
	if err := client.Run(ctx, c.topology.ClaimClientID); err != nil {
		_ = c.Close(ctx)
		return nil, err
	}
	c.topology.InheritLevels()
	return c, nil
}

func (c *conn) Info() driver.Info {
	return driver.Info{
		Product:        c.client.Product,
		Version:        string(c.client.Version),
		Protocol:       driver.ProtocolAMQP091,
		MaxMessageSize: c.client.BodyLimit(),
		Rejects:        true,
		TopicPatterns:  true,
		GroupOrder:     true,
		Forgets:        true,
		Differences:    differences(c.config),
	}
}

func (c *conn) Browse(ctx context.Context, src driver.Source) iter.Seq2[driver.Delivery, error] {
	return consume.Browse(ctx, c.client, c.topology, src)
}

func (c *conn) CreateTemporary(ctx context.Context, want driver.Destination) (driver.Destination, error) {
	return c.createTemporary(ctx, want, true)
}

// CreateReplyQueue implements [driver.ReplyQueueCreator]. A queue with priorities is ten
// queues to the broker, which costs it time with every message.
func (c *conn) CreateReplyQueue(ctx context.Context, want driver.Destination) (driver.Destination, error) {
	return c.createTemporary(ctx, want, false)
}

func (c *conn) createTemporary(ctx context.Context, want driver.Destination, priorities bool) (driver.Destination, error) {
	want.Temporary = true
	return amqpconn.Await(ctx, c.client,
		func() (driver.Destination, error) { return c.topology.CreateTemporary(want, priorities) },
		c.topology.UndoTemporary)
}

func (c *conn) Delete(ctx context.Context, d driver.Destination) error {
	a, err := c.topology.Locate(d)
	if err != nil {
		return err
	}
	return c.client.Run(ctx, func() error { return c.topology.Delete(a) })
}

func (c *conn) Unsubscribe(ctx context.Context, name string) error {
	return c.client.Run(ctx, func() error { return c.topology.Unsubscribe(name) })
}

// Check implements [driver.Checker].
func (c *conn) Check(ctx context.Context, destinations []driver.Destination) ([]driver.Finding, error) {
	return doctor.Check(ctx, doctor.Config{Client: c.client, Topology: c.topology, API: c.api, Hosts: len(c.config.Hosts)}, destinations)
}

func (c *conn) Ping(ctx context.Context) error {
	return c.client.Run(ctx, c.client.Main().Ping)
}

func (c *conn) Done() <-chan struct{} { return c.client.Done() }

func (c *conn) Err() error { return c.client.Err() }

func (c *conn) Close(ctx context.Context) error { return c.client.Close(ctx, c.topology.DeleteOwned) }
