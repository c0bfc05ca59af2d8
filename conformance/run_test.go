package conformance_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/polyjms/polyjms/conformance"
	"github.com/polyjms/polyjms/conformance/internal/broken"
	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms/driver"
)

// A census follows what a run makes on the broker, and what it removes.
type census struct {
	mu      sync.Mutex // guards the rest
	names   map[string]bool
	present map[string]bool
}

func (c *census) set(key, name string, present bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.names == nil {
		c.names, c.present = map[string]bool{}, map[string]bool{}
	}
	if present {
		c.names[name], c.present[key] = true, true
	} else {
		delete(c.present, key)
	}
}

func (c *census) destination(d driver.Destination, present bool) {
	switch {
	case d.Pattern: // It is nothing on the broker, but must match only the run's own topics.
		c.set(d.String(), strings.TrimLeft(d.Name, "*#."), true)
		c.set(d.String(), d.Name, false)
	case !d.Temporary:
		c.set(d.String(), d.Name, present)
	}
}

func (c *census) mutation() broken.Mutation {
	return broken.Mutation{
		Options: func(o *driver.Options) {
			if o.ClientID != "" {
				c.set("client id", o.ClientID, true)
				c.set("client id", o.ClientID, false)
			}
		},
		Outgoing: func(m *driver.Message) { c.destination(m.Destination, true) },
		Subscribe: func(ctx context.Context, s driver.Session, src driver.Source, sink driver.Sink) (driver.Consumer, error) {
			c.destination(src.Destination, true)
			consumer, err := s.Subscribe(ctx, src, sink)
			if err == nil && src.Durable {
				c.set(src.Subscription, src.Subscription, true)
			}
			return consumer, err
		},
		Unsubscribe: func(ctx context.Context, conn driver.Conn, name string) error {
			err := conn.Unsubscribe(ctx, name)
			if err == nil {
				c.set(name, name, false)
			}
			return err
		},
		Remove: func(ctx context.Context, conn driver.Conn, d driver.Destination) error {
			err := conn.Delete(ctx, d)
			c.destination(d, err != nil)
			return err
		},
	}
}

func (c *census) check(t *testing.T) {
	t.Helper()
	if len(c.names) == 0 || len(c.present) > 0 {
		t.Errorf("of %d names, these remain: %v", len(c.names), c.present)
	}
	prefixes := map[string]bool{}
	for name := range c.names {
		prefixes[regexp.MustCompile(`^cf[a-z0-9]{8}-`).FindString(name)] = true
	}
	if len(prefixes) != 1 || prefixes[""] {
		t.Errorf("the names have the prefixes %v, want one for the run", prefixes)
	}
}

func TestRunRemovesWhatItMakes(t *testing.T) {
	t.Run("passing", func(t *testing.T) {
		var c census
		runCases(t, "", c.mutation().On)
		c.check(t)
	})
	t.Run("failing", func(t *testing.T) {
		var c census
		w := c.mutation()
		w.Incoming = func(d *driver.Delivery) { d.Message.Body = driver.Body{} }
		if report := runCases(t, "^(durable|deadletter)", w.On); report.Count(conformance.Fail) == 0 {
			t.Error("nothing failed")
		}
		c.check(t)
	})
	t.Run("interrupted", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			var c census
			ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
			defer cancel()
			report := conformance.Run(ctx, c.mutation().On(mem.New()), conformance.Options{})
			if report.Count(conformance.Fail) > 0 || report.Count(conformance.NotRun) == 0 || len(report.Results) != len(conformance.Catalogue()) {
				t.Errorf("want every case to pass or be not run, got %v", without(report, conformance.Pass))
			}
			c.check(t)
		})
	})
}

func TestLeftoversAreListed(t *testing.T) {
	report := runCases(t, `^durable\.offline$`, broken.Mutation{
		Remove:      func(context.Context, driver.Conn, driver.Destination) error { return driver.ErrSecurity },
		Unsubscribe: func(context.Context, driver.Conn, string) error { return driver.ErrSecurity },
	}.On)
	want(t, report.Results[0], conformance.Pass, "")
	listed := regexp.MustCompile(`^\[{subscription cf\S+ of client cf\S+ not authorised} {topic:cf\S+ not authorised}\]$`)
	if !listed.MatchString(fmt.Sprint(report.Leftovers)) {
		t.Errorf("the leftovers are %q", report.Leftovers)
	}
}

func TestPanicAndHangFailOnlyTheirCase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		w := broken.Mutation{Outgoing: func(m *driver.Message) {
			if m.Body.Kind == driver.StreamBody {
				<-release
			}
		}}
		backend := w.On(mem.New())
		backend.NewLink = func() conformance.Link { panic("no links") }
		filter := regexp.MustCompile(`^(body\.(text|stream)|async\.completes)$`)
		results := conformance.Run(t.Context(), backend, conformance.Options{Filter: filter}).Results
		want(t, results[0], conformance.Pass, "")
		want(t, results[1], conformance.Fail, "hung")
		want(t, results[2], conformance.Fail, "panic: no links")
	})
}

