package driver

import (
	"context"
	"iter"
)

// A Connector holds a driver's configuration and connects with it, once for
// each connection and again after each loss.
type Connector interface {
	// Connect returns once the broker has accepted the credentials and the
	// client id. It fails with [ErrSecurity] or [ErrInvalidClientID] if it has
	// not, and with [ErrNotSupported] if the broker is of the wrong kind.
	// The context covers the connecting only.
	Connect(ctx context.Context, o Options) (Conn, error)
}

// A Conn is one connection to a broker. After a loss, jms makes a new one.
type Conn interface {
	// Info describes the broker. It does no I/O.
	Info() Info

	// NewSession opens a session. Commit is called only on a transacted one;
	// Send and Settle are called on both kinds.
	NewSession(ctx context.Context, transacted bool) (Session, error)

	// Browse lists, without consuming them, the messages of src's queue that
	// src selects and that are available now, in the order of delivery.
	// The sequence ends after an error. The deliveries have no tags. It creates
	// nothing: a missing queue is [ErrMissingDestination].
	Browse(ctx context.Context, src Source) iter.Seq2[Delivery, error]

	// CreateTemporary makes a temporary destination of want's kind, which ends
	// with this connection. The name in want is unique, made of ASCII letters,
	// digits, '.' and '-', and is offered again after a reconnection, after a
	// failure, and after Subscribe has found that the destination has ended. A driver
	// whose broker chooses the names returns another.
	CreateTemporary(ctx context.Context, want Destination) (Destination, error)

	// Delete removes a destination with its messages: one of this connection's
	// temporaries, or a queue or topic that the application asks to have
	// removed. Deleting what does not exist succeeds. A driver that cannot
	// remove queues and topics fails with [ErrNotSupported].
	Delete(ctx context.Context, d Destination) error

	// Unsubscribe deletes the durable subscription, shared or not, that has
	// this name under the connection's client id, or under none if it has none.
	// It fails with [ErrInvalidDestination] if there is no such subscription,
	// and with [ErrIllegalState] if it has a consumer.
	Unsubscribe(ctx context.Context, name string) error

	// Ping makes a round trip to the broker.
	Ping(ctx context.Context) error

	// Done is closed when the connection has ended, by Close or by a failure.
	// No sink is told: every tag dies with the connection.
	Done() <-chan struct{}

	// Err says why the connection ended, once Done is closed.
	Err() error

	// Close ends the connection, gracefully while ctx lasts and abruptly after that. It is
	// called exactly once, also on a connection that has failed. When it returns, every
	// receipt has been given and the driver's goroutines have ended; after a graceful close
	// the client id is free.
	Close(ctx context.Context) error
}

// A Reconnector is a [Conn] that has learned something of use to its successor, such as the
// address of a backup broker.
type Reconnector interface {
	// NextConnector returns the connector for later connections. It is called once, when
	// Connect has returned.
	NextConnector() Connector
}

// A ReplyQueueCreator is a [Conn] that has a cheaper kind of temporary queue for the replies to
// a connection's requests.
type ReplyQueueCreator interface {
	// CreateReplyQueue is [Conn.CreateTemporary] for a queue whose messages are taken as they
	// arrive, so that it need not order them by priority.
	CreateReplyQueue(ctx context.Context, want Destination) (Destination, error)
}

