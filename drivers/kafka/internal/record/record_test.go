package record_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/record"
	"github.com/polyjms/polyjms/drivers/kafka/internal/record/recordtest"
	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/internal/test/fuzz"
	"github.com/polyjms/polyjms/jms/driver"
)

var orders = driver.Destination{Name: "orders"}

// parse reads headers written as "name=value", one a line.
func parse(lines string) (headers []client.Header) {
	for line := range strings.Lines(lines) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		headers = append(headers, client.Header{Key: name, Value: []byte(value)})
	}
	return headers
}

func format(headers []client.Header) (lines string) {
	for _, h := range headers {
		lines += fmt.Sprintf("%s=%s\n", h.Key, h.Value)
	}
	return lines
}

const goldenHeaders = `jms.id=ID:1
jms.body=object
jms.content-type=application/json
jms.timestamp=1000
jms.priority=9
jms.mode=non-persistent
jms.expiration=3000
jms.delivery-time=2000
jms.correlation-id=order 7
jms.reply-to=temp-queue:r
jms.type=invoice
jms.origin=billing
empty=
jms.property.jms.id=mine
n=-8
paid=true
rate=0.1
traceparent=00-ab-cd-01
jms.types={"n":"int8","paid":"bool","rate":"float32"}
`

// view gives the JMS view of a decoded message.
func view(m *driver.Message) *driver.Message {
	v := *m
	v.Native = nil
	return &v
}

// Brokers hold such records: version 1 may not change.
func TestVersion1IsFrozen(t *testing.T) {
	m := &driver.Message{
		ID: "ID:1", Destination: orders, ReplyTo: driver.Destination{Name: "r", Temporary: true},
		CorrelationID: "order 7", Type: "invoice", GroupID: "eu", Origin: "billing",
		Timestamp: 1000, DeliveryTime: 2000, Expiration: 3000, Priority: 9,
		Properties: map[string]any{"empty": "", "jms.id": "mine", "n": int8(-8), "paid": true, "rate": float32(0.1), "traceparent": "00-ab-cd-01"},
		Body:       driver.Body{Kind: driver.ObjectBody, ContentType: "application/json", Data: []byte("{}")},
	}
	// A request also has copies of two fields for Spring.
	request := strings.NewReplacer(
		"jms.correlation-id=", "kafka_correlationId=order 7\njms.correlation-id=",
		"jms.reply-to=", "kafka_replyTopic=polyjms.temp.r\njms.reply-to=").Replace(goldenHeaders)
	r, err := record.Encode(m, new(record.HeaderBuffer))
	if err != nil || format(r.Headers) != request || string(r.Key) != "eu" || string(r.Value) != "{}" {
		t.Errorf("key %q, value %q, error %v, headers:\n%s", r.Key, r.Value, err, format(r.Headers))
	}
	for _, headers := range []string{goldenHeaders, request} {
		got, err := record.Decode(client.Record{Key: []byte("eu"), Value: []byte("{}"), Headers: parse(headers)}, orders)
		if err != nil || !reflect.DeepEqual(view(got), m) || !got.Native.Own() {
			t.Errorf("decoded %+v, %v", got, err)
		}
	}
}

func TestTheDefaultsAreLeftOutAndMayBeSpelledOut(t *testing.T) {
	const least = "jms.id=ID:1\njms.timestamp=1000\n"
	m := &driver.Message{ID: "ID:1", Destination: orders, Timestamp: 1000, Priority: 4, Persistent: true, Body: driver.Body{Kind: driver.BytesBody, Data: []byte("x")}}
	if r, err := record.Encode(m, new(record.HeaderBuffer)); err != nil || format(r.Headers) != least {
		t.Errorf("error %v, headers:\n%s", err, format(r.Headers))
	}
	for _, headers := range []string{least, least + "jms.version=1\njms.body=bytes\njms.priority=4\njms.mode=persistent\n"} {
		if got, err := record.Decode(client.Record{Value: []byte("x"), Headers: parse(headers)}, orders); err != nil || !reflect.DeepEqual(view(got), m) {
			t.Errorf("decoded %+v, %v", got, err)
		}
	}
}

func TestBodies(t *testing.T) {
	for _, c := range []struct {
		name  string
		body  driver.Body
		value []byte
	}{
		{"none", driver.Body{}, nil},
		{"text", driver.Body{Kind: driver.TextBody, Text: "é"}, []byte("é")},
		{"text", driver.Body{Kind: driver.TextBody}, []byte{}},
		{"bytes", driver.Body{Kind: driver.BytesBody, Data: []byte{0, 255}}, []byte{0, 255}},
		{"map", driver.Body{Kind: driver.MapBody, Map: map[string]any{"a": true}}, []byte(`{"version":1,"map":{"a":{"bool":true}}}`)},
		{"stream", driver.Body{Kind: driver.StreamBody, Stream: []any{nil}}, []byte(`{"version":1,"stream":[null]}`)},
	} {
		r, err := record.Encode(&driver.Message{Body: c.body}, new(record.HeaderBuffer))
		if err != nil || !reflect.DeepEqual(r.Value, c.value) || strings.Contains(format(r.Headers), "jms.body="+c.name+"\n") == (c.name == "bytes") {
			t.Errorf("%s: value %#v, error %v, headers:\n%s", c.name, r.Value, err, format(r.Headers))
		}
		if m, err := record.Decode(r, orders); err != nil || !reflect.DeepEqual(m.Body, c.body) {
			t.Errorf("%s: decoded %+v, %v", c.name, m.Body, err)
		}
	}
}

