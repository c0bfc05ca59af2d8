// Package ctxtime has timed waits that a context can end.
package ctxtime

import (
	"context"
	"time"
)

// Sleep waits until d has passed or ctx has ended. It reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
