package rabbitmq

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/jms/driver"
)

// A lane is a channel that messages are received and settled on. One goroutine
// runs its jobs in order, whether or not anybody still waits for them.
//
// The channel is always in transaction mode, though no transaction outlasts a
// job: the reply to tx.commit is the only answer that AMQP has for a settlement.
type lane struct {
	ch      *channel
	returns chan amqp.Return // closed with the channel
	wake    chan struct{}

	// Only jobs use these.
	flows    int
	prefetch int
	burst    burst

	mu        sync.Mutex // guards the fields below
	jobs      []*job
	ledger    ledger[holding]
	consumers map[*consumer]bool
	err       error // why the lane has ended
}

// A holding says who has an unsettled delivery.
type holding struct {
	consumer *consumer // nil for a browser
	flow     *flow     // nil if it came by basic.get
	queue    *queue
}

// A flow is one AMQP consumer. Its window cannot be changed or refilled, except
// by settling its deliveries, so a new window takes a new flow.
type flow struct {
	tag        string
	prefetch   int
	deliveries <-chan amqp.Delivery
	unsettled  atomic.Int64

	// Only jobs use these.
	cancelled bool
	touched   bool // whether any of its deliveries has been settled
}

// full reports whether the broker sends nothing more until something is settled.
func (f *flow) full() bool { return f.unsettled.Load() >= int64(f.prefetch) }

type job struct {
	run  func() error
	done chan struct{}
	err  error
}

func (j *job) wait(ctx context.Context) error {
	select {
	case <-j.done:
		return j.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *conn) openLane(r role) (*lane, error) {
	link, err := c.link(r)
	if err != nil {
		return nil, err
	}
	ch, err := link.open()
	if err != nil {
		return nil, err
	}
	if err := ch.Tx(); err != nil {
		return nil, ch.explain(err)
	}
	l := &lane{ch: ch, returns: ch.NotifyReturn(make(chan amqp.Return)), wake: make(chan struct{}, 1), consumers: map[*consumer]bool{}}
	if !c.spawn(l.work) {
		return nil, c.Err()
	}
	return l, nil
}

// start queues a job. A job that fails has changed nothing, or ended the lane.
func (l *lane) start(run func() error) *job {
	j := &job{run: run, done: make(chan struct{})}
	l.mu.Lock()
	defer l.mu.Unlock()
	if j.err = l.err; j.err != nil {
		close(j.done)
	} else {
		l.jobs = append(l.jobs, j)
		signal(l.wake)
	}
	return j
}

func (l *lane) do(run func() error) error {
	j := l.start(run)
	<-j.done
	return j.err
}

func (l *lane) work() {
	for !l.ch.IsClosed() {
		l.mu.Lock()
		if len(l.jobs) == 0 {
			l.mu.Unlock()
			select {
			case <-l.wake:
			case <-l.returns:
			}
			continue
		}
		j := l.jobs[0]
		l.jobs = slices.Delete(l.jobs, 0, 1)
		l.mu.Unlock()

		j.err = l.ch.explain(j.run())
		if l.ch.IsClosed() {
			l.end() // first, so that the job's caller finds the deliveries revoked
		}
		close(j.done)
	}
	l.end()
}

// end fails all that depends on the closed channel. It can be repeated.
func (l *lane) end() {
	err := l.ch.explain(amqp.ErrClosed)
	l.mu.Lock()
	jobs, consumers := l.jobs, slices.Collect(maps.Keys(l.consumers))
	l.err, l.jobs, l.ledger.open = err, nil, nil
	l.mu.Unlock()
	for _, c := range consumers {
		c.fail(err)
	}
	for _, j := range jobs {
		j.err = err
		close(j.done)
	}
}

// close returns what is unsettled to its queues, after the jobs before it.
func (l *lane) close() error {
	err := l.do(func() error {
		l.linger()
		return l.ch.Close()
	})
	if errors.Is(err, driver.ErrConnectionLost) {
		return err
	}
	return nil
}

func (l *lane) attach(c *consumer) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.consumers[c] = true
	return l.err
}

func (l *lane) detach(c *consumer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.consumers, c)
}

func (l *lane) enter(tag uint64, h holding) {
	if h.flow != nil {
		h.flow.unsettled.Add(1)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ledger.enter(tag, h)
}

// holds reports whether all of tags can still be settled.
func (l *lane) holds(tags []uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, tag := range tags {
		if h, ok := l.ledger.open[tag]; !ok || h.consumer != nil && h.consumer.failed.Load() {
			return false
		}
	}
	return l.err == nil
}

// heldBy lists, in order, the unsettled deliveries of c.
func (l *lane) heldBy(c *consumer) (tags []uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for tag, h := range l.ledger.open {
		if h.consumer == c {
			tags = append(tags, tag)
		}
	}
	slices.Sort(tags)
	return tags
}

// whyCancelled says why the deliveries of a flow have ended unasked.
func (l *lane) whyCancelled() error {
	if l.ch.IsClosed() {
		return l.ch.explain(amqp.ErrClosed)
	}
	return errCancelled
}

// The methods below are for jobs.

func (l *lane) consume(queue string, prefetch int) (*flow, error) {
	l.flows++
	return l.consumeAs("polyjms-"+strconv.Itoa(l.flows), queue, prefetch)
}

func (l *lane) consumeAs(tag, queue string, prefetch int) (f *flow, err error) {
	const most = 1<<16 - 1
	f = &flow{tag: tag, prefetch: min(prefetch, most)}
	if f.prefetch != l.prefetch {
		if err := l.ch.Qos(f.prefetch, 0, false); err != nil {
			return nil, err
		}
		l.prefetch = f.prefetch
	}
	start := time.Now()
	f.deliveries, err = l.ch.Consume(queue, f.tag, false, false, false, false, nil)
	l.burst.observe(time.Since(start))
	return f, err
}

func (l *lane) cancel(f *flow) error {
	f.cancelled = true
	return l.ch.Cancel(f.tag, false)
}

// length gives the number of messages in a queue that no consumer has.
func (l *lane) length(queue string) (int, error) {
	q, err := l.inspect(queue)
	return q.Messages, err
}

func (l *lane) inspect(queue string) (amqp.Queue, error) {
	return l.ch.QueueDeclarePassive(queue, false, false, false, false, nil)
}

// sync makes a round trip through the channel, and through q if the user may.
func (l *lane) sync(q *queue) error {
	if !q.uncounted {
		if _, err := l.length(q.name); err != nil {
			return err
		}
	}
	return l.ch.TxCommit()
}
