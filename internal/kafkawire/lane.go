package kafkawire

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/produce"

	"github.com/polyjms/polyjms/jms/driver"
)

// pipeline is how many batches of a producer a partition remembers, and so how
// many may be unanswered and still be recognised when they are sent again.
const pipeline = 5

// gatherTime is the longest that records wait for the answer to a batch before them.
// A broker takes a socket's requests one by one, and a request costs it as much as
// hundreds of records, so small batches in a row only pay where the way to it is long.
const gatherTime = 5 * time.Millisecond

// idleRoom is for how many records a lane without work keeps memory.
const idleRoom = 64

// A load is some records with their callbacks.
type load struct {
	records   []Record
	callbacks []func(int64, error)
}

func (l load) succeed(first int64) {
	for i, done := range l.callbacks {
		done(first+int64(i), nil)
	}
}

func (l load) fail(err error) {
	for _, done := range l.callbacks {
		done(-1, err)
	}
}

// A flight is a batch that has its sequence numbers. Every attempt sends the
// same bytes.
type flight struct {
	load
	batch *buffer
	made  time.Time
	call  *call // the attempt under way

	landed  bool // written, at offset
	offset  int64
	inDoubt bool // an attempt may have written it
}

// A lane is a producer's way into one partition. Its goroutine runs while it
// has work, and owns the fields that the producer's mutex does not guard.
type lane struct {
	producer *Producer
	to       TopicPartition
	wake     signal

	queue   load
	queued  int // bytes
	wanted  int // so many make it worth waking the goroutine
	running bool

	identity   identity
	identified bool
	sequence   int32
	limit      int // bytes in a batch
	flights    []*flight
	held       bool // the queue waits to fill a batch
	spare      load // empty, with room for the next queue
}

func (l *lane) run() {
	c := l.producer.client
	var retries backoff
	// A broker that has forgotten the producer takes any sequence number, so a
	// second batch could overtake a failed first. One goes alone until one lands.
	window := 1
	for l.hasWork() {
		err := l.step(window)
		if err == nil {
			retries, window = backoff{}, pipeline
			continue
		}
		window = 1
		c.doubtLeader(l.to.Topic, err)
		for _, f := range l.flights {
			_ = l.collect(f) // behind a failure, only whether it landed matters
		}
		if l.recover(c.lost(err), &retries) {
			retries = backoff{}
		}
	}
}

func (l *lane) hasWork() bool {
	l.producer.mu.Lock()
	defer l.producer.mu.Unlock()
	l.running = len(l.flights) > 0 || len(l.queue.records) > 0
	if !l.running && cap(l.queue.records)+cap(l.spare.records) > idleRoom {
		l.queue, l.spare = load{}, load{}
	}
	return l.running
}

// step keeps up to window batches under way until the first has an outcome.
func (l *lane) step(window int) (err error) {
	if !l.identified {
		if l.identity, err = l.producer.newIdentity(); err != nil {
			return err
		}
		l.identified, l.sequence = true, 0
	}
	for {
		if err := l.launch(window); err != nil && (len(l.flights) == 0 || l.flights[0].call == nil) {
			return err
		}
		head := l.flights[0]
		if head.call != nil {
			var gathered <-chan time.Time
			if l.held {
				gathered = time.After(l.gathering())
			}
			select {
			case <-l.wake:
				continue
			case <-gathered:
				continue
			case <-head.call.done:
			}
		}
		if err := l.collect(head); err != nil {
			return err
		}
		l.flights = slices.Delete(l.flights, 0, 1)
		head.succeed(head.offset)
		head.batch.free()
		clear(head.records)
		clear(head.callbacks)
		l.spare = load{head.records[:0], head.callbacks[:0]}
		return nil
	}
}

// launch sends, in order, those of the first batches that are not under way.
func (l *lane) launch(window int) error {
	l.held = false
	for i := 0; i < window && (i < len(l.flights) || l.cut()); i++ {
		f := l.flights[i]
		if f.landed && i == 0 {
			return nil
		}
		if f.landed || f.call != nil {
			continue
		}
		s, err := l.producer.socketTo(l.to)
		if err != nil {
			return err
		}
		req, k := new(produceRequest), new(call)
		req.add(l.to, f.batch.b)
		if err := s.start(context.Background(), req, answerTimeout, k); err != nil {
			return err
		}
		f.call = k
	}
	return nil
}

// gathering tells how much longer only a full batch may follow those under way.
// Single records never wait for each other.
func (l *lane) gathering() time.Duration {
	if n := len(l.flights); n > 0 && len(l.flights[n-1].records) > 1 {
		return gatherTime - time.Since(l.flights[n-1].made)
	}
	return 0
}

