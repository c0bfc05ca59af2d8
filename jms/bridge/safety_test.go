package bridge_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/polyjms/polyjms/internal/test/brokertest"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/bridge"
	"github.com/polyjms/polyjms/jms/driver"
)

// drainUntilWarned runs a bridge until its first warning, which it returns.
func drainUntilWarned(t *testing.T, source, target *jms.Conn, c bridge.Config) (warning error) {
	t.Helper()
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	var once sync.Once
	c.Warn = func(err error) { once.Do(func() { warning = err; stop() }) }
	b, err := bridge.New(source, target, c)
	check(t, err)
	if _, err = b.Drain(ctx); err == nil || warning == nil {
		t.Fatalf("the drain gave %v, and the warning %v", err, warning)
	}
	return warning
}

// Artemis dead-letters a message after ten failed deliveries, so no run may count as one.
func TestRunsAgainstAFullTargetCostNoMessage(t *testing.T) {
	t.Parallel()
	src, dst := dial(t, "artemis"), dial(t, "rabbitmq")
	refuse := brokertest.Refuse("rabbitmq")
	if refuse == nil {
		t.Skip("POLYJMS_DEVBROKER is not set")
	}
	route := bridge.Route{From: src.own(jms.Queue), To: dst.own(jms.Queue)}
	config := bridge.Config{Routes: []bridge.Route{route}, Park: src.own(jms.Queue)}
	src.put(route.From, numbers(5)...)
	dst.has(route.To)
	accept, err := refuse(t.Context(), route.To.Name())
	check(t, err)
	for range 11 {
		wantText(t, drainUntilWarned(t, src.conn, dst.conn, config), "waiting")
	}
	check(t, accept(t.Context()))

	b, err := bridge.New(src.conn, dst.conn, config)
	check(t, err)
	_, err = b.Drain(src.ctx)
	check(t, err)
	dst.has(route.To, numbers(5)...)
	src.has(config.Park)
}

func TestARefusingTargetParksNothing(t *testing.T) {
	for _, target := range brokertest.Names() {
		t.Run(target, func(t *testing.T) {
			t.Parallel()
			src, dst := dial(t, "rabbitmq"), dial(t, target)
			refuse := brokertest.Refuse(target)
			if refuse == nil {
				t.Skip("POLYJMS_DEVBROKER is not set")
			}
			route := bridge.Route{From: src.own(jms.Queue), To: dst.own(jms.Queue)}
			src.put(route.From, numbers(5)...)
			dst.has(route.To)
			accept, err := refuse(t.Context(), route.To.Name())
			check(t, err)

			// The first sign of trouble ends it: a warning, or a broker that takes no more.
			var trouble []string
			var once sync.Once
			relieve := func(sign string) {
				once.Do(func() {
					trouble = append(trouble, sign)
					if err := accept(t.Context()); err != nil {
						t.Error(err)
					}
				})
			}
			far := dial(t, target, jms.WithEvents(func(e jms.Event) { relieve(e.String()) }))
			config := bridge.Config{Routes: []bridge.Route{route}, Park: src.own(jms.Queue), Warn: func(err error) { relieve(err.Error()) }}
			b, err := bridge.New(src.conn, far.conn, config)
			check(t, err)
			_, err = b.Drain(src.ctx)
			check(t, err)
			if relieve("none"); trouble[0] == "none" {
				t.Error("the target refused nothing")
			}
			if got := slices.Sorted(slices.Values(firsts(dst.drain(dst.consume(route.To))))); !slices.Equal(got, numbers(5)) {
				t.Errorf("after %q the target has %q", trouble, got)
			}
			src.has(config.Park)
		})
	}
}

func TestAnOversizedMessageStaysAndTheRouteGoesOn(t *testing.T) {
	for _, source := range brokertest.Names() {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			src, dst := dial(t, source), dial(t, "rabbitmq")
			route, large := bridge.Route{From: src.own(jms.Queue), To: dst.own(jms.Queue)}, strings.Repeat("x", 200_000)
			src.put(route.From, large, "1", large, "2")
			near := dial(t, source, jms.WithLimits(jms.Limits{MessageSize: 100_000}), jms.WithEvents(func(jms.Event) {}))
			var warnings []error
			b, err := bridge.New(near.conn, dst.conn, bridge.Config{Routes: []bridge.Route{route}, Warn: func(err error) { warnings = append(warnings, err) }})
			check(t, err)
			unseen, err := b.Drain(src.ctx)
			check(t, err)
			wantText(t, unseen, "too large to receive (Limits.MessageSize), and are still there: 2.")
			if len(warnings) != 2 || !errors.Is(warnings[0], jms.ErrTooLarge) {
				t.Errorf("the warnings are %v", warnings)
			}
			dst.has(route.To, "1", "2")
			src.has(route.From, large, large)
		})
	}
}

