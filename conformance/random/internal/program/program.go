// Package program is the language of random programs: operations, what they
// are seen to return, and their text. It knows nothing of package jms.
package program

import (
	"fmt"
	"time"
)

// A Kind is what an operation does.
type Kind string

// The kinds of operation.
const (
	Connect     Kind = "connect"
	NewSession  Kind = "session"
	NewConsumer Kind = "consumer"
	Send        Kind = "send"
	Receive     Kind = "receive"
	Ack         Kind = "ack"
	Commit      Kind = "commit"
	Rollback    Kind = "rollback"
	Recover     Kind = "recover"
	Browse      Kind = "browse"
	Unsubscribe Kind = "unsubscribe"
	Stop        Kind = "stop"
	Start       Kind = "start"
	Close       Kind = "close"
	// Outlive sleeps until every message with a [Brief] life has expired.
	Outlive Kind = "outlive"
)

// letters begin the names of what operations make.
var letters = map[Kind]string{Connect: "c", NewSession: "s", NewConsumer: "k", Send: "m", Receive: "r"}

// A Mode is a session's acknowledgement mode.
type Mode string

// The acknowledgement modes.
const (
	Auto       Mode = "auto"
	DupsOK     Mode = "dups-ok"
	Client     Mode = "client"
	Individual Mode = "individual"
	Transacted Mode = "transacted"
)

// A Destination is a queue or a topic, before the run gives it a prefix.
type Destination struct {
	Name  string
	Topic bool
}

// The times to live: one that ends within a program, and one that does not.
const (
	Brief = 150 * time.Millisecond
	Long  = time.Hour
)

// DefaultPriority is that of a send which chooses none.
const DefaultPriority = 4

// A Message is what a send chooses.
type Message struct {
	Priority      int
	Color         string // a property, absent if empty
	Size          int8   // a property, absent if zero
	TTL           time.Duration
	NonPersistent bool
}

// Adaptive is the prefetch that leaves the choice to the product.
const Adaptive = -1

// A Source is what a consumer reads, and how.
type Source struct {
	Selector        Selector
	Subscription    string // also what Unsubscribe names
	Durable, Shared bool
	NoLocal         bool
	Prefetch        int
}

// An Op is one call. Only the fields of its kind are set.
type Op struct {
	Kind Kind
	Name string // of what it makes: a connection, session, consumer, message or receipt
	On   string // the name of what it is called on

	ClientID string      // Connect
	Mode     Mode        // NewSession
	Dest     Destination // NewConsumer, Send, Browse
	Wait     bool        // Receive: block, if a message is certain to come
	Message              // Send
	Source               // NewConsumer, Browse, Unsubscribe
}

// A Program is operations to run one after another.
type Program []Op

// A Namer gives out c1, c2, s1 and so on.
type Namer map[Kind]int

// Name returns op with the next name of its kind, if it makes anything.
func (n Namer) Name(op Op) Op {
	if letter, ok := letters[op.Kind]; ok {
		n[op.Kind]++
		op.Name = fmt.Sprint(letter, n[op.Kind])
	}
	return op
}

// Tidy drops the operations on what nothing earlier makes, and numbers the
// names afresh. The Namer continues that numbering.
func (p Program) Tidy() (Program, Namer) {
	var tidy Program
	namer, renamed := Namer{}, map[string]string{}
	for _, op := range p {
		on, made := renamed[op.On]
		if op.On != "" && !made {
			continue
		}
		named := namer.Name(op)
		if op.Name != "" {
			renamed[op.Name] = named.Name
		}
		named.On = on
		tidy = append(tidy, named)
	}
	return tidy, namer
}
