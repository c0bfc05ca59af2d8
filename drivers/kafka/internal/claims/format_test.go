package claims_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/replica"
	"github.com/polyjms/polyjms/internal/test/fuzz"
	"github.com/polyjms/polyjms/jms/driver"
)

// goldenSnapshot is the state that testdata/v1.jsonl leads to, with one more
// acknowledgement in a transaction. Brokers hold such data: neither may change.
const goldenSnapshot = `{"next":21,"owners":{"a":{"last":20},"c":{"last":11,"lease":10000}},"state":{"created":true,"resets":1,"trimmed":4,` +
	`"groups":{"S":{"done":[[0,5],[10,12]],"held":{"7":"a","9":"a"},"locked":{"9":1},"returns":{"5":{"failed":1},"8":{"lost":1}},` +
	`"waiters":[{"owner":"c","line":"f3"}]}},"dropped":["T"],"pins":{"c":4},"txns":{"77":[{"group":"S","spans":[[9,10]]}]}}}`

func goldenLog(t testing.TB, version string) [][]byte {
	data, err := os.ReadFile("testdata/" + version + ".jsonl")
	if err != nil {
		t.Fatal(err)
	}
	return bytes.Fields(data)
}

func replayGoldenLog(t *testing.T, version string) *reducer {
	s := replica.New[claims.Command, claims.Result](claims.New())
	for offset, line := range goldenLog(t, version) {
		r, err := replica.Decode[claims.Command](line)
		if err != nil {
			t.Fatal(err)
		}
		if again := r.Encode(); !bytes.Equal(again, line) {
			t.Errorf("%s is now written as %s", line, again)
		}
		s.Apply(int64(offset), r, replica.NoTxn)
	}
	return s
}

func TestVersion1IsFrozen(t *testing.T) {
	s := replayGoldenLog(t, "v1")
	s.Apply(s.Next, record{By: "a", Do: &claims.Command{Op: claims.Ack, Group: "S", Spans: []claims.Span{{9, 10}}}}, 77)
	restored, err := replica.Restore[claims.Command, claims.Result](claims.New(), replica.Snapshot{At: 21, Data: []byte(goldenSnapshot)})
	if err != nil {
		t.Fatal(err)
	}
	for _, state := range []*reducer{s, restored} {
		if got := string(state.Snapshot(replica.PartSize)[0].Data); got != goldenSnapshot {
			t.Errorf("\n got %s\nwant %s", got, goldenSnapshot)
		}
	}
}

func TestVersion2IsFrozen(t *testing.T) {
	const want = `{"next":5,"owners":{"a":{"last":1},"b":{"last":4}},"state":{"groups":{"":{"held":{"0":"a","1":"a","2":"b","4":"b"},"served":"b",` +
		`"keys":{"0":{"key":12638187200555641996,"view":1},"2":{"key":7,"view":3}},"attempts":{"2":{"count":1,"unfinished":2,"notBefore":3}}}}}}`
	if got := claims.KeyOf([]byte("a")); got != 12638187200555641996 {
		t.Errorf("the key of group a is now %d", got)
	}
	s := replayGoldenLog(t, "v2")
	if got := string(s.Snapshot(replica.PartSize)[0].Data); got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
	for _, version := range []string{`{"v":2,`, `{"v":1,`} { // with keys, and then with only attempts
		if got := (record{By: "a", Snapshot: &s.Snapshot(replica.PartSize)[0]}).Encode(); !bytes.HasPrefix(got, []byte(version)) {
			t.Errorf("the snapshot begins with %.7s, want %s", got, version)
		}
		s.Machine.Evict("a")
		s.Machine.Evict("b")
	}
}

