package adapter

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
	"github.com/polyjms/polyjms/jms/driver"
)

// reader is the state of the way in, which only go-amqp's reading goroutine touches.
type reader struct {
	from        *bufio.Reader
	header      bool   // a protocol header comes next
	raw         []byte // the frame as it came
	payload     []byte // its payload, wrapped
	rewritten   []byte // the frame for go-amqp
	ready       []byte // what go-amqp has not yet read of it
	interrupted atomic.Bool
}

func (c *Conn) interrupt() error {
	c.reader.interrupted.Store(true)
	return c.socket.SetReadDeadline(time.Unix(1, 0))
}

func (c *Conn) read(b []byte) (int, error) {
	r := &c.reader
	for len(r.ready) == 0 {
		err := c.readNext()
		switch {
		case r.interrupted.Load():
			return 0, errClosed
		case errors.Is(err, os.ErrDeadlineExceeded):
			err = fmt.Errorf("the broker has been silent for %v: %w", c.options.IdleTimeout, err)
		case errors.Is(err, io.EOF):
			err = fmt.Errorf("the broker closed the socket: %w", err)
		}
		if err != nil {
			c.Abort(err)
			return 0, err
		}
	}
	n := copy(b, r.ready)
	r.ready = r.ready[n:]
	return n, nil
}

func (c *Conn) readNext() (err error) {
	r := &c.reader
	if r.interrupted.Load() {
		return errClosed
	}
	if r.header {
		r.header = false
		r.ready, err = readProtocolHeader(r.from)
		return err
	}
	if r.raw, err = wire.ReadFrame(r.from, r.raw, maxFrame); err != nil {
		return err
	}
	f, err := wire.ParseFrame(r.raw)
	if err != nil {
		return err
	}
	c.mu.Lock()
	err = c.incoming(&f)
	if c.prompt && len(r.raw) > wire.HeaderSize && r.from.Buffered() == 0 && len(c.out) == 0 {
		c.write(wire.Frame{})
	}
	answered := c.answered
	c.mu.Unlock()
	if answered && err == nil {
		_ = c.socket.SetReadDeadline(time.Now().Add(hangUpWait))
		_, _ = io.Copy(io.Discard, r.from)
		return errClosed
	}
	if err == nil {
		r.rewritten = wire.AppendFrame(r.rewritten[:0], f)
		r.ready = r.rewritten
	}
	return err
}

func readProtocolHeader(from *bufio.Reader) ([]byte, error) {
	const tlsAlert, tlsVersion = 0x15, 0x03
	const openWire = "if this is the OpenWire port of ActiveMQ Classic, use its AMQP port, usually 5672"
	header := make([]byte, wire.HeaderSize)
	_, err := io.ReadFull(from, header)
	_, reset := errors.AsType[*os.SyscallError](err)
	switch {
	case header[0] == tlsAlert && header[1] == tlsVersion:
		return nil, errors.New("the port expects TLS: use amqps://")
	case reset || errors.Is(err, io.EOF): // that port may hang up before it has greeted
		return nil, fmt.Errorf("%w; %s", err, openWire)
	case err != nil:
		return nil, err
	case string(header) == "AMQP\x00\x00\x09\x01":
		return nil, ErrRabbitMQ
	case string(header[:4]) != "AMQP":
		return nil, fmt.Errorf("%w: the peer does not speak AMQP 1.0: it answered %q; %s", driver.ErrNotSupported, header, openWire)
	}
	return header, nil
}

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", wire.ErrMalformed, fmt.Sprintf(format, args...))
}

// incoming takes note of f, and replaces its body by the one for go-amqp. A
// frame that is not for go-amqp becomes empty, and so still shows signs of life.
func (c *Conn) incoming(f *wire.Frame) (err error) {
	body, payload := f.Body, f.Payload
	f.Body, f.Payload = wire.Composite{}, nil
	switch {
	case c.err != nil:
		return c.err
	case body.Code == 0:
		return nil
	case f.SASL:
		f.Body, err = c.incomingSASL(body)
		return err
	case body.Code == wire.Open:
		f.Body, err = c.incomingOpen(body)
		return err
	case body.Code == wire.Close:
		return c.incomingClose(body)
	case body.Code == wire.Begin:
		f.Body, err = c.incomingBegin(f.Channel, body)
		return err
	}
	ch := c.remote[f.Channel]
	if ch == nil {
		return violation("a frame came on channel %d, which has no session", f.Channel)
	}
	switch body.Code {
	case wire.Attach:
		f.Body, err = ch.incomingAttach(body)
	case wire.Flow:
		f.Body, err = ch.incomingFlow(body)
	case wire.Transfer:
		c.reader.payload = wire.Append(wire.AppendDescriptor(c.reader.payload[:0], wire.Data), payload)
		f.Payload = c.reader.payload
		f.Body, err = ch.incomingTransfer(body)
	case wire.Disposition:
		err = c.incomingDisposition(ch, body)
	case wire.Detach:
		f.Body, err = ch.incomingDetach(body)
	case wire.End:
		if !ch.ended {
			return peerError("the broker ended a session", body.At(0))
		}
		ch.endLinks(errSessionEnded)
		delete(c.remote, f.Channel)
		delete(c.local, ch.number)
		f.Body = wire.Of(wire.End)
	default:
		err = violation("unknown performative %#02x", body.Code)
	}
	return err
}

