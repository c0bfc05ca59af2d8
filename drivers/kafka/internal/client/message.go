package client

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"reflect"

	"github.com/polyjms/polyjms/internal/sendbuf"
	"github.com/segmentio/kafka-go/protocol"
)

type versionRange struct{ min, max int16 }

// supportedVersions lists the versions in use. Kafka has had all that are needed since 2.5.
var supportedVersions = map[protocol.ApiKey]versionRange{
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
	protocol.ApiVersions:             {0, 2},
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

// Some messages have code of their own: those with record batches, which
// [protocol.Marshal] would copy again and again, and those of a version with compact
// fields, which it does not know. The bodies of the latter begin with the header's tags.
type (
	bodyWriter interface{ appendBody(b []byte) []byte }
	bodyReader interface{ readBody(b []byte) error }
)

func appendString(b []byte, s string) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(s))), s...)
}

// encodeRequest fills an empty frame, with room for the correlation id at byte 8.
func encodeRequest(frame *sendbuf.Buffer, req protocol.Message, version int16, clientID string) error {
	if req.ApiKey() == protocol.TxnOffsetCommit {
		w := bytes.NewBuffer(frame.Bytes)
		err := protocol.WriteRequest(w, version, 0, clientID, req)
		frame.Bytes = w.Bytes()
		return err
	}
	b := append(frame.Bytes, 0, 0, 0, 0)
	b = binary.BigEndian.AppendUint16(b, uint16(req.ApiKey()))
	b = binary.BigEndian.AppendUint16(b, uint16(version))
	b = binary.BigEndian.AppendUint32(b, 0)
	frame.Bytes = appendString(b, clientID)
	switch req := req.(type) {
	case *produceRequest:
		req.writeBody(frame)
	case bodyWriter:
		frame.Bytes = req.appendBody(frame.Bytes)
	default:
		body, err := protocol.Marshal(version, reflect.ValueOf(req).Elem().Interface())
		if err != nil {
			return err
		}
		frame.Bytes = append(frame.Bytes, body...)
	}
	binary.BigEndian.PutUint32(frame.Bytes, uint32(frame.Len()-4))
	return nil
}

const responseHeaderSize = 8 // the size and the correlation id

// decodeResponse reads a whole frame into the struct that res points to.
func decodeResponse(frame []byte, key protocol.ApiKey, version int16, res any) (err error) {
	if f, ok := res.(bodyReader); ok {
		err = f.readBody(frame[responseHeaderSize:])
	} else if key == protocol.TxnOffsetCommit {
		var m protocol.Message
		if _, m, err = protocol.ReadResponse(bytes.NewReader(frame), key, version); err == nil {
			reflect.ValueOf(res).Elem().Set(reflect.ValueOf(m).Elem())
		}
	} else {
		err = protocol.Unmarshal(frame[responseHeaderSize:], version, res)
	}
	if err != nil {
		return fmt.Errorf("decode the answer to %v: %w", key, err)
	}
	return nil
}

// The messages below are those that kafka-go lacks, or gets wrong.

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

// An errorCodeResponse answers Heartbeat and LeaveGroup. kafka-go has the two fields
// the wrong way round, and so never sees their errors.
type errorCodeResponse struct {
	ThrottleTimeMs int32 `kafka:"min=v2,max=v3"`
	ErrorCode      int16 `kafka:"min=v2,max=v3"`
}

// offsetFetchRequest is version 7, which can wait for open transactions.
type offsetFetchRequest struct {
	group      string
	partitions []TopicPartition // nil for all that the group has
}

func (*offsetFetchRequest) ApiKey() protocol.ApiKey { return protocol.OffsetFetch } //nolint:revive // the name is kafka-go's

func (r *offsetFetchRequest) appendBody(b []byte) []byte {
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
	offsets map[TopicPartition]CommittedOffset
	code    int16 // the group's error, or else the first of a partition
}

func (res *offsetFetchResponse) readBody(b []byte) error {
	r := wireReader{b: b}
	*res = offsetFetchResponse{offsets: map[TopicPartition]CommittedOffset{}}
	r.skipTags()
	r.int32() // throttle time
	for range r.compactLength() {
		topic := r.compactString()
		for range r.compactLength() {
			p := TopicPartition{topic, r.int32()}
			offset := r.int64()
			epoch := EpochOf(r.int32())
			metadata := r.compactString()
			if code := r.int16(); res.code == 0 {
				res.code = code
			}
			r.skipTags()
			if offset >= 0 {
				res.offsets[p] = CommittedOffset{offset, metadata, epoch}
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
