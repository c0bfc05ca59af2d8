package main

import (
	"context"
	"errors"
	"io"
	"maps"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/polyjms/polyjms/jms"
)

func TestSendText(t *testing.T) {
	p := newPeer(t)
	jmsctl(t, "", "send", p.url, "queue:q", "hello", "--priority", "7", "--ttl", "1h", "--delay", "1ms", "--non-persistent",
		"--property", "list=a,b=c", "--property", "zip=01234", "--property", "n:int64=5", "--property", "urn:x:string=y",
		"--correlation-id", "c", "--reply-to", "topic:r", "--type", "t", "--group", "g").want(t, 0)

	consumer, err := p.session.NewConsumer(t.Context(), jms.Queue("q"))
	noError(t, err)
	m, err := consumer.Receive(t.Context())
	noError(t, err)
	if m.Body != jms.Text("hello") || m.CorrelationID != "c" || m.ReplyTo != jms.Topic("r") || m.Type != "t" || m.GroupID != "g" {
		t.Errorf("got %+v", m)
	}
	if h := m.Headers(); h.Priority != 7 || h.DeliveryMode != jms.NonPersistent ||
		h.Expiration.Sub(h.Timestamp) != time.Hour || h.DeliveryTime.Sub(h.Timestamp) != time.Millisecond {
		t.Errorf("got headers %+v", h)
	}
	if want := map[string]any{"list": "a,b=c", "zip": "01234", "n": int64(5), "urn:x": "y"}; !maps.Equal(m.Properties, want) {
		t.Errorf("got properties %#v", m.Properties)
	}
}

func TestSendEmptyTextReadsNoInput(t *testing.T) {
	p := newPeer(t)
	jmsctl(t, `{"text":"unread"}`, "send", p.url, "queue:q", "").want(t, 0)
	p.wantLeft("q", "")
}

func TestSendLinesAsPeopleSaveThem(t *testing.T) {
	const clean = "{\"text\":\"é\"}\n{\"text\":\"b\"}\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	noError(t, err)
	for name, input := range map[string]string{
		"clean":            clean,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":              "\ufeff" + clean,
		"UTF-16":           utf16,
		"blank lines":      "\n" + strings.ReplaceAll(clean, "\n", " \n\t\r\n"),
		"no final newline": strings.TrimSpace(clean),
	} {
		t.Run(name, func(t *testing.T) {
			p := newPeer(t)
			jmsctl(t, input, "send", p.url, "queue:q").want(t, 0, "sent 2 messages")
			p.wantLeft("q", "é", "b")
		})
	}
}

func TestSendLongLine(t *testing.T) {
	p, long := newPeer(t), strings.Repeat("x", 900<<10)
	jmsctl(t, `{"text":"`+long+`"}`, "send", p.url, "queue:q").want(t, 0)
	p.wantLeft("q", long)
}

func TestSendStopsAtABadLine(t *testing.T) {
	for line, want := range map[string]string{
		`hello`:                              "one JSON object",
		`null`:                               "one JSON object",
		`{`:                                  "one JSON object",
		`{"text":"a"},`:                      "follows the closing brace",
		`{"body":"a"}`:                       `unknown field "body"`,
		`{"text":5}`:                         `"text" must be a string`,
		`{"text":"a","bytes":""}`:            "one body",
		`{"bytes":"!!"}`:                     "base64",
		`{"priority":"9"}`:                   `"priority" must be a whole number`,
		`{"priority":10}`:                    "from 0 to 9",
		`{"replyTo":"r"}`:                    `"replyTo" must be`,
		`{"timestamp":"today"}`:              "not a time",
		`{"map":{"a":[1]}}`:                  "do not nest",
		`{"map":{"a":{"b":{"c":1}}}}`:        `type "b"`,
		`{"map":{"a":{"string":5}}}`:         "not a JMS value",
		`{"stream":[9223372036854775808]}`:   "int64",
		`{"properties":{"k":{"bytes":""}}}`:  `"k"`,
		`{"properties":{"JMSPriority":"1"}}`: "JMSPriority",
		"{\"text\":\"caf\xe9\"}":             "UTF-8",
	} {
		t.Run(line, func(t *testing.T) {
			p := newPeer(t)
			input := `{"text":"before"}` + "\n\n" + line + "\n" + `{"text":"after"}`
			jmsctl(t, input, "send", p.url, "queue:q").want(t, exitFailure, "line 3: ", want, "1 message sent")
			p.wantLeft("q", "before")
		})
	}
}

func TestSendReportsAReadError(t *testing.T) {
	p := newPeer(t)
	input := io.MultiReader(strings.NewReader(`{"text":"a"}`+"\n"), iotest.ErrReader(errors.New("bad sector")))
	runWith(t.Context(), input, io.Discard, "send", p.url, "queue:q").want(t, exitFailure, "line 2: bad sector", "1 message sent")
	p.wantLeft("q", "a")
}

func TestSendFlagsWinOverTheLine(t *testing.T) {
	const line = `{"id":"ID:1","expiration":"2001-01-01T00:00:00Z","priority":2,"type":"old","properties":{"a":1,"b":1},"text":"x"}`
	p := newPeer(t)
	jmsctl(t, line, "send", p.url, "queue:q").want(t, 0, "1 message had already expired")
	jmsctl(t, line, "send", p.url, "queue:q", "--ttl", "0", "--priority", "4", "--type", "", "--property", "b=2").want(t, 0)
	m := p.wantLeft("q", "x")[0]
	if m.ID() != "ID:1" || m.Priority() != 4 || m.Type != "" || !maps.Equal(m.Properties, map[string]any{"a": int32(1), "b": "2"}) {
		t.Errorf("got %+v", m)
	}
}

func TestSendInterruptedWhileWaitingForInput(t *testing.T) {
	p := newPeer(t)
	consumer, err := p.session.NewConsumer(t.Context(), jms.Queue("q"))
	noError(t, err)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	stalled := readerFunc(func([]byte) (int, error) {
		_, err := consumer.Receive(t.Context())
		interrupt()
		<-t.Context().Done()
		return 0, errors.Join(err, io.EOF)
	})
	input := io.MultiReader(strings.NewReader(`{"text":"a"}`+"\n"), stalled)
	runWith(ctx, input, io.Discard, "send", p.url, "queue:q").want(t, exitFailure, "line 2: interrupted", "1 message sent")
}
