package driver

// A Source describes what a consumer or a browser reads.
type Source struct {
	Destination Destination

	// Subscription is the name of a durable or shared subscription to a topic.
	// It counts within the connection's client id, and shared non-durable
	// subscriptions have names of their own, apart from durable ones.
	Subscription    string
	Durable, Shared bool

	// Selector is a valid selector as the application wrote it, or empty.
	Selector string

	// NoLocal leaves out messages whose Origin is [Options.Origin].
	NoLocal bool

	// GroupOrder demands that no message of a group is delivered while another consumer
	// holds an earlier one. Subscribe fails with [ErrNotSupported] if this source cannot
	// give that. It is set only if [Info.GroupOrder] is.
	GroupOrder bool

	// Match reports whether a message passes Selector, NoLocal and a pattern; it is nil if
	// all do. A driver delivers exactly the messages that pass, whether it asks
	// Match or has the broker filter. Match may run in several goroutines.
	Match func(*Message) bool

	// Window is the most credit that will be outstanding. Zero means that the
	// application takes one message at a time, and that no other should be
	// taken from the broker meanwhile.
	Window int

	// Adaptive says that the credit follows the application's speed, and is about a moment's
	// work. A driver may then give a busy consumer more than its share while others wait.
	Adaptive bool

	// Room returns how many more bytes, by [Message.Size], the consumer may fetch
	// ahead; it is nil if there is no such bound. Credit is counted in messages, and
	// their sizes can jump. So a driver asks as it goes, and takes no more from the
	// broker while the answer is zero or less, whatever its credit. After that answer
	// [Consumer.Grant] is called, perhaps with 0, when there is room again.
	// Room is positive whenever the application waits for a message and none is ready, unless dead
	// letters or the deliveries that wait in Serve fill it. It never blocks and never calls the
	// driver.
	Room func() int

	// Waiting reports whether jms holds a delivery on purpose, as for a retry or a blocked commit;
	// it may be nil. It is for a broker that takes back what stays unsettled for long, and counts
	// that against the message. Its driver asks at intervals, and keeps that timeout from all the
	// consumer's deliveries while the answer is true. It never calls the driver.
	Waiting func() bool
}

// A Tag identifies a delivery. The driver never uses one twice in a session.
type Tag uint64

// A Delivery is one message on its way to a consumer.
type Delivery struct {
	Message *Message
	Tag     Tag

	// Count is 1 for a first delivery, and at least 2 for a message that an
	// application may have seen before.
	Count int

	// Seen is how many earlier deliveries certainly reached an application, and is below
	// Count. Only these lead to dead-lettering, so a driver leaves out what its broker
	// counts for messages that were merely prefetched.
	Seen int

	// Keep asks jms not to give the message back while its consumer is open, even one that
	// has a prefetch of 0. It is for a broker that counts [Released] too towards a limit at
	// which it removes the message.
	Keep bool

	// ReturnCounted says that the broker has counted a return of this message towards a limit that
	// the next one may pass. A replay then replaces a dead letter that stays by a copy.
	ReturnCounted bool

	// NearLimit says that the broker may soon remove this message for its returns. It is then
	// dead-lettered before MaxDeliveries if it has killed its process.
	NearLimit bool

	// AtLimit says that the broker removes this message at one of its next few returns. It is
	// then replaced by a copy on its queue, or else dead-lettered.
	AtLimit bool

	// Err is set if the message could not be decoded. Message then holds what
	// could be saved, with the raw bytes as its body, and jms dead-letters it.
	//
	// If Err matches [ErrTooLarge], the driver has not kept the body, as that is over
	// [Options.MaxMessageSize]. Message has the Destination and any headers that are
	// known. jms reports the message, holds it while those behind it flow, and
	// settles it only as [Released]. It does the same to a larger body that comes whole.
	Err error

	// Exclusive says that nothing else refers to the Data of Message's body, nor
	// will again, and that keeping it keeps little other memory alive. It then goes
	// to the application without a copy, where jms will not replay the message. The
	// body is always copied if Message has a Native that is neither [Native.Own] nor
	// [DataIndependent].
	Exclusive bool
}

// An Outcome is what becomes of a delivery.
type Outcome uint8

// The outcomes of a delivery.
const (
	// Accepted removes the message.
	Accepted Outcome = iota
	// Failed returns a message that the application saw; its count rises by one.
	Failed
	// Released returns a message that caused no failure, such as one that no application
	// saw; its count stays.
	Released
	// Rejected removes the message by the broker's own dead-letter route.
	// It is used only if [Info.Rejects] is set.
	Rejected
	// Expired removes a message whose time to live has run out, by the broker's
	// own route for those where there is a way to it.
	Expired
)
