package bridge

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

// A Plan is what a dry run found out about one direction of a route.
type Plan struct {
	// From is where this direction would read, and To where it would send.
	From, To jms.Destination

	// Back marks the second direction of a two-way route: From is on the target.
	Back bool

	// Depth is the number of messages that wait, or [jms.Unknown] if a note says why they were not
	// counted.
	Depth int

	// Notes are sentences on what the route would do to those messages, and on
	// its risks. Their wording may change.
	Notes []string

	// Differences are those that the far broker declares and the near one does not, and
	// group.order if the two declare it for different reasons.
	Differences []jms.Difference
}

// DryRun returns a plan for each entry of [Bridge.Status]. It only browses the source's
// queues: it creates, takes and sends nothing, opens no subscription, and leaves the target
// alone. So it cannot tell whether the target will take a name, or grants the permission to
// send.
func (b *Bridge) DryRun(ctx context.Context) ([]Plan, error) {
	var plans []Plan
	for _, st := range b.routes {
		near, far := st.direction.source.Info(), st.direction.target.Info()
		plan := Plan{From: st.route.From, To: st.route.To, Back: st.back, Depth: -1}
		for _, d := range far.Differences {
			// One broker breaks a group's order after a crash, and another all the time.
			if !declares(near, d.ID) || d.ID == "group.order" && !slices.Contains(near.Differences, d) {
				plan.Differences = append(plan.Differences, d)
			}
		}
		grouped := 0
		switch r := st.route; {
		case r.Durable != "":
			plan.note("The backlog of the subscription %q cannot be counted without opening it.", r.subscription())
			plan.note("If that subscription exists with another topic, selector or no-local setting, opening it discards its backlog.")
		case r.From.IsTopic():
			plan.Depth = 0
			plan.note("It has no durable subscription, so it misses what is published while the bridge is away, and a failure loses what it holds.")
		case declares(near, "browse.harmless") && !b.config.AllowScan:
			plan.note("%s marks a browsed message as redelivered, so the queue is counted only if a scan is allowed (AllowScan, --allow-scan).", near.Product)
		default:
			var err error
			if grouped, err = b.countQueue(ctx, st, &plan); err != nil {
				return nil, fmt.Errorf("bridge: %w", err)
			}
		}
		if plan.Depth <= 0 {
			grouped = -1
		}
		plan.noteGroupOrder(b.config, near, far, grouped)
		if !keepsAll(near, far) && (plan.Depth < 0 || st.route.From.IsTopic()) {
			plan.note("The target is another kind of broker, so other software's messages lose what only the source can express, such as repeated or nested headers.")
		}
		if st.route.From.IsPattern() {
			plan.notePattern(near)
		}
		if st.route.To.IsTopic() && !st.route.From.IsTopic() {
			plan.note("A topic drops what it has no subscription for: subscribe on the target first.")
		}
		if st.route.To.IsTopic() && st.route.Durable != "" && !st.route.TwoWay {
			plan.note("Every subscriber of %s gets this subscription's messages. For one replacement alone, send them to a queue.", st.route.To)
		}
		plans = append(plans, plan)
	}
	return plans, nil
}

func (p *Plan) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

func declares(info jms.Info, id string) bool {
	return slices.ContainsFunc(info.Differences, func(d jms.Difference) bool { return d.ID == id })
}

// countQueue browses the queue of st, and adds what it finds to plan. It returns how many
// messages have a group.
func (b *Bridge) countQueue(ctx context.Context, st *routeState, plan *Plan) (grouped int, err error) {
	s, err := st.direction.source.NewSession(ctx, jms.ClientAck)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, s.Close(ctx)) }()

	near, far := st.direction.source.Info(), st.direction.target.Info()
	var depth, large, expiring, named, temporary int
	losses := lossCount{}
	for m, err := range s.Browse(ctx, st.route.From, st.route.Selector) {
		switch {
		case errors.Is(err, jms.ErrNotSupported) || errors.Is(err, jms.ErrTooLarge):
			plan.note("It cannot be counted: %v.", err)
			return 0, nil
		case errors.Is(err, driver.ErrMissingDestination):
			plan.note("%s does not exist on the source. Check its name: the bridge would create it empty, unless the URL has create=false.", st.route.From)
			return 0, nil
		case err != nil:
			return 0, err
		}
		depth++
		if m.GroupID != "" {
			grouped++
		}
		if !keepsAll(near, far) {
			losses.add(m, far)
		}
		if far.MaxMessageSize > 0 && sizeOf(m) > far.MaxMessageSize {
			large++
		}
		if !m.Expiration().IsZero() {
			expiring++
		}
		switch _, routed := b.routed(relayKey{st.direction, m.ReplyTo}); {
		case m.ReplyTo.IsZero() || st.route.KeepReplyTo || routed:
		case m.ReplyTo.IsTemporary():
			temporary++
		default:
			named++
		}
	}
	plan.Depth = depth
	noteCount := func(n int, what string) {
		if n > 0 {
			plan.note("%s: %d.", what, n)
		}
	}
	noteCount(large, fmt.Sprintf("Over the target's limit of %d bytes, and so to be parked in %s", far.MaxMessageSize, b.config.Park))
	noteCount(expiring, "With an expiry, which stays the same moment")
	noteCount(named, "Requests whose replies would come back through a queue bridge.reply.* on the target")
	noteCount(temporary, "Requests from a temporary destination, which can be answered only while this bridge runs")
	losses.addNotes(plan)
	if far.MaxMessageSize == 0 {
		plan.note("The target does not tell its size limit.")
	}
	if declares(near, "browse.lists") {
		plan.note("This broker's count includes messages that consumers hold, and stops at its page size for browsers.")
	}
	return grouped, nil
}
