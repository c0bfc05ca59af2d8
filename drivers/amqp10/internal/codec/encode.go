package codec

import (
	"fmt"
	"math"
	"strings"
	"unicode"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
	"github.com/polyjms/polyjms/jms/driver"
)

// Encode gives the sections of m. It fails with [driver.ErrFormat] for what AMQP cannot carry.
func (c Codec) Encode(m *driver.Message) ([]byte, error) {
	const fixedParts = 320
	kind, contentType := bodyType(&m.Body)
	if strings.ContainsFunc(contentType, func(r rune) bool { return r > unicode.MaxASCII }) {
		return nil, fmt.Errorf("%w: the content type %q is not ASCII", driver.ErrFormat, contentType)
	}
	var fields [fieldCount]any
	fields[fieldID], fields[fieldCorrelationID] = wireID(m.ID), wireID(m.CorrelationID)
	fields[fieldTo], fields[fieldSubject], fields[fieldGroupID] = c.Address(m.Destination), optional(m.Type), optional(m.GroupID)
	fields[fieldContentType] = optional(wire.Symbol(contentType))
	fields[fieldExpiry], fields[fieldCreation] = optional(wire.Timestamp(m.Expiration)), optional(wire.Timestamp(m.Timestamp))
	if m.ReplyTo.Name != "" {
		fields[fieldReplyTo] = c.Address(m.ReplyTo)
	}
	properties := make(wire.Map, 0, len(m.Properties))
	for name, v := range m.Properties {
		if n, ok := v.(int32); ok && name == groupSequenceProperty {
			fields[fieldGroupSequence] = uint32(n)
		} else {
			properties = append(properties, wire.Entry{Key: name, Value: v})
		}
	}

	b := make([]byte, 0, fixedParts+m.Size()+2*len(m.Destination.Name))
	b = wire.Append(b, header(m))
	b = section(b, wire.MessageAnnotations, c.annotations(m, kind))
	b = wire.Append(b, wire.Of(wire.Properties, fields[:]...))
	if len(properties) > 0 {
		b = section(b, wire.ApplicationProperties, properties)
	}
	return c.appendBody(b, &m.Body), nil
}

func optional[T comparable](v T) any {
	var zero T
	if v == zero {
		return nil
	}
	return v
}

func section(b []byte, code uint64, v any) []byte {
	return wire.Append(wire.AppendDescriptor(b, code), v)
}

// header leaves out a time to live that its field cannot hold: the expiry time
// among the properties counts for more anyway.
func header(m *driver.Message) wire.Composite {
	var ttl any
	if left := m.Expiration - m.Timestamp; m.Expiration != 0 && left > 0 && left <= math.MaxUint32 {
		ttl = uint32(left)
	}
	return wire.Of(wire.Header, m.Persistent, m.Priority, ttl)
}

func (c Codec) annotations(m *driver.Message, kind int8) wire.Map {
	all := make(wire.Map, 0, 4)
	add := func(key wire.Symbol, v any) { all = append(all, wire.Entry{Key: key, Value: v}) }
	if m.Body.Kind == driver.ObjectBody && kind != objectType {
		add(objectKey, true) // Java goes by the content type, and reads text or bytes
	} else {
		add(typeKey, kind)
	}
	add(destinationKey, kindOf(m.Destination))
	if m.ReplyTo.Name != "" {
		add(replyToKey, kindOf(m.ReplyTo))
	}
	if c.Classic && m.Origin != "" {
		add(originKey, m.Origin)
	}
	if m.DeliveryTime != 0 {
		add(deliveryTimeKey, m.DeliveryTime)
		if c.Classic {
			add(idKey, m.ID)
			add(timestampKey, m.Timestamp)
			add(expirationKey, m.Expiration)
		}
	}
	return all
}

func bodyType(b *driver.Body) (kind int8, contentType string) {
	switch b.Kind {
	case driver.TextBody:
		return textType, ""
	case driver.BytesBody:
		return bytesType, bytesContentType
	case driver.MapBody:
		return mapType, ""
	case driver.StreamBody:
		return streamType, ""
	case driver.ObjectBody:
		if b.ContentType == javaContentType {
			return objectType, javaContentType
		}
		return bytesType, b.ContentType
	}
	return plainType, noContentType
}

func (c Codec) appendBody(b []byte, body *driver.Body) []byte {
	switch body.Kind {
	case driver.TextBody:
		return section(b, wire.Value, body.Text)
	case driver.BytesBody, driver.ObjectBody:
		return section(b, wire.Data, body.Data)
	case driver.MapBody:
		entries := make(wire.Map, 0, len(body.Map))
		for name, v := range body.Map {
			entries = append(entries, wire.Entry{Key: name, Value: wireValue(v)})
		}
		return section(b, wire.Value, entries)
	case driver.StreamBody:
		items := make([]any, len(body.Stream))
		for i, v := range body.Stream {
			items[i] = wireValue(v)
			// Artemis cannot convert binary in a stream for a Core consumer, and Classic
			// cannot deliver an array of bytes to an AMQP one.
			if data, ok := v.([]byte); ok && !c.Classic {
				items[i] = wire.ByteArray(data)
			}
		}
		return section(b, wire.Sequence, items)
	}
	return b
}

func wireValue(v any) any {
	if c, ok := v.(driver.Char); ok {
		return wire.Char(c)
	}
	return v
}
