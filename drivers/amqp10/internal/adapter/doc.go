// Package adapter gives go-amqp what a JMS client needs and it lacks, by
// standing between it and the socket.
//
// go-amqp does the SASL exchange and the heartbeats, and opens and closes sessions
// and links. The adapter rewrites those frames to add:
//
//   - Transactions: a coordinator as a link's target.
//   - Subscriptions: a detach that does not close, and an attach with no source.
//   - The capability that makes a container id exclusive.
//
// Every frame that reaches go-amqp is built anew from checked fields, since a
// panic on one of its goroutines could not be caught.
//
// Transfers, dispositions and flow frames never reach go-amqp, which would pass
// each through three goroutines and write each on its own. The adapter keeps the
// session windows and the link credit, cuts messages into frames and joins them
// again, and settles a range of deliveries at a time, in a transaction or not.
// Nor does go-amqp see the links of [Session.Probe].
//
// go-amqp is never given a context that can end, because a cancelled call can
// delete a subscription. Calls here return when their context ends, and the work
// is finished or undone behind them.
package adapter
