package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/socket"
	"github.com/polyjms/polyjms/jms/driver"
)

// A commit is one batch on its way to the broker.
type commit struct {
	session *session
	sends   []*outgoing
	acks    []claim
	dropped []*driver.Message
}

func (s *session) Commit(ctx context.Context, b driver.Batch) error {
	if err := ctx.Err(); err != nil {
		return rolledBack(err)
	}
	t := &commit{session: s}
	done := make(chan error, 1)
	if !s.conn.spawn(func() { done <- t.apply(b) }) {
		return rolledBack(s.conn.Err())
	}
	select {
	case err := <-done:
		if !errors.Is(err, driver.ErrRolledBack) && b.Dropped != nil {
			for _, m := range t.dropped {
				b.Dropped(m)
			}
		}
		return err
	case <-ctx.Done():
		return inDoubt(ctx.Err())
	}
}

func (t *commit) apply(b driver.Batch) error {
	s := t.session
	confirmed, err := t.prepare(b.Sends)
	if err == nil {
		t.acks, err = s.claims(b.Acks)
	}
	switch {
	case err != nil:
		return rolledBack(err)
	case len(t.sends) == 0 && len(t.acks) == 0:
		return nil
	case confirmed || !s.transacted:
		return t.applyConfirmed()
	}
	return t.applyAtomically()
}

// prepare encodes the sends and looks for their destinations, because a message
// that reaches no queue does not fail a transaction. It reports whether one of
// them is a queue that a transaction would lose messages to.
func (t *commit) prepare(sends []*driver.Message) (confirmed bool, err error) {
	c := t.session.conn
	found := map[driver.Destination]bool{}
	for _, m := range sends {
		o, err := c.prepare(m)
		if err != nil {
			return false, err
		}
		// The return of an expendable message tells soon enough.
		if o.delay > 0 || !found[m.Destination] && !m.Expendable && (o.mandatory || c.known(o.address) == nil) {
			p, err := c.clearWay(o)
			if m.Expendable && errors.Is(err, driver.ErrInvalidDestination) {
				t.dropped = append(t.dropped, m)
				continue
			}
			if err != nil {
				return false, fmt.Errorf("%s: %w", m.Destination, err)
			}
			if t.session.transacted && o.address.Queue != "" && !m.Destination.Temporary && !confirmed {
				if confirmed, err = c.rejectsWhenFull(o.address.Queue, p); err != nil {
					return false, err
				}
			}
			found[m.Destination] = true
		}
		t.sends = append(t.sends, o)
	}
	return confirmed, nil
}

