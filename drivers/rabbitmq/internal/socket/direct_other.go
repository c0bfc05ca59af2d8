//go:build !unix

package socket

import "net"

// directWriter has no means on this system to write without waiting.
func directWriter(net.Conn) func([]byte) int { return nil }
