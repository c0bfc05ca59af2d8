package claims_test

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/replica"
)

var anEntry = rapid.Custom(func(t *rapid.T) claims.Entry {
	if content := claims.Content(rapid.IntRange(0, 2).Draw(t, "content")); content != claims.Selected {
		return claims.Entry{Content: content}
	}
	times := rapid.SampledFrom([]int64{0, 0, 0, 1, 1<<63 - 1})
	return claims.Entry{
		Content: claims.Selected, Priority: rapid.SampledFrom([]uint8{0, 4, 4, 9}).Draw(t, "priority"),
		Key:        rapid.SampledFrom([]claims.Key{0, 0, 1, 1<<64 - 1}).Draw(t, "key"),
		Expiration: times.Draw(t, "expiration"), DeliveryTime: times.Draw(t, "delivery time"),
	}
})

// describe gives the segments of data[from:to].
func describe(data []claims.Entry, from, to int) []claims.Segment {
	b := claims.NewSegmentBuilder(int64(from))
	for i := from; i < to; i++ {
		if data[i].Content != claims.Nothing {
			b.Add(int64(i), data[i])
		}
	}
	return b.Finish(int64(to))
}

// wantAgreement fails unless each segment says just what the data holds.
func wantAgreement(t rapid.TB, segments claims.Segments, data []claims.Entry) {
	for _, s := range segments {
		if s.Span[1] > int64(len(data)) {
			t.Fatalf("segment %v ends beyond the data, at %d", s.Span, len(data))
		}
		got := maps.Collect(s.Messages(0))
		for offset := s.Span[0]; offset < s.Span[1]; offset++ {
			if got[offset] != data[offset] {
				t.Fatalf("offset %d is described as %+v, and holds %+v", offset, got[offset], data[offset])
			}
		}
	}
}

// Owners read any ranges, and their segments arrive late: after a truncation, an eviction or the
// making of a new topic.
func TestTheSharedIndexAgreesWithTheData(t *testing.T) {
	var accepted, stale int
	rapid.Check(t, func(t *rapid.T) {
		var data []claims.Entry
		var queued []record
		machine, epoch, topic := claims.New(), int32(1), "t"
		state := replica.New[claims.Command, claims.Result](machine)
		write := func(r record) {
			apply(t, state, int(state.Next), entry{value: r.Encode(), producer: replica.NoTxn})
		}
		do := func(commands ...claims.Command) {
			for _, c := range commands {
				write(record{By: "admin", Do: &c})
			}
		}
		create := func() {
			do(claims.Command{Op: claims.Create, Reset: true}, claims.Command{Op: claims.Bind, TopicID: topic},
				claims.Command{Op: claims.NewEpoch, Epoch: epoch}, claims.Command{Op: claims.Open})
		}
		segments := func() claims.Segments {
			if x := machine.Groups[""].Indexes[""]; x != nil {
				return x.Segments
			}
			return nil
		}
		create()
		owner := rapid.SampledFrom([]replica.Owner{"a", "b", "c"})
		t.Repeat(map[string]func(*rapid.T){
			"send": func(t *rapid.T) { data = append(data, rapid.SliceOfN(anEntry, 1, 8).Draw(t, "entries")...) },
			"read": func(t *rapid.T) {
				from := rapid.IntRange(0, len(data)).Draw(t, "from")
				if l := segments(); len(l) > 0 && rapid.Bool().Draw(t, "on") {
					from = int(l[len(l)-1].Span[1])
				}
				for _, s := range describe(data, from, rapid.IntRange(from, len(data)).Draw(t, "to")) {
					queued = append(queued, record{By: owner.Draw(t, "by"), Do: &claims.Command{Op: claims.Share, TopicID: topic, Epoch: epoch, Segment: &s}})
				}
			},
			"arrive": func(t *rapid.T) {
				n := rapid.IntRange(0, len(queued)).Draw(t, "records")
				for _, r := range queued[:n] {
					if write(r); r.Do.TopicID != topic || r.Do.Epoch != epoch {
						stale++
					} else if accepted++; !segments().Covers(r.Do.Segment.Span, machine.Groups[""].Done) {
						t.Fatalf("%v was not added", r.Do.Segment.Span)
					}
				}
				queued = queued[n:]
			},
			"damage": func(t *rapid.T) {
				for _, s := range describe(data, 0, len(data)) {
					if rapid.Bool().Draw(t, "cut") {
						s.Runs = s.Runs[:rapid.IntRange(0, len(s.Runs)-1).Draw(t, "bytes")]
					} else {
						s.Span[1] += rapid.SampledFrom([]int64{-1, 1}).Draw(t, "offsets")
					}
					do(claims.Command{Op: claims.Share, TopicID: topic, Epoch: epoch, Segment: &s})
				}
			},
			"settle": func(t *rapid.T) {
				do(claims.Command{Op: claims.Skip, Spans: []claims.Span{{0, int64(rapid.IntRange(0, len(data)).Draw(t, "to"))}}})
			},
			"truncate": func(t *rapid.T) {
				data = data[:rapid.IntRange(0, len(data)).Draw(t, "kept")]
				epoch++
				do(claims.Command{Op: claims.NewEpoch, From: epoch - 1, Epoch: epoch, At: int64(len(data))})
			},
			"make anew": func(*rapid.T) {
				data, epoch, topic = nil, 1, topic+"'"
				create()
			},
			"leave": func(t *rapid.T) { write(record{By: owner.Draw(t, "by"), Leave: true}) },
			"restore": func(t *rapid.T) {
				var err error
				machine = claims.New()
				if state, err = replica.Restore(machine, replica.Snapshot{At: state.Next, Data: state.Snapshot(1 << 30)[0].Data}); err != nil {
					t.Fatal(err)
				}
			},
			"": func(t *rapid.T) { wantAgreement(t, segments(), data) },
		})
	})
	if accepted == 0 || stale == 0 {
		t.Error("the runs left out a situation that they are there for")
	}
}

