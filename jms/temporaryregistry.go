package jms

import (
	"maps"
	"slices"
	"sync"

	"github.com/polyjms/polyjms/jms/driver"
)

// A temporary is a temporary destination of this connection. It outlasts reconnections.
type temporary struct {
	destination Destination // as the application knows it
	kind        temporaryKind
	outage      outage

	// The registry's mutex guards the rest.
	brokerName driver.Destination // differs once it is restored on a broker that chooses the names
	driverConn *driverConn        // on which it was last created
}

// A temporaryRegistry holds a connection's temporary destinations, until they are deleted.
type temporaryRegistry struct {
	mu     sync.Mutex // guards byName and its values; only an outage's mutex is locked after it
	byName map[driver.Destination]*temporary
}

func (reg *temporaryRegistry) add(d driver.Destination, kind temporaryKind, dc *driverConn) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	if reg.byName == nil {
		reg.byName = map[driver.Destination]*temporary{}
	}
	reg.byName[d] = &temporary{destination: Destination{d}, kind: kind, brokerName: d, driverConn: dc}
}

func (reg *temporaryRegistry) remove(t *temporary) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	delete(reg.byName, t.destination.d)
}

// removeIfMissing removes t if it does not exist on dc, and reports whether it did.
func (reg *temporaryRegistry) removeIfMissing(t *temporary, dc *driverConn) bool {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	missing := t.driverConn != dc
	if missing {
		delete(reg.byName, t.destination.d)
	}
	return missing
}

// find returns nil unless d is a temporary destination of this connection.
func (reg *temporaryRegistry) find(d driver.Destination) *temporary {
	if !d.Temporary {
		return nil
	}
	reg.mu.Lock()
	defer reg.mu.Unlock()
	return reg.byName[d]
}

func (reg *temporaryRegistry) all() []*temporary {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	return slices.Collect(maps.Values(reg.byName))
}

// missing reports whether d is a temporary destination of this connection that has yet to be
// restored on dc.
func (reg *temporaryRegistry) missing(d driver.Destination, dc *driverConn) bool {
	if !d.Temporary {
		return false
	}
	reg.mu.Lock()
	defer reg.mu.Unlock()
	t := reg.byName[d]
	return t != nil && t.driverConn != dc
}

// lose records that the broker has ended t although dc lives, and reports whether that is news.
func (reg *temporaryRegistry) lose(t *temporary, dc *driverConn) bool {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	if t.driverConn != dc {
		return false
	}
	t.driverConn = nil
	return true
}

// restored records that t exists on dc under this name. It reports false if t has been deleted
// meanwhile, or dc has ended.
func (reg *temporaryRegistry) restored(t *temporary, dc *driverConn, name driver.Destination) bool {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	if reg.byName[t.destination.d] != t || dc.ended() {
		return false
	}
	t.brokerName, t.driverConn = name, dc
	t.outage.end()
	return true
}

// setDown records that t is down, unless it is up.
func (reg *temporaryRegistry) setDown(t *temporary, cause error) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	if t.driverConn == nil || t.driverConn.ended() {
		t.outage.begin(cause)
	}
}

// brokerName gives the name that d has now.
func (reg *temporaryRegistry) brokerName(d driver.Destination) driver.Destination {
	if !d.Temporary {
		return d
	}
	reg.mu.Lock()
	defer reg.mu.Unlock()
	if t := reg.byName[d]; t != nil {
		return t.brokerName
	}
	return d
}

// withBrokerNames returns w, or a copy if a temporary destination in it was renamed.
func (reg *temporaryRegistry) withBrokerNames(w *driver.Message) *driver.Message {
	to, replyTo := reg.brokerName(w.Destination), reg.brokerName(w.ReplyTo)
	if to == w.Destination && replyTo == w.ReplyTo {
		return w
	}
	renamed := *w
	renamed.Destination, renamed.ReplyTo = to, replyTo
	return &renamed
}
