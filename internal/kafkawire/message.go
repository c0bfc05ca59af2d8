package kafkawire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"reflect"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/produce"
)

type versionRange struct{ min, max int16 }

// spoken lists the versions in use. Kafka has had all that are needed since 2.5.
var spoken = map[protocol.ApiKey]versionRange{
	protocol.Produce:                 {7, 8},
	protocol.Fetch:                   {11, 11},
	protocol.ListOffsets:             {4, 5},
	protocol.Metadata:                {7, 8},
	protocol.OffsetCommit:            {7, 7},
	protocol.OffsetFetch:             {7, 7},
	protocol.FindCoordinator:         {2, 2},
	protocol.JoinGroup:               {5, 5},
	protocol.Heartbeat:               {3, 3},
	protocol.LeaveGroup:              {2, 2},
	protocol.SyncGroup:               {3, 3},
	protocol.DescribeGroups:          {4, 4},
	protocol.ListGroups:              {2, 2},
	protocol.SaslHandshake:           {1, 1},
	protocol.ApiVersions:             {0, 0},
	protocol.CreateTopics:            {4, 4},
	protocol.DeleteTopics:            {3, 3},
	protocol.DeleteRecords:           {1, 1},
	protocol.InitProducerId:          {1, 1},
	protocol.AddPartitionsToTxn:      {1, 2},
	protocol.AddOffsetsToTxn:         {1, 2},
	protocol.EndTxn:                  {1, 2},
	protocol.TxnOffsetCommit:         {3, 3},
	protocol.DescribeConfigs:         {2, 2},
	protocol.SaslAuthenticate:        {1, 1},
	protocol.IncrementalAlterConfigs: {0, 0},
	describeTransactions:             {0, 0},
	protocol.DeleteGroups:            {1, 1},
}

// A flexible message is of a version with compact fields, which
// [protocol.Marshal] does not write. Its bytes begin with the header's tags.
type flexible interface{ appendFlexible(b []byte) []byte }

// encodeRequest gives a whole frame, with room for the correlation id at byte 8.
func encodeRequest(req protocol.Message, version int16, clientID string) ([]byte, error) {
	if req.ApiKey() == protocol.TxnOffsetCommit {
		var frame bytes.Buffer
		err := protocol.WriteRequest(&frame, version, 0, clientID, req)
		return frame.Bytes(), err
	}
	b := make([]byte, 4, 128)
	b = binary.BigEndian.AppendUint16(b, uint16(req.ApiKey()))
	b = binary.BigEndian.AppendUint16(b, uint16(version))
	b = binary.BigEndian.AppendUint32(b, 0)
	b = binary.BigEndian.AppendUint16(b, uint16(len(clientID)))
	b = append(b, clientID...)
	if f, ok := req.(flexible); ok {
		b = f.appendFlexible(b)
	} else {
		body, err := protocol.Marshal(version, reflect.ValueOf(req).Elem().Interface())
		if err != nil {
			return nil, err
		}
		b = append(b, body...)
	}
	binary.BigEndian.PutUint32(b, uint32(len(b)-4))
	return b, nil
}

// decodeResponse reads a whole frame into the struct that res points to.
func decodeResponse(frame []byte, key protocol.ApiKey, version int16, res any) (err error) {
	const header = 8 // size and correlation id
	if f, ok := res.(interface{ readFlexible(b []byte) error }); ok {
		err = f.readFlexible(frame[header:])
	} else if key == protocol.TxnOffsetCommit {
		var m protocol.Message
		if _, m, err = protocol.ReadResponse(bytes.NewReader(frame), key, version); err == nil {
			reflect.ValueOf(res).Elem().Set(reflect.ValueOf(m).Elem())
		}
	} else {
		err = protocol.Unmarshal(frame[header:], version, res)
	}
	if err != nil {
		return fmt.Errorf("decode the answer to %v: %w", key, err)
	}
	return nil
}

// The messages below are those that kafka-go lacks, or whose record batches it
// would interpret for us.

type produceRequest struct {
	TransactionalID string         `kafka:"min=v7,max=v8,nullable"`
	Acks            int16          `kafka:"min=v7,max=v8"`
	TimeoutMs       int32          `kafka:"min=v7,max=v8"`
	Topics          []produceTopic `kafka:"min=v7,max=v8"`
}

type produceTopic struct {
	Name       string             `kafka:"min=v7,max=v8"`
	Partitions []producePartition `kafka:"min=v7,max=v8"`
}

type producePartition struct {
	Partition int32  `kafka:"min=v7,max=v8"`
	Batch     []byte `kafka:"min=v7,max=v8"`
}

func (*produceRequest) ApiKey() protocol.ApiKey { return protocol.Produce } //nolint:revive // the name is kafka-go's

func newProduceRequest(transactionalID string) *produceRequest {
	const allReplicas = -1
	return &produceRequest{TransactionalID: transactionalID, Acks: allReplicas, TimeoutMs: millis(brokerTimeout)}
}

func (r *produceRequest) add(to TopicPartition, batch []byte) {
	if n := len(r.Topics); n == 0 || r.Topics[n-1].Name != to.Topic {
		r.Topics = append(r.Topics, produceTopic{Name: to.Topic})
	}
	t := &r.Topics[len(r.Topics)-1]
	t.Partitions = append(t.Partitions, producePartition{to.Partition, batch})
}

