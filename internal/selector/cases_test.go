package selector

import (
	"encoding/json"
	"errors"
	"os"
	"testing"

	"github.com/polyjms/polyjms/jms/driver"
)

// A recordedCase is a line of testdata/selectors.jsonl.
type recordedCase struct {
	Selector string
	Headers  struct {
		Priority      uint8
		Persistent    bool
		Type          string
		CorrelationID string
	}
	Properties map[string]typedValue
	Want       string
}

type typedValue struct {
	Type  string
	Value json.RawMessage
}

func decodeAs[T any](raw json.RawMessage) (any, error) {
	var v T
	err := json.Unmarshal(raw, &v)
	return v, err
}

var decoders = map[string]func(json.RawMessage) (any, error){
	"bool": decodeAs[bool], "string": decodeAs[string],
	"int8": decodeAs[int8], "int16": decodeAs[int16], "int32": decodeAs[int32], "int64": decodeAs[int64],
	"float32": decodeAs[float32], "float64": decodeAs[float64],
}

func (c recordedCase) message(t testing.TB) *driver.Message {
	h := c.Headers
	m := &driver.Message{Priority: h.Priority, Persistent: h.Persistent, Type: h.Type, CorrelationID: h.CorrelationID, Properties: props{}}
	for name, p := range c.Properties {
		v, err := decoders[p.Type](p.Value)
		if err != nil {
			t.Fatal(err)
		}
		if name == "JMSXGroupID" { // package jms moves it to the field too
			m.GroupID = v.(string)
		} else {
			m.Properties[name] = v
		}
	}
	return m
}

func recordedCases(t testing.TB) (cases []recordedCase) {
	f, err := os.Open("testdata/selectors.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	lines := json.NewDecoder(f)
	lines.DisallowUnknownFields()
	for lines.More() {
		var c recordedCase
		c.Headers.Priority, c.Headers.Persistent = 4, true
		if err := lines.Decode(&c); err != nil {
			t.Fatal(err)
		}
		cases = append(cases, c)
	}
	if len(cases) != 600 {
		t.Fatalf("read %d cases, want 600", len(cases))
	}
	return cases
}

type props = map[string]any

func TestRecordedCases(t *testing.T) {
	for i, c := range recordedCases(t) {
		got := "nomatch"
		switch s, err := Compile(c.Selector); {
		case errors.Is(err, driver.ErrInvalidSelector):
			got = "invalid"
		case err != nil:
			got = err.Error()
		case s.Match(c.message(t)):
			got = "match"
		}
		if got != c.Want {
			t.Errorf("line %d: %q gives %s, want %s", i+1, c.Selector, got, c.Want)
		}
	}
}