func TestTheFirstTopicIDIsStoredUntilAReset(t *testing.T) {
	s := replica.New[claims.Command, claims.Result](claims.New())
	for _, step := range [][2]string{
		{`{"op":"bind","topicId":"first"}`, `{"topicId":"first"}`},
		{`{"op":"bind","topicId":"second"}`, `{"topicId":"first"}`},
		{`{"op":"create","reset":true}`, `{"created":true,"resets":1}`},
	} {
		r, err := replica.Decode[claims.Command]([]byte(`{"v":1,"by":"a","do":` + step[0] + `}`))
		if err != nil {
			t.Fatal(err)
		}
		s.Apply(s.Next, r, replica.NoTxn)
		if got := string(s.Snapshot(replica.PartSize)[0].Data); !strings.HasSuffix(got, `"state":`+step[1]+`}`) {
			t.Errorf("%s leads to %s", step[0], got)
		}
	}
}

func TestAnotherVersionIsRefusedAndJunkIsNot(t *testing.T) {
	_, err := replica.Decode[claims.Command]([]byte(`{"do":["a","new","shape"],"v":3,"by":"a"}`))
	if !errors.Is(err, driver.ErrNotSupported) || !strings.Contains(err.Error(), "version 3") {
		t.Errorf("version 3 gave %v", err)
	}
	for _, junk := range []string{"", "hello", "{}", `{"v":1}`, `{"v":1,"by":"a","do":7}`} {
		if _, err := replica.Decode[claims.Command]([]byte(junk)); !errors.Is(err, driver.ErrFormat) {
			t.Errorf("%q gave %v", junk, err)
		}
	}
}

// FuzzLog feeds any snapshot and any records to the reducer, which must neither
// panic nor reach a state that it cannot write down and read back.
func FuzzLog(f *testing.F) {
	f.Add([]byte(goldenSnapshot), bytes.Join(goldenLog(f, "v1"), []byte("\n")))
	f.Add([]byte(`{"next":21,"owners":{},"state":{"groups":{"":{"locked":{"3":1},"keys":{"3":{"key":7},"4":{"key":0}}}}}}`), bytes.Join(goldenLog(f, "v2"), []byte("\n")))
	f.Add([]byte(`{"next":21,"owners":{},"state":{"groups":{"":null,"S":{"done":[[9,3],[4,8],[0,5]],"held":null}},"pins":null}}`),
		[]byte(`{"v":1,"by":"a","do":{"op":"claim","group":"S","offsets":[-1,9223372036854775807],"want":9}}`))
	f.Add([]byte(`{"next":21,"owners":{},"state":null}`), []byte(`{"v":1,"by":"a","do":{"op":"skip","spans":[[5,-5]]}}`))
	f.Add([]byte(`{"next":21,"owners":{},"state":{"topicId":"t","groups":{"":{"indexes":{"x":null,"":{"members":["a"],"segments":[{"span":[0,9],"runs":"AQQ="}]}}}}}}`),
		[]byte(`{"v":1,"by":"b","do":{"op":"share","topicId":"t","segment":{"span":[9,10],"runs":"AQQ="}}}`))
	fuzz.Run(f, func(t *testing.T, snapshot, log []byte) {
		s, err := replica.Restore[claims.Command, claims.Result](claims.New(), replica.Snapshot{At: 21, Data: snapshot})
		if err != nil {
			s = replica.New[claims.Command, claims.Result](claims.New())
		}
		var assembler replica.Assembler
		for line := range bytes.Lines(log) {
			r, err := replica.Decode[claims.Command](line)
			if err != nil {
				s.End(s.Next, 1, len(line)%2 == 0)
				continue
			}
			if r.Do != nil {
				if want, _ := json.Marshal(r.Do); !bytes.Equal(r.Do.AppendJSON(nil), want) {
					t.Fatalf("%s is written as %s", want, r.Do.AppendJSON(nil))
				}
			}
			if r.Snapshot != nil {
				assembler.Add(r.By, *r.Snapshot)
			}
			s.Apply(s.Next, r, min(r.Seq%3-1, 1))
		}
		data := s.Snapshot(1 << 30)[0].Data
		back, err := replica.Restore[claims.Command, claims.Result](claims.New(), replica.Snapshot{At: s.Next, Data: data})
		if err != nil {
			t.Fatal(err)
		}
		if again := back.Snapshot(1 << 30)[0].Data; !bytes.Equal(again, data) {
			t.Fatalf("%s reads back as %s", data, again)
		}
	})
}
