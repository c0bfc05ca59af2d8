package jms

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/polyjms/polyjms/internal/deadletter"
	"github.com/polyjms/polyjms/jms/driver"
)

// A DeadLetter tells where a message on a dead-letter queue failed, and whether it can be replayed:
// see [Conn.DeadLetters] and [Conn.ReplayEach]. Its text comes from the message, and so perhaps
// from other software.
type DeadLetter struct {
	// ID is the message's id, which is empty if it came with none.
	ID string

	// Origin is the queue or topic where it failed, and Subscription the topic's subscription.
	// Each is zero if the dead letter does not tell.
	Origin       Destination
	Subscription Subscription

	// Reason says why it was dead-lettered, or is empty.
	Reason string

	// Err says why it stays on the dead-letter queue, and is nil if it does not. The text is
	// the same for dead letters that stay for the same cause.
	Err error
}

// withoutFailureProperties returns a copy of the properties without those that retrying and
// dead-lettering add, or nil if none is left.
func withoutFailureProperties(properties map[string]any) map[string]any {
	properties = withoutRetryProperty(properties)
	deadletter.RemoveLabels(properties)
	if len(properties) == 0 {
		return nil
	}
	return properties
}

// The values of PropDeadLetterSubscriptionKind.
const (
	kindDurable       = "durable"
	kindShared        = "shared"
	kindSharedDurable = "shared-durable"
)

// withOrigin returns a copy of the properties that records a failure at t, of a message that
// was sent to origin.
func withOrigin(properties map[string]any, origin Destination, t driver.Target) map[string]any {
	all := map[string]any{}
	maps.Copy(all, properties)
	all[PropDeadLetterOrigin] = origin.String()
	s := t.Subscription
	if s.Name == "" {
		return all
	}
	kind := kindDurable
	if s.Shared && s.Durable {
		kind = kindSharedDurable
	} else if s.Shared {
		kind = kindShared
	}
	all[PropDeadLetterSubscription], all[PropDeadLetterSubscriptionKind] = s.Name, kind
	if s.ClientID != "" {
		all[PropDeadLetterClientID] = s.ClientID
	}
	if t.Destination.HasWildcard() {
		all[PropDeadLetterPattern] = t.Destination.Name
	}
	if t.Selector != "" && len(t.Selector) <= maxRecordedSelector {
		all[PropDeadLetterSelector] = strings.ToValidUTF8(t.Selector, "?")
	}
	if t.NoLocal {
		all[PropDeadLetterNoLocal] = true
	}
	return all
}

// target returns what the consumer reads, as the place to replay its dead letters to.
func (cs *consumerState) target() driver.Target {
	src := &cs.src
	return driver.Target{
		Destination: src.Destination, Selector: src.Selector, NoLocal: src.NoLocal,
		Subscription: Subscription{Name: src.Subscription, ClientID: cs.session.conn.ClientID(), Durable: src.Durable, Shared: src.Shared},
	}
}

var errTwoOrigins = fmt.Errorf("%w: its properties and the broker's record disagree on where it failed (move it to the right destination)", ErrInvalidDestination)

// wroteDeadLetter reports whether polyjms has dead-lettered or parked m. The bridge has not always
// written a count, but its reason is an error of this package.
func wroteDeadLetter(m *driver.Message) bool {
	reason, _ := m.Properties[PropDeadLetterReason].(string)
	return m.Properties[PropDeadLetterCount] != nil || strings.HasPrefix(reason, "jms: ")
}

// hasTwoOrigins reports whether polyjms wrote a dead letter from t, and the broker has a record
// that may be of another place. That is one of a later failure, or of a move between dead-letter
// queues, and nothing tells which.
func hasTwoOrigins(conn driver.Conn, m *driver.Message, t driver.Target, deadLetters Destination) bool {
	if !wroteDeadLetter(m) {
		return false
	}
	later := *m
	later.Properties = deadletter.WithoutEarlier(m.Properties)
	if deadletter.MovedByClassic(later.Properties, deadLetters.d.Name) {
		return true
	}
	reader, ok := conn.(driver.OriginReader)
	if !ok {
		return false
	}
	recorded, ok := reader.DeadLetterOrigin(&later)
	return ok && (recorded.Destination != t.Destination || recorded.Subscription != t.Subscription)
}

