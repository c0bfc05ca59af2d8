package wire

import (
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// maxDepth bounds the nesting of tables and arrays.
const maxDepth = 32

// A decoder reads the payload of a frame. That is a string, so that all the texts
// in it share one allocation. Once it has failed it gives zero values.
type decoder struct {
	rest   string
	failed bool
}

func (d *decoder) take(n uint64) (s string) {
	if n > uint64(len(d.rest)) {
		d.fail()
		return ""
	}
	s, d.rest = d.rest[:n], d.rest[n:]
	return s
}

func (d *decoder) fail() { d.rest, d.failed = "", true }

// number reads an unsigned integer of n bytes.
func (d *decoder) number(n uint64) (v uint64) {
	for _, b := range []byte(d.take(n)) {
		v = v<<8 | uint64(b)
	}
	return v
}

func (d *decoder) short() string   { return d.take(d.number(1)) }
func (d *decoder) long() string    { return d.take(d.number(4)) }
func (d *decoder) time() time.Time { return time.Unix(int64(d.number(8)), 0) }

// contentHeader fills in the properties of m, and gives the size of its body.
func (d *decoder) contentHeader(m *amqp.Delivery) (size uint64) {
	d.take(4) // class and weight
	size = d.number(8)
	flags := d.number(2)
	text := func(flag uint64) string {
		if flags&flag == 0 {
			return ""
		}
		return d.short()
	}
	m.ContentType = text(hasContentType)
	m.ContentEncoding = text(hasContentEncoding)
	if flags&hasHeaders != 0 {
		m.Headers = d.table(0)
	}
	if flags&hasDeliveryMode != 0 {
		m.DeliveryMode = uint8(d.number(1))
	}
	if flags&hasPriority != 0 {
		m.Priority = uint8(d.number(1))
	}
	m.CorrelationId = text(hasCorrelationID)
	m.ReplyTo = text(hasReplyTo)
	m.Expiration = text(hasExpiration)
	m.MessageId = text(hasMessageID)
	if flags&hasTimestamp != 0 {
		m.Timestamp = d.time()
	}
	m.Type = text(hasType)
	m.UserId = text(hasUserID)
	m.AppId = text(hasAppID)
	return size
}

func (d *decoder) table(depth int) amqp.Table {
	t, inner := amqp.Table{}, decoder{rest: d.long()}
	for inner.rest != "" {
		name := inner.short()
		t[name] = inner.field(depth)
	}
	if inner.failed {
		d.fail()
	}
	return t
}

func (d *decoder) array(depth int) (a []any) {
	inner := decoder{rest: d.long()}
	for inner.rest != "" {
		a = append(a, inner.field(depth))
	}
	if inner.failed {
		d.fail()
	}
	return a
}

// field gives a value the type that the library would.
func (d *decoder) field(depth int) any {
	switch kind := d.number(1); {
	case depth > maxDepth:
	case kind == 'F':
		return d.table(depth + 1)
	case kind == 'A':
		return d.array(depth + 1)
	default:
		return d.scalar(byte(kind))
	}
	d.fail()
	return nil
}

func (d *decoder) scalar(kind byte) any {
	switch kind {
	case 'S':
		return d.long()
	case 't':
		return d.number(1) != 0
	case 'b':
		return int8(d.number(1))
	case 'B':
		return uint8(d.number(1))
	case 's':
		return int16(d.number(2))
	case 'u':
		return uint16(d.number(2))
	case 'I':
		return int32(d.number(4))
	case 'i':
		return uint32(d.number(4))
	case 'l':
		return int64(d.number(8))
	case 'f':
		return math.Float32frombits(uint32(d.number(4)))
	case 'd':
		return math.Float64frombits(d.number(8))
	case 'D':
		return amqp.Decimal{Scale: uint8(d.number(1)), Value: int32(d.number(4))}
	case 'T':
		return d.time()
	case 'x':
		return []byte(d.long())
	case 'V':
		return nil
	}
	d.fail()
	return nil
}
