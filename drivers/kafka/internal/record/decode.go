package record

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/internal/values"
	"github.com/polyjms/polyjms/jms/driver"
)

// Decode gives the message that r holds, which shares no memory with r. If it
// fails, with [driver.ErrFormat], the message holds what could be read, with
// the record's value as a bytes body. It fails with [driver.ErrTooLarge] if the
// value was left out.
func Decode(r client.Record, from driver.Destination) (*driver.Message, error) {
	return (*Decoder)(nil).Decode(r, from)
}

// A Decoder reports the first record with a header that becomes no property.
// A nil one reports nothing.
type Decoder struct {
	Warn func(error)
	once sync.Once
}

// Decode is like the function [Decode].
func (c *Decoder) Decode(r client.Record, from driver.Destination) (*driver.Message, error) {
	d := decodeHeaders(&r, from)
	m := d.m
	if d.leftOut && c != nil {
		c.once.Do(func() {
			c.Warn(fmt.Errorf("the properties of message %s of %s are without a header, whose name is repeated, empty, not UTF-8 or over %d bytes; "+
				"its Metadata has every header, and later messages are not reported", m.ID, from, maxNameLength))
		})
	}
	if r.Omitted > 0 {
		m.Body = driver.Body{}
		return m, fmt.Errorf("%w: its body inflates to %d bytes, which is over Limits.MessageSize", driver.ErrTooLarge, r.Omitted)
	}
	if m.Body.ContentType != "" && m.Body.Kind != driver.ObjectBody {
		d.form.own = false
	}
	if d.err == nil {
		d.err = decodeBody(&m.Body, r.Value)
	}
	if d.err != nil {
		m.Body = driver.Body{Kind: driver.BytesBody, Data: bytes.Clone(r.Value)}
		d.setAside(bodyHeader)
	}
	d.form.keepValue(r.Value, m.Body.Kind)
	d.form.plainData = d.err == nil && len(m.Body.Data) > 0 && !d.encoded
	return m, d.err
}

// DecodeHeaders is [Decode] without the content of the body, for selectors and
// for ordering.
func DecodeHeaders(r client.Record, from driver.Destination) (*driver.Message, error) {
	d := decodeHeaders(&r, from)
	return d.m, d.err
}

func decodeHeaders(r *client.Record, from driver.Destination) (d messageBuilder) {
	both := new(struct { // in one allocation
		m    driver.Message
		form nativeRecord
	})
	d.m, d.form = &both.m, &both.form
	m := d.m
	d.form.packed, d.form.partition, d.form.offset = pack(r), r.Partition, r.Offset
	key, headers := d.form.packed.next()
	m.Native, m.Destination, m.GroupID = d.form, from, values.Spell(key.text)
	m.Timestamp, m.Priority, m.Persistent = max(r.Timestamp, 0), defaultPriority, true
	if r.Value != nil {
		m.Body.Kind = driver.BytesBody
	}
	for i := range r.Headers {
		if h := &r.Headers[i]; h.Key == versionHeader && string(h.Value) != version {
			if d.form.addressed = SubscriptionOf(r) != ""; d.form.addressed {
				break
			}
			d.err = fmt.Errorf("%w: the record has version %.20q and this release reads version %s", driver.ErrFormat, h.Value, version)
		}
	}
	known := d.err == nil
	d.layout.key(key)
	for header, value := range headers.all {
		name, isProperty := propertyName(header)
		d.encoded = d.encoded || isContentEncoding(name)
		if d.spring.note(header, value) || d.form.addressed && isAddressing(header) {
			continue
		}
		d.layout.header(header, value)
		if isProperty {
			d.property(name, value.text)
		} else if !known {
			d.unreadable(header, value.text, nil)
		} else if err := d.field(header, value.text); err != nil {
			d.unreadable(header, value.text, fmt.Errorf("%w: header %s: %w", driver.ErrFormat, header, err))
		}
	}
	d.applySpring()
	d.applyTypes()
	d.form.own = d.layout.isOwn() && !d.leftOut && d.err == nil
	if m.ID == "" {
		m.ID = derivedID(from.Name, r)
	} else if len(d.form.packed) > maxSharedWithID {
		m.ID = strings.Clone(m.ID)
	}
	return d
}

// maxSharedWithID bounds the memory that an id keeps alive, since applications collect ids.
const maxSharedWithID = 256

// A Schedule is the fields of a message that decide when its turn comes.
type Schedule struct {
	Expiration, DeliveryTime int64
	Priority                 uint8
}

// ScheduleOf gives what [DecodeHeaders] would, and allocates nothing.
func ScheduleOf(r *client.Record) Schedule {
	s := Schedule{Priority: defaultPriority}
	for i := range r.Headers {
		// What cannot be read stays as it is, and fails the delivery.
		switch h := &r.Headers[i]; h.Key {
		case versionHeader:
			if string(h.Value) != version && SubscriptionOf(r) == "" {
				return Schedule{Priority: defaultPriority}
			}
		case expirationHeader:
			_ = number(&s.Expiration, h.Value, math.MaxInt64)
		case deliveryTimeHeader:
			_ = number(&s.DeliveryTime, h.Value, math.MaxInt64)
		case priorityHeader:
			_ = number(&s.Priority, h.Value, maxPriority)
		}
	}
	return s
}

type messageBuilder struct {
	m      *driver.Message
	form   *nativeRecord
	types  map[string]values.Type
	layout layout
	spring springHeaders
	err    error // the first

	leftOut bool // a header has become no property
	encoded bool // a header gives a content encoding
}

