package wire

import (
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/socket"
)

// A feed is a connection with two channels, of which the first has a consumer.
type feed struct {
	conn       *Conn
	tap, other *Tap
	broker     net.Conn
}

// feeding runs f over a pipe, which stands in for TCP if plain is set.
func feeding(t *testing.T, plain bool, f func(*testing.T, feed)) {
	synctest.Test(t, func(t *testing.T) {
		ours, broker := net.Pipe()
		c := New(socket.New(ours))
		defer c.Close()
		c.plain = c.plain || plain
		go func() { _, _ = io.Copy(io.Discard, broker) }()
		go func() { _, _ = io.Copy(io.Discard, c) }()
		_, _ = io.WriteString(c, greeting)
		for channel := range byte(2) {
			_, _ = io.WriteString(c, frame(1, channel+1, "\x00\x14\x00\x0a\x00"))
			_, _ = io.WriteString(broker, frame(1, channel+1, "\x00\x14\x00\x0b"))
		}
		synctest.Wait()
		c.tap(1).Expect("c", 100)
		f(t, feed{c, c.tap(1), c.tap(2), broker})
	})
}

// rests sends three messages one by one, and gives how often the reader rested after one.
func (f feed) rests(size uint16) int {
	start := time.Now()
	message := deliver + frame(2, 1, "\x00\x3c\x00\x00"+string([]byte{6: byte(size >> 8), 7: byte(size)})+"\x00\x00") + frame(3, 1, strings.Repeat("a", int(size)))
	for _, packet := range []string{message, message, message, heartbeat} {
		_, _ = io.WriteString(f.broker, packet)
	}
	return int(time.Since(start) / restTime)
}

func TestTheReaderRestsOnlyWithinABacklog(t *testing.T) {
	otherRequest := frame(1, 2, "\x00\x3c\x00\x0a")
	for name, c := range map[string]struct {
		arrange func(feed)
		size    uint16
		want    int
	}{
		"a backlog":                  {func(feed) {}, smallBody, 3},
		"its last message":           {func(f feed) { f.tap.ExpectBacklog("c", 2) }, 1, 1},
		"none":                       {func(f feed) { f.tap.ExpectBacklog("c", 0) }, 1, 0},
		"another consumer's":         {func(f feed) { f.tap.ExpectBacklog("d", 9) }, 1, 0},
		"an old one":                 {func(feed) { time.Sleep(BacklogLife + 1) }, 1, 0},
		"large messages":             {func(feed) {}, smallBody + 1, 0},
		"its own commit":             {func(f feed) { _ = f.tap.StartCommit(nil) }, 1, 3},
		"another channel's commit":   {func(f feed) { _ = f.other.StartCommit(nil) }, 1, 0},
		"a request of the library":   {func(f feed) { _, _ = io.WriteString(f.conn, otherRequest) }, 1, 0},
		"a channel that ends asking": {func(f feed) { _ = f.other.StartCommit(nil); f.other.end() }, 1, 3},
		"an answered commit": {func(f feed) {
			_ = f.other.StartCommit(nil)
			_, _ = io.WriteString(f.broker, frame(1, 2, "\x00\x5a\x00\x15"))
		}, 1, 3},
	} {
		t.Run(name, func(t *testing.T) {
			feeding(t, true, func(t *testing.T, f feed) {
				f.tap.ExpectBacklog("c", 9)
				c.arrange(f)
				if got := f.rests(c.size); got != c.want {
					t.Errorf("it rested %d times, want %d", got, c.want)
				}
			})
		})
	}
}

func TestTheReaderNeverRestsOnATransportThatReadsInPieces(t *testing.T) {
	feeding(t, false, func(t *testing.T, f feed) {
		if f.tap.ExpectBacklog("c", 9); f.rests(1) != 0 {
			t.Error("it rested")
		}
	})
}

func TestARequestEndsARest(t *testing.T) {
	feeding(t, true, func(t *testing.T, f feed) {
		f.tap.ExpectBacklog("c", 9)
		start := time.Now()
		_, _ = io.WriteString(f.broker, deliver+header(0, "\x00\x00"))
		synctest.Wait()
		_ = f.other.StartCommit(nil)
		if _, _ = io.WriteString(f.broker, heartbeat); time.Since(start) != 0 {
			t.Errorf("the next read came after %v", time.Since(start))
		}
	})
}
