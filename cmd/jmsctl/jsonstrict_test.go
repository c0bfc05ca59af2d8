package main

import "testing"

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
