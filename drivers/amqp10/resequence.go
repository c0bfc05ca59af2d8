package amqp10

import (
	"hash/maphash"
	"slices"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/adapter"
)

const (
	// fingerprintBytes is how much of a payload tells it from others. The header and the id come first.
	fingerprintBytes = 4 << 10

	// maxAwaited is far more than Classic takes for a link. Only a broker that changes a message
	// each time it sends it gets there, and waiting for that message would never end.
	maxAwaited = 10 * classicStep
)

var fingerprintSeed = maphash.MakeSeed()

// A resequencer keeps the order of the messages that a prefetcher releases on Classic. That broker
// sends them again on the same link, but behind any that it has taken for the link and not yet
// sent. Those are released in their turn, until the oldest comes round.
type resequencer struct {
	awaited []awaitedMessage // in the order of their first arrival
}

type awaitedMessage struct {
	fingerprint uint64
	released    bool // since it last arrived
}

// admit reports whether a is the next message in order and is wanted. If not, it awaits a again.
func (r *resequencer) admit(a adapter.Arrival, wanted bool) bool {
	if len(r.awaited) >= maxAwaited && wanted && r.awaited[0].released {
		r.awaited = nil
	}
	if len(r.awaited) == 0 && wanted {
		return true
	}
	fingerprint := maphash.Bytes(fingerprintSeed, a.Payload[:min(len(a.Payload), fingerprintBytes)])
	switch i := slices.Index(r.awaited, awaitedMessage{fingerprint, true}); {
	case i < 0:
		r.awaited = append(r.awaited, awaitedMessage{fingerprint: fingerprint})
	case i == 0 && wanted:
		r.awaited = r.awaited[1:]
		return true
	default:
		r.awaited[i].released = false
	}
	return false
}

// release records that all that was not admitted goes back to the broker.
func (r *resequencer) release() {
	for i := range r.awaited {
		r.awaited[i].released = true
	}
}
