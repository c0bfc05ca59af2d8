package kafka

import (
	"testing"

	"github.com/polyjms/polyjms/drivers/kafka/internal/managed"
)

// Brokers hold offsets under these names, and topics with these marks: none may change.
func TestGroupNamesAndMarksAreFrozen(t *testing.T) {
	sub := subscription{ID: "K7QW3ZB2"}
	sub.Name = "audit/eu é.1"
	for _, c := range [][2]string{
		{queueGroup("orders"), "polyjms.queue.orders"},
		{subscriptionGroup(sub), "polyjms.sub.audit_eu__.1.K7QW3ZB2"},
		{createdSetting + "=" + createdValue, "segment.jitter.ms=56701"},
		{managed.MarkSetting + "=" + managed.MarkValue, "segment.jitter.ms=56702"},
	} {
		if c[0] != c[1] {
			t.Errorf("%s has become %s", c[1], c[0])
		}
	}
}
