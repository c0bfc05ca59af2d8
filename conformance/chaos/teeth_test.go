package chaos_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/polyjms/polyjms/conformance"
	"github.com/polyjms/polyjms/conformance/chaos"
	"github.com/polyjms/polyjms/conformance/internal/broken"
	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms/driver"
)

// simulate runs on a clock that jumps ahead whenever everything is blocked. The
// short heartbeat keeps the number of messages down.
func simulate(t *testing.T, cuts int, backend func(*mem.Broker) conformance.Backend) (report *chaos.Report) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		b := backend(mem.New())
		b.Timeout = 3 * time.Second
		var err error
		if report, err = chaos.Run(t.Context(), b, chaos.Options{Cuts: cuts, Crashes: 1, Seed: 1, Heartbeat: 20 * time.Millisecond}); err != nil {
			t.Fatal(err)
		}
	})
	return report
}

// everyTenthCommit replaces one in ten of the commits that both send and acknowledge.
func everyTenthCommit(commit func(context.Context, driver.Session, driver.Batch) error) func(*mem.Broker) broken.Twist {
	return func(*mem.Broker) broken.Twist {
		var moves atomic.Int64
		return broken.Twist{Commit: func(ctx context.Context, s driver.Session, b driver.Batch) error {
			if len(b.Acks) > 0 && moves.Add(1)%10 == 0 {
				return commit(ctx, s, b)
			}
			return s.Commit(ctx, b)
		}}
	}
}

func always(w broken.Twist) func(*mem.Broker) broken.Twist {
	return func(*mem.Broker) broken.Twist { return w }
}

type lyingReceipt struct{ driver.Receipt }

func (r lyingReceipt) Done(error) { r.Receipt.Done(driver.ErrTooLarge) }

func TestBrokenDriversAreCaught(t *testing.T) {
	var dropped, denied atomic.Int64
	everyRow := []string{"tx.atomic", "redeliver.flag.lost", "restart.flag", "restart.settled", "restart.atomic"}
	for _, c := range []struct {
		name      string
		twist     func(*mem.Broker) broken.Twist
		want      chaos.Kind
		allowedBy string // if any row does
	}{
		{"drops a send", always(broken.Twist{Send: func(ctx context.Context, s driver.Session, m *driver.Message, r driver.Receipt) error {
			if dropped.Add(1)%100 == 0 {
				r.Done(nil)
				return nil
			}
			return s.Send(ctx, m, r)
		}}), chaos.Lost, ""},
		{"stores nothing", always(broken.Volatile), chaos.Lost, ""},
		{"commits only the acks", everyTenthCommit(func(ctx context.Context, s driver.Session, b driver.Batch) error {
			return errors.Join(s.Commit(ctx, driver.Batch{Acks: b.Acks}), driver.ErrInDoubt)
		}), chaos.Lost, ""},
		{"sends twice", always(broken.Duplicates), chaos.Duplicated, ""},
		{"commits no acks", everyTenthCommit(func(ctx context.Context, s driver.Session, b driver.Batch) error {
			return errors.Join(s.Commit(ctx, driver.Batch{Sends: b.Sends}), s.Settle(ctx, driver.Failed, b.Acks, true))
		}), chaos.Duplicated, ""},
		{"commits half of the sends", always(broken.Commits(func(b *driver.Batch) { b.Sends = b.Sends[:(len(b.Sends)+1)/2] })), chaos.HalfCommitted, ""},
		{"commits in two steps", broken.SendsAhead, chaos.HalfCommitted, "tx.atomic"},
		{"never flags", always(broken.NeverFlags), chaos.Unflagged, "redeliver.flag.lost"},
		{"denies a commit", everyTenthCommit(func(ctx context.Context, s driver.Session, b driver.Batch) error {
			return errors.Join(s.Commit(ctx, driver.Batch{Sends: b.Sends}), driver.ErrRolledBack)
		}), chaos.FalseVerdict, ""},
		{"denies a send", always(broken.Twist{Send: func(ctx context.Context, s driver.Session, m *driver.Message, r driver.Receipt) error {
			if denied.Add(1)%100 == 0 {
				r = lyingReceipt{r}
			}
			return s.Send(ctx, m, r)
		}}), chaos.FalseVerdict, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			cuts := 0
			if c.allowedBy != "" { // these show only if a cut hits a mover's commit
				cuts = 40
			}
			declaring := func(rows ...string) *chaos.Report {
				return simulate(t, cuts, func(b *mem.Broker) conformance.Backend { return c.twist(b).Differing(rows...).On(b) })
			}
			// No other row may cover it up.
			r := declaring(slices.DeleteFunc(slices.Clone(everyRow), func(row string) bool { return row == c.allowedBy })...)
			if r.Passed() || !has(r, c.want, "") {
				t.Errorf("want a breach of kind %s; got\n%v", c.want, r)
			}
			if c.allowedBy == "" {
				return
			}
			if r = declaring(c.allowedBy); !r.Passed() || !has(r, c.want, c.allowedBy) {
				t.Errorf("with %s declared, want a pass with findings; got\n%v", c.allowedBy, r)
			}
		})
	}
}

func has(r *chaos.Report, kind chaos.Kind, row string) bool {
	return r.Account != nil && slices.ContainsFunc(r.Account.Findings, func(f chaos.Finding) bool { return f.Kind == kind && f.AllowedBy == row })
}

func TestProblemsFailTheRun(t *testing.T) {
	for says, backend := range map[string]func(*mem.Broker) conformance.Backend{
		"was not restarted": func(broker *mem.Broker) conformance.Backend {
			b := broken.Twist{}.On(broker)
			b.Restart = func(context.Context) error { return nil }
			return b
		},
		"hung: ": broken.Twist{Commit: func(ctx context.Context, _ driver.Session, _ driver.Batch) error {
			<-ctx.Done()
			return ctx.Err()
		}}.On,
		"a body that was never sent": broken.Twist{Outgoing: func(m *driver.Message) { m.Body.Text += "!" }}.On,
	} {
		t.Run(says, func(t *testing.T) {
			if r := simulate(t, 0, backend); r.Passed() || len(r.Problems) == 0 || !strings.Contains(r.Problems[0], says) || len(r.Leftovers) > 0 {
				t.Errorf("got\n%v\nleftovers: %q", r, r.Leftovers)
			}
		})
	}
}
