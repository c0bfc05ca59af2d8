// Package chaos accounts for every message that passes through a backend while
// its connections are cut and stalled, and its broker crashes.
//
// Three producers (waiting, asynchronous and transacted) fill a queue. Three
// transacted movers copy each message that they take to two more queues, and a
// fourth consumer acknowledges its messages one by one. Each has a connection of
// its own, which is disturbed just as it makes a call. When the faults have ended
// the two queues are read, and what arrived is compared with what each send,
// acknowledgement and commit said. A finding is a breach unless the backend
// declares a difference that allows it.
//
// The command is jmsctl conform --chaos; docs/guarantees.md describes it.
package chaos
