package managed

import (
	"testing"
	"time"
)

func TestARecentCountForgets(t *testing.T) {
	var c recentCount
	start := time.Now()
	for _, step := range []struct{ ms, add, want int }{{0, 1, 1}, {900, 2, 3}, {1500, 4, 7}, {2000, 8, 12}, {4000, 0, 0}} {
		now := start.Add(time.Duration(step.ms) * time.Millisecond)
		if c.add(now, step.add); c.total(now) != step.want {
			t.Errorf("after %d ms the count is %d, want %d", step.ms, c.total(now), step.want)
		}
	}
}
