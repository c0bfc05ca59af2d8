package drivertest

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/polyjms/polyjms/jms"
)

// CountReceived has a connection add to total every byte that its sockets receive.
func CountReceived(total *atomic.Int64) jms.DialOption {
	return jms.WithDialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return countingConn{conn, total}, nil
	})
}

type countingConn struct {
	net.Conn
	received *atomic.Int64
}

func (c countingConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.received.Add(int64(n))
	return n, err
}
