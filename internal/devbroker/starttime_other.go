//go:build !linux

package devbroker

import (
	"os/exec"
	"strconv"
	"strings"
)

// startTime returns a text that differs between any two processes that have
// had this pid, or "" if none runs under it now.
func startTime(pid int) string {
	ps := exec.Command("ps", "-o", "state=", "-o", "lstart=", "-p", strconv.Itoa(pid))
	ps.Env = []string{"LC_ALL=C", "TZ=UTC"}
	out, err := ps.Output()
	fields := strings.Fields(string(out))
	if err != nil || len(fields) == 0 || strings.HasPrefix(fields[0], "Z") {
		return ""
	}
	return strings.Join(fields[1:], " ")
}