// rejectsWhenFull reports whether a queue is known to refuse messages when it is
// full. An AMQP transaction then drops them and applies its acknowledgements.
func (c *conn) rejectsWhenFull(queue string, p *place) (_ bool, err error) {
	p.mu.Lock()
	declared, asked := p.declared, p.asked
	p.mu.Unlock()
	if !asked {
		declared, err = c.learn(queue, p)
	}
	if declared == nil {
		return false, err
	}
	overflow, _ := declared.args[argOverflow].(string)
	if limited := declared.args[argMaxLength] != nil || declared.args[argMaxBytes] != nil; !limited || !strings.HasPrefix(overflow, "reject-publish") {
		return false, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.warned {
		p.warned = true
		c.options.Notify(driver.Notice{Kind: driver.Warning, Reason: fmt.Errorf(
			"queue %q refuses messages when full, and a RabbitMQ transaction would lose them: commits that send to it work as with commit=confirmed, and are not atomic", queue)})
	}
	return true, nil
}

func (t *commit) applyAtomically() error {
	l, err := t.session.sharedLane()
	if err != nil {
		return rolledBack(err)
	}
	var asked bool // whether tx.commit may have reached the broker
	var returns []*amqp.Delivery
	err = l.do(func() (err error) {
		if len(t.acks) > 1 || len(t.acks) == 1 && (t.acks[0].lane != l.lane || !l.holds(t.acks[0].tags)) {
			return errRevoked
		}
		var marks map[string]int
		if len(t.acks) == 1 {
			if marks, err = l.ebbMarks(t.acks[0].tags); err != nil {
				return err
			}
		}
		if err := t.write(l.lane); err != nil {
			return err
		}
		asked = true
		returns, err = l.commit()
		l.awaitEbb(marks)
		l.lingerIfLarge()
		return err
	})
	switch {
	case err == nil:
		return t.mend(returns)
	case asked && !refusedPublish(err):
		return inDoubt(err) // the channel has closed, so what is not acknowledged comes again
	case refused(err, amqp.NotFound):
		for _, o := range t.sends {
			t.session.conn.lostWay(o)
		}
	}
	return rolledBack(err)
}

func (t *commit) write(l *lane) error {
	for _, o := range t.sends {
		err := l.ch.link.socket.Wait(context.Background())
		if err == nil {
			err = o.publish(l.ch, socket.Later)
		}
		if err != nil {
			_ = l.ch.TxRollback() // in case the channel lives, so that no later job commits a part
			return err
		}
	}
	for _, c := range t.acks {
		if err := l.write(driver.Accepted, c.tags); err != nil {
			return err
		}
	}
	return nil
}

// commit ends the transaction, and collects the returns that precede the reply.
func (l *lane) commit() (returns []*amqp.Delivery, err error) {
	err = l.ch.tap.Commit()
	l.mu.Lock()
	defer l.mu.Unlock()
	returns, l.returns = l.returns, nil
	return returns, err
}

func (l *lane) noteReturn(r *amqp.Delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.returns = append(l.returns, r)
}

// mend deals with the messages that a committed transaction could not route. A
// queue was deleted within the commit, so it is created again for them.
func (t *commit) mend(returns []*amqp.Delivery) error {
	c := t.session.conn
	var again []*outgoing
	rest := t.sends
	for _, r := range returns {
		i := slices.IndexFunc(rest, func(o *outgoing) bool { return o.isCopy(r) })
		if i < 0 {
			return inDoubt(errReturned)
		}
		o := rest[i]
		rest = rest[i+1:]
		c.lostWay(o)
		if o.message.Expendable {
			t.dropped = append(t.dropped, o.message)
		} else {
			again = append(again, o)
		}
	}
	for _, o := range again {
		if o.delay > 0 || c.known(o.address) == nil {
			if _, err := c.clearWay(o); err != nil {
				return inDoubt(fmt.Errorf("the commit was applied without a message to %s: %w", o.message.Destination, err))
			}
		}
	}
	if _, err := t.publishConfirmed(again); err != nil {
		return inDoubt(fmt.Errorf("the commit was applied, but perhaps without some of its messages: %w", err))
	}
	return nil
}

// applyConfirmed acknowledges only when every send has been confirmed.
func (t *commit) applyConfirmed() error {
	sent, err := t.publishConfirmed(t.sends)
	if err != nil && !sent {
		return rolledBack(err)
	}
	outcome := driver.Accepted
	if err != nil {
		outcome = driver.Failed
	}
	for _, c := range t.acks {
		if settleErr := c.lane.do(func() error { return c.lane.settleAll(outcome, c.tags) }); err == nil {
			err = settleErr
		}
	}
	if err != nil {
		return inDoubt(err)
	}
	return nil
}

// publishConfirmed sends outside the transaction and waits for the outcomes. It
// returns the first failure, and whether any message may have arrived.
func (t *commit) publishConfirmed(sends []*outgoing) (sent bool, err error) {
	if len(sends) == 0 {
		return false, nil
	}
	s, ctx := t.session, context.Background()
	var receipts []receipt
	_ = s.sending.lock(ctx)
	for _, o := range sends {
		r := make(receipt, 1)
		if err = s.publish(ctx, o, r); err != nil {
			break
		}
		receipts = append(receipts, r)
	}
	s.sending.unlock()
	for i, r := range receipts {
		failure := <-r
		if m := sends[i].message; m.Expendable && errors.Is(failure, errReturned) {
			t.dropped = append(t.dropped, m)
			continue
		}
		sent = sent || failure == nil || errors.Is(failure, driver.ErrInDoubt)
		if err == nil && failure != nil {
			err = fmt.Errorf("%s: %w", sends[i].message.Destination, failure)
		}
	}
	return sent, err
}

type receipt chan error

func (r receipt) Done(err error) { r <- err }
