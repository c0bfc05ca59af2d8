package kafka_test

import (
	"testing"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/polyjms/polyjms/internal/kafkawire"
	"github.com/polyjms/polyjms/internal/kafkawire/kafkatest"
	"github.com/polyjms/polyjms/jms"
)

// plant makes a topic as other software would, with these records.
func (r *rig) plant(topic string, values ...string) {
	r.Helper()
	_, err := r.wire.CreateTopic(r.ctx, kafkawire.TopicSpec{Name: topic, Partitions: 1})
	r.check(err)
	for _, value := range values {
		r.produce(topic, kafkawire.Record{Value: []byte(value)})
	}
}

func TestAReplacedDataTopicIsRefusedHoweverLongItIs(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	q := jms.Queue(r.name())
	s := r.session(r.dial(), jms.AutoAck)
	r.send(s, q, "consumed")
	r.expect(r.consumer(s, q), "consumed")
	r.check(s.Close(r.ctx))
	r.check(r.wire.DeleteTopics(r.ctx, q.Name()))
	r.plant(q.Name(), "at a settled offset", "beyond it")

	s = r.session(r.dial(), jms.AutoAck)
	_, err := s.NewConsumer(r.ctx, q)
	r.refused(err, jms.ErrIllegalState, "replaced")
	r.check(r.wire.DeleteTopics(r.ctx, q.Name()+".jms-queue"))
	r.expect(r.consumer(s, q), "at a settled offset", "beyond it")
}

func TestATopicThatAppearsDuringCreationStaysNative(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	q := jms.Queue(r.name())
	var network kafkatest.Network
	s := r.session(r.dial(jms.WithDialer(network.DialContext)), jms.AutoAck)
	frozen, thaw := r.freeze(&network, func(key protocol.ApiKey) bool { return key == protocol.CreateTopics })
	sent := make(chan error, 1)
	go func() { sent <- s.Send(r.ctx, q, &jms.Message{Body: jms.Text("ours")}) }()
	select {
	case <-frozen:
	case err := <-sent:
		t.Fatalf("the send created nothing, and gave %v", err)
	}
	r.plant(q.Name(), "theirs")
	thaw()
	r.check(<-sent)
	if r.exists(q.Name() + ".jms-queue") {
		t.Fatal("the driver took the topic for its own")
	}
	r.expect(r.consumer(s, q), "theirs", "ours")
}

func TestADeletedNativeTopicIsLeftForItsOwnerToMake(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	q := jms.Queue(r.name())
	r.plant(q.Name())
	s := r.session(r.dial(), jms.AutoAck)
	r.send(s, q, "old")
	r.check(r.wire.DeleteTopics(r.ctx, q.Name()))
	_, err := s.NewConsumer(r.ctx, q)
	r.refused(err, jms.ErrInvalidDestination, "native topic was deleted")
	r.plant(q.Name(), "new")
	r.expect(r.consumer(s, q), "new")
}
