package bridge

import (
	"context"
	"sync"
	"time"

	"github.com/polyjms/polyjms/jms"
)

const (
	// windowBytes bounds a window, but for the last message that it took.
	windowBytes = 32 << 20

	// ackDelay is the longest that a message which has crossed waits for others to
	// share its acknowledgement.
	ackDelay = 250 * time.Millisecond
)

// A window bounds the messages that a pump has taken and not yet acknowledged. It
// has them acknowledged by halves, so that one half moves while the other settles.
type window struct {
	limit int
	timer *time.Timer   // runs from the first of crossed
	due   chan struct{} // has a token when crossed is not to wait for the timer
	freed chan struct{} // has one after a release

	mu          sync.Mutex // guards the rest
	held, bytes int
	crossed     crossing
}

// A crossing is messages that need nothing more but their acknowledgement.
type crossing struct {
	messages []*jms.Message
	bytes    int
}

func newWindow(limit int) *window {
	w := &window{limit: limit, timer: time.NewTimer(ackDelay), due: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
	w.timer.Stop()
	return w
}

// take counts a message that was received.
func (w *window) take(c *parcel) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.held, w.bytes = w.held+1, w.bytes+c.size
}

// cross notes that c may be acknowledged.
func (w *window) cross(c *parcel) {
	w.mu.Lock()
	defer w.mu.Unlock()
	x := &w.crossed
	x.messages, x.bytes = append(x.messages, c.message), x.bytes+c.size
	switch {
	case 2*len(x.messages) >= w.limit || 2*x.bytes >= windowBytes:
		signal(w.due)
	case len(x.messages) == 1:
		w.timer.Reset(ackDelay)
	}
}

// collect waits until an acknowledgement is due or last is closed, and returns what
// has crossed, which the caller must release.
func (w *window) collect(last <-chan struct{}) (x crossing) {
	select {
	case <-w.due:
	case <-w.timer.C:
	case <-last:
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	select {
	case <-w.due:
	default:
	}
	x, w.crossed = w.crossed, crossing{}
	return x
}

func (w *window) release(x crossing) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.held, w.bytes = w.held-len(x.messages), w.bytes-x.bytes
	signal(w.freed)
}

// holds returns the number of messages that are not yet acknowledged.
func (w *window) holds() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.held
}

// awaitRoom waits until another message may be taken.
func (w *window) awaitRoom(ctx context.Context) error {
	return w.await(ctx, func() bool { return w.held < w.limit && w.bytes < windowBytes })
}

// awaitEmpty has all acknowledged now. Every message that was taken must have crossed.
func (w *window) awaitEmpty(ctx context.Context) error {
	signal(w.due)
	return w.await(ctx, func() bool { return w.held == 0 })
}

// await is for one goroutine at a time.
func (w *window) await(ctx context.Context, enough func() bool) error {
	for {
		w.mu.Lock()
		ok := enough()
		w.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-w.freed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// signal leaves a token in c, unless it has one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
