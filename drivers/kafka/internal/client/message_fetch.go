package client

import (
	"encoding/binary"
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

// appendFetchRequest writes version 11. A live stream makes a request for each record, and
// reflection would allocate for every field.
func appendFetchRequest(b []byte, req *fetch.Request) []byte {
	be := binary.BigEndian
	b = append(appendInt32s(b, req.ReplicaID, req.MaxWaitTime, req.MinBytes, req.MaxBytes), byte(req.IsolationLevel))
	b = appendInt32s(b, req.SessionID, req.SessionEpoch, int32(len(req.Topics)))
	for _, t := range req.Topics {
		b = appendInt32s(appendString(b, t.Topic), int32(len(t.Partitions)))
		for _, p := range t.Partitions {
			b = appendInt32s(b, p.Partition, p.CurrentLeaderEpoch)
			b = be.AppendUint64(b, uint64(p.FetchOffset))
			b = be.AppendUint64(b, uint64(p.LogStartOffset))
			b = appendInt32s(b, p.PartitionMaxBytes)
		}
	}
	b = appendInt32s(b, int32(len(req.ForgottenTopics)))
	for _, t := range req.ForgottenTopics {
		b = appendInt32s(appendString(b, t.Topic), int32(len(t.Partitions)))
		b = appendInt32s(b, t.Partitions...)
	}
	return appendString(b, req.RackID)
}

func appendInt32s(b []byte, values ...int32) []byte {
	for _, v := range values {
		b = binary.BigEndian.AppendUint32(b, uint32(v))
	}
	return b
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
