package acceptance

import (
	"context"
	"os"
	"strconv"
	"testing"

	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
)

// passStuckGroup blocks a group whose backlog is larger than the consumer may hold, and wants
// the messages behind that handled meanwhile. It then calls passed, and lets the group go on.
// The group has later more messages at the end of the queue.
func passStuckGroup(r *rig, backlog, later, size, prefetchBytes int, passed func()) {
	const others = 20
	queue, filler := r.queue(), r.dial(r.url)
	s := r.session(filler, jms.Transacted)
	var group []string
	for i := range backlog + others + later {
		m := &jms.Message{Body: make(jms.Bytes, size), GroupID: "stuck", CorrelationID: strconv.Itoa(i)}
		if i >= backlog && i < backlog+others {
			m.GroupID = m.CorrelationID
		} else {
			group = append(group, m.CorrelationID)
		}
		if r.ok(s.Send(r.ctx, queue, m)); i%(512<<10/size) == 0 {
			r.ok(s.Commit(r.ctx))
		}
	}
	r.ok(s.Commit(r.ctx))
	r.ok(filler.Close(r.ctx))

	conn := r.dial(r.url, jms.WithLimits(jms.Limits{PrefetchBytes: prefetchBytes}))
	ctx, stop := context.WithCancel(r.ctx)
	defer stop()
	open, handled, served := make(chan struct{}), make(chan string, len(group)+others), make(chan error, 1)
	go func() {
		served <- conn.ServeBatch(ctx, queue, func(_ context.Context, _ *jms.Session, ms []*jms.Message) error {
			if ms[0].GroupID == "stuck" {
				select {
				case <-open:
				case <-ctx.Done():
				}
			}
			for _, m := range ms {
				if n := len(m.Body.(jms.Bytes)); n != size {
					r.Errorf("message %s has %d bytes", m.CorrelationID, n)
				}
				handled <- m.CorrelationID
			}
			return nil
		}, jms.WithConcurrency(4))
	}()
	for range others {
		next(r, handled)
	}
	passed()
	close(open)
	for _, want := range group {
		if got := next(r, handled); got != want {
			r.Fatalf("the group went on with message %s, want %s", got, want)
		}
	}
	stop()
	r.ok(next(r, served))
}

// parking lists the backends that can take a stuck group's backlog back. Classic's test is with its driver.
var parking = []string{"artemis", "rabbitmq", "kafka", "kafka-native"}

func TestAStuckGroupDoesNotStallTheOthers(t *testing.T) {
	inParallel(t, parking, func(r *rig) { passStuckGroup(r, 600, 0, 1<<10, 256<<10, func() {}) })
}

func TestAStuckGroupThatGoesOnWhileMoreOfItArrivesKeepsItsOrder(t *testing.T) {
	inParallel(t, parking, func(r *rig) { passStuckGroup(r, 100, 1500, 1<<10, 64<<10, func() {}) })
}

// The driver of native topics keeps the content only of what it has fetched lately.
func TestALargeBacklogOfAStuckGroupIsFetchedAgain(t *testing.T) {
	inParallel(t, []string{"kafka-native"}, func(r *rig) { passStuckGroup(r, 400, 0, 128<<10, 4<<20, func() {}) })
}

// The heap shows what drivers hold as well. So this test runs alone, on one backend after another.
func TestAStuckGroupDoesNotFillMemory(t *testing.T) {
	if os.Getenv("POLYJMS_LONG_TESTS") != "1" {
		t.Skip("set POLYJMS_LONG_TESTS=1")
	}
	const backlog, allowed = 100_000, 100 << 20
	for _, backend := range parking {
		t.Run(backend, func(t *testing.T) {
			r, before := newRig(t, backend), drivertest.LiveHeap()
			passStuckGroup(r, backlog, 0, 1<<10, 0, func() {
				held := drivertest.LiveHeap() - before
				if r.Logf("the heap grew by %d MiB", held>>20); held > allowed {
					r.Errorf("that is over %d MiB", allowed>>20)
				}
			})
		})
	}
}