func (c *Conn) incomingSASL(body wire.Composite) (wire.Composite, error) {
	switch body.Code {
	case wire.SASLMechanisms:
		offered, several := body.At(0).([]any)
		if !several {
			offered = []any{body.At(0)}
		}
		var names wire.Symbols
		for _, v := range offered {
			if name, ok := v.(wire.Symbol); ok {
				names = append(names, name)
			}
		}
		if slices.Contains(names, "AMQPLAIN") {
			return body, ErrRabbitMQ
		}
		if !slices.Contains(names, wire.Symbol(c.options.Mechanism)) {
			return body, fmt.Errorf("%w: the broker offers the SASL mechanisms %v, not %s", driver.ErrSecurity, names, c.options.Mechanism)
		}
		return wire.Of(wire.SASLMechanisms, wire.Symbols{wire.Symbol(c.options.Mechanism)}), nil
	case wire.SASLOutcome:
		const ok, refused = uint8(0), uint8(1)
		switch code := body.At(0); code {
		case ok:
			c.reader.header = true
			return wire.Of(wire.SASLOutcome, ok), nil
		case refused:
			return body, fmt.Errorf("%w: the broker refused the credentials (SASL %s)", driver.ErrSecurity, c.options.Mechanism)
		default:
			return body, fmt.Errorf("the broker could not check the credentials (SASL outcome %v)", code)
		}
	}
	return body, violation("unexpected SASL frame %#02x", body.Code)
}

func (c *Conn) incomingOpen(body wire.Composite) (wire.Composite, error) {
	const minFrame, minIdle = 512, 10
	if c.properties != nil {
		return body, violation("a second open frame came")
	}
	c.properties = wire.Map{}
	for _, e := range wire.Field[wire.Map](body, openProperties) {
		c.properties = append(c.properties, wire.Entry{Key: fmt.Sprint(e.Key), Value: fmt.Sprint(e.Value)})
	}
	if limit, ok := body.At(openMaxFrame).(uint32); ok {
		if limit < minFrame {
			return body, violation("the frame size limit is %d", limit)
		}
		c.frameLimit = int(min(limit, maxFrame))
	}
	open := wire.Of(wire.Open, "peer", nil, uint32(c.frameLimit-headroom))
	if channels, ok := body.At(openChannelMax).(uint16); ok {
		open.Set(openChannelMax, channels)
		c.channelLimit = int(channels) + 1
	}
	if idle := wire.Field[uint32](body, openIdle); idle > 0 {
		open.Set(openIdle, max(idle, minIdle))
	}
	return open, nil
}

func (c *Conn) incomingClose(body wire.Composite) error {
	if !c.closing {
		return peerError("the broker closed the connection", body.At(0))
	}
	if c.answered = true; c.hangUp {
		return nil
	}
	return errClosed
}

func (c *Conn) incomingBegin(number uint16, body wire.Composite) (wire.Composite, error) {
	local, ok := body.At(beginRemoteChannel).(uint16)
	ch := c.local[local]
	if !ok || ch == nil || ch.remote != nil || c.remote[number] != nil {
		return body, violation("a begin frame answers no session of ours")
	}
	c.remote[number], ch.remote = ch, map[uint32]*link{}
	ch.nextIn = wire.Field[uint32](body, beginNextOutgoing)
	return wire.Of(wire.Begin, local, ch.nextIn, wire.Field[uint32](body, beginIncoming), wire.Field[uint32](body, beginOutgoing)), nil
}

func (ch *channel) linkOf(body wire.Composite, field int) (*link, error) {
	handle, ok := body.At(field).(uint32)
	if l := ch.remote[handle]; ok && l != nil {
		return l, nil
	}
	return nil, violation("a frame names a link that is not attached")
}

