package client_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client/kafkatest"
)

// Writes stall while a replica is down. A member whose heartbeat waited behind them would be evicted.
func TestStalledWritesHoldUpNeitherHeartbeatsNorLookups(t *testing.T) {
	t.Parallel()
	const writes = 2000
	p, member := kafkatest.Topic(t, 1)[0], client.Member{Group: kafkatest.Name(), ID: "nobody"}
	ctx, cancel := context.WithCancel(kafkatest.Context(t))
	var network kafkatest.Network
	c := kafkatest.Connect(t, client.Config{Heartbeat: time.Minute, Dial: network.Dial})
	wantError(t, c.Heartbeat(ctx, member), kafka.UnknownMemberId) // which finds the coordinator

	var stalled atomic.Int32
	queued := make(chan struct{})
	network.Judge(func(key protocol.ApiKey) kafkatest.Fault {
		if key != protocol.OffsetCommit {
			return kafkatest.Pass
		}
		if stalled.Add(1) == client.MinCommitLimit+1 {
			close(queued)
		}
		return kafkatest.Swallow
	})
	var committing sync.WaitGroup
	defer committing.Wait()
	defer cancel()
	for range writes {
		committing.Go(func() { _ = c.CommitOffsets(ctx, member, map[client.TopicPartition]client.CommittedOffset{p: {}}) })
	}
	kafkatest.Await(t, "a write that had to queue", queued)

	wantError(t, c.Heartbeat(ctx, member), kafka.UnknownMemberId)
	_, err := c.Offsets(ctx, client.HighWatermark, p)
	if check(t, err); stalled.Load() >= writes {
		t.Fatal("they were answered only when all the writes had been sent")
	}
}

func TestFiftySessionsCommitWithoutTakingTurns(t *testing.T) {
	t.Parallel()
	for _, key := range []protocol.ApiKey{
		protocol.OffsetCommit, protocol.AddPartitionsToTxn, protocol.AddOffsetsToTxn, protocol.Produce, protocol.TxnOffsetCommit, protocol.EndTxn,
	} {
		c := kafkatest.Connect(t, client.Config{})
		for n := range 50 {
			if !c.AdmitsAtOnce(kafkatest.Addr(t), key) {
				t.Fatalf("a %v request queues behind %d others", key, n)
			}
		}
	}
}
