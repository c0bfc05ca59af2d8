package rabbitmq

import (
	"slices"
	"testing"

	"github.com/polyjms/polyjms/jms/driver"
)

// A crash brings acknowledged messages back, and splits commits, on both types
// of queue. On a quorum queue only a crash under load shows it.
func TestCrashDifferencesAreDeclaredForBothQueueTypes(t *testing.T) {
	for _, c := range []Config{{}, {QueueType: Quorum}} {
		for _, row := range []string{"restart.settled", "restart.atomic"} {
			if !slices.ContainsFunc(differences(c), func(d driver.Difference) bool { return d.ID == row }) {
				t.Errorf("queue type %q does not declare %s", c.QueueType, row)
			}
		}
	}
}
