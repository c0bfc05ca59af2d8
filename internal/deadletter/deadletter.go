// Package deadletter keeps a replay from following the record of an earlier failure. Package jms
// and the bridge share it, as both write dead letters.
package deadletter

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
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

// The properties that [Labels] may give.
const (
	// PropEarlier is a digest of the brokers' records that the message had already. One that
	// no longer matches shows that a broker has dead-lettered it since.
	PropEarlier = "polyjms_dlq_earlier"
	// PropQueue tells a letter that polyjms put in one of Classic's queues from one that Classic did.
	PropQueue = "polyjms_dlq_queue"
)

// RemoveLabels removes the properties that polyjms added to an earlier dead letter.
func RemoveLabels(properties map[string]any) {
	maps.DeleteFunc(properties, func(name string, _ any) bool { return strings.HasPrefix(name, "polyjms_dlq_") })
}

// Labels returns the properties to add, with its origin, to a new dead letter for queue.
func Labels(properties map[string]any, queue string) map[string]any {
	labels := map[string]any{}
	if properties[rabbitMQRecord] != nil || properties[classicRecord] != nil {
		labels[PropEarlier] = digest(properties)
	}
	if strings.HasPrefix(queue, classicQueue) {
		labels[PropQueue] = queue
	}
	return labels
}

func digest(properties map[string]any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%v\x00%v", properties[rabbitMQRecord], properties[classicRecord]))
	return hex.EncodeToString(sum[:8])
}

// ForgetOrigin is for a dead letter that has no room for its origin and labels. It removes the
// record of an earlier failure, which a replay would follow.
func ForgetOrigin(properties map[string]any) { delete(properties, rabbitMQRecord) }

// WithoutEarlier returns a dead letter's properties without the brokers' records, if those are
// older than its labels.
func WithoutEarlier(properties map[string]any) map[string]any {
	if earlier, ok := properties[PropEarlier].(string); !ok || earlier != digest(properties) {
		return properties
	}
	properties = maps.Clone(properties)
	delete(properties, rabbitMQRecord)
	delete(properties, classicRecord)
	return properties
}

// MovedByClassic reports whether Classic may have dead-lettered a message of queue since polyjms
// did. It adds no record for a message that an AMQP client rejects, so then only the queue tells.
// The properties are those that [WithoutEarlier] returns.
func MovedByClassic(properties map[string]any, queue string) bool {
	return properties[classicRecord] != nil || strings.HasPrefix(queue, classicQueue) && properties[PropQueue] != queue
}
