package driver

import (
	"bytes"
	"encoding/base64"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// BodyChanges tells what no longer holds of the body that a message was received with.
type BodyChanges struct {
	// Content is set if the body differs in any way. The Data of a message that is
	// [Message.DataIndependent] is not compared.
	Content bool

	// Type is set if the content type no longer applies, as the body is of another kind or
	// states another type.
	Type bool

	// Encoding is set if the content encoding no longer applies. A changed body keeps it only
	// if it has the same bytes, or shows that it was compressed in the same way again.
	Encoding bool
}

// compressionMagic has the first bytes of the content encodings that can be recognised.
var compressionMagic = map[string]string{"gzip": "\x1f\x8b\x08", "zstd": "\x28\xb5\x2f\xfd"}

// BodyChanges compares the body of m with that of was, which m was received as. The headers
// of the two can be compared with ==.
func (m *Message) BodyChanges(was *Message) BodyChanges {
	a, b := &was.Body, &m.Body
	c := BodyChanges{Type: a.Kind != b.Kind || a.ContentType != b.ContentType}
	sameData := was.DataIndependent() || bytes.Equal(a.Data, b.Data)
	c.Content = c.Type || a.Text != b.Text || !sameData ||
		!maps.EqualFunc(a.Map, b.Map, sameValue) || !slices.EqualFunc(a.Stream, b.Stream, sameValue)
	c.Encoding = c.Content && (len(b.Data) == 0 || !sameData)
	if c.Encoding && was.Native != nil {
		// Spring AMQP writes the charset after a colon.
		name, _, _ := strings.Cut(was.Native.Metadata().ContentEncoding, ":")
		magic, known := compressionMagic[strings.ToLower(name)]
		c.Encoding = !known || !bytes.HasPrefix(b.Data, []byte(magic))
	}
	return c
}

// SameProperty reports whether the property has the same type and value in m as in was, or
// is in neither. A header that became no property is therefore unchanged.
func (m *Message) SameProperty(was *Message, name string) bool {
	return sameValue(was.Properties[name], m.Properties[name])
}

// sameValue compares two values of a property, map or stream. A NaN equals a NaN, and
// zero does not equal minus zero.
func sameValue(a, b any) bool {
	switch a := a.(type) {
	case []byte:
		b, ok := b.([]byte)
		return ok && bytes.Equal(a, b)
	case float32:
		b, ok := b.(float32)
		return ok && sameFloat(float64(a), float64(b))
	case float64:
		b, ok := b.(float64)
		return ok && sameFloat(a, b)
	}
	return a == b
}

func sameFloat(a, b float64) bool {
	return math.Float64bits(a) == math.Float64bits(b) || math.IsNaN(a) && math.IsNaN(b)
}

// Portable is the part of a native form that another kind of broker may be able to express.
// It holds only what still applies to the message that is being sent.
type Portable struct {
	ContentType, ContentEncoding string

	// Key holds the bytes that GroupID stands for, or is nil.
	Key []byte

	// Binary holds the bytes of each property that stands for a binary header.
	Binary map[string][]byte
}

// Portable is for an encoder to which [Original] gives nothing. It is zero for a message with
// no Received. The caller must not change the bytes.
func (m *Message) Portable() (p Portable) {
	if m.Received == nil {
		return p
	}
	md, changed := m.Received.Native.Metadata(), m.BodyChanges(m.Received)
	// A map or a stream is encoded anew for each kind of broker.
	if m.Body.Kind != MapBody && m.Body.Kind != StreamBody {
		if !changed.Type {
			p.ContentType = md.ContentType
		}
		if !changed.Encoding {
			p.ContentEncoding = md.ContentEncoding
		}
	}
	if spells(m.GroupID, md.Key) {
		p.Key = md.Key
	}
	for _, h := range md.Headers {
		data, binary := h.Value.([]byte)
		text, isText := m.Properties[h.Name].(string)
		// Kafka has no other type than bytes, so there text is text.
		if !binary || !isText || !spells(text, data) || md.Protocol == ProtocolKafka && utf8.Valid(data) {
			continue
		}
		if p.Binary == nil {
			p.Binary = map[string][]byte{}
		}
		p.Binary[h.Name] = data
	}
	return p
}

// spells reports whether text is how drivers show data in the JMS view.
func spells(text string, data []byte) bool {
	return text == string(data) || !utf8.Valid(data) && text == "base64:"+base64.StdEncoding.EncodeToString(data)
}
