package rabbitmq

// A ledger lists the unsettled deliveries of one channel. It does no I/O.
//
// The broker numbers deliveries from 1 without gaps, but they are entered in any
// order, as each consumer collects its own.
type ledger[T any] struct {
	open    map[uint64]T
	entered uint64 // how many have ever been entered
	highest uint64
}

func (l *ledger[T]) enter(tag uint64, v T) {
	if l.open == nil {
		l.open = map[uint64]T{}
	}
	l.open[tag] = v
	l.entered++
	l.highest = max(l.highest, tag)
}

// clearUpTo reports whether no delivery up to top is unsettled.
func (l *ledger[T]) clearUpTo(top uint64) bool {
	if l.entered != l.highest {
		return false // some are still on their way to the ledger
	}
	for tag := range l.open {
		if tag <= top {
			return false
		}
	}
	return true
}
