package adapter

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"time"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
	"github.com/polyjms/polyjms/internal/sendbuf"
)

const (
	// gatherSize is up to how many bytes the writer lets a batch grow while frames keep coming.
	gatherSize = 64 << 10

	// backlogLimit is how many bytes may wait for the socket before Send does too.
	backlogLimit = 1 << 20
)

func (c *Conn) writeLoop() {
	var leaving sendbuf.Buffer
	to := cmp.Or[io.Writer](c.options.Writer, c.socket)
	for {
		select {
		case <-c.wake:
		case <-c.done:
			return
		}
		c.mu.Lock()
		for c.out.Len() > 0 && c.err == nil {
			c.gather()
			leaving, c.out = c.out, leaving
			c.writing = leaving.Len()
			c.mu.Unlock()
			if err := leaving.Send(to); err != nil {
				c.writeFailed(err)
				return
			}
			leaving.Reset(4 * backlogLimit)
			c.mu.Lock()
			if c.backlog() >= backlogLimit {
				c.room.fire()
			}
			c.writing = 0
		}
		c.awake = false
		c.mu.Unlock()
	}
}

// gather lets other goroutines run for as long as that adds to the batch. It
// never sleeps, and does nothing for a message that is the only one under way.
func (c *Conn) gather() {
	for before := 0; c.unanswered > 1 && before < c.out.Len() && c.out.Len() < gatherSize; {
		before = c.out.Len()
		c.mu.Unlock()
		runtime.Gosched()
		c.mu.Lock()
	}
}

// writeFailed gives the reader a moment to learn why the broker hung up.
func (c *Conn) writeFailed(err error) {
	select {
	case <-c.done:
	case <-time.After(100 * time.Millisecond):
		c.Abort(err)
	}
}

func (c *Conn) backlog() int { return c.out.Len() + c.writing }

// write queues a frame for the socket.
func (c *Conn) write(f wire.Frame) {
	if !c.closing && c.err == nil {
		c.out.Bytes = wire.AppendFrame(c.out.Bytes, f)
		c.wakeWriter()
	}
}

func (c *Conn) wakeWriter() {
	if !c.awake {
		c.awake = true
		c.wake <- struct{}{}
	}
}

// take is go-amqp's Write. It never blocks, and assumes nothing of how the
// frames are spread over calls.
func (c *Conn) take(b []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	rest := b
	if len(c.unframed) > 0 {
		rest = append(c.unframed, b...)
	}
	for c.err == nil && len(rest) >= wire.HeaderSize {
		if bytes.HasPrefix(rest, []byte("AMQP")) {
			c.out.Bytes = append(c.out.Bytes, rest[:wire.HeaderSize]...)
			c.wakeWriter()
			rest = rest[wire.HeaderSize:]
			continue
		}
		size := int(binary.BigEndian.Uint32(rest))
		if size > len(rest) {
			break
		}
		if err := c.outgoing(rest[:size]); err != nil {
			c.abort(err)
		}
		rest = rest[size:]
	}
	c.unframed = append(c.unframed[:0], rest...)
	return len(b), c.err
}

// outgoing takes note of one of go-amqp's frames, and writes what it stands for.
func (c *Conn) outgoing(raw []byte) error {
	f, err := wire.ParseFrame(raw)
	if err != nil {
		return err
	}
	ch := c.local[f.Channel]
	switch code := f.Body.Code; {
	case f.SASL || code == 0:
	case code == wire.Open:
		if c.options.Exclusive {
			f.Body.Set(openDesired, wire.Symbols{"sole-connection-for-container"})
		}
	case code == wire.Close:
		return nil // go-amqp closes only a connection that has failed
	case code == wire.Begin:
		c.local[f.Channel] = newChannel(c, f.Channel, f.Body)
	case ch == nil:
		return errors.New("go-amqp wrote to a session that has ended")
	default:
		return c.outgoingInSession(ch, f.Body)
	}
	c.write(f)
	return nil
}

func (c *Conn) outgoingInSession(ch *channel, body wire.Composite) error {
	switch body.Code {
	case wire.End:
		if body.At(0) != nil {
			return peerError("go-amqp ended a session", body.At(0))
		}
		ch.write(body)
		ch.ended = true
	case wire.Attach:
		if err := c.outgoingAttach(ch, &body); err != nil {
			return err
		}
		ch.write(body)
	case wire.Detach:
		c.outgoingDetach(ch, wire.Field[uint32](body, detachHandle))
	default:
		return errors.New("go-amqp wrote a frame that only the adapter may")
	}
	return nil
}
