package random

import (
	"context"

	"github.com/polyjms/polyjms/conformance/random/internal/program"
	"github.com/polyjms/polyjms/jms"
)

// A site is the queues and topics of one program at a time. A program that
// passes leaves them empty for another, as a Kafka topic is slow to create.
type site struct {
	prefix   string
	dests    map[jms.Destination]bool // those that may exist
	programs int
}

// maxTenants makes sure that programs go on meeting missing destinations.
const maxTenants = 20

func (s *site) destination(d program.Destination) jms.Destination {
	dest := jms.Queue(s.prefix + d.Name)
	if d.Topic {
		dest = jms.Topic(s.prefix + d.Name)
	}
	s.dests[dest] = true
	return dest
}

func (t *target) takeSite() *site {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.idle) == 0 {
		return &site{prefix: t.newPrefix(), dests: map[jms.Destination]bool{}}
	}
	s := t.idle[0]
	t.idle = t.idle[1:]
	return s
}

func (t *target) leaveSite(ctx context.Context, s *site, empty bool) {
	if s.programs++; !empty || s.programs == maxTenants {
		t.removeSite(ctx, s)
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.idle = append(t.idle, s)
}
