package codec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"mime"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/names"
	"github.com/polyjms/polyjms/internal/values"
	"github.com/polyjms/polyjms/jms/driver"
)

const defaultPriority = 4

// Decode maps d, which a consumer of from received at the Unix millisecond now.
// The result has no tag. What cannot be decoded is reported in its Err.
//
// The message keeps d as its native form, and takes the body out of it.
func Decode(d *amqp.Delivery, from driver.Destination, now int64) driver.Delivery {
	h := d.Headers
	both := new(struct { // in one allocation
		view driver.Message
		form form
	})
	m, f := &both.view, &both.form
	*m = driver.Message{
		Native:        f,
		ID:            textID(d.MessageId, text(h, javaID)),
		Destination:   destination(d, from),
		CorrelationID: textID(d.CorrelationId, text(h, javaCorrelation)),
		Type:          cmp.Or(valid(d.Type), text(h, typeHeader)),
		GroupID:       decodeGroup(h),
		Origin:        text(h, originHeader),
		Priority:      decodePriority(d),
		Persistent:    d.DeliveryMode == amqp.Persistent,
	}
	if m.ID != "" && !strings.HasPrefix(m.ID, "ID:") {
		m.ID = bareID + m.ID
	}
	if label := text(h, javaType); m.Type == "" && label != javaText {
		m.Type = label
	}
	if to, ok := driver.ParseDestination(text(h, replyToHeader)); ok {
		m.ReplyTo = to
	} else if to := names.ReplyQueue(valid(d.ReplyTo)); to.Name != "" {
		m.ReplyTo = to
	}
	decodeTimes(m, d, now)

	exact, err := decodeProperties(m, d)
	if v, ok := integer(h, versionHeader); ok && v != version {
		err = fmt.Errorf("%w: the message has version %d of the polyjms mapping, and this release reads version %d", driver.ErrFormat, v, version)
	}
	if err == nil {
		m.Body, err = decodeBody(d)
	}
	if err != nil {
		m.Body = driver.Body{Kind: driver.BytesBody, Data: d.Body}
	}
	f.init(d, m, exact, err != nil)
	if err != nil && h[undecodedHeader] != nil {
		err = nil
	}
	return driver.Delivery{Message: m, Count: count(d), Err: err}
}

// AmbiguousReplyTo reports whether the ReplyTo that [Decode] gives, a queue, may instead be
// an address of Spring AMQP. JMS clients, which write a JMSTimestamp, always mean a queue.
func AmbiguousReplyTo(d *amqp.Delivery) bool {
	_, routed := names.ParseReplyAddress(d.ReplyTo)
	return routed && d.Headers[javaTimestamp] == nil && d.Headers[replyToHeader] == nil
}

func count(d *amqp.Delivery) int {
	if !d.Redelivered {
		return 1
	}
	returns, _ := integer(d.Headers, "x-acquired-count")
	return 1 + int(min(max(CountedReturns(d), returns, 1), math.MaxInt32-1))
}

// CountedReturns gives the returns of a redelivered message that count towards a delivery limit.
// Only quorum queues count, and from 4.3 on only failures.
func CountedReturns(d *amqp.Delivery) int64 {
	n, _ := integer(d.Headers, "x-delivery-count")
	return n
}

func decodeGroup(h amqp.Table) string {
	switch v := h[groupHeader].(type) {
	case string:
		return values.Spell(v)
	case []byte:
		return values.Spell(string(v))
	}
	return ""
}

func decodePriority(d *amqp.Delivery) uint8 {
	switch p, stated := integer(d.Headers, javaPriority); {
	case stated && (d.Priority == 0 || d.Priority == 1 && p == 0): // see KeepLowestPriority
		return uint8(min(max(p, 0), 9))
	case d.Priority > 0:
		return min(d.Priority, 9)
	}
	return defaultPriority
}

func decodeTimes(m *driver.Message, d *amqp.Delivery, now int64) {
	var ok bool
	if m.Timestamp, ok = integer(d.Headers, javaTimestamp); !ok && !d.Timestamp.IsZero() {
		m.Timestamp = d.Timestamp.UnixMilli()
	}
	m.DeliveryTime, _ = integer(d.Headers, deliveryTimeHeader)
	if deadLettered(d.Headers) {
		return // the broker has dropped the time to live, and so do we
	}
	if m.Expiration, ok = integer(d.Headers, expirationHeader); ok || d.Expiration == "" {
		return
	}
	// The broker does not tell how much of the time is left. Counting it from
	// now never drops a message early.
	if ttl, err := strconv.ParseInt(d.Expiration, 10, 64); err == nil && ttl > 0 && ttl <= MaxTTL {
		m.Expiration = now + ttl
	}
}

// deadLettered reports whether the broker has dead-lettered the message from
// any queue outside the delay cascade.
func deadLettered(h amqp.Table) bool {
	deaths, _ := h["x-death"].([]any)
	for _, death := range deaths {
		if t, _ := death.(amqp.Table); !strings.HasPrefix(text(t, "queue"), names.Delay("")) {
			return true
		}
	}
	return false
}

