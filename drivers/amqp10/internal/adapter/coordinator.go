package adapter

import (
	"context"
	"errors"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
)

// A Coordinator begins and ends transactions.
type Coordinator struct{ sender *Sender }

// Coordinator attaches a link to the broker's transaction coordinator.
func (s *Session) Coordinator(ctx context.Context) (*Coordinator, error) {
	sender, err := s.Sender(ctx, Target{Coordinator: true})
	if err != nil {
		return nil, err
	}
	return &Coordinator{sender}, nil
}

// A Reply is the coordinator's answer to one command.
type Reply struct {
	done chan struct{}
	txn  []byte
	err  error
}

// Wait returns what [Transfer.Done] would be told, or ctx's error.
func (r *Reply) Wait(ctx context.Context) (declared []byte, err error) {
	select {
	case <-r.done:
		return r.txn, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *Coordinator) command(ctx context.Context, command wire.Composite) (*Reply, error) {
	r := &Reply{done: make(chan struct{})}
	return r, c.sender.Send(ctx, &Transfer{
		Payload: wire.Append(wire.AppendDescriptor(nil, wire.Value), command),
		Done: func(declared []byte, err error) {
			if err == nil && command.Code == wire.Declare && declared == nil {
				err = errors.New("the broker declared no transaction")
			}
			r.txn, r.err = declared, err
			close(r.done)
		},
	})
}

// Declare begins a transaction and returns its id. If ctx ends first, the
// transaction is rolled back when the answer comes.
func (c *Coordinator) Declare(ctx context.Context) ([]byte, error) {
	reply, err := c.command(ctx, wire.Of(wire.Declare))
	if err != nil {
		return nil, err
	}
	txn, err := reply.Wait(ctx)
	if err != nil && ctx.Err() != nil {
		_ = c.discard(reply, nil)
	}
	return txn, err
}

// Discharge starts to commit txn, or to roll it back. If it fails, nothing was sent.
func (c *Coordinator) Discharge(ctx context.Context, txn []byte, rollBack bool) (*Reply, error) {
	return c.command(ctx, wire.Of(wire.Discharge, txn, rollBack))
}

// Barrier starts a round trip that ends once the broker has dealt with all that
// the session sent before, writes to its journal included. It is an empty
// transaction, whose end is queued by the time that the reply is given.
func (c *Coordinator) Barrier(ctx context.Context) (*Reply, error) {
	declared, err := c.command(ctx, wire.Of(wire.Declare))
	if err != nil {
		return nil, err
	}
	passed := &Reply{done: make(chan struct{})}
	return passed, c.discard(declared, passed)
}

// discard rolls back the transaction that a reply brings, and then tells passed.
func (c *Coordinator) discard(declared, passed *Reply) error {
	return c.sender.s.c.Go(func() {
		txn, err := declared.Wait(context.Background())
		if err == nil {
			_, _ = c.Discharge(context.Background(), txn, true)
		}
		if passed != nil {
			passed.err = err
			close(passed.done)
		}
	})
}
