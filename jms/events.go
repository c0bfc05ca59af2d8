package jms

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

// An Event is something that happened outside any call. See [WithEvents].
type Event struct {
	Kind EventKind

	// Err is the cause. It is nil for EventRestored, EventConsumerRestored and EventUnblocked.
	Err error

	// Message is a copy of the message concerned, if there is one.
	Message *Message

	// Destination is that of the message, or what the consumer reads in an event about a consumer.
	Destination Destination
}

// An EventKind tells what an [Event] is about.
type EventKind string

// The kinds of event. Later releases may add more.
const (
	// EventLost says that the connection was lost. EventRestored or EventFailed
	// follows.
	EventLost EventKind = "lost"
	// EventRestored says that the connection is back, with its sessions, consumers and
	// temporary destinations. Any that the broker has refused, or has not answered for
	// within 10 s, go on being restored: [Conn.Ping] names them.
	EventRestored EventKind = "restored"
	// EventFailed says that reconnection has given up. Calls now fail with
	// [ErrConnectionLost], and the connection should be closed.
	EventFailed EventKind = "failed"
	// EventBlocked says that the broker takes no messages for now.
	EventBlocked EventKind = "blocked"
	// EventUnblocked says that it takes them again.
	EventUnblocked EventKind = "unblocked"
	// EventConsumerLost says that the broker ended a consumer, or did not take it back after
	// a reconnection. Its receives and its listener wait while it is being restored.
	EventConsumerLost EventKind = "consumer-lost"
	// EventConsumerRestored says that a consumer is back after an EventConsumerLost.
	EventConsumerRestored EventKind = "consumer-restored"
	// EventConsumerFailed says that a consumer cannot be restored, as the broker no longer
	// supports it or its selector. Its receives fail, and its listener is called no more.
	EventConsumerFailed EventKind = "consumer-failed"
	// EventDeadLettered says that a message was dead-lettered, and why.
	EventDeadLettered EventKind = "dead-lettered"
	// EventExpired says that a message expired in the client, and was not handed over.
	EventExpired EventKind = "expired"
	// EventSendFailed reports the failure of a send that did not wait and had no
	// callback.
	EventSendFailed EventKind = "send-failed"
	// EventReplyDropped says that a reply was left out as its requester had gone,
	// or had stopped waiting.
	EventReplyDropped EventKind = "reply-dropped"
	// EventWarning reports any other trouble, such as a handler's panic.
	EventWarning EventKind = "warning"
)

// String describes the event in a line.
func (e Event) String() string {
	switch {
	case e.Err != nil:
		return fmt.Sprintf("%s: %v", e.Kind, e.Err)
	case !e.Destination.IsZero():
		return fmt.Sprintf("%s: %s", e.Kind, e.Destination.describe())
	}
	return string(e.Kind)
}

// These bound the events that wait for a slow callback, and the messages in them.
// Further ones about single messages are only counted.
const (
	maxQueuedEvents     = 10_000
	maxQueuedEventBytes = 32 << 20
)

// A queuedEvent is an event that waits in an [eventQueue].
type queuedEvent struct {
	Event
	size int // of its message
}

// An eventQueue passes events to the application's callback and logger, one at a time and
// in order.
type eventQueue struct {
	callback  func(Event)
	intercept func(Event)  // Interceptor.Event
	logger    *slog.Logger // the application's, or nil

	mu      sync.Mutex // guards the rest
	queue   []queuedEvent
	bytes   int           // of the messages in the queue
	skipped map[Event]int // events that found the queue full, by Kind and Destination
	running bool          // a goroutine is emptying the queue
	calls   uint64        // callbacks begun
	calling bool          // the last of them has not returned
	idle    condition
}

func (q *eventQueue) emit(e Event) { q.enqueue(queuedEvent{Event: e}) }

func (q *eventQueue) enqueue(e queuedEvent) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.queue) >= maxQueuedEvents && (e.Message != nil || e.Kind == EventWarning || e.Kind == EventExpired) ||
		q.bytes >= maxQueuedEventBytes && e.Message != nil {
		if q.skipped == nil {
			q.skipped = map[Event]int{}
		}
		q.skipped[Event{Kind: e.Kind, Destination: e.Destination}]++
		return
	}
	q.bytes += e.size
	q.queue = append(q.queue, e)
	if !q.running {
		q.running = true
		go q.run()
	}
}

