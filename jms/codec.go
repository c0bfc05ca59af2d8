package jms

import (
	"errors"
	"fmt"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/polyjms/polyjms/jms/driver"
)

const groupIDProperty = "JMSXGroupID"

// emptyMessage never changes.
var emptyMessage driver.Message

// encode checks what the application set on m, and copies it into w. The bytes of the body
// go into buf if they fit. What a foreign message came with is not held to the rules of JMS.
func encode(w *driver.Message, m *Message, buf []byte, limits *Limits) error {
	foreign := &emptyMessage
	if isForeign(m.received) {
		foreign = m.received
	}
	for _, h := range [...]struct{ name, text string }{
		{"CorrelationID", m.CorrelationID}, {"Type", m.Type}, {"GroupID", m.GroupID},
	} {
		if h.text != "" && !utf8.ValidString(h.text) {
			return fmt.Errorf("%w: %s is not valid UTF-8", ErrFormat, h.name)
		}
	}
	if !m.ReplyTo.IsZero() && m.ReplyTo.d != foreign.ReplyTo {
		if err := m.ReplyTo.check(); err != nil {
			return fmt.Errorf("ReplyTo: %w", err)
		}
	}
	w.CorrelationID, w.Type, w.GroupID, w.ReplyTo = m.CorrelationID, m.Type, m.GroupID, m.ReplyTo.d
	if n := len(m.Properties); n > limits.Properties+len(foreign.Properties) {
		return fmt.Errorf("%w: %d properties, and Limits.Properties is %d", ErrTooLarge, n, limits.Properties)
	}
	if err := encodeProperties(w, m.Properties, foreign.Properties); err != nil {
		return err
	}
	return encodeBody(&w.Body, m.Body, &foreign.Body, buf, limits)
}

func encodeProperties(w *driver.Message, properties, foreign map[string]any) error {
	if len(properties) == 0 {
		return nil
	}
	w.Properties = make(map[string]any, len(properties))
	for name, v := range properties {
		came, wasForeign := foreign[name]
		if err := checkName(name); err != nil && !wasForeign {
			return fmt.Errorf("%w: the property name %.40q %w", ErrFormat, name, err)
		}
		if isHeaderName(name) && !wasForeign {
			return fmt.Errorf("%w: %q is a header, and cannot be a property", ErrFormat, name)
		}
		v, err := encodeScalar(v)
		if err != nil {
			return fmt.Errorf("%w: property %q %w", ErrFormat, name, err)
		}
		if name != groupIDProperty || v == came {
			w.Properties[name] = v
			continue
		}
		group, ok := v.(string)
		if !ok || w.GroupID != "" && w.GroupID != group {
			return fmt.Errorf("%w: property %q must be a string, and agree with the GroupID field", ErrFormat, name)
		}
		w.GroupID = group
	}
	return nil
}

func isHeaderName(name string) bool {
	switch name {
	case "JMSDestination", "JMSDeliveryMode", "JMSMessageID", "JMSTimestamp", "JMSExpiration", "JMSDeliveryTime",
		"JMSRedelivered", "JMSPriority", "JMSReplyTo", "JMSCorrelationID", "JMSType":
		return true
	}
	return false
}

// encodeScalar takes the types of a property. Its error continues a sentence.
func encodeScalar(v any) (any, error) {
	switch x := v.(type) {
	case bool, int8, int16, int32, int64, float32, float64:
		return v, nil
	case int:
		return narrowInt(v), nil
	case string:
		if !utf8.ValidString(x) {
			return nil, errors.New("is not valid UTF-8")
		}
		return v, nil
	}
	return nil, fmt.Errorf("has the type %T, which JMS cannot carry there: use a bool, a signed integer, a float or a string", v)
}

