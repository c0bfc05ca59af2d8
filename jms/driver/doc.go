// Package driver is the contract between package jms and a broker driver.
// Applications do not need it.
//
// A driver moves messages and settles them. Acknowledgement modes, buffering of
// transactions, recovery, dead-lettering, expiry checks, listeners and
// reconnection are written once, in jms, above it.
//
// # Calls
//
// Every method that takes a context returns when the context ends, and soon
// after the connection does, whatever the broker is doing. A call abandoned in
// this way must leave the connection either sound or ended.
//
// All methods may be called from several goroutines at once, except that the
// Settle and Commit calls of one [Session] never overlap, and neither do the
// Grant, Drain, Stop and Close calls of one [Consumer].
//
// A driver calls back through [Sink], [Receipt] and [Options.Notify]. These
// never block and never call the driver, so it may hold its own locks meanwhile.
//
// # Errors
//
// A driver wraps the sentinel of this package that describes a failure, together
// with its client library's own error. A call that fails because the connection
// has ended matches [ErrConnectionLost]. A driver does not reconnect, and one
// that cannot repair a session ends the whole connection: jms builds everything
// again from the descriptions that it kept.
//
// # Optional interfaces
//
// Package jms finds further abilities by type assertion. A [Conn] may be a [Lister], [StatsReader],
// [Purger], [Checker], [OriginReader] or [Reconnector], and a [Session] an [AttemptStore] or a
// [Replayer]. Without its interface, listing, statistics, purging, checking or replay fails with
// [ErrNotSupported].
package driver
