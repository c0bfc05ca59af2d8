package bridge

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/polyjms/polyjms/internal/ctxtime"
	"github.com/polyjms/polyjms/jms"
)

// stopGrace is how long a stopping route waits for the confirmations and the
// acknowledgement of its last batch.
const stopGrace = 10 * time.Second

// A Bridge moves messages between two connections. It runs once, by [Bridge.Run]
// or [Bridge.Drain]. Its methods are safe for concurrent use.
type Bridge struct {
	config Config
	routes []*routeState
	relays replyRelays
	ready  chan struct{}
	used   atomic.Bool

	// These are set before the first forwarder starts.
	draining   bool
	running    context.Context
	stop       context.CancelFunc
	forwarders sync.WaitGroup

	mu       sync.Mutex // guards the rest
	busy     int        // forwarders that have not found their source empty
	drained  bool
	failures []error
}

// New checks c and returns a bridge from source to target. It does no I/O. The two
// may be one connection, to move messages within a broker.
//
// The connections stay the caller's, to close after the bridge has stopped. They
// must not be stopped, and should reconnect without limit, as they do by default:
// a route goes on waiting for a target that has had [jms.EventFailed].
func New(source, target *jms.Conn, c Config) (*Bridge, error) {
	if source == nil || target == nil {
		return nil, errors.New("bridge: it needs a source and a target connection")
	}
	c, err := c.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("bridge: %w", err)
	}
	b := &Bridge{config: c, ready: make(chan struct{})}
	b.relays.init(b)
	for _, r := range c.Routes {
		if source == target && c.loops(r) {
			return nil, fmt.Errorf("bridge: %s would be moved to itself, as source and target are one broker", r.From)
		}
		b.routes = append(b.routes, &routeState{route: r, direction: direction{source, target}})
		if r.TwoWay {
			r.From, r.To, r.Replies = r.To, r.From, nil
			b.routes = append(b.routes, &routeState{route: r, direction: direction{target, source}, back: true})
		}
	}
	return b, nil
}

// Ready returns a channel that is closed once every route is open, so that a
// topic route gets whatever is published from then on. It stays open if the
// bridge fails to start.
func (b *Bridge) Ready() <-chan struct{} { return b.ready }

// Run moves messages until ctx ends. It then takes no more, gives the batches under way ten
// seconds to finish, and returns nil if they did: the stop repeats nothing. Messages whose
// acknowledgement failed before it, as Config.Warn was told, may still be redelivered.
//
// It fails, before it has moved anything, if a route cannot be opened. Later it keeps
// running through trouble, and stops all routes with an error only if a connection is
// closed, a source cannot be read any more, or a route has parked 100 messages in a row.
// Whatever was not acknowledged stays on the source.
func (b *Bridge) Run(ctx context.Context) error { return b.run(ctx, false) }

// Drain is [Bridge.Run] until the source has said of every route that it has no
// message now, and all that was taken is acknowledged. It returns sentences that
// say what the source may still hold unseen, such as delayed messages. If ctx
// ends first, it stops as Run does, and returns the context's error.
func (b *Bridge) Drain(ctx context.Context) (unseen []string, err error) {
	if err := b.run(ctx, true); err != nil {
		return nil, err
	}
	if !b.drained {
		return nil, fmt.Errorf("bridge: stopped before the source was drained: %w", ctx.Err())
	}
	return b.unseen(), nil
}

func (b *Bridge) run(ctx context.Context, draining bool) error {
	if b.used.Swap(true) {
		return fmt.Errorf("bridge: %w: a bridge runs only once", jms.ErrIllegalState)
	}
	b.draining = draining
	b.running, b.stop = context.WithCancel(ctx)
	defer b.stop()

	b.markBusy(1) // An empty route is not the end while others are opening.
	forwarders, err := b.open()
	switch {
	case err == nil:
		close(b.ready)
	case ctx.Err() == nil:
		b.fail(err)
	}
	for _, f := range forwarders {
		b.start(b.running, f, func(context.Context) {})
	}
	b.markBusy(-1)
	b.forwarders.Wait()
	if n := b.relays.unanswered[jms.Destination{}]; n > 0 && !b.drained { // A drain lists them.
		b.config.Warn(fmt.Errorf("bridge: requests from temporary destinations that can no longer be answered: %d", n))
	}
	return joinErrors(b.failures...)
}

// open returns the forwarders that need closing, also with an error. It opens every target
// first, so that a mistake there leaves no new subscription behind.
func (b *Bridge) open() (forwarders []*forwarder, err error) {
	for _, st := range b.routes {
		f := &forwarder{bridge: b, state: st, direction: st.direction, from: st.route.From, to: st.route.To, limit: b.config.Batch}
		forwarders = append(forwarders, f)
		if err := f.openTarget(b.running); err != nil {
			return forwarders, f.wrapError(err)
		}
	}
	if b.config.StartDelay > 0 {
		if err := b.standBy(); err != nil {
			return forwarders, err
		}
	}
	for _, f := range forwarders {
		if err := f.openSource(b.running, f.state.route.consumerOptions()...); err != nil {
			return forwarders, f.wrapError(err)
		}
	}
	for _, f := range forwarders {
		for _, d := range f.state.route.Replies {
			if _, err := b.relays.address(b.running, f, d, false); err != nil {
				return forwarders, f.wrapError(err)
			}
		}
	}
	return forwarders, nil
}

// standBy holds consumers that fetch nothing, for the start delay.
func (b *Bridge) standBy() error {
	cleaning, cancel := withGrace(b.running)
	defer cancel()
	for _, st := range b.routes {
		f := &forwarder{bridge: b, direction: st.direction, from: st.route.From, to: st.route.To, limit: 0}
		defer f.close(cleaning)
		if err := f.openSource(b.running, st.route.consumerOptions()...); err != nil {
			return f.wrapError(err)
		}
	}
	ctxtime.Sleep(b.running, b.config.StartDelay)
	return b.running.Err()
}

// start runs f until ctx ends, closes it, and then calls after.
func (b *Bridge) start(ctx context.Context, f *forwarder, after func(context.Context)) {
	f.setBusy(true)
	b.forwarders.Go(func() {
		defer f.setBusy(false)
		finishing, cancel := withGrace(ctx)
		defer cancel()
		switch err := f.run(ctx, finishing); {
		case err != nil && b.relays.dispensable(f.relay):
			b.config.Warn(f.wrapError(err))
		case err != nil:
			b.fail(f.wrapError(err))
		}
		f.close(finishing)
		after(finishing)
	})
}

func (b *Bridge) fail(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failures = append(b.failures, err)
	b.stop()
}

// markBusy counts the forwarders that have work, and ends a drain when none has.
func (b *Bridge) markBusy(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.busy += n
	if b.busy == 0 && b.draining && b.running.Err() == nil {
		b.drained = true
		b.stop()
	}
}

// withGrace returns a context that ends stopGrace after ctx does.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case <-ctx.Done():
			ctxtime.Sleep(late, stopGrace)
			cancel()
		case <-late.Done():
		}
	}()
	return late, func() {
		cancel()
		<-done
	}
}

// joinErrors joins the errors that are not nil, and leaves a single one as it is.
func joinErrors(errs ...error) error {
	all := multierror.Append(nil, errs...)
	if all.Len() == 1 {
		return all.Errors[0]
	}
	return all.ErrorOrNil()
}
