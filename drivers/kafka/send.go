package kafka

import (
	"cmp"
	"context"

	"github.com/polyjms/polyjms/drivers/kafka/internal/record"
	"github.com/polyjms/polyjms/internal/kafkawire"
	"github.com/polyjms/polyjms/jms/driver"
)

// notWritten is the offset of a record that failed or was rolled back.
const notWritten = -1

// An outgoing is a message with its record and its partition. Once made, it must
// be given to conn.sent.
type outgoing struct {
	kafkawire.Write
	native bool
}

func (s *session) Resolve(ctx context.Context, d driver.Destination) error {
	_, err := s.conn.resolve(ctx, d)
	return err
}

func (s *session) Send(ctx context.Context, m *driver.Message, r driver.Receipt) error {
	c := s.conn
	if err := c.Err(); err != nil {
		return err
	}
	t, err := c.resolve(ctx, m.Destination)
	if err != nil {
		return cmp.Or(c.Err(), err)
	}
	out, err := c.route(t, m)
	if err != nil {
		return err
	}
	c.producer.Produce(out.To, out.Record, func(offset int64, err error) {
		if err != nil {
			offset = notWritten
		}
		if isGone(err) {
			c.forget(m.Destination) // the next send creates it again
		}
		c.sent(out, offset)
		r.Done(err)
	})
	return nil
}

func (c *conn) route(t *target, m *driver.Message) (out outgoing, err error) {
	out.To.Topic, out.native = t.topic, t.native
	if out.Record, err = record.Encode(m); err == nil && t.native {
		out.To, err = c.routeNative(t, m, &out.Record)
	}
	return out, err
}

func (c *conn) sent(out outgoing, offset int64) {
	if out.native {
		c.sentNative(out.To, offset)
	}
}
