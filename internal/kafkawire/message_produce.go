package kafkawire

import (
	"encoding/binary"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/produce"
)

// A produceRequest is of version 7 or 8, which are alike.
type produceRequest struct {
	transactionalID string // empty for none
	topics          []produceTopic
}

type produceTopic struct {
	name       string
	partitions []producePartition
}

type producePartition struct {
	index int32
	batch []byte
}

func (*produceRequest) ApiKey() protocol.ApiKey { return protocol.Produce } //nolint:revive // the name is kafka-go's

func (r *produceRequest) add(to TopicPartition, batch []byte) {
	if n := len(r.topics); n == 0 || r.topics[n-1].name != to.Topic {
		r.topics = append(r.topics, produceTopic{name: to.Topic})
	}
	t := &r.topics[len(r.topics)-1]
	t.partitions = append(t.partitions, producePartition{to.Partition, batch})
}

func (r *produceRequest) appendBody(b []byte) []byte {
	const null, allReplicas = 0xffff, 0xffff
	be := binary.BigEndian
	if r.transactionalID == "" {
		b = be.AppendUint16(b, null)
	} else {
		b = appendString(b, r.transactionalID)
	}
	b = be.AppendUint16(b, allReplicas)
	b = be.AppendUint32(b, uint32(millis(brokerTimeout)))
	b = be.AppendUint32(b, uint32(len(r.topics)))
	for _, t := range r.topics {
		b = be.AppendUint32(appendString(b, t.name), uint32(len(t.partitions)))
		for _, p := range t.partitions {
			b = be.AppendUint32(b, uint32(p.index))
			b = append(be.AppendUint32(b, uint32(len(p.batch))), p.batch...)
		}
	}
	return b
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