func TestAPlainRecordNeedsNoHeaderOfOurs(t *testing.T) {
	r := client.Record{Timestamp: 5, Key: []byte{0xff}, Value: []byte("hi"), Headers: append(
		parse("ce_type=first\nce_type=last\nbinary=\xfe\n=nameless\njms.later=ignored\n"), client.Header{Key: "null"})}
	want := &driver.Message{
		ID: "ID:orders:0:0:5:657c576b", Destination: orders, GroupID: "base64:/w==", Timestamp: 5, Priority: 4, Persistent: true,
		Properties: map[string]any{"ce_type": "last", "binary": "base64:/g==", "null": ""},
		Body:       driver.Body{Kind: driver.BytesBody, Data: []byte("hi")},
	}
	got, err := record.Decode(r, orders)
	clear(r.Value)
	if err != nil || !reflect.DeepEqual(view(got), want) {
		t.Errorf("decoded %+v, %v", got, err)
	}
}

func TestADerivedIDEndsInTheCRCOfTheFieldsAndTheirLengths(t *testing.T) {
	random, cases := drivertest.Seeded(t, 300, 20_000)
	for range cases {
		r := recordtest.Random(random)
		r.Value = append(r.Value, make([]byte, random.IntN(20_000))...)
		r.Headers = slices.DeleteFunc(r.Headers, func(h client.Header) bool { return h.Key == "jms.id" })
		fields := [][]byte{[]byte(orders.Name), r.Key, r.Value}
		for _, h := range r.Headers {
			fields = append(fields, []byte(h.Key), h.Value)
		}
		var all []byte
		for _, f := range fields {
			all = append(binary.AppendUvarint(all, uint64(len(f))), f...)
		}
		want := fmt.Sprintf("ID:orders:%d:%d:%d:%x", r.Partition, r.Offset, r.Timestamp, crc32.Checksum(all, crc32.MakeTable(crc32.Castagnoli)))
		if m, _ := record.Decode(r, orders); m.ID != want {
			t.Fatalf("%s has the id %s, want %s", recordtest.Format(r), m.ID, want)
		}
	}
}

func TestAnUndecodableRecordIsSalvaged(t *testing.T) {
	for headers, cause := range map[string]string{
		"jms.version=2":                      `version "2"`,
		"jms.priority=10":                    "jms.priority",
		"jms.expiration=tomorrow":            "jms.expiration",
		"jms.expiration=":                    "jms.expiration",
		"jms.timestamp=18446744073709551617": "jms.timestamp",
		"jms.mode=durable":                   "jms.mode",
		"jms.reply-to=orders":                "jms.reply-to",
		"jms.body=xml":                       "jms.body",
		"jms.body=text":                      "UTF-8",
		"jms.body=none":                      "has a value",
		"jms.body=map":                       "",
		"jms.types=[":                        "jms.types",
		`jms.types={"kept":"int8"}`:          `"kept"`,
		"c=65\njms.types={\"c\":\"char\"}":   `"c"`,
	} {
		m, err := record.Decode(client.Record{Value: []byte{0xff}, Headers: parse("kept=yes\n" + headers)}, orders)
		if !errors.Is(err, driver.ErrFormat) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: error %v", headers, err)
		}
		if m.Body.Kind != driver.BytesBody || !bytes.Equal(m.Body.Data, []byte{0xff}) || m.Properties["kept"] != "yes" {
			t.Errorf("%s: saved %+v", headers, m)
		}
		// Its dead letter can be read, and has the header as a property.
		letter := decode(t, encode(t, passedOn(m)))
		bad := parse(headers)[strings.Count(headers, "\n")]
		if !reflect.DeepEqual(view(letter), view(m)) || letter.Properties[bad.Key] != string(bad.Value) {
			t.Errorf("%s: the dead letter is %+v", headers, letter)
		}
	}
}

// FuzzDecode checks that whatever arrives, salvaged or not, can be sent on as it is.
func FuzzDecode(f *testing.F) {
	f.Add([]byte("eu"), []byte("{}"), goldenHeaders)
	f.Add([]byte{0xff}, []byte(`{"version":1,"map":{"a":null}}`), "jms.body=map\njms.id=7\nx=NaN\njms.types={\"x\":\"float64\"}")
	f.Add([]byte{}, []byte{0xff}, "jms.version=2\njms.priority=1\njms.property.=\n")
	f.Add([]byte{}, []byte{}, "jms.priority=1\njms.priority=10\njms.expiration=+7\njms.delivery-time=9223372036854775807\n")
	fuzz.Run(f, func(t *testing.T, key, value []byte, headers string) {
		m, _ := record.Decode(client.Record{Key: key, Value: value, Headers: parse(headers)}, orders)
		if got := record.ScheduleOf(&client.Record{Headers: parse(headers)}); got != (record.Schedule{Expiration: m.Expiration, DeliveryTime: m.DeliveryTime, Priority: m.Priority}) {
			t.Fatalf("%+v has the schedule %+v", m, got)
		}
		decode(t, encode(t, view(m)))
		first := encode(t, passedOn(m))
		if second := encode(t, passedOn(decode(t, first))); !reflect.DeepEqual(first, second) {
			t.Fatalf("%+v became %+v", first, second)
		}
	})
}
