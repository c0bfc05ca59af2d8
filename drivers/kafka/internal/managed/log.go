// Package managed consumes a managed destination: one data topic whose messages
// are handed out and settled through a claim log.
//
// A [Log] is one connection's hold on a destination. It follows the data topic
// and the state topic once, for all the connection's consumers. Those with the
// same group and selector share a view: an index of the pending messages, and a
// goroutine that claims them as far as the consumers' credit goes. Equal views of
// several connections share their index through the claim log.
//
// A group that only this connection can consume, which is a temporary
// destination or an unshared non-durable subscription, runs the same reducer in
// memory and writes no claims.
package managed

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/journal"
	"github.com/polyjms/polyjms/drivers/kafka/internal/record"
	"github.com/polyjms/polyjms/drivers/kafka/internal/replica"
	"github.com/polyjms/polyjms/jms/driver"
)

// ErrNotHeld says that a settlement had no effect, as its messages had been
// taken away.
var ErrNotHeld = fmt.Errorf("%w: the claim on a message was lost", driver.ErrConnectionLost)

// errRefused ends a log, and so reaches settlements that are on their way and may
// yet count. It must not match [ErrNotHeld].
var errRefused = fmt.Errorf("%w: the claim log refused a settlement", driver.ErrConnectionLost)

var errClosed = fmt.Errorf("%w: the destination is closed", driver.ErrConnectionLost)

// queueGroup is the one group of a queue.
const queueGroup = ""

// Config describes a destination.
type Config struct {
	journal.Env
	Destination driver.Destination
	DataTopic   string

	// StateTopic is empty for a temporary destination, whose messages begin at
	// offset Start.
	StateTopic string
	Start      int64

	// Trim lets the log delete the data that every group has settled.
	Trim bool

	// MaxBody is the application's limit on a body.
	MaxBody int

	// Expired reports a message that the log has removed, which is nil if it can no
	// longer be read. It does not block.
	Expired func(m *driver.Message, reason error)
}

// A claimLog is a claims reducer, with the way to give it commands. Its methods
// are called with the log locked.
type claimLog interface {
	Machine() *claims.State
	Owner() replica.Owner
	Submit(claims.Command) *journal.Pending[claims.Result]
}

// A localClaimLog is a claimLog that no other connection sees.
type localClaimLog struct{ state *claims.State }

func (l localClaimLog) Machine() *claims.State { return l.state }
func (l localClaimLog) Owner() replica.Owner   { return "local" }
func (l localClaimLog) Submit(c claims.Command) *journal.Pending[claims.Result] {
	return journal.Applied(l.state.Apply(l.Owner(), c, replica.NoTxn))
}

// A Log is an open destination. It fails as a whole, with all its consumers, and
// is then of no more use.
type Log struct {
	cfg     Config
	data    client.TopicPartition
	journal *journal.Journal[claims.Command, claims.Result, *claims.State] // nil if temporary
	main    claimLog                                                       // the journal, or else local
	local   localClaimLog
	decoder record.Decoder

	ctx    context.Context
	cancel func(cause error)
	wg     sync.WaitGroup

	tailWoken chan struct{} // see wakeTail

	mu       journal.Monitor // guards the fields below, both claim logs, and the views and consumers
	views    map[viewKey]*view
	running  int          // view goroutines
	position int64        // of the tail in the data topic
	start    int64        // of the data topic, as last seen
	epoch    client.Epoch // in which all these offsets hold
	resets   int
	opened   bool // epoch and resets are set
	private  int  // groups named so far
	lastView int  // the number of the latest view
	noTrim   bool
	recent   recordCache // what the tail read
	loaded   recordCache // what was read again for delivery

	recordBytes  int       // about the size of one, going by the latest fetch
	throttledAt  time.Time // when a fetch of data last was
	trimFailures journal.TrimFailures
	cacheReaders int // who read cached records without the lock
}

// Open reads a destination's state and follows it, until lifetime ends at the latest.
func Open(ctx, lifetime context.Context, cfg Config) (*Log, error) {
	l := &Log{
		cfg:     cfg,
		data:    client.TopicPartition{Topic: cfg.DataTopic},
		local:   localClaimLog{claims.New()},
		views:   map[viewKey]*view{},
		noTrim:  !cfg.Trim,
		decoder: record.Decoder{Warn: cfg.Warn},

		tailWoken:   make(chan struct{}, 1),
		recordBytes: 16 << 10,
	}
	if cfg.StateTopic == "" {
		l.main, l.local.state.Created = l.local, true
		l.ctx, l.cancel = context.WithCancelCause(lifetime)
	} else {
		j, err := journal.Open[claims.Command, claims.Result](ctx, lifetime, journal.Config[*claims.State]{
			Env: cfg.Env, Topic: cfg.StateTopic, Monitor: &l.mu,
			New: claims.New, Holders: (*claims.State).Holders, Changed: l.stateChangedLocked,
		})
		if err != nil {
			return nil, err
		}
		l.journal, l.main, l.ctx, l.cancel = j, j, j.Context(), j.Fail
	}
	if err := l.findPosition(ctx); err != nil {
		l.abandon()
		return nil, err
	}
	l.wg.Go(func() { l.Fail(l.followData()) })
	l.wg.Go(l.cleanupLoop)
	return l, nil
}

