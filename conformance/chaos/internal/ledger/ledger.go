// Package ledger accounts for the messages of a chaos run. A [Ledger] is a plain
// value: it does no I/O, reads no clock and needs its caller's lock.
package ledger

import "fmt"

// A Verdict is what a send, an acknowledgement or a commit said of itself.
type Verdict uint8

// The verdicts.
const (
	Pending Verdict = iota // the call has not answered
	Done                   // it surely took effect
	Refused                // it surely did not
	InDoubt                // it may have
)

func (v Verdict) String() string { return [...]string{"unanswered", "done", "refused", "in doubt"}[v] }

// These number what a ledger holds, each from zero.
type (
	// A Send is one call that sends: one message, or a transaction's.
	Send int
	// A Message is one of a Send's.
	Message int
	// A Settlement is one call that consumes: an acknowledgement, or the commit
	// of a move, which writes an output for each delivery to each of two queues.
	Settlement int
	// A Delivery is one handing over of a Message, within a Settlement.
	Delivery int
)

// Sides is the number of queues that a move writes to.
const Sides = 2

// An epoch counts the beginnings and the ends of crashes, so it is odd during one.
type epoch int32

// crashBetween reports whether any part of a crash lies between a and b.
func crashBetween(a, b epoch) bool { return a != b || a%2 == 1 }

// A call is what a send and a settlement have in common.
type call struct {
	worker       string
	verdict      Verdict
	answers      uint8
	began, ended epoch
	cause        error
}

func (c *call) crashed() bool { return crashBetween(c.began, c.ended) }

type send struct {
	call
	first Message
	count int
}

type message struct {
	send       Send
	deliveries []Delivery
}

type settlement struct {
	call
	move       bool
	deliveries []Delivery
}

type delivery struct {
	message    Message
	settlement Settlement
	at         epoch
	flagged    bool
	outputs    [Sides]int32
}

// A Ledger records what was said and what was seen. Its zero value is empty.
type Ledger struct {
	now         epoch
	confirmed   int
	sends       []send
	messages    []message
	settlements []settlement
	deliveries  []delivery
}

// BeginSend numbers count new messages, from first on, that leave in one call.
func (l *Ledger) BeginSend(worker string, count int) (s Send, first Message) {
	s, first = Send(len(l.sends)), Message(len(l.messages))
	l.sends = append(l.sends, send{call{worker: worker, began: l.now}, first, count})
	for range count {
		l.messages = append(l.messages, message{send: s})
	}
	return s, first
}

// EndSend records the answer to a send, and the error that it came as.
func (l *Ledger) EndSend(s Send, v Verdict, cause error) {
	l.answer(&l.sends[s].call, v, cause)
	if v == Done {
		l.confirmed += l.sends[s].count
	}
}

// BeginSettlement opens a move, or else an acknowledgement.
func (l *Ledger) BeginSettlement(worker string, move bool) Settlement {
	l.settlements = append(l.settlements, settlement{call: call{worker: worker, began: l.now}, move: move})
	return Settlement(len(l.settlements) - 1)
}

// EndSettlement records the answer to a settlement, and the error that it came as.
func (l *Ledger) EndSettlement(s Settlement, v Verdict, cause error) {
	l.answer(&l.settlements[s].call, v, cause)
}

func (l *Ledger) answer(c *call, v Verdict, cause error) {
	c.verdict, c.cause, c.ended, c.answers = v, cause, l.now, min(c.answers+1, 2)
}

// Deliver records that m was handed over, and fails if it was never sent.
func (l *Ledger) Deliver(s Settlement, m Message, flagged bool) (Delivery, error) {
	if m < 0 || int(m) >= len(l.messages) {
		return 0, fmt.Errorf("message %d arrived, and was never sent", m)
	}
	d := Delivery(len(l.deliveries))
	l.deliveries = append(l.deliveries, delivery{message: m, settlement: s, at: l.now, flagged: flagged})
	l.messages[m].deliveries = append(l.messages[m].deliveries, d)
	l.settlements[s].deliveries = append(l.settlements[s].deliveries, d)
	return d, nil
}

// Output records that an output of d was read from the queue of one side, and
// fails if it was never sent.
func (l *Ledger) Output(d Delivery, side int) error {
	if d < 0 || int(d) >= len(l.deliveries) || !l.settlementOf(d).move {
		return fmt.Errorf("output %d arrived, and was never sent", d)
	}
	l.deliveries[d].outputs[side]++
	return nil
}

// Crash records a crash of the broker. The caller calls end once every
// connection works again.
func (l *Ledger) Crash() (end func()) {
	l.now++
	return func() { l.now++ }
}

// Confirmed counts the messages whose sends are done.
func (l *Ledger) Confirmed() int { return l.confirmed }

// Deliveries counts the deliveries.
func (l *Ledger) Deliveries() int { return len(l.deliveries) }

func (l *Ledger) settlementOf(d Delivery) *settlement {
	return &l.settlements[l.deliveries[d].settlement]
}
