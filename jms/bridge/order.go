package bridge

import "github.com/polyjms/polyjms/jms"

// noteGroupOrder says where the messages of a group could lose their order. grouped is how many
// of the waiting messages have a group, or -1 if none could be looked at.
func (p *Plan) noteGroupOrder(config Config, near, far jms.Info, grouped int) {
	if grouped == 0 {
		return
	}
	const demand = "Open them with jms.WithGroupOrder."
	switch {
	case declares(far, "group.order"):
		p.note("On %s several consumers of the target can handle a message group out of order. %s", far.Product, demand)
	case declares(far, "group.order.commit") && !declares(near, "group.order.commit"):
		p.note("On %s a message group can lose its order when one of several consumers dies in a commit. %s", far.Product, demand)
	case declares(far, "group.order.returned") && !declares(near, "group.order.returned"):
		p.note("On %s a message group can lose its order when two consumers end in quick succession.", far.Product)
	}
	if grouped < 0 {
		return
	}
	p.note("Messages with a group, whose order matters: %d. A group goes on past a message that is parked.", grouped)
	if declares(near, "group.order") {
		p.note("From %s groups can cross out of order after a reconnection, or if this bridge is not the queue's only consumer.", near.Product)
	}
	if config.Batch > 1 {
		p.note("A nearly full target can refuse one message of a group and take the next. A batch of 1 prevents that (Batch, --batch).")
	}
}
