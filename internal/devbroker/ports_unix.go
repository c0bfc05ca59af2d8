//go:build unix

package devbroker

import (
	"fmt"
	"syscall"
)

// checkFree binds a port, and releases it. No process is forked meanwhile, as that would keep
// the port until it had started its program. net.Listen will not do: on macOS it takes the same lock.
func checkFree(port int) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return fmt.Errorf("open a socket: %w", err)
	}
	defer func() { _ = syscall.Close(fd) }()
	if err = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err == nil {
		err = syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port})
	}
	if err != nil {
		return fmt.Errorf("bind %s: %w", loopback(port), err)
	}
	return nil
}
