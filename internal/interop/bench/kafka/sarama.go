package kafka

import (
	"time"

	"github.com/IBM/sarama"

	"github.com/polyjms/polyjms/internal/bench"
)

// saramaConfig is for Watermill and Go CDK. They can commit only by the clock, so
// they do so about as often as AckEvery messages pass.
func saramaConfig(r *bench.Round) *sarama.Config {
	c := sarama.NewConfig()
	c.Version = sarama.V3_9_0_0
	c.ChannelBufferSize = bench.FetchAheadOnKafka(r.Size)
	c.Producer.RequiredAcks, c.Producer.Return.Successes, c.Producer.MaxMessageBytes = sarama.WaitForAll, true, batchBytes
	c.Consumer.Fetch.Default, c.Consumer.MaxWaitTime = fetchBytes, fetchWait
	c.Consumer.Offsets.Initial, c.Consumer.Offsets.AutoCommit.Interval = sarama.OffsetOldest, 2*time.Millisecond
	return c
}
