package client

import (
	"time"

	"github.com/segmentio/kafka-go/protocol/fetch"
)

// newFetchRequest has no partitions and no session.
func newFetchRequest(level Isolation, wait time.Duration, maxBytes int32) *fetch.Request {
	const noSession = -1
	return &fetch.Request{ReplicaID: -1, MaxWaitTime: millis(wait), MinBytes: 1, MaxBytes: maxBytes, IsolationLevel: int8(level), SessionEpoch: noSession}
}

func (p Position) request(maxBytes int32) fetch.RequestPartition {
	return fetch.RequestPartition{Partition: p.Partition, CurrentLeaderEpoch: p.Epoch.Number(), FetchOffset: p.Offset, LogStartOffset: -1, PartitionMaxBytes: maxBytes}
}

func addPartition(req *fetch.Request, topic string, p fetch.RequestPartition) {
	if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != topic {
		req.Topics = append(req.Topics, fetch.RequestTopic{Topic: topic})
	}
	t := &req.Topics[len(req.Topics)-1]
	t.Partitions = append(t.Partitions, p)
}

// A fetchResponse is of version 11. Its batches point into the frame.
type fetchResponse struct {
	code       int16
	session    int32
	partitions map[TopicPartition]fetchPartition
}

type fetchPartition struct {
	code                                int16
	highWatermark, lastStable, logStart int64
	aborted                             []abortedTxn
	batches                             []byte
}

// hasBatch is false for only part of one.
func (p fetchPartition) hasBatch() bool {
	for range wholeBatches(p.batches) {
		return true
	}
	return false
}

type abortedTxn struct{ producer, first int64 }

func (res *fetchResponse) readBody(b []byte) error {
	r := wireReader{b: b}
	r.int32() // throttle time
	*res = fetchResponse{code: r.int16(), session: r.int32(), partitions: map[TopicPartition]fetchPartition{}}
	for range r.length() {
		topic := string(r.take(int64(r.int16())))
		for n := r.length(); n > 0 && r.err == nil; n-- {
			at := TopicPartition{topic, r.int32()}
			p := fetchPartition{code: r.int16(), highWatermark: r.int64(), lastStable: r.int64(), logStart: r.int64()}
			for n := r.length(); n > 0 && r.err == nil; n-- {
				p.aborted = append(p.aborted, abortedTxn{r.int64(), r.int64()})
			}
			r.int32() // preferred replica
			p.batches = r.take(int64(r.length()))
			res.partitions[at] = p
		}
	}
	return r.err
}
