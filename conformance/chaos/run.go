package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/polyjms/polyjms/conformance"
	"github.com/polyjms/polyjms/conformance/chaos/internal/ledger"
	"github.com/polyjms/polyjms/conformance/internal/rig"
	"github.com/polyjms/polyjms/internal/ctxtime"
	"github.com/polyjms/polyjms/jms"
)

// Options shape one [Run]. The faults go on until every minimum is met, and each
// kind of cut and stall has happened.
type Options struct {
	// Duration is the least time under faults.
	Duration time.Duration

	// Messages is the least number of confirmed messages, at most [MaxMessages].
	Messages int

	// Cuts is the least number of connection cuts.
	Cuts int

	// Crashes is the number of calls of the backend's Restart, spread over the run.
	Crashes int

	// Cluster has the faults of single nodes. They follow the crashes.
	Cluster Cluster

	// DelayAfterCrashes sends no delayed message until the last crash or node fault
	// is over. That keeps a run short on a broker such as RabbitMQ, where a crash can
	// make one minutes late.
	DelayAfterCrashes bool

	// Seed decides the order of the faults and the sizes of transactions. It cannot
	// decide how goroutines and the broker interleave.
	Seed uint64

	// Heartbeat is that of the disturbed connections, and the measure of stalls
	// and of the pauses between faults. Zero means one second.
	Heartbeat time.Duration

	// Progress, if set, is called every five seconds, never twice at once.
	Progress func(Progress)
}

// MaxMessages bounds the memory of a run: the producers of a long one slow down,
// so as to send no more than this within its Duration.
const MaxMessages = 2_000_000

func (o Options) check(b conformance.Backend) error {
	switch {
	case (b.URL == "") == (b.Connector == nil):
		return errors.New("a backend needs either a URL or a Connector")
	case b.Timeout < 0, o.Duration < 0, o.Heartbeat < 0, o.Messages < 0, o.Cuts < 0, o.Crashes < 0:
		return errors.New("no time or count of a chaos run can be negative")
	case o.Messages > MaxMessages:
		return fmt.Errorf("a chaos run can be asked for at most %d messages", MaxMessages)
	case o.Crashes > 0 && b.Restart == nil:
		return errors.New("crashes need a backend with Restart")
	}
	return o.Cluster.Check(len((&rig.Env{URL: b.URL}).Hosts()))
}

// A chaosRun is one call of Run.
type chaosRun struct {
	Options
	env          *rig.Env
	restart      func(context.Context) error
	refuse       func(context.Context, string) (func(context.Context) error, error)
	began        time.Time
	differs      []string             // the declared cases
	delays       bool                 // the backend has them
	groupOptions []jms.ConsumerOption // of the pools
	destinationNames
	workers []*worker
	abort   context.CancelCauseFunc
	outages []outage

	// Only Run's own goroutine uses these.
	down       *downNode // nil if all are up
	nodeFaults []*NodeFault

	mu       sync.Mutex // guards the rest, and the marked fields of each worker
	ledger   ledger.Ledger
	backlog  int                             // roughly, the messages sent and not yet handed over
	unread   [subscriptions][]ledger.Message // the confirmed publications that each subscriber has yet to reach
	unpooled []ledger.Message                // the same for the pools
	lastDue  time.Time                       // of the delayed messages
	schedule faultSchedule
	faults   Faults
	past     int  // the outages that are over
	filling  bool // a target is full, or about to be
	counting bool
	counted  int
	problems []string
	remarks  []string
}

// Run disturbs b as o says, and accounts for the messages. b.Timeout is how long
// a connection may go without progress, and how long a missing message is waited
// for: four times as long if it is a delayed one and the broker has crashed. With
// b.Refuse, a target is full for a part of the run. b.Parallel is not used.
//
// The error is for bad options, or a backend that
// cannot be used or disturbed. The rest is in the report, which is also returned
// if ctx ends.
func Run(ctx context.Context, b conformance.Backend, o Options) (*Report, error) {
	if err := o.check(b); err != nil {
		return nil, err
	}
	r := newRun(b, o)
	report := &Report{Seed: o.Seed, Nodes: []NodeFault{}, Leftovers: []conformance.Leftover{}}
	if err := r.probe(ctx, report); err != nil {
		return nil, err
	}

	work, abort := context.WithCancelCause(ctx)
	r.abort, r.outages = abort, r.planOutages()
	var reporter sync.WaitGroup
	reporter.Go(func() { r.reportProgress(work) })
	err := r.perform(work)
	// A worker may have given up even as the last message was counted.
	if cause := cmp.Or(context.Cause(work), err); cause != nil {
		r.problem(cause)
	}
	abort(nil)
	reporter.Wait()
	if err := r.startNode(ctx); err != nil {
		r.problem(err)
	}
	report.Leftovers = append(report.Leftovers, r.cleanUp(context.WithoutCancel(ctx))...)

	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		report.Account = publish(r.ledger.Audit(r.differs...))
	}
	report.Faults, report.Problems = r.faults, append([]string{}, r.problems...)
	for _, f := range r.nodeFaults {
		report.Nodes = append(report.Nodes, *f)
	}
	report.Remarks = append([]string{}, r.remarks...)
	report.Elapsed = time.Since(r.began)
	return report, nil
}

