package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/amqpconn"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/publish"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/settle"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/topology"
	"github.com/polyjms/polyjms/jms/driver"
)

// A commit is one batch on its way to the broker.
//
// RabbitMQ applies the acknowledgements of a transaction even when it refuses or
// loses the sends. So a commit stores its sends first, and acknowledges only then.
type commit struct {
	session *session
	sends   []*publish.Message
	acks    []channelTags
	dropped []*driver.Message
	target  *topology.Queue // see [session.soleClassicTarget]
}

func (s *session) Commit(ctx context.Context, b driver.Batch) error {
	if err := ctx.Err(); err != nil {
		return rolledBack(err)
	}
	t := &commit{session: s}
	done := make(chan error, 1)
	if !s.conn.client.Go(func() { done <- t.apply(b) }) {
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
		return amqpconn.InDoubt(ctx.Err())
	}
}

func (t *commit) apply(b driver.Batch) error {
	s := t.session
	err := t.prepare(b.Sends)
	if err == nil {
		t.acks, err = s.byChannel(b.Acks)
	}
	if err != nil {
		return rolledBack(err)
	}
	if len(t.sends) == 0 {
		return t.transact(nil, rolledBack)
	}
	if s.conn.config.TxCommit {
		if refuses, err := t.targetRefusesWhenFull(); err != nil {
			return rolledBack(err)
		} else if !refuses {
			return t.transact(t.sends, rolledBack)
		}
	}
	if sent, err := t.store(); err != nil && sent {
		return driver.NotSettled(err)
	} else if err != nil {
		return rolledBack(err)
	}
	return t.transact(nil, driver.NotSettled)
}

// prepare encodes the sends and looks for their destinations, so that a missing
// one fails the commit before anything is sent.
func (t *commit) prepare(sends []*driver.Message) error {
	// The return of a send tells soon enough if it is expendable, or confirmed alone.
	alone := len(sends) == 1 && !t.session.conn.config.TxCommit
	t.target = t.session.soleClassicTarget(sends)
	checked := map[driver.Destination]bool{}
	for _, source := range sends {
		m, err := t.session.publisher.Prepare(source)
		if err != nil {
			return err
		}
		mayBeDeleted := m.Mandatory && !alone && t.target == nil && !checked[m.Destination]
		if m.Delay > 0 || !m.Expendable && (mayBeDeleted || !m.RouteKnown()) {
			err := m.EnsureRoute()
			if m.Expendable && errors.Is(err, driver.ErrInvalidDestination) {
				t.dropped = append(t.dropped, source)
				continue
			}
			if err != nil {
				return fmt.Errorf("%s: %w", m.Destination, err)
			}
			checked[m.Destination] = true
		}
		t.sends = append(t.sends, m)
	}
	return nil
}

// soleClassicTarget describes the queue that all of sends go straight to, if that is known to be
// classic and their transaction can check it: see [publish.Transaction.CommitTo]. It does no I/O.
func (s *session) soleClassicTarget(sends []*driver.Message) *topology.Queue {
	c := s.conn
	if len(sends) < 2 || c.config.TxCommit || c.config.ConfirmedCommit || s.confirmNext.Load() || !c.client.Version.AtLeast(4, 0) {
		return nil
	}
	to := sends[0].Destination
	if to.Topic || to.Temporary || slices.ContainsFunc(sends, func(m *driver.Message) bool { return m.Destination != to || m.DeliveryTime != 0 || m.Expendable }) {
		return nil
	}
	if q := c.topology.Described(to.Name); q != nil && q.VerifiablyClassic() {
		return q
	}
	return nil
}

// storeInTarget is store in one round trip, unless the queue has changed.
func (t *commit) storeInTarget() (sent bool, err error) {
	tx, err := t.session.publisher.Transaction()
	if err != nil {
		return false, err
	}
	returns, sent, err := tx.CommitTo(t.target, t.sends)
	if errors.Is(err, publish.ErrChanged) {
		t.target = nil
		t.forgetTargets()
		for _, m := range t.sends {
			if m.RouteKnown() {
				continue
			}
			if err := m.EnsureRoute(); err != nil {
				return false, fmt.Errorf("%s: %w", m.Destination, err)
			}
		}
		return t.store()
	}
	if err == nil {
		_, err = t.resendReturned(returns)
	}
	return sent, err
}

// store returns nil once the broker has stored every send. Otherwise it reports
// whether any may have arrived.
func (t *commit) store() (sent bool, err error) {
	if t.target != nil {
		return t.storeInTarget()
	}
	if t.session.confirmNext.Swap(false) || len(t.sends) == 1 || t.session.conn.config.ConfirmedCommit {
		return t.publishConfirmed(t.sends)
	}
	classic, err := t.classicTargets()
	if err != nil {
		return false, err
	}
	tx, err := t.session.publisher.Transaction()
	if err != nil {
		return false, err
	}
	if classic == nil {
		if err := tx.CheckPermissions(t.sends); err != nil {
			return false, t.noteFailure(err)
		}
		return t.publishConfirmed(t.sends)
	}
	returns, sent, err := tx.Commit(t.sends)
	if err != nil {
		t.session.confirmNext.Store(sent && slices.ContainsFunc(t.sends, func(m *publish.Message) bool { return m.Destination.Temporary }))
		return sent, t.noteFailure(err)
	}
	routed, err := t.resendReturned(returns)
	if err != nil {
		return true, err
	}
	maps.DeleteFunc(classic, func(queue string, _ *topology.Queue) bool {
		return !slices.ContainsFunc(routed, func(m *publish.Message) bool { return m.Address.Queue == queue })
	})
	if err = tx.Verify(classic); err != nil {
		t.forgetTargets()
	}
	return true, err
}

