package adapter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
	"github.com/polyjms/polyjms/jms/driver"
)

var (
	errSessionEnded = errors.New("the session has ended")
	errDetached     = errors.New("the link has been closed")
)

// A Session is an AMQP session. If the broker ends one, the connection ends.
type Session struct {
	c      *Conn
	client *amqp.Session

	// Guarded by c.mu.
	queue   []*Transfer // for go-amqp, in the order of the Send calls
	feeding bool        // a goroutine is emptying the queue
	ending  bool
}

// Begin opens a session.
func (c *Conn) Begin(ctx context.Context) (*Session, error) {
	s := &Session{c: c}
	err := c.await(ctx, func() (err error) {
		// go-amqp would deadlock if it ran out of channels.
		if !c.countSession(1) {
			return errors.New("the broker allows no more sessions on this connection")
		}
		s.client, err = c.client.NewSession(context.Background(), nil)
		return err
	}, func() { _ = s.end() })
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (c *Conn) countSession(n int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sessions+n > c.channelLimit {
		return false
	}
	c.sessions += n
	return true
}

// End ends the session with the links that it still has, and waits for the broker.
func (s *Session) End(ctx context.Context) error { return s.c.await(ctx, s.end, nil) }

func (s *Session) end() error {
	s.c.mu.Lock()
	again := s.ending
	s.ending = true
	s.c.mu.Unlock()
	if again {
		return nil
	}
	defer s.c.countSession(-1)
	ended := make(chan struct{})
	defer close(ended)
	_ = s.c.Go(func() { s.c.nudge(ended) })
	return s.client.Close(context.Background())
}

// nudge writes empty frames until done is closed. Artemis may leave its answer
// to an end frame unsent until it next reads something.
func (c *Conn) nudge(done <-chan struct{}) {
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		select {
		case <-done:
			return
		case <-time.After(pause):
			c.mu.Lock()
			c.write(wire.Frame{})
			c.mu.Unlock()
		}
	}
}

// A link is the state of one link on the wire.
type link struct {
	s           *Session
	alias, name string // for go-amqp, and on the wire
	sending     bool
	coordinator bool
	noSource    bool
	presettled  bool
	pacing      Pacing

	// Guarded by Conn.mu. The peer's answer does not change after the attach.
	ch           *channel
	handle       uint32
	refused      bool
	address      string
	filters      []string
	maxMessage   uint64
	keep         bool   // detach without closing
	leaving      bool   // nobody uses the link any more
	detached     bool   // the detach frame has been written
	err          error  // why the link has ended
	count, limit uint32 // the delivery count, and where the credit ends
	draining     bool
	changed      signal

	// Of a sending link.
	queued  int       // messages that have used credit and are not yet written
	written uint32    // go-amqp's delivery count
	current *Transfer // the one that go-amqp is writing

	// Of a receiving link.
	partial          bool   // part of a message has come
	arrived, handled uint64 // messages given to go-amqp, and by go-amqp to the handler
	unused           uint32 // credit that the current drain gave up
	unannounced      uint32 // credit that the broker has not been told of
	stopping         bool   // nothing is refunded until the next grant
	overtaken        int    // how many answers to a drain may be those of an earlier one
	reminding        bool
}

// attach announces l to the frame rewriting, and then has go-amqp attach it.
func (s *Session) attach(ctx context.Context, l *link, textSize int, call func() error, undo func()) error {
	c := s.c
	l.s = s
	if err := c.enrol(ctx, l, textSize); err != nil {
		return err
	}
	err := c.await(ctx, func() error {
		err := call()
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.unattached, l.alias)
		if err != nil {
			l.end(err)
			return l.err
		}
		return nil
	}, undo)
	if err != nil {
		l.leave()
	}
	return err
}

