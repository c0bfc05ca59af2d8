// Package jmssql ties messages to a database transaction, on PostgreSQL, MySQL, MariaDB or
// SQLite. It links no database driver.
//
// [Store.Send] writes a message to an outbox table in the caller's transaction, and
// [Store.Relay] publishes it after the commit: at least once, always with the same id.
// [Store.Once] runs a handler in a transaction that also records the message in an inbox
// table, so the handler's database effects are committed once, however often the message is
// delivered.
//
// The page docs/databases.md of the manual has the guarantees in full, and examples/payments is a
// whole service that uses both tables.
package jmssql
