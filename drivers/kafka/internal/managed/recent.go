package managed

import "time"

// A recentCount counts the events of the last one to two seconds. The zero value has none.
type recentCount struct {
	since             time.Time // when the present second began
	present, previous int
}

func (c *recentCount) add(now time.Time, n int) {
	c.advance(now)
	c.present += n
}

func (c *recentCount) total(now time.Time) int {
	c.advance(now)
	return c.previous + c.present
}

func (c *recentCount) advance(now time.Time) {
	switch age := now.Sub(c.since); {
	case age >= 2*time.Second:
		*c = recentCount{since: now}
	case age >= time.Second:
		*c = recentCount{since: c.since.Add(time.Second), previous: c.present}
	}
}
