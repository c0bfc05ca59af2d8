package jmssql

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/polyjms/polyjms/internal/values"
	"github.com/polyjms/polyjms/jms/driver"
)

// rowFormat is the version of the columns headers and body. It is frozen, as rows outlive
// releases: any addition needs a new one. docs/internals/jmssql.md describes it.
const rowFormat = 1

// headers is the JSON in that column. Properties, maps and streams are in the encoding of
// package values, and the native form is the JSON of [driver.Metadata].
type headers struct {
	ID            text   `json:"id"`
	Timestamp     int64  `json:"timestamp,omitempty"`
	Expiration    int64  `json:"expiration,omitempty"`
	DeliveryTime  int64  `json:"deliveryTime,omitempty"`
	Priority      uint8  `json:"priority"`
	Persistent    bool   `json:"persistent"`
	CorrelationID string `json:"correlationId,omitempty"`
	ReplyTo       text   `json:"replyTo,omitempty"`
	Type          string `json:"type,omitempty"`
	GroupID       string `json:"groupId,omitempty"`
	bodyType

	Properties json.RawMessage `json:"properties,omitempty"`
	Inherited  []string        `json:"inherited,omitempty"` // names: see [driver.Message.Inherited]
	Received   *received       `json:"received,omitempty"`
}

type bodyType struct {
	Kind        string `json:"body,omitempty"`
	ContentType text   `json:"contentType,omitempty"`
}

// received is what a driver needs of [driver.Message.Received] to keep the native form.
type received struct {
	Metadata   driver.Metadata `json:"metadata"`
	Properties json.RawMessage `json:"properties,omitempty"`
	Original   *originalBody   `json:"original,omitempty"` // only if the application changed the body
}

type originalBody struct {
	bodyType
	Data []byte `json:"data"`
}

// A text came from other software, and so may not be UTF-8. It is then {"rawString": BASE64}.
type text string

type rawString struct {
	RawString []byte `json:"rawString"`
}

func (t text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	return json.Marshal(rawString{[]byte(t)})
}

func (t *text) UnmarshalJSON(data []byte) error {
	if data[0] == '"' && !bytes.ContainsRune(data, '\\') && utf8.Valid(data) { // the usual case needs no second parse
		*t = text(data[1 : len(data)-1])
		return nil
	}
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	var raw rawString
	err := json.Unmarshal(data, &raw)
	*t = text(raw.RawString)
	return err
}

// encodeRow returns the columns headers and body for w.
func encodeRow(w *driver.Message) (head, body []byte, err error) {
	h := headers{
		ID: text(w.ID), Timestamp: w.Timestamp, Expiration: w.Expiration, DeliveryTime: w.DeliveryTime,
		Priority: w.Priority, Persistent: w.Persistent,
		CorrelationID: w.CorrelationID, ReplyTo: text(w.ReplyTo.String()), Type: w.Type, GroupID: w.GroupID,
		Inherited: inheritedNames(w),
	}
	if h.bodyType, body, err = encodeBody(&w.Body); err != nil {
		return nil, nil, err
	}
	if h.Properties, err = encodeProperties(w.Properties); err != nil {
		return nil, nil, err
	}
	if w.Received != nil {
		if h.Received, err = encodeReceived(w); err != nil {
			return nil, nil, err
		}
	}
	head, err = json.Marshal(h)
	return head, body, err
}

func inheritedNames(w *driver.Message) (names []string) {
	was := driver.Message{Properties: w.Inherited}
	for _, name := range slices.Sorted(maps.Keys(w.Inherited)) {
		if w.SameProperty(&was, name) {
			names = append(names, name)
		}
	}
	return names
}

func encodeReceived(w *driver.Message) (r *received, err error) {
	r = &received{Metadata: w.Received.Metadata()}
	if r.Properties, err = encodeProperties(validText(w.Received.Properties)); err != nil {
		return nil, err
	}
	if w.BodyChanges(w.Received).Content {
		body := w.Received.Body
		if w.Received.DataIndependent() {
			body.Data = nil
		}
		r.Original = new(originalBody)
		r.Original.bodyType, r.Original.Data, err = encodeBody(&body)
	}
	return r, err
}

