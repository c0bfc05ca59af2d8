package claims

// An Op says what a [Command] does.
type Op string

// The operations on one group, which do nothing if it is not open.
const (
	// Claim grants the writer the first Want of Offsets that are free, and takes
	// it out of WaitQueue if it got any. It then joins WaitQueue if it got fewer than
	// Credit. With Overtake, those ahead of it lose their places.
	//
	// A message with a key is granted only if [Group.KeyStatus] allows it, and each
	// earlier one of Offsets with that key is settled or has been granted.
	Claim Op = "claim"
	// Unwait takes the writer out of WaitQueue.
	Unwait Op = "unwait"
	// Ack settles the messages of Spans. In a transaction it locks them until
	// the marker, which settles or unlocks them. Like Fail and Release it does
	// nothing unless the writer holds them all.
	Ack Op = "ack"
	// Fail frees the messages of Spans, which an application has seen.
	Fail Op = "fail"
	// Release frees the messages of Spans, which no application has seen.
	Release Op = "release"
	// Skip settles Spans, which hold nothing to deliver, except for the messages
	// that are held or locked.
	Skip Op = "skip"
	// Attempt records Attempts for the message at offset At, if the writer holds it. It has
	// no bearing on who holds what, so it needs no new version: earlier releases ignore it.
	Attempt Op = "attempt"
	// Share makes the writer a member of the [SharedIndex] named Index, and adds Segment to that if
	// it was read in the present Epoch. Earlier releases ignore it, like Unshare.
	Share Op = "share"
	// Unshare takes the writer out of Index, which ends with its last member.
	Unshare Op = "unshare"
)

// The operations on the whole destination.
const (
	// Create records that the driver makes the data topic. With Reset it has made
	// it in place of an earlier one, about which everything is forgotten.
	Create Op = "create"
	// Bind records the Kafka id of the data topic, unless one is recorded.
	Bind Op = "bind"
	// NewEpoch moves the state from leader epoch From to Epoch, unless it is in
	// another. All that it has at or beyond offset At is forgotten, unless From is zero.
	NewEpoch Op = "epoch"
	// Open starts Group at offset At, unless it is open or was lately dropped.
	Open Op = "open"
	// Drop ends Group.
	Drop Op = "drop"
	// Pin keeps the data from offset At on for the writer, in place of its
	// earlier pin.
	Pin Op = "pin"
	// Unpin removes the writer's pin.
	Unpin Op = "unpin"
	// Trim gives up the data below offset At, as far as nobody needs it. With no
	// group it does nothing, as At may then be about an earlier data topic.
	Trim Op = "trim"
)

// A Command is the content of a state record.
type Command struct {
	Op        Op      `json:"op"`
	Group     string  `json:"group,omitempty"` // empty for a queue
	Offsets   []int64 `json:"offsets,omitempty"`
	Spans     []Span  `json:"spans,omitempty"`
	Keys      []Key   `json:"keys,omitempty"` // of Offsets; those beyond its end have none
	View      int     `json:"view,omitempty"` // with Keys; see [Claimant]
	Want      int     `json:"want,omitempty"`
	Credit    int     `json:"credit,omitempty"`
	WaitQueue string  `json:"line,omitempty"` // consumers with one selector wait in one wait queue
	Overtake  bool    `json:"overtake,omitempty"`
	At        int64   `json:"at,omitempty"`
	Reset     bool    `json:"reset,omitempty"`
	TopicID   string  `json:"topicId,omitempty"` // of a Claim, a Skip or a Share, the topic that its offsets belong to
	Epoch     int32   `json:"epoch,omitempty"`   // see [Epoch]; of an Open, a Skip or a Share, that in which its offsets hold
	From      int32   `json:"from,omitempty"`

	Attempts Attempts `json:"attempts,omitzero"`

	Index   string   `json:"index,omitempty"` // stands for a selector; empty for none
	Segment *Segment `json:"segment,omitempty"`
}

// Attempts is what an application's handlers have recorded about a message.
type Attempts struct {
	Count      int   `json:"count,omitempty"`
	Unfinished int   `json:"unfinished,omitempty"`
	NotBefore  int64 `json:"notBefore,omitempty"`
}

// A Result is what came of a command.
type Result struct {
	OK      bool    // false if the command was refused, and did nothing
	Granted []Grant // by a Claim
	Skipped []int64 // the last offsets of those spans of a Skip whose messages it has settled
}

// A Grant is a claim won, with the history of its message.
type Grant struct {
	Offset int64
	Redeliveries
}

// Redeliveries counts the times that a message came back.
type Redeliveries struct {
	Failed int `json:"failed,omitempty"` // after an application saw it
	Lost   int `json:"lost,omitempty"`   // because its holder was evicted
}
