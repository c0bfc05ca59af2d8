package kafkawire

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
)

// describeTransactions came with Kafka 3.0.
const describeTransactions protocol.ApiKey = 65

// aborted reports whether a commit surely failed, given the error of its last
// attempt, although an earlier one had no clear answer.
func (t *Transactor) aborted(ctx context.Context, last error) bool {
	if !isAny(last, kafka.ProducerFenced, kafka.InvalidProducerEpoch) {
		return errors.Is(last, kafka.InvalidTransactionState)
	}
	// Either the transaction timed out, or it committed and somebody has fenced
	// the id since. Only the first leaves an abort in the next epoch.
	var res transactionState
	err := t.ask(ctx, &describeTransactionRequest{t.id}, &res, func() error { return refusal(res.code, "") })
	return err == nil && res.identity == identity{t.identity.id, t.identity.epoch + 1} &&
		(res.state == "PrepareAbort" || res.state == "CompleteAbort")
}

type describeTransactionRequest struct{ id string }

func (*describeTransactionRequest) ApiKey() protocol.ApiKey { return describeTransactions } //nolint:revive // the name is kafka-go's

func (r *describeTransactionRequest) appendBody(b []byte) []byte {
	const noTags, oneItem = 0, 2
	b = binary.AppendUvarint(append(b, noTags, oneItem), uint64(len(r.id)+1))
	return append(append(b, r.id...), noTags)
}

type transactionState struct {
	code     int16
	state    string
	identity identity
}

func (res *transactionState) readBody(b []byte) error {
	r := reader{b: b}
	r.skipTags()
	r.int32() // throttle time
	if r.compactLength() != 1 {
		return errIncomplete
	}
	res.code = r.int16()
	r.compactString() // the id
	res.state = r.compactString()
	r.take(12) // timeout and start time
	res.identity = identity{r.int64(), r.int16()}
	return r.err
}
