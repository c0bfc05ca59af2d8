// Package adapter gives go-amqp what a JMS client needs and it lacks, by
// standing between it and the socket and rewriting frames.
//
// go-amqp does the SASL exchange, opens sessions and links, keeps the session
// windows, and cuts messages into frames and joins them again. The adapter adds:
//
//   - Transactions: a coordinator as a link's target, and the transactional
//     state on transfers and dispositions.
//   - Subscriptions: a detach that does not close, and an attach with no source.
//   - The capability that makes a container id exclusive.
//   - Settlement: go-amqp takes every message for settled, and the adapter
//     writes and reads the dispositions, a range of deliveries at a time.
//   - Link credit, with a drain that ends, and with the answer that a sender
//     owes to a drain.
//   - Opaque messages: go-amqp sees each as data sections, so that one it could
//     not decode does not end the link.
//
// Every frame that reaches go-amqp is built anew from checked fields, since a
// panic on one of its goroutines could not be caught. A transfer frame is never
// added, dropped or split, as the session windows count them.
//
// go-amqp is never given a context that can end, because a cancelled call can
// leave half a message on the wire or delete a subscription. Calls here return
// when their context ends, and the work is finished or undone behind them.
package adapter