// Artemis drops a message whose _AMQ_DUPL_ID it has seen on that address.
func TestDuplicateDetectionDoesNotActAgain(t *testing.T) {
	t.Parallel()
	src, dst := dial(t, "artemis"), dial(t, "kafka")
	first, second, park, to := src.own(jms.Queue), src.own(jms.Queue), src.own(jms.Queue), dst.own(jms.Queue)
	large := tooLargeForKafka()
	for _, queue := range []jms.Destination{first, second} {
		src.send(queue, &jms.Message{Body: jms.Text(large), Properties: map[string]any{"_AMQ_DUPL_ID": "order-1"}})
	}
	src.send(first, &jms.Message{Body: jms.Text("small"), Properties: map[string]any{"_AMQ_DUPL_ID": "order-2"}})
	drain := func(from, to *client, park jms.Destination, routes ...bridge.Route) {
		b, err := bridge.New(from.conn, to.conn, bridge.Config{Routes: routes, Park: park, Warn: func(error) {}})
		check(t, err)
		_, err = b.Drain(src.ctx)
		check(t, err)
	}
	drain(src, dst, park, bridge.Route{From: first, To: to}, bridge.Route{From: second, To: to})
	drain(src, src, parked, bridge.Route{From: park, To: first})
	drain(dst, src, parked, bridge.Route{From: to, To: first})
	for i, m := range src.has(first, large, large, "small") {
		if want := []string{"order-1", "order-1", "order-2"}[i]; m.Properties["_AMQ_DUPL_ID"] != want {
			t.Errorf("message %d has the properties %v", i, m.Properties)
		}
	}
}

func TestAParkedMessageIsReplayedToWhereTheBridgeTookIt(t *testing.T) {
	t.Parallel()
	src, dst := dial(t, "rabbitmq"), dial(t, "kafka")
	earlier, from, park := src.own(jms.Queue), src.own(jms.Queue), src.own(jms.Queue)
	src.has(earlier)
	large := tooLargeForKafka()
	src.send(from, &jms.Message{Body: jms.Text(large), Properties: map[string]any{"x-death": `[{"queue":"` + earlier.Name() + `"}]`}})
	b, err := bridge.New(src.conn, dst.conn, bridge.Config{Routes: []bridge.Route{{From: from, To: dst.own(jms.Queue)}}, Park: park, Warn: func(error) {}})
	check(t, err)
	_, err = b.Drain(src.ctx)
	check(t, err)

	var origins []jms.Destination
	for letter, err := range src.conn.ReplayEach(src.ctx, park, "") {
		check(t, errors.Join(err, letter.Err))
		origins = append(origins, letter.Origin)
	}
	if !slices.Equal(origins, []jms.Destination{from}) {
		t.Fatalf("it was replayed to %v, and was taken from %v", origins, from)
	}
	src.has(from, large)
}

func TestAParkedMessageNamesNoSubscriptionOfAnEarlierFailure(t *testing.T) {
	withRig(t, func(r *rig) {
		r.dst.setRefuse(func(*driver.Message) error { return jms.ErrTooLarge })
		r.src.send(orders, &jms.Message{Body: jms.Text("big"), Properties: map[string]any{
			jms.PropDeadLetterSubscription: "audit", jms.PropDeadLetterSubscriptionKind: "durable",
		}})
		r.drain(routes(bridge.Route{From: orders}))
		if m := r.src.has(parked, "big")[0]; m.Properties[jms.PropDeadLetterSubscription] != nil {
			r.Errorf("it has the properties %v", m.Properties)
		}
	})
}

func TestAParkedMessageWithNoRoomForItsOriginDropsAnOlderOne(t *testing.T) {
	withRig(t, func(r *rig) {
		r.dst.setRefuse(func(*driver.Message) error { return jms.ErrTooLarge })
		r.src.send(orders, &jms.Message{Body: jms.Text("big"), Properties: map[string]any{jms.PropDeadLetterOrigin: "queue:earlier", "x-death": "earlier"}})
		r.src.setRefuse(func(m *driver.Message) error {
			if m.Properties[jms.PropDeadLetterReason] != nil {
				return jms.ErrTooLarge
			}
			return nil
		})
		r.drain(routes(bridge.Route{From: orders}))
		if m := r.src.has(parked, "big")[0]; len(m.Properties) > 0 {
			r.Errorf("it has the properties %v", m.Properties)
		}
	})
}
