package devbroker

import (
	"cmp"
	"context"
	"os"

	kafkago "github.com/segmentio/kafka-go"
)

const (
	kafkaVersion   = "4.4.0"
	kafkaClusterID = "cG9seWptcy1kZXZicm9rZQ" // any 16 bytes, in base64
)

var kafka = broker{
	name:   "kafka",
	ports:  []string{"kafka", "controller"},
	launch: launchKafka,
	probe:  probeKafka,
	exports: func(n *node) []Export {
		return []Export{{"JMS_KAFKA_URL", "kafka://" + n.addr("kafka")}}
	},
}

func launchKafka(ctx context.Context, n *node) error {
	jvm, err := n.jvm(ctx, "1g", artifact{"org.apache.kafka", "kafka_2.13", kafkaVersion})
	if err != nil {
		return err
	}
	config := n.path("etc", "server.properties")
	if _, err := os.Stat(n.path("data", "meta.properties")); err != nil {
		if err := jvm.with("kafka.tools.StorageTool", "format", "-t", kafkaClusterID, "-c", config).run(ctx); err != nil {
			return err
		}
	}
	return n.spawn(serverProcess, jvm.with("kafka.Kafka", config))
}

// probeKafka succeeds once both coordinators answer. The first requests to
// them create the internal topics, which takes Kafka a moment.
func probeKafka(ctx context.Context, n *node) error {
	transport := &kafkago.Transport{}
	defer transport.CloseIdleConnections()
	client := &kafkago.Client{Addr: kafkago.TCP(n.addr("kafka")), Transport: transport}

	offsets, err := client.OffsetFetch(ctx, &kafkago.OffsetFetchRequest{GroupID: "devbroker"})
	if err != nil {
		return err
	}
	producer, err := client.InitProducerID(ctx, &kafkago.InitProducerIDRequest{
		TransactionalID: "devbroker", TransactionTimeoutMs: 10_000, ProducerID: -1, ProducerEpoch: -1,
	})
	if err != nil {
		return err
	}
	return cmp.Or(offsets.Error, producer.Error)
}
