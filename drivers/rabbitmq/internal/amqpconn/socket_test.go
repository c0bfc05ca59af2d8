package amqpconn

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// over runs f with a socket whose peer reads only when f does.
func over(t *testing.T, f func(t *testing.T, s *socket, peer net.Conn)) {
	synctest.Test(t, func(t *testing.T) {
		ours, peer := net.Pipe()
		s := newSocket(ours)
		defer s.Close()
		f(t, s, peer)
	})
}

func TestALoneWriteLeavesAtOnceAndThoseBehindItTogether(t *testing.T) {
	over(t, func(t *testing.T, s *socket, peer net.Conn) {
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

func TestWaitHoldsBackWhileThePeerDoesNotRead(t *testing.T) {
	over(t, func(t *testing.T, s *socket, peer net.Conn) {
		fill := func() {
			for range 2 {
				_, _ = s.Write(make([]byte, maxUnsent))
				synctest.Wait()
			}
		}
		fill()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := s.awaitRoom(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with a full backlog: %v", err)
		}
		go func() { _, _ = io.CopyN(io.Discard, peer, maxUnsent) }()
		if err := s.awaitRoom(t.Context()); err != nil {
			t.Errorf("once the peer reads: %v", err)
		}
		fill()
		time.AfterFunc(time.Second, func() { _ = peer.Close() })
		if err := s.awaitRoom(t.Context()); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("when the peer hangs up: %v", err)
		}
		if _, err := s.Write([]byte{1}); err == nil {
			t.Error("a write succeeded after that")
		}
	})
}

func TestOnlySilenceEndsARead(t *testing.T) {
	const limit = 3 * time.Second
	for name, pauses := range map[string][]time.Duration{
		"from the start":   nil,
		"after heartbeats": slices.Repeat([]time.Duration{limit * 9 / 10}, 10),
		"after a flood":    slices.Repeat([]time.Duration{limit / 1000}, 2000),
	} {
		t.Run(name, func(t *testing.T) {
			over(t, func(t *testing.T, s *socket, peer net.Conn) {
				ended := make(chan error, 1)
				go func() { _, err := io.Copy(io.Discard, s); ended <- err }()
				synctest.Wait()
				s.limitSilence(limit)
				for _, pause := range pauses {
					time.Sleep(pause)
					if _, err := peer.Write([]byte{1}); err != nil {
						t.Fatalf("the socket ended while its peer wrote: %v", <-ended)
					}
				}
				last := time.Now()
				if err, waited := <-ended, time.Since(last); !errors.Is(err, os.ErrDeadlineExceeded) || waited > limit || waited < limit*99/100 {
					t.Errorf("after %v of silence: %v", waited, err)
				}
			})
		})
	}
}
