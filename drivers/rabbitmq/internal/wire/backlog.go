package wire

import (
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The broker sends a backlog in packets of one or two messages, and to be woken for
// each costs more than to handle them. So the reader rests between reads, but only
// while a backlog is coming in and no channel waits for an answer.

const (
	// BacklogLife is how long [Tap.ExpectBacklog] holds, as others may take the messages.
	BacklogLife = time.Second

	restTime  = time.Millisecond
	smallBody = 4 << 10 // a larger one is worth a read of its own
)

// A backlog is the messages that were known to be waiting for a consumer.
type backlog struct {
	consumer string
	left     int
	until    time.Time
}

// take counts d. If more small messages are due behind it, it says until when.
func (b *backlog) take(d *amqp.Delivery) (until time.Time) {
	if b.left > 0 && d.ConsumerTag == b.consumer {
		if b.left--; b.left > 0 && len(d.Body) <= smallBody {
			return b.until
		}
	}
	return time.Time{}
}

// ExpectBacklog says that n messages are waiting for a consumer with a wide window.
// They, and the answers to the channel's commits, may be read a millisecond late.
// It replaces what was said before.
func (t *Tap) ExpectBacklog(consumer string, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.backlog = backlog{consumer, n, time.Now().Add(BacklogLife)}
}

// askers counts the channels of a connection that wait for an answer.
type askers struct {
	count atomic.Int32
	more  chan struct{} // signalled when count has risen
}

// ask keeps the reader from resting until [Tap.answered].
func (t *Tap) ask() {
	if t.asking.Swap(true) {
		return
	}
	t.askers.count.Add(1)
	select {
	case t.askers.more <- struct{}{}:
	default:
	}
	if t.Ended() {
		t.answered()
	}
}

func (t *Tap) answered() {
	if t.asking.Swap(false) {
		t.askers.count.Add(-1)
	}
}

// rest lets more of a backlog arrive, if the last read ended within one.
func (c *Conn) rest() {
	if c.due.IsZero() || !c.drained || time.Now().After(c.due) {
		return
	}
	select {
	case <-c.askers.more:
	default:
	}
	if c.askers.count.Load() == 0 {
		select {
		case <-time.After(restTime):
		case <-c.askers.more:
		}
	}
}
