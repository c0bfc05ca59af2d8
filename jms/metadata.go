package jms

import (
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/polyjms/polyjms/jms/driver"
)

// Metadata describes a message as its broker held it: the content type and encoding, the
// exchange and routing key, the partition and offset, the raw key and the raw headers.
// Package encoding/json writes and reads it without loss. [driver.Metadata] describes the fields.
type Metadata = driver.Metadata

// A MetadataHeader is a raw header in [Metadata].
type MetadataHeader = driver.Header

// Metadata returns what the broker held of a received or browsed message, beyond its JMS
// view. It is zero for any other message, unless [RestoreMetadata] has set it. Each call makes a
// copy, and neither changing that nor changing m affects the next.
func (m *Message) Metadata() Metadata {
	if m.received == nil {
		return Metadata{}
	}
	return m.received.Metadata()
}

// RestoreMetadata gives m a copy of md, as if it had been received with that and with its
// present body. A send then treats m as it would that received message. Use it with
// [RestoreHeaders] to send on a saved message or to test a handler. With only ContentType
// and ContentEncoding set, it labels the body of a new message. The zero Metadata makes m
// forget how it was received.
//
// It fails with [ErrFormat] for a body or a header value of a type that cannot travel, and
// for a content encoding beside Own. So does the send, if md is not valid for its protocol.
func RestoreMetadata(m *Message, md Metadata) (err error) {
	if md.Own && md.ContentEncoding != "" {
		return opError("restore metadata", fmt.Errorf("%w: with Own set, a send would ignore ContentEncoding; give a Metadata with only ContentType and ContentEncoding", ErrFormat))
	}
	was := new(driver.Message)
	if was.Native, err = driver.Restore(md); err == nil {
		foreign := driver.Body{ContentType: md.ContentType}
		if md.Protocol != "" {
			foreign.Map = map[string]any{"": nil} // a name that other software may use
		}
		err = encodeBody(&was.Body, m.Body, &foreign, nil, &Limits{MessageSize: math.MaxInt})
	}
	if err != nil {
		return opError("restore metadata", err)
	}
	was.Properties = map[string]any{}
	for _, h := range md.Headers {
		// These are the names that a driver can deliver.
		if v, ok := m.Properties[h.Name]; ok && h.Name != "" && len(h.Name) <= maxName && utf8.ValidString(h.Name) {
			was.Properties[h.Name] = v
		}
	}
	m.received = was
	if m.receivedProperties == nil {
		m.receivedProperties = was.Properties
	}
	return nil
}

// isForeign reports whether w, which may be nil, has a native form that holds more than its
// JMS view.
func isForeign(w *driver.Message) bool { return w != nil && w.Native != nil && !w.Native.Own() }

// passOn marks w, which has its own map of properties, as the passing on of was, a foreign
// message. It removes the properties that give a content encoding which no longer applies.
func passOn(w, was *driver.Message) {
	w.Received = was
	for name, v := range w.Properties {
		if (name == "amqp_content_encoding" || strings.EqualFold(name, "content-encoding")) &&
			w.BodyChanges(was).Encoding && v == was.Native.Metadata().ContentEncoding {
			delete(w.Properties, name)
		}
	}
}
