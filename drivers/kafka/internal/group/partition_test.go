package group

import (
	"slices"
	"testing"
	"time"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
)

// fetched gives a partition that has queued the records up to next, and ends at end.
func fetched(next, end int64) *partition {
	p := new(partition)
	f := client.FetchResult{Next: next, HighWatermark: end}
	for offset := range next {
		f.Records = append(f.Records, client.Record{Offset: offset})
	}
	p.add(f, func(*client.Record) (int, bool) { return 0, true })
	return p
}

func TestLendingFollowsTheCreditAndThePace(t *testing.T) {
	now := time.Now()
	for _, c := range []struct {
		credit, delivered int
		end, want         int64
	}{
		{0, 0, 10_000, minDeliveryAhead}, {100, 0, 10_000, 100},
		{1, 8000, 10_000, 2000}, {1, 100_000, 50_000, 25_000}, {1, 9000, 600, 600},
	} {
		p := fetched(500, c.end)
		for range c.delivered {
			p.deliveries.count(now)
		}
		if got := p.nextDeliveryLimit(true, false, c.credit, now); got != c.want {
			t.Errorf("%+v: delivery limit %d", c, got)
		}
	}
}

// After a burst, the limit stays where it is for as long as a slow stream takes to reach it.
func TestABurstIsLentLittleBeyondItsEnd(t *testing.T) {
	now, p := time.Now(), fetched(3, 3)
	p.catchUps.count(now)
	for range 100_000 {
		p.deliveries.count(now)
	}
	if got, want := p.nextDeliveryLimit(true, true, 1, now), p.end+maxUnusedAhead; got != want {
		t.Errorf("the delivery limit is %d, want %d", got, want)
	}
}

func TestOnlyALiveStreamIsLentBeyondItsEnd(t *testing.T) {
	const partitions = liveCatchUps + 1 // the last gets nothing
	// The counters are read at the present time, so with this one they never age.
	now := time.Now().Add(time.Hour)
	all := make([]client.FetchResult, liveCatchUps)
	for i := range all {
		all[i] = client.FetchResult{TopicPartition: client.TopicPartition{Partition: int32(i)}, Records: make([]client.Record, 1), Next: 3, LastStable: 3}
	}
	for name, tc := range map[string]struct {
		fetches [][]client.FetchResult
		at      time.Time
		lent    int // the first partitions
	}{
		"one partition":      {slices.Repeat([][]client.FetchResult{all[:1]}, liveCatchUps), now, 1},
		"too few fetches":    {slices.Repeat([][]client.FetchResult{all[:1]}, liveCatchUps-1), now, 0},
		"each in turn":       {slices.Collect(slices.Chunk(all, 1)), now, liveCatchUps},
		"end of a backlog":   {[][]client.FetchResult{all}, now, 0},
		"after it has ended": {slices.Collect(slices.Chunk(all, 1)), time.Now().Add(-2 * rateInterval), 0},
	} {
		c := new(Consumer)
		for i := range partitions {
			p := fetched(3, 3)
			p.index, p.loaded = int32(i), true
			c.owned = append(c.owned, p)
		}
		for _, results := range tc.fetches {
			c.countCatchUpsLocked(results, c.owned, tc.at)
		}
		for p, got := range c.nextDeliveryLimitsLocked() {
			want := int64(3)
			if int(p.index) < tc.lent {
				want = minDeliveryAhead
			}
			if got != want {
				t.Errorf("%s: partition %d has the delivery limit %d, want %d", name, p.index, got, want)
			}
		}
	}
}