// readDeadLetter finds where m failed. The broker's own record counts unless polyjms wrote the
// dead letter.
func readDeadLetter(conn driver.Conn, m *driver.Message) (DeadLetter, driver.Target) {
	text := func(name string) string {
		s, _ := m.Properties[name].(string)
		return s
	}
	l := DeadLetter{ID: m.ID, Reason: text(PropDeadLetterReason)}
	l.Origin, _ = ParseDestination(text(PropDeadLetterOrigin))
	t := driver.Target{Destination: l.Origin.d}
	if name := text(PropDeadLetterSubscription); name != "" && l.Origin.IsTopic() {
		kind := text(PropDeadLetterSubscriptionKind)
		t.Subscription = Subscription{
			Name: name, ClientID: text(PropDeadLetterClientID),
			Durable: kind == kindDurable || kind == kindSharedDurable, Shared: kind == kindShared || kind == kindSharedDurable,
		}
		t.NoLocal = m.Properties[PropDeadLetterNoLocal] == true
		if selector := text(PropDeadLetterSelector); len(selector) <= maxRecordedSelector {
			t.Selector = selector
		}
		if pattern := text(PropDeadLetterPattern); pattern != "" {
			t.Destination = TopicPattern(pattern).d
		}
	} else if reader, ok := conn.(driver.OriginReader); ok && !wroteDeadLetter(m) {
		if recorded, ok := reader.DeadLetterOrigin(m); ok {
			t = recorded
			if !t.Destination.Matches(l.Origin.d) {
				l.Origin = Destination{t.Destination}
			}
		}
	}
	l.Subscription = t.Subscription
	return l, t
}

// checkOrigin fails for what no broker could replay from the queue deadLetters.
func checkOrigin(origin Destination, t driver.Target, deadLetters Destination) error {
	var fault string
	switch s := t.Subscription; {
	case origin.IsZero():
		fault = "it does not say where it failed"
	case origin.IsTemporary():
		fault = "it failed on a temporary destination"
	case origin == deadLetters:
		fault = "it failed on the dead-letter queue itself"
	case origin.IsPattern():
		fault = "it does not say which topic of the pattern it was sent to"
	case origin.checkName() != nil || checkName(t.Destination.Name) != nil:
		fault = "the name of its origin is not valid"
	case !origin.IsTopic() || t.Queue != "":
		return nil
	case s.Name == "":
		fault = "it names no subscription, and every subscriber would get it from the topic"
	case checkName(s.Name) != nil, s.ClientID != "" && checkName(s.ClientID) != nil, !s.Durable && !s.Shared,
		t.Destination.Pattern && !t.Destination.Matches(origin.d):
		fault = "its record of the subscription is not valid"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", ErrInvalidDestination, fault)
}

// A targetFinder tells where dead letters can go, and asks the broker once for each target.
type targetFinder struct {
	conn        driver.Conn
	session     driver.Replayer
	deadLetters Destination
	known       map[driver.Target]error // nil for one that takes messages
}

// find sets the result's Err if d cannot be replayed. The error is a failure to find that out.
func (f *targetFinder) find(ctx context.Context, d driver.Delivery) (DeadLetter, driver.Target, error) {
	l, t := readDeadLetter(f.conn, d.Message)
	switch {
	case errors.Is(d.Err, ErrTooLarge):
		l.Err = fmt.Errorf("%w: its body is over Limits.MessageSize", ErrTooLarge)
	case d.Err != nil:
		l.Err = fmt.Errorf("%w: it cannot be decoded, so a copy could differ from it", ErrFormat)
	case hasTwoOrigins(f.conn, d.Message, t, f.deadLetters):
		l.Origin, l.Subscription, l.Err = Destination{}, Subscription{}, errTwoOrigins
	default:
		l.Err = checkOrigin(l.Origin, t, f.deadLetters)
	}
	if l.Err != nil {
		return l, t, nil
	}
	if _, asked := f.known[t]; !asked {
		err := f.session.CheckTarget(ctx, t)
		if err != nil && !errors.Is(err, ErrInvalidDestination) && !errors.Is(err, ErrNotSupported) && !errors.Is(err, ErrSecurity) {
			return l, t, targetError(t, err)
		}
		f.known[t] = targetError(t, err)
	}
	l.Err = f.known[t]
	return l, t, nil
}

// targetError names t in err, which may be nil.
func targetError(t driver.Target, err error) error {
	if err == nil {
		return nil
	}
	where := Destination{t.Destination}.describe()
	if t.Subscription.Name != "" {
		where = fmt.Sprintf("subscription %q to %s", t.Subscription.Name, where)
	} else if t.Queue != "" {
		where = fmt.Sprintf("subscription queue %q of %s", t.Queue, where)
	}
	return fmt.Errorf("%s: %w", where, err)
}
