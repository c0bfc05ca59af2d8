// Package kafka is the driver for Apache Kafka. Importing it registers the URL
// schemes kafka and kafka+tls; [Config] is the same in typed form.
//
// # Two kinds of destination
//
// A queue or topic that the driver creates is managed: a data topic of one
// partition, and beside it a state topic in which consumers claim and settle
// single messages. It has priorities, selectors, delays and any number of
// consumers.
//
// A Kafka topic that was already there is native, and so is one created with [Config.Native],
// [Config.CreateNative] or [Config.Group]. It keeps its partitions and its settings, and is
// consumed by ordinary consumer groups. What those cannot do is refused with ErrNotSupported.
//
// On both, a record's value is the plain body and the JMS fields are record
// headers, so programs that know nothing of this package can write and read.
//
// # Guarantees
//
// A confirmed message is on all in-sync replicas. A commit applies its sends and
// its acknowledgements together or not at all, and no message is consumed by two
// committed transactions, whatever stalls or dies. Outside transactions a message
// may be redelivered, and marked as redelivered, after its consumer was lost.
//
// The file docs/kafka.md has the options, permissions, costs and limits.
// docs/internals/kafka.md describes the code, and docs/internals/kafka-formats.md
// the stored formats.
package kafka