func TestRestart(t *testing.T) {
	restarting := func(hook func(*mem.Broker) error) func(*mem.Broker) conformance.Backend {
		return func(b *mem.Broker) conformance.Backend {
			backend := broken.Mutation{}.On(b)
			backend.Parallel, backend.Restart = 1, nil
			if hook != nil {
				backend.Restart = func(context.Context) error { return hook(b) }
			}
			return backend
		}
	}
	var crashes atomic.Int32
	slow := func(b *mem.Broker) error {
		crashes.Add(1)
		b.Restart()
		time.Sleep(2 * conformance.DefaultTimeout)
		return nil
	}
	tests := []struct {
		name, caseIDs string
		hook          func(*mem.Broker) error
		crashes       int32
		verdict       conformance.Verdict
		says          string
	}{
		{"one slow crash serves all", "^restart|^queue", slow, 1, conformance.Pass, ""},
		{"one case", `^restart\.flag`, slow, 1, conformance.Pass, ""},
		{"no case", "^queue", slow, 0, conformance.Pass, ""},
		{"no hook", "^restart", nil, 0, conformance.NotRun, "--restart"},
		{"failing hook", "^restart", func(*mem.Broker) error { return errors.New("no such container") }, 0, conformance.Fail, "no such container"},
		{"hook that does nothing", "^restart", func(*mem.Broker) error { return nil }, 0, conformance.Fail, "was not restarted"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			crashes.Store(0)
			results := runCases(t, test.caseIDs, restarting(test.hook)).Results
			if len(results) == 0 || crashes.Load() != test.crashes {
				t.Errorf("%d results and %d crashes, want %d crashes", len(results), crashes.Load(), test.crashes)
			}
			for _, result := range results {
				want(t, result, test.verdict, test.says)
			}
		})
	}
}

func TestCasesThatLackTheirHookAreNotRun(t *testing.T) {
	bare := func(b *mem.Broker) conformance.Backend {
		return conformance.Backend{Connector: b, NewLink: func() conformance.Link { return b.NewLink() }}
	}
	want(t, runCase(t, "tx.refused", bare), conformance.NotRun, "--refuse")
	want(t, runCase(t, "tx.send.failure", bare), conformance.NotRun, "--refuse")
	want(t, runCase(t, "create.off", bare), conformance.NotRun, "Backend.NoCreate")
}

func TestFailedCaseEndsItsRefusal(t *testing.T) {
	accepted := 0
	result := runCase(t, "tx.send.failure", func(b *mem.Broker) conformance.Backend {
		backend := broken.Mutation{}.On(b)
		backend.Refuse = func(context.Context, string) (func(context.Context) error, error) {
			return func(context.Context) error { accepted++; return nil }, nil
		}
		return backend
	})
	want(t, result, conformance.Fail, "Commit succeeded")
	if accepted != 1 {
		t.Errorf("accept was called %d times", accepted)
	}
}

func TestASlowRefusalDoesNotUseUpTheTimeOfItsCase(t *testing.T) {
	t.Parallel()
	const timeout = 3 * time.Second
	result := runCase(t, "tx.send.failure", func(b *mem.Broker) conformance.Backend {
		backend := broken.Mutation{}.On(b)
		backend.Timeout = timeout
		backend.Refuse = func(ctx context.Context, queue string) (func(context.Context) error, error) {
			time.Sleep(timeout)
			accept, err := b.Refuse(ctx, queue)
			return func(ctx context.Context) error {
				time.Sleep(timeout)
				return accept(ctx)
			}, err
		}
		return backend
	})
	want(t, result, conformance.Pass, "")
}

func TestUnusableBackends(t *testing.T) {
	for says, backend := range map[string]conformance.Backend{
		"either a URL or a Connector": {},
		"no driver has the scheme":    {URL: "nosuch://user:secret@host"},
		"remove the client id":        {URL: "mem://unusable?clientID=a"},
		"cannot be negative":          {URL: "mem://unusable", Parallel: -1},
	} {
		report := conformance.Run(t.Context(), backend, conformance.Options{})
		if report.Count(conformance.Fail) != len(conformance.Catalogue()) || strings.Contains(report.Backend+report.Results[0].Detail, "secret") {
			t.Errorf("%s: %d failures, the first %v", report.Backend, report.Count(conformance.Fail), report.Results[0])
		}
		want(t, report.Results[0], conformance.Fail, says)
	}
}

func TestLongCasesGetMoreTimeButNotForEver(t *testing.T) {
	committingIn := func(d time.Duration) func(*mem.Broker) conformance.Backend {
		return broken.Mutation{Commit: func(ctx context.Context, s driver.Session, b driver.Batch) error {
			select {
			case <-time.After(d):
			case <-ctx.Done():
			}
			return s.Commit(ctx, b)
		}}.On
	}
	want(t, runCase(t, "tx.send.commit", committingIn(3*time.Minute)), conformance.Fail, "out of time after 2m0s")
	want(t, runCase(t, "tx.long", committingIn(3*time.Minute)), conformance.Pass, "")
	want(t, runCase(t, "tx.long", committingIn(time.Hour)), conformance.Fail, "out of time after 6m0s")
}
