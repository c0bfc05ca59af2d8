//go:build unix

package socket

import (
	"net"
	"syscall"
)

// directWriter returns a function that writes as much as the kernel takes at once,
// or nil if conn is not a plain TCP connection. Its calls must not overlap.
func directWriter(conn net.Conn) func([]byte) int {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	var rest []byte
	write := func(fd uintptr) bool {
		if n, _ := syscall.Write(int(fd), rest); n > 0 {
			rest = rest[n:]
		}
		return true
	}
	return func(p []byte) int {
		rest = p
		_ = raw.Write(write) // the write of the rest meets any failure again
		n := len(p) - len(rest)
		rest = nil
		return n
	}
}
