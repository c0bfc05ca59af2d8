package driver

// Info describes the broker behind a connection, as the driver is configured.
type Info struct {
	// Product and Version name the broker, as far as it tells them.
	Product, Version string

	// Protocol is that of the [Metadata] of the driver's messages, or empty if they have none.
	Protocol string

	// MaxMessageSize is the broker's limit in bytes, or zero if it has none or
	// does not tell. A driver refuses a larger message with [ErrTooLarge].
	MaxMessageSize int

	// Rejects is set if the broker has a dead-letter route of its own, which
	// the outcome [Rejected] takes.
	Rejects bool

	// TopicPatterns is set if [Session.Subscribe] takes a [Destination] that is a pattern.
	// Each message then has its own topic as its Destination, or the pattern if the broker
	// does not tell. The driver may subscribe more widely, as [Source.Match] tests the topic,
	// but it must still replace a durable subscription whose pattern has changed. It leaves
	// out the broker's own topics, unless the pattern's first word names them.
	TopicPatterns bool

	// GroupOrder is set if [Session.Subscribe] honours [Source.GroupOrder].
	GroupOrder bool

	// DeliveryLimit is the number of deliveries after which the broker by default removes a
	// message, if it counts one for all that a consumer held when it crashed, and none for
	// [Released]. Serve then holds no other message while it handles one that may crash it.
	DeliveryLimit int

	// MissesRedeliveries is set if a message that a consumer held when it crashed may be redelivered
	// with a Count of 1. Serve then also loads the [Attempts] of some first deliveries.
	MissesRedeliveries bool

	// Window is the most messages that are worth fetching ahead for a consumer that
	// sets no prefetch, or zero for 1,000. It is read from a [Connector]'s first connection.
	Window int

	// Forgets is set if the driver never reads a [Message], nor its body's Data, once
	// it has told the receipt nil, or returned nil from the Commit. Package jms then
	// uses their memory for a later send. It is the same on every connection of a
	// [Connector].
	Forgets bool

	// KeepsReturns is set if the broker keeps a returned message for the same [Consumer] until that
	// closes, and may deliver later ones first. Package jms then returns nothing while a
	// consumer is open, as with [Delivery.Keep]. It also keeps the prefetched messages of a closed
	// durable subscriber for as long as another can continue on its Consumer.
	KeepsReturns bool

	// Differences declares the behaviours in the conformance catalogue that this backend
	// does not meet in full.
	Differences []Difference
}

// A Difference declares that one behaviour is weaker on a backend, or refused.
type Difference struct {
	// ID is that of the behaviour in the catalogue, such as "tx.atomic".
	ID string

	// Unsupported is set if the behaviour is refused with [ErrNotSupported]. Otherwise the
	// suite checks the behaviour's weaker guarantee.
	Unsupported bool

	// Reason gives the cause in the broker, in a sentence.
	Reason string
}
