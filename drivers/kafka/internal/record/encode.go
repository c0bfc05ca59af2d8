package record

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/polyjms/polyjms/internal/kafkawire"
	"github.com/polyjms/polyjms/internal/values"
	"github.com/polyjms/polyjms/jms/driver"
)

// Encode gives the record for m, which may share m's bytes. It fails with
// [driver.ErrFormat].
//
// The record's own timestamp is left to the producer. Retention goes by it, and
// a forwarded message may carry a timestamp from long ago.
func Encode(m *driver.Message) (kafkawire.Record, error) {
	value, err := encodeBody(&m.Body)
	if err != nil {
		return kafkawire.Record{}, err
	}
	r := kafkawire.Record{Value: value}
	if m.GroupID != "" {
		r.Key = []byte(m.GroupID)
	}
	h := make(headers, 0, 6+len(m.Properties))
	h.text(versionHeader, version)
	h.text(idHeader, m.ID)
	h.text(bodyHeader, bodyNames[m.Body.Kind])
	h.text(contentTypeHeader, m.Body.ContentType)
	h.text(timestampHeader, strconv.FormatInt(m.Timestamp, 10))
	if m.Priority != defaultPriority {
		h.text(priorityHeader, strconv.Itoa(int(m.Priority)))
	}
	if !m.Persistent {
		h.text(modeHeader, nonPersistent)
	}
	h.time(expirationHeader, m.Expiration)
	h.time(deliveryTimeHeader, m.DeliveryTime)
	h.text(correlationIDHeader, m.CorrelationID)
	h.text(replyToHeader, m.ReplyTo.String())
	h.text(typeHeader, m.Type)
	h.text(originHeader, m.Origin)
	if err := h.properties(m.Properties); err != nil {
		return kafkawire.Record{}, err
	}
	r.Headers = h
	return r, nil
}

func encodeBody(b *driver.Body) ([]byte, error) {
	switch b.Kind {
	case driver.NoBody:
		return nil, nil
	case driver.TextBody:
		return []byte(b.Text), nil
	case driver.BytesBody, driver.ObjectBody:
		if b.Data == nil {
			return []byte{}, nil // a null value would be a tombstone
		}
		return b.Data, nil
	case driver.MapBody:
		return values.EncodeMap(b.Map)
	case driver.StreamBody:
		return values.EncodeStream(b.Stream)
	}
	return nil, fmt.Errorf("%w: unknown kind of body %d", driver.ErrFormat, b.Kind)
}

type headers []kafkawire.Header

func (h *headers) text(name, value string) {
	if value != "" {
		*h = append(*h, kafkawire.Header{Key: name, Value: []byte(value)})
	}
}

func (h *headers) time(name string, millis int64) {
	if millis != 0 {
		h.text(name, strconv.FormatInt(millis, 10))
	}
}

func (h *headers) properties(properties map[string]any) error {
	if len(properties) == 0 {
		return nil
	}
	types := map[string]values.Type{}
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		t, text, err := values.Format(properties[name])
		if err != nil {
			return fmt.Errorf("property %q: %w", name, err)
		}
		if t != values.String {
			types[name] = t
		}
		if strings.HasPrefix(name, Prefix) {
			name = escapePrefix + name
		}
		*h = append(*h, kafkawire.Header{Key: name, Value: []byte(text)})
	}
	if len(types) == 0 {
		return nil
	}
	list, err := json.Marshal(types)
	*h = append(*h, kafkawire.Header{Key: typesHeader, Value: list})
	return err
}
