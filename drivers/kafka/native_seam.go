package kafka

import (
	"github.com/polyjms/polyjms/internal/kafkawire"
	"github.com/polyjms/polyjms/jms/driver"
)

func (c *conn) routeNative(_ *target, m *driver.Message, _ *kafkawire.Record) (kafkawire.TopicPartition, error) {
	return kafkawire.TopicPartition{}, refuseOnNative("a send", m.Destination)
}

func (c *conn) sentNative(kafkawire.TopicPartition, int64) {}
