package main

import (
	"testing"
	"time"

	"github.com/polyjms/polyjms/jms"
)

func TestDescribeEscapesEveryField(t *testing.T) {
	m := &jms.Message{
		CorrelationID: "c\r", Type: "t\a", GroupID: "g\u009b", ReplyTo: jms.Queue("r\n"),
		Properties: map[string]any{"k\x1b": "v\n", "n": int64(7)},
		Body:       jms.Text("\x1b[2J\"é\"\n\xff\u202e"),
	}
	jms.RestoreHeaders(m, jms.Headers{ID: "ID:\b", Destination: jms.Queue("q"), Priority: 7, DeliveryMode: jms.NonPersistent, DeliveryCount: 2})
	got, err := describeMessage(m)
	noError(t, err)
	const want = `ID:\b on queue:q
  priority        7
  mode            non-persistent
  delivery count  2
  correlation id  c\r
  reply to        queue:r\n
  type            t\a
  group           g\u009b
  property        k\x1b = "v\n"
  property        n = 7 (int64)
  text            \x1b[2J"é"\n\xff\u202e

`
	if string(got) != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestDescribeTime(t *testing.T) {
	at := time.Date(2026, 1, 31, 12, 0, 0, 5e6, time.FixedZone("", 3600))
	if got, want := describeTime(at), "2026-01-31 12:00:00.005 +01:00"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
