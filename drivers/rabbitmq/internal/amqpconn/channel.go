package amqpconn

import (
	"context"
	"strings"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A Channel is an AMQP channel that remembers why it closed. The library lets
// only one goroutine at a time wait for a reply on it.
type Channel struct {
	*amqp.Channel
	Connection *Connection

	closes chan *amqp.Error
	once   sync.Once // sets cause and reason
	cause  error     // as the library gave it
	reason error
}

// OpenChannel opens a channel on the connection for r.
func (c *Client) OpenChannel(r Role) (*Channel, error) {
	conn, err := c.Connection(r)
	if err != nil {
		return nil, err
	}
	return conn.openChannel()
}

func (c *Connection) openChannel() (*Channel, error) {
	ch, err := c.amqp.Channel()
	if err != nil {
		return nil, c.explain(err)
	}
	return &Channel{Channel: ch, Connection: c, closes: ch.NotifyClose(make(chan *amqp.Error, 1))}, nil
}

// Explain adds the fitting sentinel to an error of the library, and puts the broker's
// reason in place of a mere "closed".
func (ch *Channel) Explain(err error) error {
	if err == nil || !ch.IsClosed() {
		return ch.Connection.explain(err)
	}
	ch.once.Do(func() {
		if e := <-ch.closes; e != nil {
			err = e
		}
		ch.cause, ch.reason = err, ch.Connection.explain(err)
	})
	return ch.reason
}

// TimedOut reports whether the broker closed the channel at its consumer timeout, even if the
// connection has ended since. [Channel.Explain] must have been called after the channel closed.
func (ch *Channel) TimedOut() bool {
	code, text := Refusal(ch.cause)
	return code == amqp.PreconditionFailed && strings.Contains(text, "timed out")
}

// AwaitRoom holds a publisher back while the broker does not read.
func (ch *Channel) AwaitRoom(ctx context.Context) error {
	err := ch.Connection.socket.awaitRoom(ctx)
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return ch.Explain(err)
}

// GatherWrites lets the next write wait for others, as larger packets cost the broker less.
func (ch *Channel) GatherWrites() { ch.Connection.socket.gather.Store(true) }

// Discard closes the channel, unless the whole client is closing.
func (ch *Channel) Discard() {
	if !ch.Connection.client.closing.Load() {
		_ = ch.Close()
	}
}

// Admin runs f on a channel that holds nothing, as any refusal closes it.
func (c *Connection) Admin(f func(*amqp.Channel) error) (err error) {
	var ch *Channel
	select {
	case ch = <-c.idle:
	default:
		if ch, err = c.openChannel(); err != nil {
			return err
		}
	}
	if err = ch.Explain(f(ch.Channel)); ch.IsClosed() {
		return err
	}
	select {
	case c.idle <- ch:
	default:
		_ = ch.Close()
	}
	return err
}

// A TxChannel is a channel in transaction mode.
type TxChannel struct {
	*Channel
	gathered chan []amqp.Return // yields the returns since the last time
	done     chan struct{}
}

// OpenTxChannel opens a channel in transaction mode on the connection for r.
func (c *Client) OpenTxChannel(r Role) (*TxChannel, error) {
	plain, err := c.OpenChannel(r)
	if err != nil {
		return nil, err
	}
	if err := plain.Tx(); err != nil {
		return nil, plain.Explain(err)
	}
	ch := &TxChannel{Channel: plain, gathered: make(chan []amqp.Return), done: make(chan struct{})}
	returns := ch.NotifyReturn(make(chan amqp.Return))
	if !c.Go(func() { ch.gather(returns) }) {
		return nil, c.Err()
	}
	return ch, nil
}

func (ch *TxChannel) gather(returns <-chan amqp.Return) {
	defer close(ch.done)
	var list []amqp.Return
	for {
		select {
		case r, open := <-returns:
			if !open {
				return
			}
			list = append(list, r)
		case ch.gathered <- list:
			list = nil
		}
	}
}

// Done is closed when the channel has closed.
func (ch *TxChannel) Done() <-chan struct{} { return ch.done }

// Commit commits, and returns the messages that reached no queue. The broker sends
// those before its reply.
func (ch *TxChannel) Commit() ([]amqp.Return, error) {
	if err := ch.TxCommit(); err != nil {
		return nil, err
	}
	select {
	case returns := <-ch.gathered:
		return returns, nil
	case <-ch.done:
		return nil, amqp.ErrClosed
	}
}
