package topology

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/amqpconn"
	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/names"
)

const (
	// noConsumerTimeout is a hundred years, in milliseconds.
	noConsumerTimeout int64 = 100 * 365 * 24 * 60 * 60 * 1000

	// markerWait bounds the wait for a broker that takes no sends. Consuming may be what ends its alarm.
	markerWait = 5 * time.Second
)

// NewMarker makes an exclusive queue of conn that has no consumer timeout, and one empty message.
func (t *Topology) NewMarker(conn *amqpconn.Connection) (queue string, remove func(), err error) {
	if !t.client.Version.AtLeast(3, 12) {
		return "", nil, errors.New("a queue can have a timeout of its own only from RabbitMQ 3.12 on")
	}
	queue = names.Marker(rand.Text())
	if err := conn.Admin(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queue, false, false, true, false, amqp.Table{argType: string(Classic), "x-consumer-timeout": noConsumerTimeout})
		return err
	}); err != nil {
		return "", nil, err
	}
	remove = sync.OnceFunc(func() {
		_ = conn.Admin(func(ch *amqp.Channel) error { // It also ends with conn.
			_, err := ch.QueueDelete(queue, false, false, false)
			return err
		})
	})
	ctx, cancel := context.WithTimeout(t.client.Context(), markerWait)
	defer cancel()
	if err := t.client.Run(ctx, func() error { return t.sendMarker(queue) }); err != nil {
		remove()
		return "", nil, err
	}
	return queue, remove, nil
}

func (t *Topology) sendMarker(queue string) error {
	ch, err := t.client.OpenTxChannel(amqpconn.Sending)
	if err != nil {
		return err
	}
	defer ch.Close()
	if err = ch.Publish("", queue, false, false, amqp.Publishing{}); err == nil {
		_, err = ch.Commit()
	}
	return ch.Explain(err)
}
