package group

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestAssignmentKeepsPinsAndBecomesEven(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		partitions := rapid.IntRange(1, 20).Draw(t, "partitions")
		members := make([]bid, rapid.IntRange(1, 6).Draw(t, "members"))
		for p := range int32(partitions) {
			if i := rapid.IntRange(-3, len(members)-1).Draw(t, "pinned by"); i >= 0 {
				members[i].Pinned = append(members[i].Pinned, p)
			}
		}
		bids, takers := map[string]bid{"other": {Topic: "other", Partitions: 2}}, 0
		for i, b := range members {
			b.Topic, b.Partitions, b.Active = "t", partitions, rapid.Bool().Draw(t, "active")
			if bids[fmt.Sprint(i)] = b; b.Active {
				takers++
			}
		}
		for round := range 2 {
			shares := negotiated(t, bids)
			if s := shares["other"]; len(s.Partitions) != 2 || s.Peers != 0 {
				t.Fatalf("the reader of another topic gets %+v", s)
			}
			delete(shares, "other")
			var all []int32
			for id, s := range shares {
				b := bids[id]
				all = append(all, s.Partitions...)
				if slices.ContainsFunc(b.Pinned, func(p int32) bool { return !slices.Contains(s.Partitions, p) }) || s.Peers != len(members)-1 {
					t.Fatalf("%+v gets %+v", b, s)
				}
				least, most := partitions/len(members), (partitions+len(members)-1)/len(members)
				if b.Active {
					least, most = partitions/takers, (partitions+takers-1)/takers
				} else if takers > 0 {
					least, most = 0, 0
				}
				if n := len(s.Partitions); round == 1 && (n < least || n > most || len(s.Leaving) > 0) {
					t.Fatalf("once the leaving partitions are given up, %+v gets %+v", b, s)
				}
				b.Pinned = slices.DeleteFunc(s.Partitions, func(p int32) bool { return slices.Contains(s.Leaving, p) })
				bids[id] = b
			}
			if slices.Sort(all); !slices.Equal(all, upTo(partitions)) {
				t.Fatalf("the shares make up %v", all)
			}
		}
	})
}

// negotiated takes the bids through their encodings.
func negotiated(t *rapid.T, bids map[string]bid) map[string]share {
	subscriptions, shares := map[string][]byte{}, map[string]share{}
	var err error
	for id, b := range bids {
		if subscriptions[id], err = b.encode(); err != nil {
			t.Fatal(err)
		}
	}
	assignments, err := lead(subscriptions)
	if err != nil {
		t.Fatal(err)
	}
	for id, assignment := range assignments {
		if shares[id], err = decodeShare(assignment); err != nil {
			t.Fatal(err)
		}
	}
	return shares
}

func TestBidFormat(t *testing.T) {
	got, err := bid{Topic: "t", Partitions: 3, Active: true, Pinned: []int32{2}, Round: 5}.encode()
	const want = "\x00\x00" + "\x00\x00\x00\x01\x00\x01t" + "\x00\x00\x00\x35" + `{"partitions":3,"active":true,"pinned":[2],"round":5}`
	if err != nil || string(got) != want {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestImplausibleBidsAreRefused(t *testing.T) {
	for _, b := range []bid{{Partitions: -1}, {Partitions: 2e9}, {Partitions: 1, Pinned: []int32{-1}}, {Partitions: 1, Pinned: []int32{2e9}}} {
		raw, err := b.encode()
		if err != nil {
			t.Fatal(err)
		}
		if _, err := lead(map[string][]byte{"m": raw}); err == nil {
			t.Errorf("%+v was accepted", b)
		}
	}
}

func TestShareFormat(t *testing.T) {
	const stored = "\x00\x00" + "\x00\x00\x00\x01\x00\x01t" + "\x00\x00\x00\x01\x00\x00\x00\x00" + "\x00\x00\x00\x0b" + `{"peers":0}`
	raw, _ := bid{Topic: "t", Partitions: 1}.encode()
	if got, err := lead(map[string][]byte{"m": raw}); err != nil || string(got["m"]) != stored {
		t.Errorf("wrote %q, %v", got["m"], err)
	}
	const leaving = "\x00\x00" + "\x00\x00\x00\x01\x00\x01t" + "\x00\x00\x00\x01\x00\x00\x00\x02" + "\x00\x00\x00\x19" + `{"leaving":[2],"peers":1}`
	if s, err := decodeShare([]byte(leaving)); err != nil || !slices.Equal(s.Partitions, []int32{2}) || !slices.Equal(s.Leaving, []int32{2}) || s.Peers != 1 {
		t.Errorf("read %+v, %v", s, err)
	}
}
