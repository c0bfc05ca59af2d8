package conformance_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/polyjms/polyjms/conformance"
	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms/driver"
)

const reason = "The broker is like that"

func (w twist) differing(rows ...string) twist { return w.declaring(false, rows) }
func (w twist) refusing(rows ...string) twist  { return w.declaring(true, rows) }

func (w twist) declaring(unsupported bool, rows []string) twist {
	for _, row := range rows {
		w.declared = append(slices.Clip(w.declared), driver.Difference{Row: row, Unsupported: unsupported, Reason: reason})
	}
	return w
}

// limited has no delay, no selectors on queues and no shared subscriptions.
var limited = twist{
	send: func(ctx context.Context, s driver.Session, m *driver.Message, r driver.Receipt) error {
		if m.DeliveryTime != 0 {
			return driver.ErrNotSupported
		}
		return s.Send(ctx, m, r)
	},
	commit: func(ctx context.Context, s driver.Session, b driver.Batch) error {
		if slices.ContainsFunc(b.Sends, func(m *driver.Message) bool { return m.DeliveryTime != 0 }) {
			return errors.Join(driver.ErrRolledBack, driver.ErrNotSupported)
		}
		return s.Commit(ctx, b)
	},
	subscribe: func(ctx context.Context, s driver.Session, src driver.Source, sink driver.Sink) (driver.Consumer, error) {
		if src.Shared || src.Selector != "" && !src.Destination.Topic {
			return nil, driver.ErrNotSupported
		}
		return s.Subscribe(ctx, src, sink)
	},
}

func TestVerdicts(t *testing.T) {
	tests := []struct {
		name, row string
		twist     twist
		verdict   conformance.Verdict
		says      string
	}{
		{"differs", "redeliver.flag.lost", neverFlags.differing("redeliver.flag.lost"), conformance.Differs, reason + ". Checked instead: the message comes again"},
		{"flags prefetched messages", "redeliver.unseen", flagsUnseen.differing("redeliver.unseen"), conformance.Differs, reason},
		{"flags browsed messages", "browse.harmless", alwaysFlags.differing("browse.harmless"), conformance.Differs, reason},
		{"flags scanned messages", "selector.queue", alwaysFlags.differing("selector.queue"), conformance.Differs, reason},
		{"the core exception", "priority.backlog", ignoresPriority.differing("priority.backlog"), conformance.Differs, reason},
		{"unsupported", "shared.once", limited.refusing("shared.once"), conformance.Unsupported, reason},

		{"loses what it may only flag", "redeliver.unseen", dropsUnseen.differing("redeliver.unseen"), conformance.Fail, "the weaker guarantee"},
		{"loses what it may only unflag", "restart.flag", volatile.differing("restart.flag"), conformance.Fail, "the weaker guarantee"},
		{"duplicates what it may only reorder", "priority.backlog", duplicates.differing("priority.backlog"), conformance.Fail, "the weaker guarantee"},
		{"is early where it may only fan out", "delay.topic", deliversEarly.differing("delay.topic"), conformance.Fail, "early"},
		{"loses where it may only repeat", "tx.atomic", commits(func(b *driver.Batch) {
			b.Sends = b.Sends[:1]
		}).differing("tx.atomic"), conformance.Fail, "the weaker guarantee"},

		{"undeclared refusal", "shared.once", limited, conformance.Fail, "not declared"},
		{"undeclared refusal of a side feature", "header.preset-ignored", limited, conformance.Fail, "not declared"},
		{"refusal declared as a difference", "shared.once", limited.differing("shared.once"), conformance.Fail, "not supported"},
		{"unsupported but working", "shared.once", twist{}.refusing("shared.once"), conformance.Fail, "nothing was refused"},
		{"unsupported but only broken", "delay.not-early", deliversEarly.refusing("delay.not-early"), conformance.Fail, "not refused with ErrNotSupported"},
		{"no weaker form", "browse.lists", twist{}.differing("browse.lists"), conformance.Fail, "no weaker form"},
		{"core row differs", "queue.once", twist{}.differing("queue.once"), conformance.Fail, "core behaviour"},
		{"core row unsupported", "queue.once", twist{}.refusing("queue.once"), conformance.Fail, "core behaviour"},
		{"unknown id", "tx.atomik", twist{}.differing("tx.atomik"), conformance.Fail, "not in the catalogue"},
		{"no reason", "tx.atomic", twist{declared: []driver.Difference{{Row: "tx.atomic"}}}, conformance.Fail, "no reason"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) { want(t, runRow(t, test.row, test.twist.on), test.verdict, test.says) })
	}
	t.Run("commits in two steps", func(t *testing.T) {
		result := runRow(t, "tx.atomic", func(b *mem.Broker) conformance.Backend { return sendsAhead(b).differing("tx.atomic").on(b) })
		want(t, result, conformance.Differs, "nothing is lost")
	})
}

func TestWeakerGuaranteesFollowFromTheFullOnes(t *testing.T) {
	var rows []string
	for _, b := range conformance.Catalogue() {
		if b.Weaker != "" {
			rows = append(rows, b.ID)
		}
	}
	report := runRows(t, "^("+strings.Join(rows, "|")+")$", twist{}.differing(rows...).on)
	if report.Count(conformance.Differs) != len(rows) {
		t.Errorf("not differing: %v", without(report, conformance.Differs))
	}
}

// What a backend may lack must not fail the rows about something else.
func TestMissingFeaturesStayInTheirRows(t *testing.T) {
	rows := []string{"selector.queue"}
	for _, b := range conformance.Catalogue() {
		if strings.HasPrefix(b.ID, "shared.") || strings.HasPrefix(b.ID, "delay.") {
			rows = append(rows, b.ID)
		}
	}
	for _, result := range runRows(t, "", limited.refusing(rows...).on).Results {
		switch {
		case slices.Contains(rows, result.ID):
			want(t, result, conformance.Unsupported, reason)
		case slices.Contains([]string{"header.preset-ignored", "tx.clock", "restart.durable"}, result.ID):
			want(t, result, conformance.Pass, "checked without a delivery delay")
		default:
			want(t, result, conformance.Pass, "")
		}
	}
}
