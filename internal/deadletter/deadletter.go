// Package deadletter keeps a replay from following the record of an earlier failure. Package jms
// and the bridge share it, as both write dead letters.
package deadletter

import (
	"maps"
	"strings"
)

// The properties in which a broker's record of a dead letter travels from queue to queue.
const (
	rabbitMQRecord = "x-death"
	classicRecord  = "dlqDeliveryFailureCause" // which says why, and not where
)

// classicQueue begins the names of the queues that ActiveMQ Classic dead-letters to by default.
const classicQueue = "ActiveMQ.DLQ"

// The properties that [Forget] may add.
const (
	// PropEarlier keeps a broker's record of an earlier failure, for people to read.
	PropEarlier = "polyjms_dlq_earlier"
	// PropQueue tells a letter that polyjms put in one of Classic's queues from one that Classic did.
	PropQueue = "polyjms_dlq_queue"
)

// Forget removes every record of an earlier failure from the properties of a new dead letter
// for queue. A broker's record that a replay finds is then of a later failure. It returns
// the properties to add with the letter's origin.
func Forget(properties map[string]any, queue string) (labels map[string]any) {
	labels = map[string]any{}
	maps.DeleteFunc(properties, func(name string, _ any) bool { return strings.HasPrefix(name, "polyjms_dlq_") })
	for _, name := range []string{classicRecord, rabbitMQRecord} {
		if record, ok := properties[name].(string); ok {
			labels[PropEarlier] = record
		}
		delete(properties, name)
	}
	if strings.HasPrefix(queue, classicQueue) {
		labels[PropQueue] = queue
	}
	return labels
}

// MovedByClassic reports whether Classic may have dead-lettered a message of queue since polyjms
// did. It adds no record for a message that an AMQP client rejects, so then only the queue tells.
func MovedByClassic(properties map[string]any, queue string) bool {
	return properties[classicRecord] != nil || strings.HasPrefix(queue, classicQueue) && properties[PropQueue] != queue
}
