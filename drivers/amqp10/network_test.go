package amqp10_test

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
	"github.com/polyjms/polyjms/jms"
)

// A network stands between the driver and a real broker.
type network struct {
	// edit may change each frame on its way to the broker. It is set before the dial.
	edit func(*wire.Frame)

	silent atomic.Bool  // nothing passes either way
	writes atomic.Int64 // calls of Write
	read   atomic.Int64 // bytes

	latest atomic.Pointer[socket]
}

func (n *network) option() jms.DialOption {
	return jms.WithDialer(func(ctx context.Context, kind, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, kind, addr)
		if err != nil {
			return nil, err
		}
		s := &socket{Conn: conn, network: n, closed: make(chan struct{})}
		n.latest.Store(s)
		return s, nil
	})
}

type socket struct {
	net.Conn
	*network
	closed chan struct{}
	once   sync.Once
}

func (s *socket) Read(b []byte) (int, error) {
	for {
		if n, err := s.Conn.Read(b); err != nil || !s.silent.Load() {
			s.read.Add(int64(n))
			return n, err
		}
	}
}

func (s *socket) Write(b []byte) (int, error) {
	if s.silent.Load() {
		<-s.closed
		return 0, net.ErrClosed
	}
	s.writes.Add(1)
	if s.edit == nil || bytes.HasPrefix(b, []byte("AMQP")) {
		return s.Conn.Write(b)
	}
	var out []byte
	for frames := bytes.NewReader(b); frames.Len() > 0; {
		raw, err := wire.ReadFrame(frames, nil, len(b))
		if err != nil {
			return 0, err
		}
		f, err := wire.ParseFrame(raw)
		if err != nil {
			return 0, err
		}
		before := wire.AppendFrame(nil, f)
		s.edit(&f)
		if after := wire.AppendFrame(nil, f); !bytes.Equal(before, after) {
			raw = after
		}
		out = append(out, raw...)
	}
	_, err := s.Conn.Write(out)
	return len(b), err
}

func (s *socket) Close() error {
	s.once.Do(func() { close(s.closed) })
	return s.Conn.Close()
}
