package group

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/polyjms/polyjms/internal/kafkawire"
)

const (
	// recountEvery is how often a topic is checked for new partitions.
	recountEvery = 30 * time.Second
	// A stream of sends that never pauses changes partition after this much.
	burstRecords, burstBytes = 1000, 1 << 20
)

// A Router chooses the partitions for one session's messages to one topic.
//
// A record with a key goes where Java would put it. The others go round the
// partitions, moving on only when all earlier ones have their offsets, so that
// each can name those before it. It is safe for concurrent use.
type Router struct {
	client *kafkawire.Client
	topic  string

	mu         sync.Mutex // guards the fields below
	partitions int
	counted    time.Time
	current    int32
	records    int // sent to the current partition
	bytes      int
	trail      trail
	header     []byte        // the trail, as of the move to the current partition
	inFlight   int           // routed, and not yet sent
	landed     chan struct{} // closed when inFlight reaches zero; nil if nobody waits
}

// NewRouter takes the number of partitions that the topic has now.
func NewRouter(client *kafkawire.Client, topic string, partitions int) *Router {
	return &Router{client: client, topic: topic, partitions: partitions, counted: time.Now(), current: rand.Int32N(int32(partitions))}
}

// Route gives the partition for r, and may add a header to it. With mayWait it
// now and then waits for earlier records to be sent. Unless it fails, it must be
// followed by one call of [Router.Sent].
func (t *Router) Route(ctx context.Context, r *kafkawire.Record, mayWait bool) (kafkawire.TopicPartition, error) {
	if err := t.recount(ctx); err != nil {
		return kafkawire.TopicPartition{}, err
	}
	if r.Key == nil && mayWait {
		if err := t.endBurst(ctx); err != nil {
			return kafkawire.TopicPartition{}, err
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inFlight++
	if r.Key != nil {
		return kafkawire.TopicPartition{Topic: t.topic, Partition: kafkawire.PartitionFor(r.Key, t.partitions)}, nil
	}
	if t.inFlight == 1 && t.records > 0 {
		t.current = (t.current + 1) % int32(t.partitions)
		t.records, t.bytes, t.header = 0, 0, t.trail.encode(t.current)
	}
	if t.header != nil {
		r.Headers = append(slices.Clip(r.Headers), kafkawire.Header{Key: trailHeader, Value: t.header})
	}
	t.records, t.bytes = t.records+1, t.bytes+len(r.Value)
	return kafkawire.TopicPartition{Topic: t.topic, Partition: t.current}, nil
}

// Sent takes the offset of a routed record, or -1 if it failed. It does not block.
func (t *Router) Sent(to kafkawire.TopicPartition, offset int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if offset >= 0 && to.Partition == t.current {
		t.trail = t.trail.with(mark{to.Partition, offset})
	}
	if t.inFlight--; t.inFlight == 0 && t.landed != nil {
		close(t.landed)
		t.landed = nil
	}
}

func (t *Router) endBurst(ctx context.Context) error {
	t.mu.Lock()
	if t.partitions == 1 || t.inFlight == 0 || t.records < burstRecords && t.bytes < burstBytes {
		t.mu.Unlock()
		return nil
	}
	if t.landed == nil {
		t.landed = make(chan struct{})
	}
	landed := t.landed
	t.mu.Unlock()
	select {
	case <-landed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *Router) recount(ctx context.Context) error {
	t.mu.Lock()
	due := time.Since(t.counted) > recountEvery
	t.mu.Unlock()
	if !due {
		return nil
	}
	found, err := t.client.Metadata(ctx, t.topic)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counted = time.Now()
	n := found[0].Partitions // if it is gone, the send says so
	if 0 < n && n < t.partitions {
		t.current, t.trail, t.header = 0, nil, nil // it was made anew
	}
	if n > 0 {
		t.partitions = n
	}
	return nil
}
