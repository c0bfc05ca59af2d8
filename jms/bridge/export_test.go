package bridge

// MaxRelays is the bound on reply destinations, for tests.
const MaxRelays = maxRelays

// Relays returns how many relays are open.
func (b *Bridge) Relays() int {
	b.relays.mu.Lock()
	defer b.relays.mu.Unlock()
	return len(b.relays.open)
}