// encodeValue takes the types of a map or stream value.
func encodeValue(v any) (any, error) {
	switch x := v.(type) {
	case nil:
		return nil, nil
	case []byte:
		return cloneBytes(x), nil
	case Char:
		if x < 0 || x > unicode.MaxRune {
			return nil, fmt.Errorf("is %#x, which is no character", int32(x))
		}
		return v, nil
	}
	return encodeScalar(v)
}

func encodeBody(w *driver.Body, body Body, foreign *driver.Body, buf []byte, limits *Limits) (err error) {
	switch b := body.(type) {
	case nil:
	case Text:
		if !utf8.ValidString(string(b)) {
			return fmt.Errorf("%w: the Text body is not valid UTF-8 (use Bytes)", ErrFormat)
		}
		w.Kind, w.Text = driver.TextBody, string(b)
	case Bytes:
		w.Kind = driver.BytesBody
		w.Data, err = encodeData(b, buf, limits)
	case Object:
		if err := checkName(b.ContentType); err != nil && (b.ContentType == "" || b.ContentType != foreign.ContentType) {
			return fmt.Errorf("%w: the Object's ContentType %w", ErrFormat, err)
		}
		w.Kind, w.ContentType = driver.ObjectBody, b.ContentType
		w.Data, err = encodeData(b.Data, buf, limits)
	case Map:
		w.Kind, w.Map = driver.MapBody, make(map[string]any, len(b))
		for name, v := range b {
			if _, came := foreign.Map[name]; name == "" && !came || !utf8.ValidString(name) {
				return fmt.Errorf("%w: the map name %.40q is empty or not valid UTF-8", ErrFormat, name)
			}
			if w.Map[name], err = encodeValue(v); err != nil {
				return fmt.Errorf("%w: map entry %.40q %w", ErrFormat, name, err)
			}
		}
	case Stream:
		w.Kind, w.Stream = driver.StreamBody, make([]any, len(b))
		for i, v := range b {
			if w.Stream[i], err = encodeValue(v); err != nil {
				return fmt.Errorf("%w: stream value %d %w", ErrFormat, i, err)
			}
		}
	default:
		return fmt.Errorf("%w: the body is a %T, not a Text, Bytes, Map, Stream or Object", ErrFormat, body)
	}
	return err
}

// encodeData refuses an oversized body before copying it.
func encodeData(data, buf []byte, limits *Limits) ([]byte, error) {
	if err := limits.checkSize(len(data)); err != nil {
		return nil, err
	}
	if cap(buf) > 0 {
		return append(buf, data...), nil
	}
	return cloneBytes(data), nil
}

// decode fills the new message m from w. Maps and slices are copied, so that the
// application may change them. With ownsBody, m takes the body's bytes without a copy.
func decode(m *Message, w *driver.Message, count int, ownsBody bool) *Message {
	if w.Native != nil {
		// If a send compares the body with w's, the application must not be able to change that.
		m.received, ownsBody = w, ownsBody && (w.Native.Own() || w.DataIndependent())
	}
	m.Body, m.headers, m.count = decodeBody(&w.Body, ownsBody), headersOf(w), count
	m.CorrelationID, m.ReplyTo, m.Type, m.GroupID = w.CorrelationID, Destination{w.ReplyTo}, w.Type, w.GroupID
	if len(w.Properties) > 0 {
		m.Properties, m.receivedProperties = withoutRetryProperty(w.Properties), w.Properties
	}
	return m
}

func decodeBody(w *driver.Body, ownsBody bool) Body {
	data := slices.Clip(w.Data)
	if !ownsBody || data == nil {
		data = cloneBytes(data)
	}
	switch w.Kind {
	case driver.TextBody:
		return Text(w.Text)
	case driver.BytesBody:
		return Bytes(data)
	case driver.ObjectBody:
		return Object{ContentType: w.ContentType, Data: data}
	case driver.MapBody:
		return cloneMap(w.Map)
	case driver.StreamBody:
		return cloneStream(w.Stream)
	}
	return nil
}