// classicTargets describes the queues that are sent to, by name. It returns nil unless
// all sends go straight to queues that are known to be classic, as only those report a
// refusal in a transaction. Temporary queues are left out: they cannot be of another type.
func (t *commit) classicTargets() (map[string]*topology.Queue, error) {
	classic := map[string]*topology.Queue{}
	for _, m := range t.sends {
		name := m.Address.Queue
		if m.Exchange != "" || name == "" {
			return nil, nil
		}
		if m.Destination.Temporary || classic[name] != nil {
			continue
		}
		q, err := t.session.conn.topology.Describe(name)
		if err != nil || !q.VerifiablyClassic() {
			return nil, err
		}
		classic[name] = q
	}
	return classic, nil
}

// targetRefusesWhenFull reports whether the arguments of a queue that is sent to
// have it refuse messages when it is full. commit=tx would lose them.
func (t *commit) targetRefusesWhenFull() (bool, error) {
	c := t.session.conn
	for _, m := range t.sends {
		if m.Address.Queue == "" || m.Destination.Temporary {
			continue
		}
		q, err := c.topology.Describe(m.Address.Queue)
		if err != nil {
			return false, err
		}
		if !q.RefusesWhenFull() {
			continue
		}
		if _, warned := c.warnedOfTx.LoadOrStore(q.Name, true); !warned {
			c.client.Warn(fmt.Errorf("queue %q refuses messages when full, and commit=tx would lose them: commits that send to it store their sends first, and are not atomic", q.Name))
		}
		return true, nil
	}
	return false, nil
}

// transact acknowledges the deliveries in one AMQP transaction, which holds sends too.
// If it surely has no effect, its error is wrapped by unapplied.
func (t *commit) transact(sends []*publish.Message, unapplied func(error) error) error {
	if len(sends) == 0 && len(t.acks) == 0 {
		return nil
	}
	ch, err := t.session.sharedChannel("")
	if err != nil {
		return unapplied(err)
	}
	var tags []uint64
	for _, group := range t.acks {
		if group.channel != ch.Channel {
			return unapplied(settle.ErrRevoked)
		}
		tags = group.tags
	}
	var add func(*amqpconn.TxChannel) error
	if len(sends) > 0 {
		add = func(ch *amqpconn.TxChannel) error { return publish.AddAll(ch, sends) }
	}
	returns, commitSent, err := ch.Commit(tags, add)
	switch {
	case err == nil:
		if _, err := t.resendReturned(returns); err != nil {
			return amqpconn.InDoubt(fmt.Errorf("the commit was applied, but perhaps without some of its messages: %w", err))
		}
		return nil
	case commitSent && !amqpconn.RefusedPublish(err):
		return amqpconn.InDoubt(err) // the channel has closed, so what is not acknowledged is redelivered
	}
	return unapplied(t.noteFailure(err))
}

// noteFailure returns err, and has the next commit look for a destination that it says is missing.
func (t *commit) noteFailure(err error) error {
	if amqpconn.Refused(err, amqp.NotFound) {
		t.forgetTargets()
	}
	return err
}

func (t *commit) forgetTargets() {
	for _, m := range t.sends {
		m.ForgetRoute()
	}
}

// resendReturned deals with the messages that a committed transaction could not route. A
// queue was deleted within the commit, so it is created again for them. It returns
// the other sends.
func (t *commit) resendReturned(returns []amqp.Return) (routed []*publish.Message, err error) {
	var again []*publish.Message
	rest := t.sends
	for _, r := range returns {
		i := slices.IndexFunc(rest, func(m *publish.Message) bool { return m.Matches(&r) })
		if i < 0 {
			return nil, publish.ErrReturned
		}
		m := rest[i]
		routed, rest = append(routed, rest[:i]...), rest[i+1:]
		m.ForgetRoute()
		if m.Expendable && m.Delay == 0 {
			t.dropped = append(t.dropped, m.Message)
		} else {
			again = append(again, m)
		}
	}
	for _, m := range again {
		if !m.RouteKnown() {
			if err := m.EnsureRoute(); err != nil {
				return nil, fmt.Errorf("%s: %w", m.Destination, err)
			}
		}
	}
	_, err = t.publishConfirmed(again)
	return append(routed, rest...), err
}

// publishConfirmed sends outside the transaction and waits for the outcomes. It
// returns the first failure, and whether any message may have arrived.
func (t *commit) publishConfirmed(sends []*publish.Message) (sent bool, err error) {
	for i, failure := range t.session.publisher.SendAll(sends) {
		if m := sends[i]; m.Expendable && (errors.Is(failure, publish.ErrReturned) || errors.Is(failure, publish.ErrOwnerDown)) {
			t.dropped = append(t.dropped, m.Message)
			continue
		}
		sent = sent || failure == nil || errors.Is(failure, driver.ErrInDoubt)
		if err == nil && failure != nil {
			err = fmt.Errorf("%s: %w", sends[i].Destination, failure)
		}
	}
	return sent, err
}

func rolledBack(err error) error { return fmt.Errorf("%w: %w", driver.ErrRolledBack, err) }
