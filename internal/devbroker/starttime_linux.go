package devbroker

import (
	"bytes"
	"fmt"
	"os"
	"strings"
)

// startTime returns a text that differs between any two processes that have
// had this pid, or "" if none runs under it now.
func startTime(pid int) string {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return ""
	}
	// Fields as proc(5) numbers them. The second is the name, which may hold spaces.
	rest := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	field := func(n int) string { return rest[n-3] }
	state, threads, ticksSinceBoot := field(3), field(20), field(22)

	// In a container nobody may reap a zombie. Its files stay open until its last thread has gone.
	if state == "Z" && threads == "1" {
		return ""
	}
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, the ticks alone serve
	return ticksSinceBoot + "@" + strings.TrimSpace(string(boot))
}
