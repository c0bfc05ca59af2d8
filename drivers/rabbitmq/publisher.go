package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/jms/driver"
)

var (
	errNacked   = errors.New("RabbitMQ refused the message: its queue is full or out of service")
	errReturned = fmt.Errorf("%w: RabbitMQ returned the message, as its queue has been deleted", driver.ErrInvalidDestination)
)

// A publisher is a channel in confirm mode, with a goroutine that gives the
// receipts in the order of the sends.
type publisher struct {
	session *session
	ch      *channel
	returns chan amqp.Return // closed with the channel
	wake    chan struct{}

	mu      sync.Mutex // guards the fields below and what they point to; held while publishing
	pending []*flight
	ended   bool
}

// A flight is a message whose outcome is awaited.
type flight struct {
	*outgoing
	receipt driver.Receipt

	// The library's stream of confirms can report a nack as an ack when answers
	// come out of order. This handle is exact.
	confirm *amqp.DeferredConfirmation

	returned error
}

func newPublisher(s *session) (*publisher, error) {
	l, err := s.conn.link(sending)
	if err != nil {
		return nil, err
	}
	ch, err := l.open()
	if err != nil {
		return nil, err
	}
	if err := ch.Confirm(false); err != nil {
		return nil, ch.explain(err)
	}
	p := &publisher{session: s, ch: ch, returns: ch.NotifyReturn(make(chan amqp.Return, 16)), wake: make(chan struct{}, 1)}
	if !s.conn.spawn(p.run) {
		return nil, s.conn.Err()
	}
	return p, nil
}

func (p *publisher) publish(ctx context.Context, o *outgoing, r driver.Receipt) error {
	if err := p.ch.link.socket.Wait(ctx); err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return p.ch.explain(err)
	}
	return p.ch.explain(p.write(o, r))
}

func (p *publisher) write(o *outgoing, r driver.Receipt) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended {
		return amqp.ErrClosed
	}
	confirm, err := p.ch.PublishWithDeferredConfirm(o.exchange, o.address.Key, o.mandatory, false, o.content)
	if err != nil {
		return err
	}
	if p.pending = append(p.pending, &flight{outgoing: o, receipt: r, confirm: confirm}); len(p.pending) == 1 {
		signal(p.wake)
	}
	return nil
}

func (p *publisher) run() {
	defer p.end()
	for {
		var answered <-chan struct{}
		first := p.first()
		if first != nil {
			answered = first.confirm.Done()
		}
		select {
		case <-p.wake:
		case r, open := <-p.returns:
			if !open {
				return
			}
			p.noteReturn(&r)
		case <-answered:
			if !first.confirm.Acked() && p.ch.IsClosed() {
				return // the library's answer, not the broker's
			}
			p.takeReturns()
			p.land(first)
		}
	}
}

func (p *publisher) first() *flight {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.pending) == 0 {
		return nil
	}
	return p.pending[0]
}

// takeReturns catches up with the returns, each of which precedes its confirm.
func (p *publisher) takeReturns() {
	for len(p.returns) > 0 {
		r := <-p.returns
		p.noteReturn(&r)
	}
}

// noteReturn marks the message that came back. A return has no sequence number,
// so among forwarded messages with one id it is not known which that was.
func (p *publisher) noteReturn(r *amqp.Return) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var copies []*flight
	for _, f := range p.pending {
		if f.isCopy(r) {
			copies = append(copies, f)
		}
	}
	for _, f := range copies {
		if len(copies) > 1 {
			f.returned = inDoubt(errReturned)
		} else if f.returned == nil {
			f.returned = errReturned
		}
	}
}

// land gives the receipt of the first flight.
func (p *publisher) land(f *flight) {
	p.mu.Lock()
	p.pending[0] = nil
	p.pending = p.pending[1:]
	p.mu.Unlock()
	switch {
	case f.returned != nil:
		p.session.conn.lostWay(f.outgoing)
		if !p.resend(f) {
			f.receipt.Done(f.returned)
		}
	case f.confirm.Acked():
		f.receipt.Done(nil)
	case f.address.Exchange != "" && f.delay == 0:
		f.receipt.Done(inDoubt(errNacked)) // other subscriptions may have taken it
	default:
		f.receipt.Done(errNacked)
	}
}

// resend creates a deleted queue again and repeats the send, if no later message
// could get there first. It reports whether the receipt is taken care of.
func (p *publisher) resend(f *flight) bool {
	s := p.session
	_, repeated := f.receipt.(secondTry)
	if repeated || f.message.Destination.Temporary || errors.Is(f.returned, driver.ErrInDoubt) || p.first() != nil {
		return false
	}
	// The library gives up on returns that are not read within five seconds.
	ctx, cancel := context.WithTimeout(s.conn.ctx, time.Second)
	defer cancel()
	if s.sending.lock(ctx) != nil {
		return false
	}
	defer s.sending.unlock()
	if p.first() != nil {
		return false
	}
	_, err := s.conn.clearWay(f.outgoing)
	if err == nil {
		err = p.ch.explain(p.write(f.outgoing, secondTry{f.receipt}))
	}
	if err != nil {
		f.receipt.Done(err)
	}
	return true
}

type secondTry struct{ driver.Receipt }

// end gives the receipts that are left when the channel has closed.
func (p *publisher) end() {
	for r := range p.returns {
		p.noteReturn(&r)
	}
	p.mu.Lock()
	left := p.pending
	p.pending, p.ended = nil, true
	p.mu.Unlock()

	cause := p.ch.explain(amqp.ErrClosed)
	unanswered := 0
	for _, f := range left {
		if !f.confirm.Wait() {
			unanswered++
		}
	}
	for _, f := range left {
		if f.returned != nil || refused(cause, amqp.NotFound) {
			p.session.conn.lostWay(f.outgoing)
		}
		switch {
		case f.returned != nil:
			f.receipt.Done(f.returned)
		case f.confirm.Acked():
			f.receipt.Done(nil)
		case unanswered == 1 && refusedPublish(cause):
			f.receipt.Done(cause)
		default:
			f.receipt.Done(inDoubt(cause))
		}
	}
}

// refusedPublish reports whether the broker closed a channel over a publish, of
// which it then took no further notice.
func refusedPublish(err error) bool {
	if errors.Is(err, driver.ErrConnectionLost) {
		return false
	}
	code, text := refusal(err)
	return code == amqp.AccessRefused || code == amqp.NotFound && strings.Contains(text, "no exchange") || errors.Is(err, driver.ErrTooLarge)
}

// close closes the channel once the broker has answered for every message.
func (p *publisher) close() {
	p.mu.Lock()
	pending := slices.Clone(p.pending)
	p.mu.Unlock()
	for _, f := range pending {
		f.confirm.Wait()
	}
	if !p.session.conn.closing.Load() {
		_ = p.ch.Close()
	}
}
