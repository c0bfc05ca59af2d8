package peer

import (
	"encoding/hex"
	"errors"
	"net/url"
	"strconv"
	"strings"
)

// A Kind is the interface of jakarta.jms that a message implements.
type Kind string

// The kinds of message.
const (
	PlainMessage  Kind = "Message"
	TextMessage   Kind = "TextMessage"
	BytesMessage  Kind = "BytesMessage"
	MapMessage    Kind = "MapMessage"
	StreamMessage Kind = "StreamMessage"
	ObjectMessage Kind = "ObjectMessage"
)

// A Value is a Java value as its class and its toString: "Integer:7",
// "Character:x", "String:a b". The others are "byte[]:00ff" and "null".
type Value string

// A Message is a message as Java sees it. Destinations are written as
// jms.Destination writes them, and a header that is null is the zero value.
type Message struct {
	Kind   Kind
	Text   string           // of a TextMessage
	Bytes  []byte           // of a BytesMessage
	Map    map[string]Value // of a MapMessage
	Values []Value          // of a StreamMessage, or of the ArrayList in an ObjectMessage

	// Properties holds all that getPropertyNames lists, the provider's too.
	Properties map[string]Value

	CorrelationID    string
	CorrelationBytes []byte
	ReplyTo          string
	Type             string

	Headers // ignored by a send
}

// Headers holds what a send or a delivery sets. Times are Unix milliseconds.
type Headers struct {
	ID                                  string
	Destination                         string
	Persistent                          bool
	Priority                            int
	Timestamp, Expiration, DeliveryTime int64
	Redelivered                         bool
}

// The constants of jakarta.jms.DeliveryMode.
const (
	nonPersistent = "1"
	persistent    = "2"
)

func (m Message) form() url.Values {
	f := url.Values{"kind": {string(m.Kind)}, "text": {m.Text}, "bytes": {hex.EncodeToString(m.Bytes)}}
	for name, v := range m.Map {
		f.Set("entry."+name, string(v))
	}
	for _, v := range m.Values {
		f.Add("value", string(v))
	}
	for name, v := range m.Properties {
		f.Set("property."+name, string(v))
	}
	setIfAny(f, "correlationID", m.CorrelationID)
	setIfAny(f, "correlationBytes", hex.EncodeToString(m.CorrelationBytes))
	setIfAny(f, "replyTo", m.ReplyTo)
	setIfAny(f, "type", m.Type)
	return f
}

// setIfAny leaves an empty value out, so that Java reads it as null.
func setIfAny(f url.Values, name, value string) {
	if value != "" {
		f.Set(name, value)
	}
}

func parseMessage(f url.Values) (Message, error) {
	var errs []error
	number := func(name string) int64 {
		n, err := strconv.ParseInt(f.Get(name), 10, 64)
		errs = append(errs, err)
		return n
	}
	bytes := func(name string) []byte {
		b, err := hex.AppendDecode(nil, []byte(f.Get(name)))
		errs = append(errs, err)
		return b
	}
	m := Message{
		Kind:             Kind(f.Get("kind")),
		Text:             f.Get("text"),
		Bytes:            bytes("bytes"),
		Map:              under(f, "entry."),
		Properties:       under(f, "property."),
		CorrelationID:    f.Get("correlationID"),
		CorrelationBytes: bytes("correlationBytes"),
		ReplyTo:          f.Get("replyTo"),
		Type:             f.Get("type"),
		Headers: Headers{
			ID:           f.Get("id"),
			Destination:  f.Get("destination"),
			Persistent:   f.Get("mode") == persistent,
			Priority:     int(number("priority")),
			Timestamp:    number("timestamp"),
			Expiration:   number("expiration"),
			DeliveryTime: number("deliveryTime"),
			Redelivered:  f.Get("redelivered") == "true",
		},
	}
	for _, v := range f["value"] {
		m.Values = append(m.Values, Value(v))
	}
	return m, errors.Join(errs...)
}

// under returns the fields whose names have the prefix, by the rest of their
// names. It returns nil if there are none.
func under(f url.Values, prefix string) map[string]Value {
	var found map[string]Value
	for field := range f {
		if name, ok := strings.CutPrefix(field, prefix); ok {
			if found == nil {
				found = map[string]Value{}
			}
			found[name] = Value(f.Get(field))
		}
	}
	return found
}
