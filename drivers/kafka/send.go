package kafka

import (
	"cmp"
	"context"

	"github.com/polyjms/polyjms/drivers/kafka/internal/group"
	"github.com/polyjms/polyjms/drivers/kafka/internal/record"
	"github.com/polyjms/polyjms/internal/kafkawire"
	"github.com/polyjms/polyjms/jms/driver"
)

// notWritten is the offset of a record that failed or was rolled back.
const notWritten = -1

// An outgoing is a message with its record and its partition. Once made, it must
// be told its outcome with sent.
type outgoing struct {
	kafkawire.Write
	router *group.Router // nil unless native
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
	out, err := s.route(ctx, t, m, true)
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
		out.sent(offset)
		r.Done(err)
	})
	return nil
}

// route gives m its record and partition. With mayWait it may wait for earlier sends.
func (s *session) route(ctx context.Context, t *target, m *driver.Message, mayWait bool) (out outgoing, err error) {
	out.To.Topic = t.topic
	if out.Record, err = record.Encode(m); err != nil || !t.native {
		return out, err
	}
	if err = checkNativeSend(m); err == nil {
		out.router = s.routers.get(s.conn.client, t)
		out.To, err = out.router.Route(ctx, &out.Record, mayWait)
	}
	return out, err
}

func (out outgoing) sent(offset int64) {
	if out.router != nil {
		out.router.Sent(out.To, offset)
	}
}
