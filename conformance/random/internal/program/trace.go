package program

import (
	"fmt"
	"strings"
	"time"
)

// A Result is how a call ended: well, or with an error of some kind.
type Result string

// The results. Any other error is [Failed].
const (
	OK                 Result = "ok"
	NoMessage          Result = "ErrNoMessage"
	Closed             Result = "ErrClosed"
	IllegalState       Result = "ErrIllegalState"
	InvalidDestination Result = "ErrInvalidDestination"
	InvalidClientID    Result = "ErrInvalidClientID"
	NotSupported       Result = "ErrNotSupported"
	Failed             Result = "error"
)

// A Sighting is a message as its sender, a receiver or a browser saw it.
type Sighting struct {
	Name        string    // that of its send
	Content     string    // every header, property and the body, as text
	Expires     time.Time // zero for never
	Count       int
	Redelivered bool
}

// A Step is an operation with what came of it.
type Step struct {
	Op
	Result     Result
	Error      string     // the words of the error
	Seen       []Sighting // what was sent, received or browsed
	Began, End time.Time
}

func (d Destination) String() string {
	if d.Topic {
		return "topic:" + d.Name
	}
	return "queue:" + d.Name
}

// String gives the call, without the arguments that have their defaults.
func (op Op) String() string {
	var args []string
	add := func(when bool, format string, a ...any) {
		if when {
			args = append(args, fmt.Sprintf(format, a...))
		}
	}
	add(op.ClientID != "", "clientID=%s", op.ClientID)
	add(op.Mode != "", "%s", op.Mode)
	add(op.Dest.Name != "", "%s", op.Dest)
	add(op.Kind == Send && op.Priority != DefaultPriority, "priority=%d", op.Priority)
	add(op.Color != "", "color=%s", op.Color)
	add(op.Size != 0, "size=%d", op.Size)
	add(op.TTL != 0, "ttl=%v", op.TTL)
	add(op.NonPersistent, "non-persistent")
	add(op.Kind == Unsubscribe, "%s", op.Subscription)
	add(op.Durable && !op.Shared, "durable=%s", op.Subscription)
	add(op.Shared && !op.Durable, "shared=%s", op.Subscription)
	add(op.Shared && op.Durable, "sharedDurable=%s", op.Subscription)
	add(op.NoLocal, "noLocal")
	add(op.Selector != 0, "%q", op.Selector)
	add(op.Kind == NewConsumer && op.Prefetch != Adaptive, "prefetch=%d", op.Prefetch)

	call := string(op.Kind)
	if op.Kind == Receive && !op.Wait {
		call = "tryReceive"
	}
	if op.On != "" {
		call = op.On + "." + call
	}
	if op.Name != "" {
		call = op.Name + " = " + call
	}
	return call + "(" + strings.Join(args, ", ") + ")"
}

// Outcome says what the call returned, or nothing if it simply worked.
func (s Step) Outcome() string {
	switch {
	case s.Result == Failed:
		return s.Error
	case s.Result != OK:
		return string(s.Result)
	case s.Kind == Browse:
		names := make([]string, len(s.Seen))
		for i, m := range s.Seen {
			names[i] = m.Name
		}
		return fmt.Sprint(names)
	case s.Kind == Receive && s.Seen[0].Redelivered:
		return fmt.Sprintf("%s, redelivered, count %d", s.Seen[0].Name, s.Seen[0].Count)
	case s.Kind == Receive:
		return s.Seen[0].Name
	}
	return ""
}