// decodeProperties reports whether the headers that are not the mapping's own are exactly
// those that the properties would be encoded as.
func decodeProperties(m *driver.Message, d *amqp.Delivery) (exact bool, err error) {
	exact = true
	set := func(name string, v any) {
		if name = values.Spell(name); name == "" || len(name) > names.MaxLength || v == nil {
			return
		}
		if m.Properties == nil {
			m.Properties = map[string]any{}
		}
		m.Properties[name] = v
	}
	for name, v := range d.Headers {
		switch {
		case name == "x-death" || deathSummary(name):
			if deadLettered(d.Headers) {
				set(name, property(v))
			}
		case name == "CC" && d.Headers[DelayPrefix+"to"] == nil:
			set(name, property(v))
		case brokerNote(name) || jmsHeader(name):
			exact = false
		case reserved(name):
		case isProperty(v):
			set(name, v)
			exact = exact && name != "" && utf8.ValidString(name)
		default:
			set(name, property(v))
			exact = false
		}
	}
	if d.UserId != "" {
		set(userProperty, valid(d.UserId))
	}
	if d.AppId != "" {
		set(appProperty, valid(d.AppId))
	}
	if !unencoded(d) {
		set(encodingProperty, valid(d.ContentEncoding))
	}
	escaped, _ := d.Headers[escapedHeader].(amqp.Table)
	for name := range escaped {
		t, spelled, _ := strings.Cut(text(escaped, name), ":")
		v, parseErr := values.Parse(values.Type(t), spelled)
		if parseErr != nil {
			err = fmt.Errorf("property %q: %w", name, parseErr)
		}
		if name != "x-death" || !deadLettered(d.Headers) { // The broker's record is the later one.
			set(name, property(v))
		}
	}
	return exact, err
}

// jmsHeader reports the remaining names that JMS allows no property to have.
func jmsHeader(name string) bool {
	switch name {
	case "JMSDestination", "JMSReplyTo", "JMSExpiration", "JMSDeliveryTime", "JMSRedelivered", "JMSXDeliveryCount":
		return true
	}
	return false
}

// isProperty reports whether the value of a header is that of a property, and is encoded as itself.
func isProperty(v any) bool {
	switch v := v.(type) {
	case bool, int8, int16, int32, int64, float32, float64:
		return true
	case string:
		_, binary := values.Unspell(v)
		return !binary && utf8.ValidString(v)
	}
	return false
}

// property converts the value of a header to a JMS property type, or to nil.
func property(v any) any {
	if plain, ok := values.Widen(v); ok || v == nil {
		return plain
	}
	switch v := v.(type) {
	case string:
		return values.Spell(v)
	case time.Time:
		return v.UnixMilli()
	case amqp.Decimal:
		return float64(v.Value) / math.Pow10(int(v.Scale))
	case []byte:
		return values.Spell(string(v))
	}
	v = normalize(v)
	if nested, err := json.Marshal(v); err == nil {
		return string(nested)
	}
	return valid(fmt.Sprint(v))
}

// normalize copies a nested value so that its text is the same in every process, whatever
// its time zone. Or else the property of a saved message would count as changed.
func normalize(value any) any {
	switch v := value.(type) {
	case time.Time:
		return v.UTC()
	case []byte:
		return append([]byte{}, v...)
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = normalize(item)
		}
		return list
	case amqp.Table:
		table := make(amqp.Table, len(v))
		for name, item := range v {
			table[name] = normalize(item)
		}
		return table
	}
	return value
}

func decodeBody(d *amqp.Delivery) (b driver.Body, err error) {
	contentType := cmp.Or(valid(d.ContentType), text(d.Headers, contentTypeHeader))
	object := driver.Body{Kind: driver.ObjectBody, ContentType: contentType, Data: d.Body}
	switch kind := text(d.Headers, bodyHeader); {
	case kind == "none" && len(d.Body) == 0:
	case kind == "object" && contentType != "":
		b = object
	case contentType == values.MapContentType:
		b.Kind = driver.MapBody
		b.Map, err = values.DecodeMap(d.Body)
	case contentType == values.StreamContentType:
		b.Kind = driver.StreamBody
		b.Stream, err = values.DecodeStream(d.Body)
	case (text(d.Headers, javaType) == javaText || plainText(contentType)) && unencoded(d) && utf8.Valid(d.Body):
		b = driver.Body{Kind: driver.TextBody, Text: string(d.Body)}
	case contentType == "" || contentType == bytesContentType:
		b = driver.Body{Kind: driver.BytesBody, Data: d.Body}
	default:
		b = object
	}
	return b, err
}

func plainText(contentType string) bool {
	if len(contentType) < 5 || !strings.EqualFold(contentType[:5], "text/") {
		return false
	}
	_, params, _ := mime.ParseMediaType(contentType)
	return values.IsUTF8(params["charset"])
}

// unencoded allows for the many programs that put a charset in content-encoding.
func unencoded(d *amqp.Delivery) bool {
	return values.IsUTF8(d.ContentEncoding) || d.ContentEncoding == "identity"
}

func valid(s string) string {
	if s == "" || utf8.ValidString(s) { // which is much faster
		return s
	}
	return strings.ToValidUTF8(s, "\uFFFD")
}

func text(h amqp.Table, name string) string {
	s, _ := h[name].(string)
	return valid(s)
}

func integer(h amqp.Table, name string) (int64, bool) {
	v, ok := h[name]
	if !ok {
		return 0, false
	}
	v = property(v)
	if digits, ok := v.(string); ok {
		n, err := strconv.ParseInt(digits, 10, 64)
		return n, err == nil
	}
	return values.Integer(v)
}
