package adapter

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
)

const (
	// While more messages are known to be on their way through go-amqp, the
	// writer waits for them, up to gatherSize bytes and for at most gatherTime.
	gatherSize = 32 << 10
	gatherTime = 500 * time.Microsecond

	// backlogLimit is how many bytes may wait for the socket before Send does too.
	backlogLimit = 4 << 20
)

func (c *Conn) writeLoop() {
	var batch []byte
	timer := time.NewTimer(gatherTime)
	for {
		select {
		case <-c.wake:
		case <-c.done:
			return
		}
		c.mu.Lock()
		if c.gathering() {
			c.mu.Unlock()
			timer.Reset(gatherTime)
			select {
			case <-c.wake:
			case <-timer.C:
			}
			c.mu.Lock()
		}
		if cap(batch) > backlogLimit {
			batch = nil
		}
		batch, c.out = c.out, batch[:0]
		c.writing = len(batch)
		c.mu.Unlock()
		if len(batch) == 0 {
			continue
		}
		if _, err := c.socket.Write(batch); err != nil {
			// The reader may be about to learn why the broker hung up.
			select {
			case <-c.done:
			case <-time.After(100 * time.Millisecond):
				c.Abort(err)
			}
			return
		}
		c.mu.Lock()
		c.writing = 0
		c.room.fire()
		c.mu.Unlock()
	}
}

func (c *Conn) gathering() bool { return c.queued > 0 && len(c.out) < gatherSize }

func (c *Conn) backlog() int { return c.queuedSize + len(c.out) + c.writing }

// write queues a frame for the socket.
func (c *Conn) write(f wire.Frame) {
	if !c.closing && c.err == nil {
		c.setOut(wire.AppendFrame(c.out, f))
	}
}

func (c *Conn) setOut(out []byte) {
	first := len(c.out) == 0
	if c.out = out; first || !c.gathering() {
		select {
		case c.wake <- struct{}{}:
		default:
		}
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
			c.setOut(append(c.out, rest[:wire.HeaderSize]...))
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
		c.local[f.Channel] = &channel{
			number: f.Channel, window: wire.Field[uint32](f.Body, beginIncoming),
			local: map[uint32]*link{}, answered: map[uint32]int{},
			sent: map[uint32]*Transfer{}, enlisting: map[uint32]*Enlistment{},
		}
	case ch == nil:
		return errors.New("go-amqp wrote to a session that has ended")
	case code == wire.End:
		if f.Body.At(0) != nil {
			return peerError("go-amqp ended a session", f.Body.At(0))
		}
		ch.ended = true
	case code == wire.Flow:
		f.Body.Set(flowNextIncoming, ch.nextIn)
	case code == wire.Attach:
		err = c.outgoingAttach(ch, &f.Body)
	case code == wire.Transfer:
		return c.outgoingTransfer(ch, f)
	case code == wire.Detach:
		c.outgoingDetach(ch, wire.Field[uint32](f.Body, detachHandle))
		return nil
	}
	if err == nil {
		c.write(f)
	}
	return err
}

func (c *Conn) outgoingAttach(ch *channel, body *wire.Composite) error {
	l := c.unattached[wire.Field[string](*body, attachName)]
	if l == nil {
		return errors.New("go-amqp attached an unknown link")
	}
	l.ch, l.handle = ch, wire.Field[uint32](*body, attachHandle)
	if old := ch.local[l.handle]; old != nil {
		// go-amqp frees a handle when the peer detaches, before it has answered.
		old.writeDetach()
		ch.answered[l.handle]++
	}
	ch.local[l.handle] = l
	ch.attaching = append(ch.attaching, l)

	restoreSymbols(*body)
	body.Set(attachName, l.name)
	switch {
	case l.coordinator:
		body.Set(attachTarget, wire.Of(wire.Coordinator, wire.Symbols{"amqp:local-transactions"}))
	case l.noSource:
		body.Set(attachSource, nil)
	}
	return nil
}

// restoreSymbols turns the lists of symbols in an attach frame back into the
// arrays that go-amqp wrote.
func restoreSymbols(c wire.Composite) {
	for i, field := range c.Fields {
		items, ok := field.([]any)
		if !ok {
			restoreSymbols(wire.AsComposite(field))
			continue
		}
		symbols := make(wire.Symbols, len(items))
		for j, item := range items {
			symbols[j], _ = item.(wire.Symbol)
		}
		c.Fields[i] = symbols
	}
}

func (c *Conn) outgoingDetach(ch *channel, handle uint32) {
	switch l := ch.local[handle]; {
	case ch.answered[handle] > 0:
		ch.answered[handle]--
	case l != nil:
		l.writeDetach()
	}
}

func (c *Conn) outgoingTransfer(ch *channel, f wire.Frame) error {
	l := ch.local[wire.Field[uint32](f.Body, transferHandle)]
	if l == nil || l.current == nil {
		return errors.New("go-amqp sent a message on a link that has ended")
	}
	t := l.current
	ch.nextOut++
	if id, first := f.Body.At(transferID).(uint32); first {
		f.Payload = f.Payload[envelopeSize(len(t.Payload)):]
		if t.started = true; l.err == nil {
			ch.sent[id] = t
		}
	}
	f.Body.Set(transferSettled, false)
	if t.Txn != nil {
		f.Body.Set(transferState, wire.Of(wire.Transactional, t.Txn))
	}
	if !wire.Field[bool](f.Body, transferMore) {
		l.written++
		l.current = nil
		c.dequeue(t)
	}
	c.write(f)
	l.answerDrain()
	return nil
}

// envelopeSize is the length of what go-amqp puts before size bytes of data.
func envelopeSize(size int) int {
	const descriptor = 3
	if size <= 0xff {
		return descriptor + 2
	}
	return descriptor + 5
}
