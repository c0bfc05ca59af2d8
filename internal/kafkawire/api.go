package kafkawire

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/segmentio/kafka-go/sasl"
)

const batchHeaderSize = 61

var errUnbuilt = errors.New("kafkawire: not built yet")

// Config says how to reach a cluster.
type Config struct {
	// Dial opens every socket, with TLS if that is wanted: driver.Options.Dial.
	Dial func(ctx context.Context, addr string) (net.Conn, error)
	// SASL is nil for no authentication. See [Mechanism].
	SASL sasl.Mechanism
	// ClientID is the name under which brokers log and meter the client.
	ClientID string
	// Heartbeat is the interval of liveness checks; zero means 10 seconds.
	Heartbeat time.Duration
}

// Mechanism returns PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512, named in any case.
func Mechanism(name, user, password string) (sasl.Mechanism, error) { return nil, errUnbuilt }

// A Client is one life of a connection to a cluster. It is safe for concurrent use.
type Client struct{}

// Connect reaches the cluster through the broker at addr (use driver.FirstHost for several).
func Connect(ctx context.Context, addr string, cfg Config) (*Client, error) { return nil, errUnbuilt }

// Done is closed when the client has ended: by Close, or because all the
// brokers that it watches were cut off, or silent for 2.5 heartbeats, at once.
func (c *Client) Done() <-chan struct{} { return nil }

// Err says why the client ended. It matches driver.ErrConnectionLost.
func (c *Client) Err() error { return errUnbuilt }

// Fail ends the client with this cause, without waiting.
func (c *Client) Fail(cause error) {}

// Close ends the client at once, and waits for its goroutines and its producers' callbacks.
func (c *Client) Close() {}

// Ping makes a round trip.
func (c *Client) Ping(ctx context.Context) error { return errUnbuilt }

// A Topic is what the cluster says of one topic.
type Topic struct {
	Name       string
	Partitions int   // zero if the topic is absent, or Err is set
	Err        error // nil for an absent topic; driver.ErrSecurity if it may not be described
}

// Metadata asks about the topics in one uncached request, which creates none. The answers are in the order asked.
func (c *Client) Metadata(ctx context.Context, topics ...string) ([]Topic, error) {
	return nil, errUnbuilt
}

// A TopicSpec describes a topic to create.
type TopicSpec struct {
	Name                 string
	Partitions, Replicas int // zero for the broker's default
	Config               map[string]string
}

// CreateTopic creates a topic unless it exists, and returns once its leaders serve it.
func (c *Client) CreateTopic(ctx context.Context, spec TopicSpec) (created bool, err error) {
	return false, errUnbuilt
}

// DeleteTopics deletes topics, and returns once metadata no longer shows them. Absent ones are no error.
func (c *Client) DeleteTopics(ctx context.Context, topics ...string) error { return errUnbuilt }

// ListTopics names every topic that the client may describe.
func (c *Client) ListTopics(ctx context.Context) ([]string, error) { return nil, errUnbuilt }

// TopicConfig reads the named settings of a topic, or all if none is named.
func (c *Client) TopicConfig(ctx context.Context, topic string, names ...string) (map[string]string, error) {
	return nil, errUnbuilt
}

// BrokerConfig reads the named settings of one of the brokers.
func (c *Client) BrokerConfig(ctx context.Context, names ...string) (map[string]string, error) {
	return nil, errUnbuilt
}

// DeleteRecords moves the start of a partition up to offset.
func (c *Client) DeleteRecords(ctx context.Context, p TopicPartition, offset int64) error {
	return errUnbuilt
}

// A Mark is a notable offset of a partition.
type Mark uint8

// The marks of a partition.
const (
	LogStart Mark = iota
	HighWatermark
	LastStable
)

// Offsets finds a mark in each of the partitions, in the order asked.
func (c *Client) Offsets(ctx context.Context, m Mark, partitions ...TopicPartition) ([]int64, error) {
	return nil, errUnbuilt
}

// A Producer writes records outside transactions: each once, and in the order of the calls
// within a partition. It never lingers; what queues up behind a request forms the next batch.
// It has a socket of its own to each broker, is safe for concurrent use and ends with its client.
type Producer struct{}