// produced finds the offset of the batch for one partition in an answer.
func produced(res *produce.Response, to TopicPartition) (int64, error) {
	for _, t := range res.Topics {
		for _, p := range t.Partitions {
			if t.Topic != to.Topic || p.Partition != to.Partition {
				continue
			}
			if len(p.RecordErrors) > 0 {
				p.ErrorMessage = p.RecordErrors[0].BatchIndexErrorMessage
			}
			return p.BaseOffset, refusal(p.ErrorCode, p.ErrorMessage)
		}
	}
	return 0, errIncomplete
}

type fetchResponse struct {
	ThrottleTimeMs int32 `kafka:"min=v11,max=v11"`
	ErrorCode      int16 `kafka:"min=v11,max=v11"`
	SessionID      int32 `kafka:"min=v11,max=v11"`
	Topics         []struct {
		Name       string           `kafka:"min=v11,max=v11"`
		Partitions []fetchPartition `kafka:"min=v11,max=v11"`
	} `kafka:"min=v11,max=v11"`
}

type fetchPartition struct {
	Partition     int32        `kafka:"min=v11,max=v11"`
	ErrorCode     int16        `kafka:"min=v11,max=v11"`
	HighWatermark int64        `kafka:"min=v11,max=v11"`
	LastStable    int64        `kafka:"min=v11,max=v11"`
	LogStart      int64        `kafka:"min=v11,max=v11"`
	Aborted       []abortedTxn `kafka:"min=v11,max=v11,nullable"`
	ReadReplica   int32        `kafka:"min=v11,max=v11"`
	Batches       []byte       `kafka:"min=v11,max=v11,nullable"`
}

type abortedTxn struct {
	ProducerID  int64 `kafka:"min=v11,max=v11"`
	FirstOffset int64 `kafka:"min=v11,max=v11"`
}

type deleteRecordsRequest struct {
	Topics    []deleteRecordsTopic `kafka:"min=v1,max=v1"`
	TimeoutMs int32                `kafka:"min=v1,max=v1"`
}

type deleteRecordsTopic struct {
	Name       string                   `kafka:"min=v1,max=v1"`
	Partitions []deleteRecordsPartition `kafka:"min=v1,max=v1"`
}

type deleteRecordsPartition struct {
	Partition int32 `kafka:"min=v1,max=v1"`
	Offset    int64 `kafka:"min=v1,max=v1"`
}

func (*deleteRecordsRequest) ApiKey() protocol.ApiKey { return protocol.DeleteRecords } //nolint:revive // the name is kafka-go's

type deleteRecordsResponse struct {
	ThrottleTimeMs int32 `kafka:"min=v1,max=v1"`
	Topics         []struct {
		Name       string `kafka:"min=v1,max=v1"`
		Partitions []struct {
			Partition int32 `kafka:"min=v1,max=v1"`
			LogStart  int64 `kafka:"min=v1,max=v1"`
			ErrorCode int16 `kafka:"min=v1,max=v1"`
		} `kafka:"min=v1,max=v1"`
	} `kafka:"min=v1,max=v1"`
}

// A bareResponse answers Heartbeat and LeaveGroup. kafka-go has the two fields
// the wrong way round, and so never sees their errors.
type bareResponse struct {
	ThrottleTimeMs int32 `kafka:"min=v2,max=v3"`
	ErrorCode      int16 `kafka:"min=v2,max=v3"`
}

// offsetFetchRequest is version 7, which can wait for open transactions.
type offsetFetchRequest struct {
	group      string
	partitions []TopicPartition // nil for all that the group has
}

func (*offsetFetchRequest) ApiKey() protocol.ApiKey { return protocol.OffsetFetch } //nolint:revive // the name is kafka-go's

func (r *offsetFetchRequest) appendFlexible(b []byte) []byte {
	const noTags, requireStable = 0, 1
	text := func(s string) { b = append(binary.AppendUvarint(b, uint64(len(s)+1)), s...) }
	b = append(b, noTags)
	text(r.group)
	if r.partitions == nil {
		return append(b, 0, requireStable, noTags)
	}
	topics := byTopic(r.partitions)
	b = binary.AppendUvarint(b, uint64(len(topics)+1))
	for topic, partitions := range topics {
		text(topic)
		b = binary.AppendUvarint(b, uint64(len(partitions)+1))
		for _, p := range partitions {
			b = binary.BigEndian.AppendUint32(b, uint32(p))
		}
		b = append(b, noTags)
	}
	return append(b, requireStable, noTags)
}

type offsetFetchResponse struct {
	offsets map[TopicPartition]Committed
	code    int16 // the group's error, or else the first of a partition
}

func (res *offsetFetchResponse) readFlexible(b []byte) error {
	r := reader{b: b}
	*res = offsetFetchResponse{offsets: map[TopicPartition]Committed{}}
	r.skipTags()
	r.int32() // throttle time
	for range r.compactLength() {
		topic := r.compactString()
		for range r.compactLength() {
			p := TopicPartition{topic, r.int32()}
			offset := r.int64()
			r.int32() // leader epoch
			metadata := r.compactString()
			if code := r.int16(); res.code == 0 {
				res.code = code
			}
			r.skipTags()
			if offset >= 0 {
				res.offsets[p] = Committed{offset, metadata}
			}
		}
		r.skipTags()
	}
	if code := r.int16(); code != 0 {
		res.code = code
	}
	return r.err
}

func byTopic(partitions []TopicPartition) map[string][]int32 {
	topics := map[string][]int32{}
	for _, p := range partitions {
		topics[p.Topic] = append(topics[p.Topic], p.Partition)
	}
	return topics
}
