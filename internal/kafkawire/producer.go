package kafkawire

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/protocol/initproducerid"

	"github.com/polyjms/polyjms/jms/driver"
)

// A Producer writes records outside transactions: each once, and in the order
// of the calls within a partition. A record leaves at once if nothing is under
// way; what queues up behind a request forms the next batch. It has a socket of its own to each broker, is
// safe for concurrent use and ends with its client.
type Producer struct {
	client *Client

	mu    sync.Mutex // guards lanes, links, and the queue of each lane
	lanes map[TopicPartition]*lane
	links map[string]*link

	identifying sync.Mutex // guards last
	last        identity
}

// A link is the socket that all lanes to one broker share.
type link struct {
	sync.Mutex // guards socket, and is held while it is opened
	socket     *socket
}

// NewProducer does no I/O.
func (c *Client) NewProducer() *Producer {
	return &Producer{
		client: c,
		lanes:  map[TopicPartition]*lane{},
		links:  map[string]*link{},
		last:   identity{epoch: math.MaxInt16},
	}
}

// Produce queues r, whose slices must not change until done is called, and never blocks.
// It calls done exactly once, in order within the partition, perhaps before it
// returns; done must not block. The error is as [driver.Receipt] wants it: it
// matches ErrInDoubt if the record may have been written, and otherwise it
// surely was not.
func (p *Producer) Produce(to TopicPartition, r Record, done func(offset int64, err error)) {
	if r.Timestamp == 0 {
		r.Timestamp = time.Now().UnixMilli()
	}
	p.mu.Lock()
	l := p.lanes[to]
	if l == nil {
		if len(p.lanes) > cacheLimit {
			maps.DeleteFunc(p.lanes, func(_ TopicPartition, l *lane) bool { return !l.running })
		}
		l = &lane{producer: p, to: to, wake: newSignal(), limit: batchLimit}
		p.lanes[to] = l
	}
	l.running = l.running || p.client.spawn(l.run)
	queued := l.running
	if queued {
		l.queue.records = append(l.queue.records, r)
		l.queue.callbacks = append(l.queue.callbacks, done)
		if l.queued += r.sizeInBatch(); l.queued >= l.wanted {
			l.wake.raise()
		}
	}
	p.mu.Unlock()
	if !queued {
		done(-1, p.client.Err())
	}
}

// ProduceSync is Produce, waiting. If ctx ends first the error matches
// [driver.ErrInDoubt], and the record is still on its way.
func (p *Producer) ProduceSync(ctx context.Context, to TopicPartition, r Record) (int64, error) {
	if err := ctx.Err(); err != nil {
		return -1, err
	}
	type result struct {
		offset int64
		err    error
	}
	done := make(chan result, 1)
	p.Produce(to, r, func(offset int64, err error) { done <- result{offset, err} })
	select {
	case res := <-done:
		return res.offset, res.err
	case <-ctx.Done():
		return -1, fmt.Errorf("%w: %w", driver.ErrInDoubt, ctx.Err())
	}
}

// newIdentity gives an identity that no partition has seen. A producer without
// a transactional id may raise its own epoch, and each partition tracks its own.
func (p *Producer) newIdentity() (identity, error) {
	p.identifying.Lock()
	defer p.identifying.Unlock()
	if p.last.epoch < math.MaxInt16-1 {
		p.last.epoch++
		return p.last, nil
	}
	c := p.client
	var res initproducerid.Response
	err := c.ask(c.life, c.anyBroker(), &initproducerid.Request{TransactionTimeoutMs: math.MaxInt32}, &res, 0)
	if err == nil {
		err = refusal(res.ErrorCode, "")
	}
	if err != nil {
		return identity{}, about(err, "get a producer id")
	}
	p.last = identity{res.ProducerID, res.ProducerEpoch}
	return p.last, nil
}

func (p *Producer) socketTo(to TopicPartition) (*socket, error) {
	c := p.client
	addr, err := c.leader(c.life, to)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	l := p.links[addr]
	if l == nil {
		l = new(link)
		p.links[addr] = l
	}
	p.mu.Unlock()

	l.Lock()
	defer l.Unlock()
	if l.socket != nil && !l.socket.usable() {
		l.socket.fail(errRetired)
		l.socket = nil
	}
	if l.socket == nil {
		l.socket, err = c.acquire(c.life, addr)
	}
	return l.socket, err
}

// lost replaces the bare error of the client's own context by its cause.
func (c *Client) lost(err error) error {
	if errors.Is(err, context.Canceled) && c.Err() != nil {
		return c.Err()
	}
	return err
}