// enrol gives l its names. It waits for a link of the same name that is on its
// way out, as a broker would take l for that one, or find its subscription in use.
func (c *Conn) enrol(ctx context.Context, l *link, textSize int) error {
	const otherFields = 256
	c.mu.Lock()
	defer c.mu.Unlock()
	if textSize += len(l.name); textSize+otherFields+headroom > c.frameLimit {
		return fmt.Errorf("%w: %d bytes of names and selector do not fit the broker's frames of %d", driver.ErrTooLarge, textSize, c.frameLimit)
	}
	for old := c.named[l.name]; old != nil && c.err == nil && ctx.Err() == nil; old = c.named[l.name] {
		if !old.leaving {
			return fmt.Errorf("%w: the subscription has a consumer", driver.ErrIllegalState)
		}
		_ = old.wait(ctx, func() bool { return false })
	}
	if err := cmp.Or(ctx.Err(), c.lost()); err != nil {
		return err
	}
	c.linkCount++
	l.alias = "polyjms-" + strconv.FormatUint(c.linkCount, 10)
	if l.name == "" {
		l.name = l.alias
	} else {
		c.named[l.name] = l
	}
	c.unattached[l.alias] = l
	return nil
}

func (l *link) leave() {
	l.s.c.mu.Lock()
	defer l.s.c.mu.Unlock()
	l.leaving = true
}

// Err says why the link has ended, or is nil.
func (l *link) Err() error {
	l.s.c.mu.Lock()
	defer l.s.c.mu.Unlock()
	return l.err
}

// after compares delivery counts, which wrap around.
func after(a, b uint32) bool { return int32(a-b) > 0 }

func (l *link) credit() uint32 {
	if after(l.limit, l.count) {
		return l.limit - l.count
	}
	return 0
}

// wait releases the connection's lock until ready reports true, the link ends or ctx does.
func (l *link) wait(ctx context.Context, ready func() bool) error {
	c := l.s.c
	for l.err == nil && !ready() {
		changed := l.changed.next()
		var room <-chan struct{}
		if l.sending {
			room = c.room.next()
		}
		c.mu.Unlock()
		select {
		case <-changed:
		case <-room:
		case <-ctx.Done():
			c.mu.Lock()
			return ctx.Err()
		}
		c.mu.Lock()
	}
	return l.err
}

func (l *link) write(body wire.Composite) {
	if !l.detached && !l.ch.ended {
		l.s.c.write(wire.Frame{Channel: l.ch.number, Body: body})
	}
}

func (l *link) writeFlow(drain bool) { l.writeCredit(l.credit()+uint32(l.queued), drain) }

func (l *link) writeCredit(credit uint32, drain bool) {
	ch := l.ch
	l.write(wire.Of(wire.Flow, ch.nextIn, ch.window, ch.nextOut, ch.window, l.handle, l.count-uint32(l.queued), credit, nil, drain))
}

func (l *link) writeDetach() {
	l.write(wire.Of(wire.Detach, l.handle, !l.keep))
	l.detached = true
	delete(l.ch.local, l.handle)
}

// end gives up on all that waits for the peer.
func (l *link) end(err error) {
	if l.err != nil {
		return
	}
	if l.err = err; l.detached {
		l.err = errDetached
	}
	l.changed.fire()
	if named := l.s.c.named; named[l.name] == l {
		delete(named, l.name)
	}
	if l.ch == nil {
		return
	}
	for id, t := range l.ch.sent {
		if t.link == l {
			delete(l.ch.sent, id)
			t.finish(nil, inDoubt(l.err))
		}
	}
	for id, e := range l.ch.enlisting {
		if e.link == l {
			delete(l.ch.enlisting, id)
		}
	}
}

func (ch *channel) endLinks(err error) {
	for _, links := range []map[uint32]*link{ch.local, ch.remote} {
		for _, l := range links {
			l.end(err)
		}
	}
}

// detach has go-amqp close the link. One that has already ended is no error,
// unless the connection has.
func (l *link) detach(ctx context.Context, closeLink func(context.Context) error) error {
	l.leave()
	return l.s.c.await(ctx, func() error {
		_ = closeLink(context.Background())
		return l.s.c.Err()
	}, nil)
}

func inDoubt(err error) error { return fmt.Errorf("%w: %w", driver.ErrInDoubt, err) }
