package socket

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/polyjms/polyjms/internal/sendbuf"
)

// over runs f with a socket whose peer reads only when f does.
func over(t *testing.T, f func(t *testing.T, s *Socket, peer net.Conn)) {
	synctest.Test(t, func(t *testing.T) {
		ours, peer := net.Pipe()
		s := New(ours)
		defer s.Close()
		f(t, s, peer)
	})
}

func TestALoneWriteLeavesAtOnceAndThoseBehindItTogether(t *testing.T) {
	over(t, func(t *testing.T, s *Socket, peer net.Conn) {
		start := time.Now()
		for _, frame := range []string{"a", "b", "c", "d"} {
			_, _ = io.WriteString(s, frame)
			synctest.Wait()
		}
		for _, want := range []string{"a", "bcd"} {
			buf := make([]byte, 10)
			if n, _ := peer.Read(buf); string(buf[:n]) != want {
				t.Errorf("one write had %q, want %q", buf[:n], want)
			}
		}
		if waited := time.Since(start); waited != 0 {
			t.Errorf("they waited %v", waited)
		}
	})
}

func TestGatheredBytesLeaveWhenThereAreEnoughOrInTime(t *testing.T) {
	over(t, func(t *testing.T, s *Socket, peer net.Conn) {
		buf := make([]byte, 2*gatherBytes)
		for size, wait := range map[int]time.Duration{10: gatherTime, gatherBytes / 2: 0} {
			start := time.Now()
			for range 2 {
				_ = s.Append(Gathered, func(b *sendbuf.Buffer) error {
					b.Bytes = append(b.Bytes, make([]byte, size)...)
					return nil
				})
				synctest.Wait()
			}
			if n, _ := peer.Read(buf); n != 2*size || time.Since(start) != wait {
				t.Errorf("twice %d bytes: a write of %d after %v", size, n, time.Since(start))
			}
			synctest.Wait()
		}
	})
}

func TestTheReadDeadlineMovesOnWhileBytesArrive(t *testing.T) {
	over(t, func(t *testing.T, s *Socket, peer net.Conn) {
		start := time.Now()
		_ = s.SetReadDeadline(start.Add(3 * time.Second))
		go func() {
			for range 10 {
				time.Sleep(time.Second)
				_, _ = peer.Write([]byte{1})
			}
		}()
		n, err := io.Copy(io.Discard, s)
		if n != 10 || !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(start) != 13*time.Second {
			t.Errorf("read %d bytes, and then %v after %v", n, err, time.Since(start))
		}
	})
}

// The kernel takes only a part of the first write, which the caller makes itself.
func TestWritesToAPeerThatReadsLateKeepTheirOrder(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	s := New(conn)
	defer s.Close()
	sent := make([]byte, 24<<20)
	rand.Read(sent)
	for part := range slices.Chunk(sent, 12<<20) {
		third := len(part) / 3
		_, _ = s.Write(part[:2*third])
		_ = s.Append(Now, func(b *sendbuf.Buffer) error {
			b.Lend(part[2*third : len(part)-1])
			b.Bytes = append(b.Bytes, part[len(part)-1])
			return nil
		})
	}
	peer, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer peer.Close()
	got := make([]byte, len(sent))
	if _, err := io.ReadFull(peer, got); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("other bytes arrived than were sent; error %v", err)
	}
}

func TestWaitHoldsBackWhileThePeerDoesNotRead(t *testing.T) {
	over(t, func(t *testing.T, s *Socket, peer net.Conn) {
		fill := func() {
			for range 2 {
				_, _ = s.Write(make([]byte, Backlog))
				synctest.Wait()
			}
		}
		fill()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := s.Wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with a full backlog: %v", err)
		}
		go func() { _, _ = io.CopyN(io.Discard, peer, Backlog) }()
		if err := s.Wait(t.Context()); err != nil {
			t.Errorf("once the peer reads: %v", err)
		}
		fill()
		time.AfterFunc(time.Second, func() { _ = peer.Close() })
		if err := s.Wait(t.Context()); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("when the peer hangs up: %v", err)
		}
		if _, err := s.Write([]byte{1}); err == nil {
			t.Error("a write succeeded after that")
		}
	})
}