func newRun(b conformance.Backend, o Options) *chaosRun {
	o.Heartbeat = cmp.Or(o.Heartbeat, time.Second)
	env := &rig.Env{URL: b.URL, Connector: b.Connector, Options: b.Options, Timeout: cmp.Or(b.Timeout, conformance.DefaultTimeout)}
	if b.NewLink != nil {
		env.NewLink = func() rig.InProcessLink { return b.NewLink() }
	}
	return &chaosRun{Options: o, env: env, restart: b.Restart, refuse: b.Refuse, began: time.Now(), schedule: newFaultSchedule(o.Seed), destinationNames: newNames()}
}

// probe learns what the driver declares, and makes sure that faults reach it.
func (r *chaosRun) probe(ctx context.Context, report *Report) error {
	info, err := r.env.Probe(ctx)
	if err != nil {
		return err
	}
	report.Product, report.Version = info.Product, info.Version
	for _, d := range info.Differences {
		if !d.Unsupported {
			r.differs = append(r.differs, d.ID)
		}
	}
	return r.env.CheckWire(ctx)
}

// remark says what the run leaves out.
func (r *chaosRun) remark(text string) { r.locked(func() { r.remarks = append(r.remarks, text) }) }

// perform returns nil if the ledger is complete.
func (r *chaosRun) perform(ctx context.Context) error {
	if err := r.inTime(ctx, r.prepare); err != nil {
		return err
	}
	if err := r.hire(ctx); err != nil {
		return err
	}
	if err := r.fillTarget(ctx); err != nil {
		return fmt.Errorf("the full target: %w", err)
	}
	if err := r.disturb(ctx); err != nil {
		return err
	}
	r.checkNodeFaults()
	return r.count(ctx)
}

// locked runs f with the mutex held.
func (r *chaosRun) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

const maxProblems = 10

// problem fails the run, which goes on.
func (r *chaosRun) problem(err error) {
	text := strings.Join(strings.Fields(err.Error()), " ")
	r.locked(func() {
		if len(r.problems) < maxProblems && !slices.Contains(r.problems, text) {
			r.problems = append(r.problems, text)
		}
	})
}

func (r *chaosRun) reportProgress(ctx context.Context) {
	for r.Progress != nil && ctxtime.Sleep(ctx, 5*time.Second) {
		var p Progress
		r.locked(func() { p = Progress{time.Since(r.began), r.ledger.Confirmed(), r.faults, r.counting, r.counted} })
		r.Progress(p)
	}
}

// unlimited has a message redelivered at once, any number of times.
func unlimited() jms.DialOption {
	return jms.WithRedelivery(jms.RedeliveryPolicy{MaxDeliveries: -1, Delay: -1})
}

// dial opens a connection that is not disturbed, and whose loss is an error.
// The client id may be empty.
func (r *chaosRun) dial(ctx context.Context, clientID string) (*jms.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, r.env.Timeout)
	defer cancel()
	for {
		conn, err := r.env.Connect(ctx, rig.NoReconnect(), unlimited(), jms.WithClientID(clientID))
		// A connection that has ended keeps its id until the broker notices.
		if !errors.Is(err, jms.ErrInvalidClientID) || !ctxtime.Sleep(ctx, rig.Moment) {
			return conn, err
		}
	}
}

// calmly gives f a connection from dial, and closes it afterwards.
func (r *chaosRun) calmly(ctx context.Context, clientID string, f func(*jms.Conn) error) error {
	conn, err := r.dial(ctx, clientID)
	if err != nil {
		return err
	}
	return errors.Join(f(conn), r.inTime(ctx, conn.Close))
}