func TestALongIndexIsSplitAndBounded(t *testing.T) {
	data := make([]claims.Entry, 100_000)
	for i := range data {
		data[i] = claims.Entry{Content: claims.Selected, Key: claims.Key(i + 1)}
	}
	var kept claims.Segments
	all := claims.Segments(describe(data, 0, len(data)))
	for _, s := range all {
		if kept.Add(s, nil); len(s.Runs) > 64<<10 {
			t.Fatalf("a segment has %d bytes", len(s.Runs))
		}
	}
	wantAgreement(t, all, data)
	if whole := (claims.Span{0, int64(len(data))}); !all.Covers(whole, nil) || kept.At(50_000) != nil || !kept.Covers(claims.Span{80_000, whole[1]}, nil) {
		t.Errorf("of %d segments, %d are kept", len(all), len(kept))
	}
}

// The first message may be delayed for a day, and every snapshot meanwhile has the index.
func TestSettledSegmentsDoNotPileUpBehindAPendingOne(t *testing.T) {
	data := slices.Repeat([]claims.Entry{{Content: claims.Selected}}, 10_000)
	var kept claims.Segments
	for i := range data {
		if kept.Add(describe(data, i, i+1)[0], claims.OffsetSet{{1, max(int64(i), 2)}}); len(kept) > 2 || kept.At(0) == nil {
			t.Fatalf("after %d messages, %d segments are kept, from %v on", i+1, len(kept), kept[0].Span)
		}
	}
	wantAgreement(t, kept, data)
}

func TestTheRunsOfASegmentAreFrozen(t *testing.T) {
	plain := claims.Entry{Content: claims.Selected, Priority: 4}
	data := []claims.Entry{plain, plain, {}, {Content: claims.Unselected}, {Content: claims.Selected, Priority: 9, Key: 7, Expiration: 300, DeliveryTime: 5}}
	want := []byte{2, 4, 1, 0x80, 1, 0x81, 1, 0x79, 0, 0, 0, 0, 0, 0, 0, 7, 0xac, 2, 5}
	if got := describe(data, 0, len(data))[0].Runs; !slices.Equal(got, want) {
		t.Errorf("the runs are %x, want %x", got, want)
	}
}