// validText returns properties with each text that is not UTF-8 as bytes. No send can carry such
// a text, so all that matters of it is that it differs from what is sent.
func validText(properties map[string]any) map[string]any {
	properties = maps.Clone(properties)
	for name, v := range properties {
		if s, ok := v.(string); ok && !utf8.ValidString(s) {
			properties[name] = []byte(s)
		}
	}
	return properties
}

func encodeProperties(properties map[string]any) ([]byte, error) {
	if len(properties) == 0 {
		return nil, nil
	}
	return values.EncodeMap(properties)
}

func decodeProperties(data []byte) (map[string]any, error) {
	if data == nil {
		return nil, nil
	}
	return values.DecodeMap(data)
}

func encodeBody(b *driver.Body) (t bodyType, data []byte, err error) {
	switch b.Kind {
	case driver.TextBody:
		t.Kind, data = "text", []byte(b.Text)
	case driver.BytesBody:
		t.Kind, data = "bytes", b.Data
	case driver.ObjectBody:
		t.Kind, t.ContentType, data = "object", text(b.ContentType), b.Data
	case driver.MapBody:
		t.Kind = "map"
		data, err = values.EncodeMap(b.Map)
	case driver.StreamBody:
		t.Kind = "stream"
		data, err = values.EncodeStream(b.Stream)
	}
	return t, data, err
}

func decodeBody(t bodyType, data []byte) (b driver.Body, err error) {
	switch t.Kind {
	case "":
	case "text":
		b.Kind, b.Text = driver.TextBody, string(data)
	case "bytes":
		b.Kind, b.Data = driver.BytesBody, data
	case "object":
		b.Kind, b.ContentType, b.Data = driver.ObjectBody, string(t.ContentType), data
	case "map":
		b.Kind = driver.MapBody
		b.Map, err = values.DecodeMap(data)
	case "stream":
		b.Kind = driver.StreamBody
		b.Stream, err = values.DecodeStream(data)
	default:
		err = fmt.Errorf("unknown body %.40q", t.Kind)
	}
	return b, err
}

// decodeRow reads what encodeRow gave. It fails with [ErrNewerVersion], or else with
// [driver.ErrFormat].
func decodeRow(destination string, format int, head, body []byte) (*driver.Message, error) {
	if format > rowFormat {
		return nil, fmt.Errorf("it has the format %d, and was %w", format, ErrNewerVersion)
	}
	var h headers
	var w *driver.Message
	err := json.Unmarshal(head, &h)
	if err == nil {
		w, err = h.message(destination, body)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: the row is damaged: %w", driver.ErrFormat, err)
	}
	return w, nil
}

func (h *headers) message(destination string, body []byte) (w *driver.Message, err error) {
	w = &driver.Message{
		ID: string(h.ID), Timestamp: h.Timestamp, Expiration: h.Expiration, DeliveryTime: h.DeliveryTime,
		Priority: h.Priority, Persistent: h.Persistent, CorrelationID: h.CorrelationID, Type: h.Type, GroupID: h.GroupID,
	}
	var ok bool
	if w.Destination, ok = driver.ParseDestination(destination); !ok || w.ID == "" || w.Priority > 9 {
		return nil, errors.New("its destination, id or priority is not valid")
	}
	w.ReplyTo, _ = driver.ParseDestination(string(h.ReplyTo))
	if w.Body, err = decodeBody(h.bodyType, body); err != nil {
		return nil, err
	}
	if w.Properties, err = decodeProperties(h.Properties); err != nil {
		return nil, err
	}
	if len(h.Inherited) > 0 {
		w.Inherited = make(map[string]any, len(h.Inherited))
	}
	for _, name := range h.Inherited {
		w.Inherited[name] = w.Properties[name]
	}
	if h.Received != nil {
		w.Received, err = h.Received.message(w)
	}
	return w, err
}

// message returns what w was received as.
func (r *received) message(w *driver.Message) (was *driver.Message, err error) {
	was = &driver.Message{ReplyTo: w.ReplyTo, Body: w.Body}
	if was.Native, err = driver.Restore(r.Metadata); err != nil {
		return nil, err
	}
	if was.Properties, err = decodeProperties(r.Properties); err != nil {
		return nil, err
	}
	if r.Original != nil {
		was.Body, err = decodeBody(r.Original.bodyType, r.Original.Data)
	}
	return was, err
}
