package kafka

import (
	"cmp"
	"context"
	"sync"

	"github.com/polyjms/polyjms/drivers/kafka/internal/group"
	"github.com/polyjms/polyjms/drivers/kafka/internal/record"
	"github.com/polyjms/polyjms/internal/kafkawire"
	"github.com/polyjms/polyjms/jms/driver"
)

// notWritten is the offset of a record that failed or was rolled back.
const notWritten = -1

// An outgoing is a message with its record and its partition.
type outgoing struct {
	record kafkawire.Record
	place
}

// A place is the partition chosen for a record. It must be told the outcome.
type place struct {
	to     kafkawire.TopicPartition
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
	t, err := c.targetOf(ctx, m)
	if err != nil {
		return cmp.Or(c.Err(), err)
	}
	f := flights.Get().(*flight)
	out, err := s.route(ctx, t, m, &f.room, true)
	if err != nil {
		return err
	}
	if f.done == nil {
		f.done = f.land
	}
	f.conn, f.message, f.place, f.receipt = c, m, out.place, r
	c.producer.Produce(out.to, out.record, f.done)
	return nil
}

// A flight is a send that waits for the broker's answer.
type flight struct {
	conn    *conn
	message *driver.Message
	place
	receipt driver.Receipt
	room    record.Room
	done    func(int64, error) // land, bound once
}

var flights = sync.Pool{New: func() any { return new(flight) }}

func (f *flight) land(offset int64, err error) {
	if err != nil {
		offset = notWritten
	}
	if isGone(err) {
		f.conn.forget(f.message.Destination) // the next send creates it again
	}
	f.tell(offset)
	f.receipt.Done(err)
	*f = flight{done: f.done}
	flights.Put(f)
}

// route gives m its record and partition. With mayWait it may wait for earlier sends.
func (s *session) route(ctx context.Context, t *target, m *driver.Message, room *record.Room, mayWait bool) (out outgoing, err error) {
	out.to.Topic = t.topic
	if out.record, err = record.Encode(m, room); err != nil || !t.native {
		return out, err
	}
	if err = checkNativeSend(m); err == nil {
		out.router = s.routers.get(s.conn.client, t)
		out.to, err = out.router.Route(ctx, &out.record, mayWait)
	}
	return out, err
}

func (p place) tell(offset int64) {
	if p.router != nil {
		p.router.Sent(p.to, offset)
	}
}
