package conformance_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/polyjms/polyjms/conformance"
	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms/driver"
)

// The wrapper alone must break nothing, or TestBrokenDriversAreCaught proves nothing.
func TestUntwistedWrapperPasses(t *testing.T) {
	report := runRows(t, "", twist{}.on)
	if got, want := report.Count(conformance.Pass), len(conformance.Catalogue()); got != want || len(report.Leftovers) > 0 {
		t.Errorf("%d of %d pass, with the leftovers %q: %v", got, want, report.Leftovers, without(report, conformance.Pass))
	}
}

func without(report *conformance.Report, v conformance.Verdict) []conformance.Result {
	return slices.DeleteFunc(slices.Clone(report.Results), func(r conformance.Result) bool { return r.Verdict == v })
}

// Twists that the test of weaker guarantees uses too.
var (
	// The broker sees one priority; the real one travels in the group id.
	ignoresPriority = twist{
		outgoing: func(m *driver.Message) { m.GroupID, m.Priority = string(rune('0'+m.Priority)), 4 },
		incoming: func(d *driver.Delivery) { d.Message.Priority, d.Message.GroupID = d.Message.GroupID[0]-'0', "" },
	}
	neverFlags  = twist{incoming: func(d *driver.Delivery) { d.Count, d.Seen = 1, 0 }}
	alwaysFlags = twist{incoming: func(d *driver.Delivery) { d.Count++ }}
	flagsUnseen = settlesAs(driver.Released, driver.Failed)
	dropsUnseen = settlesAs(driver.Released, driver.Accepted)
	losesAnAck  = twist{settle: func(ctx context.Context, s driver.Session, o driver.Outcome, tags []driver.Tag) error {
		return s.Settle(ctx, o, tags[1:], true)
	}}
	deliversEarly = twist{outgoing: func(m *driver.Message) { m.DeliveryTime = 0 }}
	volatile      = twist{outgoing: func(m *driver.Message) { m.Persistent = false }}
)

func settlesAs(asked, given driver.Outcome) twist {
	return twist{settle: func(ctx context.Context, s driver.Session, o driver.Outcome, tags []driver.Tag) error {
		if o == asked {
			o = given
		}
		return s.Settle(ctx, o, tags, true)
	}}
}

func commits(change func(*driver.Batch)) twist {
	return twist{commit: func(ctx context.Context, s driver.Session, b driver.Batch) error {
		change(&b)
		return s.Commit(ctx, b)
	}}
}

// sendsAhead commits in two steps, of which a cut link stops only the second.
func sendsAhead(broker *mem.Broker) twist {
	return twist{commit: func(ctx context.Context, s driver.Session, b driver.Batch) error {
		conn, err := broker.Connect(ctx, driver.Options{})
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		side, err := conn.NewSession(ctx, true)
		if err != nil {
			return err
		}
		if err := errors.Join(side.Commit(ctx, driver.Batch{Sends: b.Sends}), s.Commit(ctx, driver.Batch{Acks: b.Acks})); err != nil {
			return driver.ErrInDoubt
		}
		return nil
	}}
}

var confirmsEarly = twist{send: func(ctx context.Context, s driver.Session, m *driver.Message, r driver.Receipt) error {
	r.Done(nil)
	return s.Send(ctx, m, unheard{})
}}

// duplicates sends every message twice.
var duplicates = twist{send: func(ctx context.Context, s driver.Session, m *driver.Message, r driver.Receipt) error {
	return errors.Join(s.Send(ctx, m, unheard{}), s.Send(ctx, m, r))
}}

// starves gives credit to the first consumer of all, and to no other.
func starves() twist {
	var taken atomic.Bool
	return twist{subscribe: func(ctx context.Context, s driver.Session, src driver.Source, sink driver.Sink) (driver.Consumer, error) {
		if taken.Swap(true) {
			src.Match = func(*driver.Message) bool { return false }
		}
		return s.Subscribe(ctx, src, sink)
	}}
}

