package main

import (
	"testing"
	"time"
)

func TestSendRefusesWhatItWouldAlter(t *testing.T) {
	p := newPeer(t)
	for line, want := range map[string]string{
		`{"text":"a","text":"b"}`:                  `"text" is given twice`,
		`{"text":"a","Text":"b"}`:                  `"Text" is given twice`,
		`{"properties":{"n":1,"n":2}}`:             `"n" is given twice`,
		`{"stream":[1,{"int8":1,"int8":2}]}`:       `"int8" is given twice`,
		`{"object":{"data":"AA==","DATA":"AQ=="}}`: `"DATA" is given twice`,
		`{"text":"cut \ud83c"}`:                    `\ud83c is half of a character`,
		`{"map":{"\uDF55\ud83c":1}}`:               `\uDF55 is half of a character`,
	} {
		jmsctl(t, line, "send", p.url, "queue:q").want(t, exitFailure, "line 1: "+want)
	}
	jmsctl(t, `{"text":"\ud83c\uDF55 \\ud83c","properties":{"n":1,"N":2,"text":3}}`, "send", p.url, "queue:q").want(t, 0)
	p.wantLeft("q", `🍕 \ud83c`)
}

func TestTimesAsOtherToolsWriteThem(t *testing.T) {
	for _, text := range []string{"2036-01-31T12:00:00.005Z", "2036-01-31 13:00:00.005+01:00", "2036-01-31T11:00:00.005-0100"} {
		m, err := decodeMessage([]byte(`{"expiration":"` + text + `"}`))
		if noError(t, err); !m.Expiration().Equal(time.Date(2036, 1, 31, 12, 0, 0, 5e6, time.UTC)) {
			t.Errorf("%s gives %v", text, m.Expiration())
		}
	}
	jmsctl(t, `{"expiration":"2036-01-31 12:00:00"}`, "send", "mem://", "queue:q").want(t, exitFailure, "is not a time")
}
