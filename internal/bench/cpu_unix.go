//go:build unix

package bench

import (
	"syscall"
	"time"
)

// processCPU returns the user and system time used so far, or -1.
func processCPU() time.Duration {
	var u syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &u) != nil {
		return -1
	}
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}
