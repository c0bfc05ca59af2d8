package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/internal/values"
	"github.com/polyjms/polyjms/jms/driver"
)

// A nativeRecord is the [driver.Native] of a fetched record.
type nativeRecord struct {
	packed packed

	// value is empty if encoding the body gives the record's value. Otherwise it is
	// nullValue, or givenValue and the value. It is [driver.Metadata.Raw] too.
	value string

	unreadable map[string]bool // the driver's headers that became properties instead
	offset     int64
	partition  int32
	own        bool
	addressed  bool // to one subscription, which is never passed on
	plainData  bool // the value is the body's Data, and no header says how that is encoded
}

const (
	nullValue  = "0"
	givenValue = "1"
)

// The headers in which other software describes the value. Spring Cloud Stream writes the second.
const (
	plainContentType     = "content-type"
	springContentType    = "contentType"
	plainContentEncoding = "content-encoding"
)

func isContentType(header string) bool {
	return header == springContentType || len(header) == len(plainContentType) && strings.EqualFold(header, plainContentType)
}

func isContentEncoding(header string) bool {
	return len(header) == len(plainContentEncoding) && strings.EqualFold(header, plainContentEncoding)
}

// keepValue keeps the record's value if a body of this kind may encode to another.
func (n *nativeRecord) keepValue(value []byte, kind driver.BodyKind) {
	switch {
	case value == nil && kind != driver.NoBody:
		n.value, n.own = nullValue, false
	case value != nil && kind == driver.NoBody:
		n.value, n.own = givenValue, false
	case !n.own && (kind == driver.MapBody || kind == driver.StreamBody):
		n.value = givenValue + string(value)
	}
}

// keptValue reads a [nativeRecord.value] that is not empty.
func keptValue(kept string) []byte {
	return nullable{text: kept[1:], null: kept == nullValue}.bytes()
}

// last gives the value of the last header of that name.
func (n *nativeRecord) last(header string) (last nullable, found bool) {
	_, headers := n.packed.next()
	for name, value := range headers.all {
		if name == header {
			last, found = value, true
		}
	}
	return last, found
}

func (n *nativeRecord) Own() bool { return n.own }

func (n *nativeRecord) DataIndependent() bool { return n.plainData }

func (n *nativeRecord) Size() int {
	if n.own {
		return 0 // the JMS view shares the packed values
	}
	return len(n.packed) + len(n.value)
}

func (n *nativeRecord) Metadata() driver.Metadata {
	key, headers := n.packed.next()
	md := driver.Metadata{Protocol: driver.ProtocolKafka, Partition: n.partition, Offset: n.offset, Key: key.bytes()}
	if n.value != "" {
		md.Raw = []byte(n.value)
	}
	var body, objectType string
	for name, value := range headers.all {
		h := driver.Header{Name: name}
		if !value.null {
			h.Value = value.bytes()
		}
		md.Headers = append(md.Headers, h)
		switch {
		case name == bodyHeader:
			body = value.text
		case name == contentTypeHeader:
			objectType = values.Spell(value.text)
		case isContentType(name):
			md.ContentType = values.Spell(unquote(value.text))
		case isContentEncoding(name):
			md.ContentEncoding = values.Spell(value.text)
		}
	}
	if body == bodyNames[driver.ObjectBody] && objectType != "" {
		md.ContentType = objectType
	}
	return md
}

// unquote reads a header that Spring may have written as a JSON string.
func unquote(text string) string {
	var unquoted string
	if !strings.HasPrefix(text, `"`) || json.Unmarshal([]byte(text), &unquoted) != nil {
		return text
	}
	return unquoted
}

// rebuild gives the message of the record that md and body describe.
func rebuild(md driver.Metadata, body driver.Body) (_ *driver.Message, err error) {
	r := client.Record{Key: md.Key, Partition: md.Partition, Offset: md.Offset}
	for _, h := range md.Headers {
		header := client.Header{Key: h.Name}
		switch v := h.Value.(type) {
		case nil:
		case []byte:
			header.Value = append([]byte{}, v...)
		default:
			return nil, fmt.Errorf("header %.40q is a %T, and not bytes or null", h.Name, v)
		}
		r.Headers = append(r.Headers, header)
	}
	switch kept := string(md.Raw); {
	case kept == "":
		r.Value, err = encodeBody(&body)
	case kept == nullValue || strings.HasPrefix(kept, givenValue):
		r.Value = keptValue(kept)
	default:
		err = errors.New("its Raw is in no format that this release reads")
	}
	if err != nil {
		return nil, err
	}
	m, _ := Decode(r, driver.Destination{}) // a record that cannot be read is passed on too
	return m, nil
}
