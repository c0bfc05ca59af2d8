package kafka

import (
	"context"
	"fmt"
	"iter"

	"github.com/polyjms/polyjms/internal/kafkawire"
	"github.com/polyjms/polyjms/jms/driver"
)

var errNative = fmt.Errorf("%w: a topic that the driver did not create", driver.ErrNotSupported)

func (c *conn) subscribeNative(context.Context, driver.Source, *subscription, driver.Sink) (holder, error) {
	return nil, errNative
}

func (c *conn) browseNative(context.Context, driver.Source) iter.Seq2[driver.Delivery, error] {
	return func(yield func(driver.Delivery, error) bool) { yield(driver.Delivery{}, errNative) }
}

func (c *conn) routeNative(*target, *driver.Message, *kafkawire.Record) (kafkawire.TopicPartition, error) {
	return kafkawire.TopicPartition{}, errNative
}

func (c *conn) sentNative(kafkawire.TopicPartition, int64)             {}
func (c *conn) dropNative(context.Context, subscription) error         { return errNative }
func (c *conn) createNative(context.Context, driver.Destination) error { return errNative }
func (c *conn) deleteNative(context.Context, driver.Destination) error { return errNative }
func nativeDifferences() []driver.Difference                           { return nil }