// findPosition starts the tail at the end of the data. Views read what lies
// before it themselves, from where their groups have got to.
func (l *Log) findPosition(ctx context.Context) error {
	l.mu.Lock()
	l.resets, l.epoch, l.opened = l.main.Machine().Resets, client.Epoch(l.main.Machine().Epoch.Present), true
	l.mu.Unlock()
	if err := l.checkTopicID(ctx); err != nil && !errors.Is(err, errUnproven) {
		return err
	}
	stable, err := journal.Offset(ctx, l.cfg.Client, client.LastStable, l.data)
	if err != nil {
		return err
	}
	end, err := l.dataEnd(ctx)
	if err != nil {
		return err
	}
	var settled int64
	l.mu.Lock()
	l.position = min(stable, end.Offset)
	for _, g := range l.main.Machine().Groups {
		settled = max(settled, g.Done.End())
	}
	l.mu.Unlock()
	if settled > end.Offset { // by peers meanwhile, or else in a state that had no epoch
		end, err = l.dataEnd(ctx)
	}
	if err == nil && settled > end.Offset {
		return fmt.Errorf("%w: topic %s ends at offset %d, but topic %s has settled up to %d: the first was replaced or truncated, so delete both",
			driver.ErrIllegalState, l.cfg.DataTopic, end.Offset, l.cfg.StateTopic, settled)
	}
	return err
}

// checkPartitions fails if the data topic has been given more partitions, going by an
// answer that is younger than maxAge. Nobody would read those, and their writers
// expect the first to be kept as well.
func (l *Log) checkPartitions(ctx context.Context, maxAge time.Duration) error {
	n, err := l.cfg.Client.PartitionCount(ctx, l.cfg.DataTopic, maxAge)
	if err == nil && n > 1 {
		return fmt.Errorf("%w: topic %s now has %d partitions, and a managed destination must have one; delete its state topic to read it as a native topic",
			driver.ErrIllegalState, l.cfg.DataTopic, n)
	}
	return err
}

func (l *Log) sync(ctx context.Context) error {
	if l.journal == nil {
		return nil
	}
	return l.journal.Sync(ctx)
}

func (l *Log) stateChangedLocked(s *claims.State) {
	if l.opened {
		l.followEpochLocked()
	}
	for _, v := range l.views {
		if s.Resets != l.resets || v.claimLog.Machine().Groups[v.key.group] != v.group {
			l.cancel(fmt.Errorf("%w: %s, or the subscription to it, was deleted", driver.ErrInvalidDestination, l.cfg.Destination))
		}
		v.shareLocked() // at once, since the state keeps only so many segments
		v.wake()
	}
}

// submitAndWait submits a command and waits for its result.
func (l *Log) submitAndWait(ctx context.Context, to claimLog, c claims.Command) (claims.Result, error) {
	l.mu.Lock()
	p := to.Submit(c)
	l.mu.Unlock()
	return p.Wait(ctx)
}

// Err says why the log has ended, or is nil.
func (l *Log) Err() error { return context.Cause(l.ctx) }

// Fail ends the log, and tells the sinks of its consumers before it returns,
// unless the whole connection has ended.
func (l *Log) Fail(cause error) {
	l.cancel(cause)
	cause = l.Err()
	if l.cfg.Client.Err() != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	missed := false
	for _, v := range l.views {
		for _, c := range v.consumers {
			c.held.Clear()
			c.sink.Fail(cause)
			missed = missed || v.private
		}
		v.consumers = nil
	}
	if missed && !errors.Is(cause, driver.ErrInvalidDestination) {
		l.cfg.Warn(fmt.Errorf("a non-durable subscription to %s ended, with its backlog: %w", l.cfg.Destination, cause))
	}
}

// Close ends a log that has no consumers, politely while ctx lasts.
func (l *Log) Close(ctx context.Context) error {
	defer l.abandon()
	if l.Err() != nil {
		return nil
	}
	// A claim still on its way would count as a delivery if its owner left.
	if err := l.mu.Await(ctx, l.ctx, func() bool { return l.running == 0 || len(l.views) > 0 }); err != nil {
		return ctx.Err()
	}
	if l.journal == nil {
		return nil
	}
	if l.journal.Flush(ctx) == nil {
		l.trim(ctx, trimOnClose)
	}
	if err := l.journal.Close(ctx); !errors.Is(err, driver.ErrInvalidDestination) && !errors.Is(err, journal.ErrEvicted) {
		return err
	}
	return nil
}

func (l *Log) abandon() {
	l.mu.Lock() // so that no view starts after it
	l.cancel(errClosed)
	l.mu.Unlock()
	if l.journal != nil {
		l.journal.Abandon()
	}
	l.wg.Wait()
}