// A Session sends, consumes and settles. It is the scope of tags and of
// message order.
type Session interface {
	// Resolve readies the session for sending to d, creating d if it is a
	// missing queue or topic. It fails with [ErrInvalidDestination] for a name
	// that the broker cannot take literally, and for a temporary destination
	// that has ended. Send and Commit resolve a destination themselves where that was not done. A
	// driver that is configured not to create fails with [ErrMissingDestination], in those calls and
	// in Subscribe.
	Resolve(ctx context.Context, d Destination) error

	// Send starts sending m, outside any transaction, and does not wait for the
	// broker's answer. It may wait, while ctx lasts, to resolve the destination
	// or for the broker's flow control. Messages to one destination arrive in
	// the order of the calls.
	//
	// If Send returns an error, nothing was sent and r is not used. Otherwise r
	// is told the outcome exactly once, perhaps before Send returns, and for
	// non-persistent messages too.
	Send(ctx context.Context, m *Message, r Receipt) error

	// Subscribe opens a consumer with no credit, creating a missing queue,
	// topic or subscription. When it returns, a subscription collects whatever
	// is published from then on.
	//
	// An idle durable subscription with another topic, selector or no-local
	// setting is replaced by an empty one. Subscribe fails with
	// [ErrIllegalState] if a subscription in use differs in that way, or if the
	// name belongs to a durable subscription of the other kind, shared or not.
	Subscribe(ctx context.Context, src Source, sink Sink) (Consumer, error)

	// Settle gives the same outcome to the deliveries with these tags, which
	// are in the order of delivery for each consumer. Messages that go back
	// keep their order, ahead of those not yet delivered.
	//
	// With confirm, nil means that the broker has applied the outcome, and the
	// context ends only with the connection. Without it, nil means that the
	// driver has taken the outcome on, and no later failure may undo any call
	// except the session's last. The context's error then means that nothing was
	// done. Any other error should match [ErrNotSettled] if that is as sure.
	//
	// If a tag has been revoked, Settle fails with [ErrConnectionLost] and
	// settles none of them. Unless that revocation reaches the sink within a
	// second, and after any other failure, jms gives the connection up.
	// The driver does not keep the slice.
	Settle(ctx context.Context, o Outcome, tags []Tag, confirm bool) error

	// Commit applies b as one: all its sends and acknowledgements, or none.
	// The context ends only with the connection.
	//
	// An error that matches [ErrRolledBack] promises that nothing was applied; the session
	// still holds b's deliveries, except those revoked before Commit returned. One that
	// matches [ErrNotSettled] promises the same of the acknowledgements alone: any of the
	// sends may have arrived. Any other error leaves the outcome in doubt: the tags are
	// spent, and the driver sees to it that what was not acknowledged is redelivered.
	//
	// No acknowledgement takes effect unless every send is stored. A failure counts
	// against b's deliveries only if it matches [ErrTooLarge], [ErrFormat] or
	// [ErrInvalidDestination], so a full target or an outage must match none of them.
	// [ErrMissingDestination] does not count.
	Commit(ctx context.Context, b Batch) error

	// Close ends the session, after its consumers have been closed. It returns
	// once the broker has applied every earlier settlement.
	Close(ctx context.Context) error
}

// A Consumer is the flow of messages from one source to one sink.
type Consumer interface {
	// Grant lets the driver deliver n more messages, however many are still
	// unsettled; n is 0 only as [Source.Room] says. It does not block. A driver whose broker has no
	// such credit takes as few messages beyond it as it can, and holds them back.
	Grant(n int)

	// Drain delivers the messages that the broker has for this consumer now, as
	// far as the credit goes, and cancels the rest of the credit. A message
	// whose send or commit was confirmed before the call counts as had.
	Drain(ctx context.Context) error

	// Stop cancels the credit. What the driver held back it either gives back, or
	// delivers first, beyond the credit, so that jms returns all in one order.
	// Nothing is delivered between its return and the next Grant. Deliveries can
	// still be settled, and a subscription goes on collecting.
	Stop(ctx context.Context) error

	// Close ends the consumer, whose deliveries have all been settled or revoked.
	// A durable subscription remains, free for another consumer as soon as Close
	// returns; any other ends with its last consumer. Close is called exactly
	// once while the connection lives, also after [Sink.Fail].
	Close(ctx context.Context) error
}

// A Sink takes what a [Consumer] gets. Calls on one sink must not overlap.
type Sink interface {
	// Deliver hands over messages in order, each for one credit. One call for all
	// that have arrived wakes the application once. The sink may change the slice,
	// and does not keep it.
	Deliver(ds ...Delivery)

	// Revoke says that the session no longer holds these deliveries, which the broker will
	// redeliver: a lease ran out, or a partition moved.
	Revoke(tags []Tag)

	// Fail says that the consumer has ended although the connection lives, and
	// revokes all its deliveries. jms closes it and subscribes again, until that
	// succeeds or fails with [ErrInvalidSelector] or [ErrNotSupported].
	Fail(err error)
}

// A Receipt learns the outcome of one [Session.Send].
type Receipt interface {
	// Done takes nil when the broker has confirmed the message, an error that matches
	// [ErrInDoubt] when it may or may not have it, and any other error when it certainly has
	// not: the broker refused it, or, with [ErrConnectionLost], it never left.
	Done(err error)
}

// A Batch is the work of one transaction.
type Batch struct {
	Sends []*Message // in the order sent
	Acks  []Tag      // in the order of delivery for each consumer

	// Dropped is called, before Commit returns, for each send with
	// [Message.Expendable] that was left out because its destination has ended.
	Dropped func(*Message)
}