func (ch *channel) incomingAttach(body wire.Composite) (wire.Composite, error) {
	name, weSend := wire.Field[string](body, attachName), wire.Field[bool](body, attachIsReceiver)
	handle, ok := body.At(attachHandle).(uint32)
	i := slices.IndexFunc(ch.attaching, func(l *link) bool { return l.name == name && l.sending == weSend })
	if !ok || i < 0 || ch.remote[handle] != nil {
		return body, violation("an attach frame answers no link of ours")
	}
	l := ch.attaching[i]
	ch.attaching = slices.Delete(ch.attaching, i, i+1)
	ch.remote[handle] = l

	field, code := attachSource, wire.Source
	if l.sending {
		field, code = attachTarget, wire.Target
	} else {
		l.count = wire.Field[uint32](body, attachInitialCount)
		l.limit = l.count
	}
	attach := wire.Of(wire.Attach, l.alias, handle, weSend)
	if l.presettled {
		attach.Set(attachSettleMode, uint8(amqp.SenderSettleModeSettled))
	}
	terminus := wire.AsComposite(body.At(field))
	if l.refused = terminus.Code == 0; l.refused {
		return attach, nil
	}
	l.address = wire.Field[string](terminus, terminusAddress)
	l.maxMessage = wire.Field[uint64](body, attachMaxMessage)
	for _, e := range wire.Field[wire.Map](terminus, sourceFilter) {
		name, _ := wire.Text(e.Key)
		l.filters = append(l.filters, name)
	}
	attach.Set(field, wire.Of(code))
	return attach, nil
}

func (ch *channel) incomingFlow(body wire.Composite) (wire.Composite, error) {
	number := func(i int) uint32 { return wire.Field[uint32](body, i) }
	flow := wire.Of(wire.Flow, number(flowNextIncoming), number(flowIncoming), number(flowNextOutgoing), number(flowOutgoing))
	echo, drain := wire.Field[bool](body, flowEcho), wire.Field[bool](body, flowDrain)
	if body.At(flowHandle) == nil {
		flow.Set(flowEcho, echo)
		return flow, nil
	}
	l, err := ch.linkOf(body, flowHandle)
	if err != nil || l.refused {
		return flow, err
	}
	if l.sending {
		l.limit, l.draining = number(flowCount)+number(flowCredit), drain
		l.answerDrain()
		// Send has waited for credit, so go-amqp need not.
		flow.Fields = append(flow.Fields, number(flowHandle), l.written, uint32(1<<30))
	} else if count, ok := body.At(flowCount).(uint32); ok && drain && after(count, l.count) {
		l.unused += count - l.count
		l.count = count
	}
	if echo {
		l.writeFlow(l.draining)
	}
	l.changed.fire()
	return flow, nil
}

func (ch *channel) incomingTransfer(body wire.Composite) (wire.Composite, error) {
	l, err := ch.linkOf(body, transferHandle)
	if err != nil {
		return body, err
	}
	if l.sending || l.refused {
		return body, violation("a message came on a link that does not receive")
	}
	ch.nextIn++
	aborted := wire.Field[bool](body, transferAborted)
	more := wire.Field[bool](body, transferMore) && !aborted
	transfer := wire.Of(wire.Transfer, body.At(transferHandle), nil, nil, nil, true, more)
	if !l.partial {
		id, ok := body.At(transferID).(uint32)
		if !ok {
			return body, violation("a message has no delivery id")
		}
		// go-amqp shows a message's tag but not its id.
		copy(transfer.Fields[transferID:], []any{id, binary.BigEndian.AppendUint32(nil, id), uint32(0)})
	}
	switch l.partial = more; {
	case aborted:
		transfer.Set(transferAborted, true)
		l.count++
		l.unannounced++
	case !more:
		l.count++
		l.arrived++
	}
	l.announce()
	l.changed.fire()
	return transfer, nil
}

func (ch *channel) incomingDetach(body wire.Composite) (wire.Composite, error) {
	l, err := ch.linkOf(body, detachHandle)
	if err != nil {
		return body, err
	}
	handle := wire.Field[uint32](body, detachHandle)
	delete(ch.remote, handle)
	l.end(peerError("the broker closed the link", body.At(detachError)))
	return wire.Of(wire.Detach, handle, true), nil
}

// peerError wraps the error field of a frame as an [*amqp.Error], if it is set.
func peerError(what string, field any) error {
	e := wire.AsComposite(field)
	if e.Code != wire.Error {
		return errors.New(what)
	}
	cause := &amqp.Error{
		Condition:   amqp.ErrCond(wire.Field[wire.Symbol](e, errorCondition)),
		Description: wire.Field[string](e, errorDescription),
	}
	for _, entry := range wire.Field[wire.Map](e, errorInfo) {
		if cause.Info == nil {
			cause.Info = map[string]any{}
		}
		cause.Info[fmt.Sprint(entry.Key)] = fmt.Sprint(entry.Value)
	}
	return &brokerError{what, cause}
}

// A brokerError reads better than the [*amqp.Error] that it wraps.
type brokerError struct {
	what  string
	cause *amqp.Error
}

func (e *brokerError) Unwrap() error { return e.cause }

func (e *brokerError) Error() string {
	if e.cause.Description == "" {
		return fmt.Sprintf("%s: %s", e.what, e.cause.Condition)
	}
	return fmt.Sprintf("%s: %s (%s)", e.what, e.cause.Description, e.cause.Condition)
}