func TestBrokenDriversAreCaught(t *testing.T) {
	type (
		message = driver.Message
		source  = driver.Source
		batch   = driver.Batch
	)
	out := func(f func(*message)) twist { return twist{outgoing: f} }
	from := func(f func(*source)) twist { return twist{source: f} }
	tests := []struct {
		fault, row, says string
		twist            twist
	}{
		{"renames messages", "header.id", "the receiver's id", out(func(m *message) { m.ID += "x" })},
		{"rounds timestamps to seconds", "header.timestamp", "the receiver's timestamp", out(func(m *message) { m.Timestamp -= m.Timestamp % 1000 })},
		{"forgets that a reply destination is temporary", "header.reply-to", "the reply destination", out(func(m *message) { m.ReplyTo.Temporary = false })},
		{"takes empty text for no body", "body.text", "the body", out(func(m *message) {
			if m.Body.Text == "" {
				m.Body = driver.Body{}
			}
		})},
		{"truncates large bodies", "limit.large", "arrived changed", out(func(m *message) { m.Body.Data = m.Body.Data[:min(len(m.Body.Data), 1<<19)] })},
		{"widens small integers", "prop.types", "want int8", out(func(m *message) {
			m.Properties = maps.Clone(m.Properties)
			for name, v := range m.Properties {
				if n, ok := v.(int8); ok {
					m.Properties[name] = int32(n)
				}
			}
		})},
		{"duplicates", "queue.once", "received", duplicates},
		{"starves consumers", "queue.spread", "1 of 3 consumers served", starves()},
		{"reorders a commit", "order.producer", `received "10", want "1"`, commits(func(b *batch) { slices.Reverse(b.Sends) })},
		{"makes subscribers compete", "topic.fan-out", `still waiting for "`, from(func(s *source) { s.Subscription, s.Shared = "all", true })},
		{"ignores no-local", "nolocal.own", `received "same session"`, from(func(s *source) { s.Match, s.NoLocal = nil, false })},
		{"forgets a durable", "durable.offline", `still waiting for "consumer closed"`, from(func(s *source) { s.Subscription, s.Durable = "", false })},
		{"does not unsubscribe", "durable.unsubscribe", `"backlog"`, twist{unsubscribe: func(context.Context, driver.Conn, string) error { return nil }}},
		{"does not see a changed selector", "durable.redefine", `received "old"`, from(func(s *source) { s.Selector = "" })},
		{"copies to each sharer", "shared.once", "received", from(func(s *source) { s.Subscription, s.Shared, s.Durable = "", false, false })},
		{"lets two hold a client id", "clientid.unique", "succeeded", twist{options: func(o *driver.Options) { o.ClientID = "" }}},
		{"loses an ack", "ack.client.cumulative", `received ["a"]`, losesAnAck},
		{"loses an ack", "ack.auto.window", `received ["1"`, losesAnAck},
		{"loses an ack", "deadletter.reject", "rejected", losesAnAck},
		{"drops what was not acknowledged", "ack.client.close", "still waiting", settlesAs(driver.Failed, driver.Accepted)},
		{"drops what was fetched ahead", "deadletter.unseen", "still waiting", dropsUnseen},
		{"flags what was fetched ahead", "redeliver.unseen", "not a first delivery", flagsUnseen},
		{"never flags", "redeliver.flag", "without the redelivered flag", neverFlags},
		{"never flags", "redeliver.flag.lost", "without the redelivered flag", neverFlags},
		{"never flags", "restart.flag", "without the redelivered flag", neverFlags},
		{"always flags", "redeliver.first", "not a first delivery", alwaysFlags},
		{"commits half of the sends", "tx.send.commit", "still waiting", commits(func(b *batch) { b.Sends = b.Sends[:len(b.Sends)/2] })},
		{"commits no acks", "tx.receive.commit", `received ["a" "b"`, commits(func(b *batch) { b.Acks = nil })},
		{"commits no acks", "restart.settled", `"committed" appeared`, commits(func(b *batch) { b.Acks = nil })},
		{"commits at most 1,000 sends", "tx.long", "message 1001 of 5000", commits(func(b *batch) { b.Sends = b.Sends[:min(len(b.Sends), 1000)] })},
		{"fails a commit for a gone requester", "reply.gone", "rolled back", out(func(m *message) { m.Expendable = false })},
		{"ignores priority", "priority.backlog", "received", ignoresPriority},
		{"delivers expired", "ttl.expired", `received "expired at the head"`, out(func(m *message) { m.Expiration = 0 })},
		{"hides the expiration from the client", "ttl.in-hand", `received "fetched ahead"`, twist{incoming: func(d *driver.Delivery) { d.Message.Expiration = 0 }}},
		{"delivers delayed early", "delay.not-early", "early", deliversEarly},
		{"delivers delayed early", "delay.no-blocking", `received ["delayed"`, deliversEarly},
		{"delivers delayed early", "restart.durable", "the delivery time", deliversEarly},
		{"ignores selectors", "selector.topic", `received "blue0"`, from(func(s *source) { s.Match = nil })},
		{"ignores selectors", "selector.queue", `received "other 1"`, from(func(s *source) { s.Match = nil })},
		{"ignores selectors", "selector.like", "received", from(func(s *source) { s.Match = nil })},
		{"ignores selectors", "browse.lists", "received", from(func(s *source) { s.Match = nil })},
		{"takes a send to an ended temporary", "temp.gone", "succeeded", twist{remove: func(context.Context, driver.Conn, driver.Destination) error { return nil }}},
		{"confirms early", "sendmode.default.waits", "returned before the broker could confirm", confirmsEarly},
		{"confirms early", "sendmode.always-sync", "returned before the broker could confirm", confirmsEarly},
		{"confirms early", "sendmode.late-failure", "a report of its failure", confirmsEarly},
		{"confirms early", "async.completes", "called before the broker could confirm", confirmsEarly},
		{"confirms early", "async.fails", "never reached the broker succeeded", confirmsEarly},
		{"makes a round trip for each send", "sendmode.default.no-wait", "over a stalled connection to return", twist{
			send: func(ctx context.Context, s driver.Session, m *message, r driver.Receipt) error {
				if err := s.Resolve(ctx, m.Destination); err != nil {
					return err
				}
				return s.Send(ctx, m, r)
			},
		}},
		{"stores nothing", "restart.persistent", "still waiting", volatile},
		{"stores nothing", "restart.durable", "still waiting", volatile},
		{"takes a slash for a dot", "name.literal", "received", twist{
			outgoing: func(m *message) { m.Destination.Name = strings.ReplaceAll(m.Destination.Name, "/", ".") },
			source:   func(s *source) { s.Destination.Name = strings.ReplaceAll(s.Destination.Name, "/", ".") },
		}},
	}
	for _, test := range tests {
		t.Run(test.fault+"/"+test.row, func(t *testing.T) {
			want(t, runRow(t, test.row, test.twist.on), conformance.Fail, test.says)
		})
	}
	t.Run("commits in two steps/tx.atomic", func(t *testing.T) {
		result := runRow(t, "tx.atomic", func(b *mem.Broker) conformance.Backend { return sendsAhead(b).on(b) })
		want(t, result, conformance.Fail, "the sends took effect, but")
	})
}

func want(t *testing.T, got conformance.Result, verdict conformance.Verdict, says string) {
	t.Helper()
	if got.Verdict != verdict || !strings.Contains(got.Detail, says) {
		t.Errorf("%s: got %s (%s), want %s with %q", got.ID, got.Verdict, got.Detail, verdict, says)
	}
}
