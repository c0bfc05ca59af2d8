package jms

import "time"

// hungAfter is how long the application may have a message for a retry before the broker's
// timeout applies to it again. With less, a handler that is slow to fail would have its message
// taken back in an outage. With more, one that hangs would keep it from other consumers for longer.
const hungAfter = 30 * time.Minute

// waiting is the driver's [driver.Source.Waiting].
func (dcons *driverConsumer) waiting() bool {
	cs := dcons.owner
	s := cs.session
	s.mu.Lock()
	defer s.mu.Unlock()
	settling := dcons.settling
	dcons.settling = 0
	for d := range cs.deliveries.all() {
		switch d.state {
		case stateBuffered:
			if d.handovers > 0 || s.stopped {
				return true
			}
		case stateHandedOver:
			retriesByItself := s.mode == IndividualAck && cs.policy.MaxDeliveries < 0 // as a bridge does
			if retriesByItself || d.handovers > 1 && time.Since(cs.lastRetry) < hungAfter {
				return true
			}
		case stateSettling: // A full broker can block a commit.
			if dcons.settling == 0 {
				dcons.settling = d.seq
			}
			if d.seq == settling || d.handovers > 1 {
				return true
			}
		default:
			return true
		}
	}
	return false
}
