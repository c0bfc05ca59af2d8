package adapter

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/Azure/go-amqp"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
	"github.com/polyjms/polyjms/jms/driver"
)

// A Target describes where a [Sender] sends.
type Target struct {
	Address      string
	Capabilities []string
	Dynamic      bool // the broker makes a node, which lasts as long as the link
	Coordinator  bool // the transaction coordinator, in place of a node
}

// A Sender is a sending link.
type Sender struct {
	link
	client *amqp.Sender
}

// Sender attaches a sending link.
func (s *Session) Sender(ctx context.Context, t Target) (*Sender, error) {
	l := &Sender{link: link{sending: true, coordinator: t.Coordinator}}
	err := s.attach(ctx, &l.link, len(t.Address), func() (err error) {
		o := &amqp.SenderOptions{Name: l.alias, TargetCapabilities: t.Capabilities, DynamicAddress: t.Dynamic}
		if t.Dynamic {
			o.TargetExpiryPolicy = amqp.ExpiryPolicyLinkDetach
		}
		l.client, err = s.client.NewSender(context.Background(), t.Address, o)
		return err
	}, func() { _ = l.client.Close(context.Background()) })
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Address is the target's address in the broker's answer.
func (l *Sender) Address() string { return l.address }

// Close detaches the link. Messages with no outcome yet are then in doubt.
func (l *Sender) Close(ctx context.Context) error { return l.detach(ctx, l.client.Close) }

// Starved reports whether the link has no credit.
func (l *Sender) Starved() bool {
	l.s.c.mu.Lock()
	defer l.s.c.mu.Unlock()
	return l.credit() == 0
}

// AwaitCredit returns nil once the link has credit.
func (l *Sender) AwaitCredit(ctx context.Context) error {
	l.s.c.mu.Lock()
	defer l.s.c.mu.Unlock()
	return l.wait(ctx, func() bool { return l.credit() > 0 })
}

// A Transfer is one message to send.
type Transfer struct {
	Payload []byte // the encoded sections
	Txn     []byte // the transaction that it is part of, if any

	// Done takes the outcome: nil if the broker accepted the message, an error
	// that matches [driver.ErrInDoubt] if that is not known, and another if it
	// did not. declared is the id of a new transaction. Done runs under the
	// connection's lock, so it must not block or call this package.
	Done func(declared []byte, err error)

	// Guarded by Conn.mu.
	link     *link
	client   *amqp.Sender
	started  bool // a frame of it has been written
	dequeued bool
	finished bool
}

// Send waits for credit and for room on the way to the socket, and then queues
// t behind the session's earlier messages. Unless it fails, t.Done is called once.
func (l *Sender) Send(ctx context.Context, t *Transfer) error {
	if l.maxMessage > 0 && uint64(len(t.Payload)) > l.maxMessage {
		return fmt.Errorf("%w: the message has %d bytes, and the broker takes %d", driver.ErrTooLarge, len(t.Payload), l.maxMessage)
	}
	s, c := l.s, l.s.c
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := l.wait(ctx, func() bool { return l.credit() > 0 && (l.coordinator || c.backlog() < backlogLimit) }); err != nil {
		return err
	}
	t.link, t.client = &l.link, l.client
	l.count++
	l.queued++
	c.queued++
	c.queuedSize += len(t.Payload)
	s.queue = append(s.queue, t)
	if !s.feeding {
		s.feeding = true
		c.tasks.Go(s.feed)
	}
	return nil
}

// feed passes the session's messages through go-amqp, until there are none.
func (s *Session) feed() {
	c := s.c
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(s.queue) > 0 {
		t := s.queue[0]
		s.queue[0], s.queue = nil, s.queue[1:]
		l := t.link
		if l.err != nil {
			c.dequeue(t)
			t.finish(nil, l.err)
			continue
		}
		l.current = t
		c.mu.Unlock()
		err := t.client.Send(context.Background(), amqp.NewMessage(t.Payload), &amqp.SendOptions{Settled: true})
		c.mu.Lock()
		switch {
		case err == nil && l.err == nil:
		case c.err != nil && !t.started:
			t.finish(nil, c.lost())
		case l.err != nil:
			t.finish(nil, inDoubt(l.err))
		default:
			t.finish(nil, inDoubt(err))
		}
		c.dequeue(t)
	}
	s.feeding = false
}

func (c *Conn) dequeue(t *Transfer) {
	if t.dequeued {
		return
	}
	t.dequeued = true
	c.queued--
	c.queuedSize -= len(t.Payload)
	t.link.queued--
	if !t.started {
		c.room.fire()
	}
}

func (t *Transfer) finish(declared []byte, err error) {
	if !t.finished {
		t.finished = true
		t.Done(declared, err)
	}
}

// answerDrain gives up the credit that the peer wants back, once the messages
// that have used theirs are written. Artemis asks when an address is full.
func (l *link) answerDrain() {
	if l.draining && l.queued == 0 {
		l.draining = false
		l.count += l.credit()
		l.writeFlow(true)
	}
}

func (c *Conn) incomingDisposition(ch *channel, body wire.Composite) error {
	const maxTxnID = 96 // the standard says 32, and Artemis uses 36
	first, ok := body.At(dispositionFirst).(uint32)
	if !ok {
		return violation("a disposition names no delivery")
	}
	last, ok := body.At(dispositionLast).(uint32)
	if !ok {
		last = first
	}
	state := wire.AsComposite(body.At(dispositionState))
	var txn []byte
	if state.Code == wire.Transactional || state.Code == wire.Declared {
		id, ok := state.At(txnID).([]byte)
		if !ok || len(id) > maxTxnID {
			return violation("a transaction id is missing or too long")
		}
		txn = append([]byte{}, id...)
	}
	if !wire.Field[bool](body, dispositionIsReceiver) {
		eachInRange(ch.enlisting, first, last, func(id uint32, e *Enlistment) {
			if state.Code == wire.Transactional && bytes.Equal(txn, e.txn) {
				delete(ch.enlisting, id)
				if e.awaited--; e.awaited == 0 {
					e.link.changed.fire()
				}
			}
		})
		return nil
	}
	if state.Code == wire.Transactional {
		state, txn = wire.AsComposite(state.At(txnOutcome)), nil
	}
	settled := wire.Field[bool](body, dispositionSettled)
	var err error
	switch state.Code {
	case wire.Accepted, wire.Declared:
	case wire.Rejected:
		err = peerError("the broker refused the message", state.At(0))
	case wire.Released, wire.Modified:
		err = errors.New("the broker did not take the message, as when its destination is full")
	default:
		if !settled {
			return nil
		}
		err = inDoubt(errors.New("the broker settled the message with no outcome"))
	}
	eachInRange(ch.sent, first, last, func(id uint32, t *Transfer) {
		delete(ch.sent, id)
		if !settled {
			t.link.write(wire.Of(wire.Disposition, false, id, nil, true))
		}
		t.finish(txn, err)
	})
	return nil
}

// eachInRange visits the entries from first to last, however wide the range is.
func eachInRange[T any](m map[uint32]T, first, last uint32, visit func(uint32, T)) {
	span := last - first
	if uint64(span) >= uint64(len(m)) {
		for id, v := range m {
			if id-first <= span {
				visit(id, v)
			}
		}
		return
	}
	for i := range span + 1 {
		if v, ok := m[first+i]; ok {
			visit(first+i, v)
		}
	}
}