func (q *eventQueue) run() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.queue) > 0 {
		e := q.queue[0].Event
		q.bytes -= q.queue[0].size
		q.queue[0], q.queue = queuedEvent{}, q.queue[1:]
		var skipped map[Event]int
		if q.skipped != nil && len(q.queue) < maxQueuedEvents/2 && q.bytes < maxQueuedEventBytes/2 {
			skipped, q.skipped = q.skipped, nil
			total := 0
			for _, n := range skipped {
				total += n
			}
			err := fmt.Errorf("jms: %d events were left out, as the callback is too slow", total)
			q.queue = append(q.queue, queuedEvent{Event: Event{Kind: EventWarning, Err: err}})
		}
		q.calls++
		q.calling = true
		q.mu.Unlock()
		if q.intercept != nil {
			q.intercept(e)
			for left, n := range skipped {
				for range n {
					q.intercept(left)
				}
			}
		}
		q.log(e)
		if q.callback != nil {
			q.callback(e)
		}
		q.mu.Lock()
		q.calling = false
	}
	q.running = false
	q.idle.broadcast()
}

// log writes e to the application's logger. Without one, trouble that no callback reports
// goes to the default logger, so that it is never silent.
func (q *eventQueue) log(e Event) {
	level, logger := slog.LevelWarn, q.logger
	if e.Err == nil || e.Kind == EventReplyDropped {
		level = slog.LevelInfo
	}
	if logger == nil {
		if q.callback != nil || level < slog.LevelWarn {
			return
		}
		logger = slog.Default()
	}
	attrs := []slog.Attr{slog.String("event", string(e.Kind))}
	if e.Err != nil {
		attrs = append(attrs, slog.String("cause", e.Err.Error()))
	}
	if e.Message != nil {
		attrs = append(attrs, slog.String("message", e.Message.ID()))
	}
	if !e.Destination.IsZero() {
		attrs = append(attrs, slog.String("destination", e.Destination.String()))
	}
	logger.LogAttrs(context.Background(), level, "jms", attrs...)
}

// currentCallback identifies the callback that is running, and is zero if none is.
func (q *eventQueue) currentCallback() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.calling {
		return 0
	}
	return q.calls
}

// callbackGrace is how long Close waits for a callback that was running when it began. That
// callback may be Close's caller, of which there is no sign. If the wait is too short, a
// program that exits after Close misses its last events.
const callbackGrace = 2 * time.Second

// drain waits until every event has been passed on. It gives up if the given callback, from
// currentCallback, outlasts callbackGrace.
func (q *eventQueue) drain(ctx context.Context, callback uint64) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	grace, cancel := context.WithTimeout(ctx, callbackGrace)
	defer cancel()
	idle := func() bool { return !q.running }
	if err := q.idle.waitUntil(grace, &q.mu, idle); err == nil || q.calling && q.calls == callback {
		return err
	}
	return q.idle.waitUntil(ctx, &q.mu, idle)
}

func (q *eventQueue) warn(err error) { q.emit(Event{Kind: EventWarning, Err: err}) }

// emitForMessage emits an event that concerns w.
func (q *eventQueue) emitForMessage(kind EventKind, err error, w *driver.Message) {
	m := decode(new(Message), w, 0, false)
	if kind == EventSendFailed { // Sent again, it should be detected as a duplicate if it did arrive.
		m.receivedProperties, m.received = w.Inherited, w.Received
	}
	q.enqueue(queuedEvent{Event{Kind: kind, Err: err, Message: m, Destination: Destination{w.Destination}}, w.Size()})
}

// onDriverNotice is the driver's [driver.Options.Notify].
func (q *eventQueue) onDriverNotice(n driver.Notice) {
	kind := EventWarning
	switch n.Kind {
	case driver.Blocked:
		kind = EventBlocked
	case driver.Unblocked:
		kind = EventUnblocked
	case driver.Discarded:
		kind = EventExpired
	case driver.ReplyDropped:
		kind = EventReplyDropped
	}
	if n.Message != nil {
		q.emitForMessage(kind, n.Reason, n.Message)
		return
	}
	q.emit(Event{Kind: kind, Err: n.Reason})
}