// cut makes a flight of the front of the queue, unless that is empty or had better grow.
func (l *lane) cut() bool {
	wanted := 1
	if l.gathering() > 0 {
		wanted = l.limit
	}
	l.producer.mu.Lock()
	if l.queued < wanted {
		l.wanted, l.held = wanted, wanted > 1
		l.producer.mu.Unlock()
		return false
	}
	q := l.queue
	n := fitting(q.records, l.limit)
	if n == len(q.records) {
		l.queue, l.queued, l.spare = l.spare, 0, load{}
	} else {
		l.queue, l.queued = load{q.records[n:], q.callbacks[n:]}, l.queued-sizeOf(q.records[:n])
		q = load{q.records[:n:n], q.callbacks[:n:n]}
	}
	l.wanted = math.MaxInt
	l.producer.mu.Unlock()
	f := &flight{load: q, batch: newBuffer(), made: time.Now()}
	f.batch.b = encodeBatch(f.batch.b, f.records, l.identity, l.sequence, 0)
	l.sequence = nextSequence(l.sequence, n)
	l.flights = append(l.flights, f)
	return true
}

// collect waits for the attempt under way, if there is one.
func (l *lane) collect(f *flight) error {
	if f.call == nil {
		return nil
	}
	var res produce.Response
	err := f.call.await(context.Background(), &res)
	if f.call = nil; err == nil {
		f.offset, err = produced(&res, l.to)
	}
	f.landed = err == nil
	f.inDoubt = f.inDoubt || err != nil && !refusedUnwritten(err)
	return err
}

// refusedUnwritten reports whether a broker gives err only before it appends.
// One that loses the leadership, for example, may have appended already.
func refusedUnwritten(err error) bool {
	return outOfStep(err) || isAny(err, driver.ErrTooLarge, kafka.TopicAuthorizationFailed, kafka.ClusterAuthorizationFailed,
		kafka.InvalidTopic, kafka.InvalidRecord, kafka.InvalidMessage, kafka.InvalidTimestamp,
		kafka.NotEnoughReplicas, kafka.UnknownTopicOrPartition, kafka.UnsupportedForMessageFormat)
}

func outOfStep(err error) bool {
	return isAny(err, kafka.OutOfOrderSequenceNumber, kafka.UnknownProducerId, kafka.InvalidProducerEpoch)
}

// recover deals with the failure of the first batch, while none is under way.
// It reports whether it gave up any record.
func (l *lane) recover(err error, retries *backoff) bool {
	c := l.producer.client
	var head flight
	if len(l.flights) > 0 {
		head = *l.flights[0]
	}
	switch invalid := isAny(err, driver.ErrTooLarge, driver.ErrFormat, kafka.InvalidTimestamp); {
	case invalid && !head.inDoubt && len(head.records) > 1:
		// One bad record, or the size of the batch, must not fail the others.
		l.limit = len(head.batch.b) / 2
		l.restart(0, err)
		return false
	case invalid:
		l.limit = batchLimit
		l.restart(1, err)
		return true
	case outOfStep(err) && !head.inDoubt:
		if retries.again(c.life, c, kafka.RequestTimedOut) == nil {
			l.restart(0, err)
			return false
		}
	default:
		if err = c.lost(retries.again(c.life, c, err)); err == nil {
			return false
		}
	}
	l.restart(len(l.flights), err)
	l.producer.mu.Lock()
	rest := l.queue
	l.queue, l.queued = load{}, 0
	l.producer.mu.Unlock()
	rest.fail(about(err, "write to %v", l.to))
	return true
}

// restart ends the present identity, whose sequence has a gap. The first
// flights fail, as do those in doubt; the others go back to the queue.
func (l *lane) restart(failing int, cause error) {
	cause = about(cause, "write to %v", l.to)
	_, gone := errors.AsType[absentError](cause)
	for i, f := range l.flights {
		if f.landed || f.inDoubt {
			failing = max(failing, i+1) // what is before it cannot be sent after it
		}
	}
	var back load
	for i, f := range l.flights {
		switch {
		case f.landed:
			f.succeed(f.offset)
		case f.inDoubt && !gone:
			f.fail(fmt.Errorf("%w: %w", driver.ErrInDoubt, cause))
		case i < failing:
			f.fail(cause)
		default:
			back = load{append(back.records, f.records...), append(back.callbacks, f.callbacks...)}
		}
	}
	l.flights, l.identified = nil, false
	l.producer.mu.Lock()
	defer l.producer.mu.Unlock()
	l.queue = load{append(back.records, l.queue.records...), append(back.callbacks, l.queue.callbacks...)}
	l.queued += sizeOf(back.records)
}
