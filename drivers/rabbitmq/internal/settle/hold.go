package settle

// The broker closes a channel whose oldest delivery has had no answer within the consumer timeout.
// A quorum queue counts that against every message that the channel had, up to a delivery limit
// that a client cannot see. So deliveries that wait on purpose are held: they get a basic.nack
// in a transaction that is never committed. The channel takes that for an answer, and the queue
// never hears of it.
//
// That transaction has to be rolled back for each settlement, so the timeout can still strike a
// busy channel. Its successor then has a marker: a first delivery, never settled, from a queue
// with no timeout. There it is the marker that is held, whenever the timeout is to apply.

// markerTag is the delivery tag of a channel's marker.
const markerTag = 1

// Hold keeps the consumer timeout from the channel's deliveries, for as long as waiting says so.
// It is to be called at intervals, and applies to those that had arrived at the call before.
func (r *Receiver) Hold(waiting func() bool) error {
	ch := r.ch
	ch.mu.Lock()
	old, was := r.lastSeen, r.old
	r.lastSeen = ch.next - 1
	if r.unsettled == 0 || ch.lastUnsettledLocked(old) == 0 {
		old = 0
	}
	ch.mu.Unlock()
	waits := old > 0 && waiting()
	if !waits && ch.marker == nil {
		old = 0
	}
	if old == 0 && was == 0 {
		return nil
	}
	return ch.call(func() error {
		ch.mu.Lock()
		defer ch.mu.Unlock()
		r.old, r.waiting = old, waits
		return nil
	})
}

// lastUnsettledLocked gives the highest tag of an unsettled delivery that is at most upTo, or 0.
func (ch *Channel) lastUnsettledLocked(upTo uint64) (last uint64) {
	if upTo == 0 {
		return 0
	}
	for tag := range ch.unsettled {
		if tag <= upTo {
			last = max(last, tag)
		}
	}
	return last
}

// holdCallLocked makes the open transaction hold what the receivers need.
func (ch *Channel) holdCallLocked() error {
	if ch.IsClosed() { // ch.waiting stays as it was before.
		return nil
	}
	var old uint64
	ch.mu.Lock()
	ch.waiting = false
	for r := range ch.receivers {
		old, ch.waiting = max(old, r.old), ch.waiting || r.waiting
	}
	last := ch.lastUnsettledLocked(old)
	if last > 0 && ch.marker != nil {
		if last = markerTag; ch.waiting {
			last = 0
		}
	}
	ch.mu.Unlock()
	switch {
	case last == 0:
		return ch.endHoldCallLocked()
	case last <= ch.held:
		return nil
	}
	ch.held = last
	return ch.amqp.Nack(last, true, true)
}

// endHoldCallLocked must come before anything is added to a transaction, or one is committed.
func (ch *Channel) endHoldCallLocked() error {
	if ch.held == 0 {
		return nil
	}
	ch.held = 0
	return ch.amqp.TxRollback()
}

// TakeMarker takes the message of a queue with no consumer timeout as the marker. It must be
// the first use of the channel. Close calls remove.
func (ch *Channel) TakeMarker(queue string, remove func()) error {
	return ch.call(func() error {
		_, found, err := ch.amqp.Get(queue, false)
		if !found {
			remove()
			return err
		}
		ch.mu.Lock()
		defer ch.mu.Unlock()
		ch.marker, ch.next = remove, markerTag+1
		return nil
	})
}
