package jms

import (
	"cmp"
	"encoding/hex"
	"maps"
	"strings"
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

// A Message is a body with headers and properties. What the application sets
// is a field; what a send or a delivery sets is a method.
//
// A send copies the message, and stamps the original with the headers that it
// was given. A Message is therefore not safe for concurrent use: give each
// goroutine a [Message.Clone].
type Message struct {
	// Body is a [Text], [Bytes], [Map], [Stream] or [Object], or nil.
	Body Body

	// Properties are what selectors test. A value is a bool, int8, int16, int32,
	// int64, float32, float64 or string. An int travels as an int32 if it fits,
	// and otherwise as an int64; read values with [As]. The map is nil in a
	// received message that has none.
	Properties map[string]any

	// CorrelationID links the message to another, such as a reply to its request.
	CorrelationID string

	// ReplyTo is where a reply should go.
	ReplyTo Destination

	// Type is a label for the application's own use.
	Type string

	// GroupID names the message's group. [Conn.Serve] and [WithGroupOrder] say when a group keeps its
	// order. It is JMSXGroupID, and the record key on Kafka. A property of that name arrives here.
	GroupID string

	headers  messageHeaders
	count    int       // of deliveries; zero if not received
	delivery *delivery // the delivery to settle, if a consumer handed the message over
	handover int       // which hand-over of that delivery this is
	restored bool      // RestoreHeaders made it, so there is nothing to settle

	receivedProperties map[string]any  // the properties that it came with; never changed
	received           *driver.Message // what it came as, if that has a native form; never changed
}

// messageHeaders are the headers that a send gives a message.
type messageHeaders struct {
	set                                 bool
	mode                                DeliveryMode
	priority                            uint8
	id                                  string
	destination                         Destination
	timestamp, expiration, deliveryTime int64
}

func headersOf(w *driver.Message) messageHeaders {
	mode := NonPersistent
	if w.Persistent {
		mode = Persistent
	}
	return messageHeaders{
		set: true, id: w.ID, destination: Destination{w.Destination}, mode: mode, priority: w.Priority,
		timestamp: w.Timestamp, expiration: w.Expiration, deliveryTime: w.DeliveryTime,
	}
}

// originalHeaders returns the headers that m was received with, which sending it on does
// not change. Any other message has only those that it has now.
func (m *Message) originalHeaders() messageHeaders {
	if m.delivery == nil {
		return m.headers
	}
	s := headersOf(m.delivery.Message)
	s.id = cmp.Or(s.id, m.headers.id)
	return s
}

// inheritedProperties returns the properties that m was received with. Those of a message
// from [RestoreHeaders] are unknown, so current, a copy of its present ones, stands for them.
func (m *Message) inheritedProperties(current map[string]any) map[string]any {
	if m.restored {
		return current
	}
	return m.receivedProperties
}

// A DeliveryMode says whether a message outlasts a crash of the broker.
type DeliveryMode uint8

// The delivery modes.
const (
	// Persistent messages are stored by the broker. This is the default.
	Persistent DeliveryMode = iota
	// NonPersistent messages may vanish when the broker restarts, and by default
	// their sends do not wait for it.
	NonPersistent
)

// String gives the mode as selectors spell it.
func (m DeliveryMode) String() string {
	if m == Persistent {
		return "PERSISTENT"
	}
	return "NON_PERSISTENT"
}

const defaultPriority = 4

// ID returns the identifier that the last send assigned, which begins with
// "ID:". It is empty before a send, and if other software sent none. A Kafka record with no id gets
// one from its topic, partition and offset.
func (m *Message) ID() string { return m.headers.id }

// Destination returns where the message was sent. Through a [TopicPattern] that is the
// message's own topic, or the pattern in the rare case that the broker does not tell.
func (m *Message) Destination() Destination { return m.headers.destination }

// Subscription returns the name of the durable or shared subscription from which the message
// was received, or "" if there is none.
func (m *Message) Subscription() string {
	if m.delivery == nil {
		return ""
	}
	return m.delivery.source.owner.src.Subscription
}

// DeliveryMode returns the mode of the send.
func (m *Message) DeliveryMode() DeliveryMode { return m.headers.mode }

// Priority returns the priority of the send, from 0 to 9, the most urgent.
func (m *Message) Priority() int {
	if !m.headers.set {
		return defaultPriority
	}
	return int(m.headers.priority)
}

// Timestamp returns the time of the send call on the sender's clock, to the
// millisecond. It is the zero time if there is none.
func (m *Message) Timestamp() time.Time { return fromMillis(m.headers.timestamp) }

// Expiration returns when the message expires, or the zero time for never.
func (m *Message) Expiration() time.Time { return fromMillis(m.headers.expiration) }

// DeliveryTime returns the timestamp plus the delay of the send.
func (m *Message) DeliveryTime() time.Time {
	if m.headers.deliveryTime == 0 {
		return m.Timestamp()
	}
	return fromMillis(m.headers.deliveryTime)
}

// Redelivered reports whether an application may have seen the message before.
func (m *Message) Redelivered() bool { return m.count > 1 }

// DeliveryCount is 1 for a first delivery and rises with each redelivery. It is
// zero for a message that was not received.
func (m *Message) DeliveryCount() int { return m.count }

// SetProperty sets a property, making the map if need be. A bad name or value
// is reported by the send.
func (m *Message) SetProperty(name string, v any) {
	if m.Properties == nil {
		m.Properties = map[string]any{}
	}
	m.Properties[name] = v
}

// binaryID begins a correlation id that stands for bytes, as in Qpid JMS.
const binaryID = "ID:AMQP_BINARY:"

// SetCorrelationIDBytes sets CorrelationID to a text that stands for id, and
// that AMQP 1.0 brokers carry as binary.
func (m *Message) SetCorrelationIDBytes(id []byte) {
	m.CorrelationID = ""
	if len(id) > 0 {
		m.CorrelationID = binaryID + strings.ToUpper(hex.EncodeToString(id))
	}
}

// CorrelationIDBytes returns the bytes that CorrelationID stands for, or else
// those of its text, and nil if it is empty.
func (m *Message) CorrelationIDBytes() []byte {
	if m.CorrelationID == "" {
		return nil
	}
	if digits, ok := strings.CutPrefix(m.CorrelationID, binaryID); ok {
		if id, err := hex.DecodeString(digits); err == nil {
			return id
		}
	}
	return []byte(m.CorrelationID)
}

// Clone returns a copy that shares no memory that can change. Acknowledging
// either settles the same delivery.
func (m *Message) Clone() *Message {
	c := *m
	c.Properties = maps.Clone(m.Properties)
	c.Body = cloneBody(m.Body)
	return &c
}

// Headers holds, as data, what the methods of a [Message] report.
type Headers struct {
	ID                                  string
	Destination                         Destination
	DeliveryMode                        DeliveryMode
	Priority                            int
	Timestamp, Expiration, DeliveryTime time.Time
	DeliveryCount                       int
}

// Headers returns what a send or a delivery has set on m.
func (m *Message) Headers() Headers {
	return Headers{
		ID: m.ID(), Destination: m.Destination(), DeliveryMode: m.DeliveryMode(), Priority: m.Priority(),
		Timestamp: m.Timestamp(), Expiration: m.Expiration(), DeliveryTime: m.DeliveryTime(),
		DeliveryCount: m.count,
	}
}

// RestoreHeaders gives m the headers h, as if it had been received with them: to
// send on a saved message [WithOriginalHeaders], or to test a handler. A priority
// outside 0 to 9 becomes the nearest inside. No broker holds such a message, so
// its Ack, Retry, Release and Reject do nothing.
func RestoreHeaders(m *Message, h Headers) {
	m.headers = messageHeaders{
		set: true, id: h.ID, destination: h.Destination, mode: h.DeliveryMode, priority: uint8(min(max(h.Priority, 0), 9)),
		timestamp: toMillis(h.Timestamp), expiration: toMillis(h.Expiration), deliveryTime: toMillis(h.DeliveryTime),
	}
	m.count, m.delivery, m.restored = h.DeliveryCount, nil, true
}

func fromMillis(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}

func toMillis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}
