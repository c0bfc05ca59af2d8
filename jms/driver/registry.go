package driver

import (
	"maps"
	"slices"
	"sync"
)

// A Scheme is how a driver is reached by URL.
type Scheme struct {
	// TLS is set if the scheme asks for TLS; jms then fills in [Options.TLS].
	TLS bool

	// Open makes a connector from the hosts, path and parameters of u, with no
	// I/O. It reads every parameter that the driver knows, and jms then reports
	// bad values and unknown names. Credentials come later, in [Options].
	Open func(u *URL) (Connector, error)
}

var registry struct {
	sync.Mutex // guards schemes
	schemes    map[string]Scheme
}

// Register makes a driver available to jms.Dial under a URL scheme. It is meant
// for a driver's init function, and panics if the name is taken.
func Register(name string, s Scheme) {
	registry.Lock()
	defer registry.Unlock()
	if _, taken := registry.schemes[name]; taken {
		panic("driver: scheme " + name + " registered twice")
	}
	if registry.schemes == nil {
		registry.schemes = map[string]Scheme{}
	}
	registry.schemes[name] = s
}

// Lookup finds a registered scheme.
func Lookup(name string) (Scheme, bool) {
	registry.Lock()
	defer registry.Unlock()
	s, ok := registry.schemes[name]
	return s, ok
}

// Schemes lists the names of the registered schemes, in order.
func Schemes() []string {
	registry.Lock()
	defer registry.Unlock()
	return slices.Sorted(maps.Keys(registry.schemes))
}
