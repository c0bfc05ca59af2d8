package jmssql

import (
	"context"
	"time"
)

// The pauses between failures are timed, since only another attempt shows that the trouble
// has passed. A shorter limit floods the log during an outage, and a longer one idles after it.
const firstPause, longestPause = 100 * time.Millisecond, 5 * time.Second

// backoff returns the pause after so many failures in a row.
func backoff(failures int) time.Duration {
	return min(firstPause<<min(failures-1, 16), longestPause)
}

// withGrace returns a context that ends d after ctx does. It has none of ctx's values.
func withGrace(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.Background())
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(d, cancel) })
	return longer, func() { stop(); cancel() }
}