// NewProducer does no I/O.
func (c *Client) NewProducer() *Producer { return nil }

// Produce queues r, whose slices must not change afterwards, and never blocks. It calls done exactly once,
// in order within the partition, perhaps before it returns; done must not block. The error is as
// driver.Receipt wants it: ErrInDoubt if unknown, else ErrConnectionLost if never sent, else a refusal.
func (p *Producer) Produce(to TopicPartition, r Record, done func(offset int64, err error)) {}

// ProduceSync is Produce, waiting. If ctx ends first the error matches ErrInDoubt.
func (p *Producer) ProduceSync(ctx context.Context, to TopicPartition, r Record) (int64, error) {
	return 0, errUnbuilt
}

// A Transactor runs one transaction after another. Its calls must not overlap. It needs no closing.
// After an error from Enlist, Produce or SendOffsets, call Abort.
type Transactor struct{}

// NewTransactor does no I/O. The broker aborts a transaction that is open for longer than timeout.
func (c *Client) NewTransactor(id string, timeout time.Duration) *Transactor { return nil }

// Begin starts a transaction. It does I/O only the first time and after a failure, to get a new epoch.
func (t *Transactor) Begin(ctx context.Context) error { return errUnbuilt }

// Enlist adds partitions in one round trip, which spares later Produce calls theirs. It is optional.
func (t *Transactor) Enlist(ctx context.Context, partitions ...TopicPartition) error {
	return errUnbuilt
}

// A Write is a record with its partition.
type Write struct {
	To     TopicPartition
	Record Record
}

// Produce writes in the transaction, in order within each partition, and returns each write's offset.
func (t *Transactor) Produce(ctx context.Context, writes ...Write) ([]int64, error) {
	return nil, errUnbuilt
}

// A Member is a place in one generation of a consumer group.
type Member struct {
	Group, ID  string
	Generation int32
}

// A Committed is a group's position in a partition.
type Committed struct {
	Offset   int64
	Metadata string
}

// SendOffsets makes a group's offsets part of the transaction.
func (t *Transactor) SendOffsets(ctx context.Context, m Member, offsets map[TopicPartition]Committed) error {
	return errUnbuilt
}

// Commit returns nil, an error that matches driver.ErrRolledBack, or one that matches driver.ErrInDoubt.
// It asks again while the answer is lost. The markers may be written a moment after it returns.
func (t *Transactor) Commit(ctx context.Context) error { return errUnbuilt }

// Abort ends the transaction without effect. Even if it fails, the transaction will never commit.
func (t *Transactor) Abort(ctx context.Context) error { return errUnbuilt }

// An Isolation says which records a [Fetcher] reads.
type Isolation int8

// The isolation levels.
const (
	ReadUncommitted Isolation = iota // all up to the high watermark, but no markers
	ReadCommitted
)

// A Position is where to read.
type Position struct {
	TopicPartition
	Offset int64
}

// A Fetched is what one partition gave.
type Fetched struct {
	TopicPartition
	Records []Record // none is below the offset asked
	Next    int64    // where to go on: past markers, aborted records and emptied batches

	LogStart, LastStable, HighWatermark int64

	// Err matches kafka.OffsetOutOfRange (LogStart and HighWatermark are then set),
	// driver.ErrInvalidDestination if the topic is gone, and so on.
	Err error
}

// A Fetcher reads partitions. Its calls must not overlap. It needs no closing.
type Fetcher struct{}

// NewFetcher does no I/O. A fetch brings about maxBytes for each partition (zero: 1 MiB), and one batch at least.
func (c *Client) NewFetcher(level Isolation, maxBytes int) *Fetcher { return nil }

// Fetch reads from the positions, waiting up to wait for something to read. With no wait it
// answers for every position, in order, as of now. With a wait it returns when the first leader
// answers, with that leader's partitions in the order asked; the other requests stay open for the next call,
// as does one whose ctx ended, so cancelling is cheap.
func (f *Fetcher) Fetch(ctx context.Context, wait time.Duration, from ...Position) ([]Fetched, error) {
	return nil, errUnbuilt
}