func (d *messageBuilder) property(name, value string) {
	if name == "" || len(name) > maxNameLength || !utf8.ValidString(name) {
		d.leftOut = true
		return
	}
	if d.m.Properties == nil {
		d.m.Properties = map[string]any{}
	}
	before := len(d.m.Properties)
	d.m.Properties[name] = values.Spell(value)
	d.leftOut = d.leftOut || len(d.m.Properties) == before
}

// unreadable makes a property of one of the driver's headers. The dead letter then has
// its content, and can be read.
func (d *messageBuilder) unreadable(header, value string, err error) {
	if d.form.unreadable == nil {
		d.form.unreadable = map[string]bool{}
	}
	d.form.unreadable[header], d.form.own, d.err = true, false, cmp.Or(d.err, err)
	d.property(header, value)
}

// setAside is unreadable for a header that has been read, if the record has it.
func (d *messageBuilder) setAside(header string) {
	if value, found := d.form.last(header); found && !d.form.unreadable[header] {
		d.unreadable(header, value.text, nil)
	}
}

func (d *messageBuilder) applyTypes() {
	if len(d.types) == 0 {
		return
	}
	misfit := false
	for name, t := range d.types {
		text, present := d.m.Properties[name].(string)
		if !present {
			continue
		}
		v, err := values.Parse(t, text)
		if t == values.Null || t == values.Char || t == values.Bytes {
			err = fmt.Errorf("%w: no property has the type %s", driver.ErrFormat, t)
		}
		if err != nil {
			d.err, misfit = cmp.Or(d.err, fmt.Errorf("property %q: %w", name, err)), true
			continue
		}
		d.m.Properties[name] = v
	}
	if misfit {
		d.setAside(typesHeader)
	}
}

// field reads one of the driver's headers. Those that it does not know belong
// to native destinations or to a later release, and change nothing.
func (d *messageBuilder) field(name, value string) error {
	m := d.m
	switch name {
	case timestampHeader:
		return number(&m.Timestamp, value, math.MaxInt64)
	case expirationHeader:
		return number(&m.Expiration, value, math.MaxInt64)
	case deliveryTimeHeader:
		return number(&m.DeliveryTime, value, math.MaxInt64)
	case priorityHeader:
		return number(&m.Priority, value, maxPriority)
	case typesHeader:
		var types map[string]values.Type
		err := json.Unmarshal([]byte(value), &types)
		d.types = types
		return err
	case modeHeader:
		if m.Persistent = value != nonPersistent; m.Persistent && value != persistent {
			return fmt.Errorf("%.40q is neither %s nor %s", value, persistent, nonPersistent)
		}
	case bodyHeader:
		kind := slices.Index(bodyNames[:], value)
		if kind < 0 {
			return fmt.Errorf("%.40q is not one of %s", value, strings.Join(bodyNames[:], ", "))
		}
		m.Body.Kind = driver.BodyKind(kind)
	case idHeader:
		if m.ID = values.Spell(value); m.ID != "" && !strings.HasPrefix(m.ID, "ID:") {
			m.ID = "ID:" + m.ID
		}
	case correlationIDHeader:
		m.CorrelationID = values.Spell(value)
	case typeHeader:
		m.Type = values.Spell(value)
	case originHeader:
		m.Origin = values.Spell(value)
	case contentTypeHeader:
		m.Body.ContentType = values.Spell(value)
	case replyToHeader:
		var ok bool
		if m.ReplyTo, ok = driver.ParseDestination(values.Spell(value)); !ok {
			return fmt.Errorf("%.40q is not of the form queue:NAME or topic:NAME", value)
		}
	}
	return nil
}

func number[T int64 | uint8, S string | []byte](to *T, text S, most T) error {
	n, err := parseInt(text)
	if err != nil || n < 0 || n > int64(most) {
		return fmt.Errorf("%.40q is not a whole number from 0 to %d", text, most)
	}
	*to = T(n)
	return nil
}

// parseInt is [strconv.ParseInt], and several times as fast for a timestamp.
func parseInt[S string | []byte](text S) (n int64, err error) {
	const safeDigits = 18
	plain := len(text) > 0 && len(text) <= safeDigits
	for i := range len(text) {
		digit := text[i] - '0'
		n, plain = 10*n+int64(digit), plain && digit <= 9
	}
	if plain {
		return n, nil
	}
	return strconv.ParseInt(string(text), 10, 64)
}

func decodeBody(b *driver.Body, value []byte) (err error) {
	if b.Kind != driver.ObjectBody {
		b.ContentType = ""
	}
	switch b.Kind {
	case driver.NoBody:
		if len(value) > 0 {
			return badBody(errors.New("the record has a value"))
		}
	case driver.TextBody:
		if !utf8.Valid(value) {
			return badBody(errors.New("the value is not UTF-8"))
		}
		b.Text = string(value)
	case driver.BytesBody:
		b.Data = bytes.Clone(value)
	case driver.ObjectBody:
		b.Data = bytes.Clone(value)
		b.ContentType = cmp.Or(b.ContentType, "application/octet-stream")
	case driver.MapBody:
		b.Map, err = values.DecodeMap(value)
	case driver.StreamBody:
		b.Stream, err = values.DecodeStream(value)
	}
	return err
}

func badBody(why error) error {
	return fmt.Errorf("%w: header %s does not fit: %w", driver.ErrFormat, bodyHeader, why)
}
