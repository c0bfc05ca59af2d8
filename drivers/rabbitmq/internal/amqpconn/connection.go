package amqpconn

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/jms/driver"
)

// A Role is what a connection is for. During a resource alarm RabbitMQ stops reading
// from any connection that publishes, so work that must go on has its own.
type Role int

const (
	// Consuming never publishes. It has the client id, topology and plain consumers.
	Consuming Role = iota
	// Sending carries all sends, except those that commit=tx commits.
	Sending
	// Committing has the transacted sessions, and the temporary queues: only
	// their own connection can read those, and a transaction may have to.
	Committing

	roles
)

func (r Role) String() string { return [roles]string{"consuming", "sending", "committing"}[r] }

// A Connection is one AMQP connection.
type Connection struct {
	client  *Client
	socket  *socket
	amqp    *amqp.Connection
	idle    chan *Channel // a channel for Admin
	blocked atomic.Bool

	unanswered  sync.Map    // the names of queues: see [Connection.DeclarePassive]
	userChanged atomic.Bool // the credentials function has named another user since the login
}

// DialTimeout bounds the opening of each socket but the first. A host that is out of reach gives no answer.
const DialTimeout = 30 * time.Second

// Connection returns the connection for r, and opens it at first use.
func (c *Client) Connection(r Role) (*Connection, error) {
	if conn := c.connections[r].Load(); conn != nil {
		return conn, nil
	}
	c.dialMu.Lock()
	defer c.dialMu.Unlock()
	if conn := c.connections[r].Load(); conn != nil {
		return conn, nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, DialTimeout)
	defer cancel()
	conn, err := c.dialThroughRotation(ctx, r)
	if err == nil {
		return conn, nil
	}
	err = fmt.Errorf("open the %s socket: %w", r, err)
	if Refused(err, amqp.AccessRefused) || Refused(err, amqp.NotAllowed) || errors.Is(err, driver.ErrCredentialsUnavailable) {
		return nil, err
	}
	c.Fail(err) // the broker is out of reach, and perhaps another host is not
	return nil, c.Err()
}

func (c *Client) dial(ctx context.Context, r Role) (*Connection, error) {
	login, err := c.Login(ctx)
	if err != nil {
		return nil, err
	}
	raw, err := c.Dial(ctx, c.Addr)
	if err != nil {
		return nil, err
	}
	conn := &Connection{client: c, socket: newSocket(raw), idle: make(chan *Channel, 1)}
	stop := context.AfterFunc(ctx, func() { _ = conn.socket.Close() })
	conn.amqp, err = amqp.Open(conn.socket, c.amqpConfig(r, login))
	if !stop() {
		err = ctx.Err()
	} else if err != nil {
		greeting, socketErr := conn.socket.state()
		err = explainHandshake(err, greeting, socketErr)
	}
	if err == nil {
		conn.socket.limitSilence(conn.amqp.Config.Heartbeat * 3 / 2)
		closes := conn.amqp.NotifyClose(make(chan *amqp.Error, 1))
		blocks := conn.amqp.NotifyBlocked(make(chan amqp.Blocking, 1))
		if !c.Go(func() { conn.watch(closes, blocks) }) {
			err = c.Err()
		}
	}
	if err != nil {
		_ = conn.socket.Close()
		return nil, err
	}
	c.Go(func() { conn.renew(login) })
	c.connections[r].Store(conn)
	return conn, nil
}

// IdleTimeout is AMQP's heartbeat, which is a timeout in whole seconds. The peers write twice
// in it, and a socket is given up after one and a half.
func (c *Client) IdleTimeout() time.Duration {
	if c.Heartbeat == 0 {
		return 0
	}
	return min(max(2*c.Heartbeat, time.Second), math.MaxUint16*time.Second)
}

func (c *Client) amqpConfig(r Role, login driver.Credentials) amqp.Config {
	properties := amqp.NewConnectionProperties()
	properties["product"] = "polyjms"
	properties.SetClientConnectionName(fmt.Sprintf("%.200s (%s)", c.Origin, r))
	return amqp.Config{
		SASL:       []amqp.Authentication{failureCloseAuth{c.Authentication(login), properties}},
		Vhost:      c.VirtualHost,
		Heartbeat:  c.IdleTimeout(),
		Properties: properties,
		Locale:     "en_US",
	}
}

func (c *Connection) watch(closes <-chan *amqp.Error, blocks <-chan amqp.Blocking) {
	defer c.socket.Close()
	for {
		select {
		case b, ok := <-blocks:
			if !ok {
				blocks = nil
			} else if c.blocked.Swap(b.Active) != b.Active {
				c.client.noteBlocked(b)
			}
		case e := <-closes:
			if e != nil {
				c.client.Fail(e)
			} else if !c.client.closing.Load() {
				c.client.Fail(amqp.ErrClosed)
			}
			return
		case <-c.client.Done():
			return
		}
	}
}

func (c *Client) noteBlocked(b amqp.Blocking) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if b.Active {
		c.blocked++
		if c.blocked == 1 {
			c.Notify(driver.Notice{Kind: driver.Blocked, Reason: errors.New("RabbitMQ takes no messages: " + b.Reason)})
		}
		return
	}
	c.blocked--
	if c.blocked == 0 {
		c.Notify(driver.Notice{Kind: driver.Unblocked})
	}
}
