package rabbitmq

import (
	"time"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/wire"
)

// A consumer works in bulk if it settles bulkLot messages at a time, of a flow with
// a prefetch of bulkWindow. A millisecond's delay then leaves neither end idle.
const bulkLot, bulkWindow = 128, 300

// watchBacklog is for a job that is about to settle tags. If their consumer works in
// bulk, it has the queue's length told to the tap, which reads a backlog in larger
// pieces. A fast stream is no proof of one: its senders may be waiting for replies.
func (l *lane) watchBacklog(tags []uint64) {
	var h holding
	if len(tags) >= bulkLot {
		l.mu.Lock()
		h = l.ledger.open[tags[len(tags)-1]]
		l.mu.Unlock()
	}
	f := h.flow
	if f == nil || f.prefetch < bulkWindow || h.consumer == nil || h.consumer.session.transacted || h.queue.uncounted || h.queue.quorum {
		l.forgetBacklog()
		return
	}
	if f.cancelled || f == l.counted && time.Since(l.countedAt) < wire.BacklogLife/2 {
		return
	}
	l.counted, l.countedAt = f, time.Now()
	l.start(func() error {
		n, err := l.length(h.queue.name)
		if l.counted == f {
			l.ch.tap.ExpectBacklog(f.tag, n)
		}
		return err
	})
}

func (l *lane) forgetBacklog() {
	if l.counted != nil {
		l.counted = nil
		l.ch.tap.ExpectBacklog("", 0)
	}
}
