// Package conformance checks what a broker and its driver really do, behaviour
// by behaviour, through the public API of package jms.
//
// [Test] runs the catalogue from go test, with a subtest for each behaviour.
// [Run] returns the verdicts as data; "jmsctl conform" is built on it.
//
// # Verdicts
//
// A driver declares, in its Info, the behaviours that it meets only in a weaker
// form or refuses. The suite holds it to that: it checks the weaker guarantee,
// or that the refusal is jms.ErrNotSupported. Whatever is undeclared must pass.
//
// # Safety
//
// Every queue, topic, client id and subscription of a run has a prefix that is
// unique to it, and is removed afterwards, also when the run fails or is
// interrupted. Faults touch only the run's own connections. The broker itself
// is disturbed by nothing but [Backend.Restart] and [Backend.Refuse].
package conformance
