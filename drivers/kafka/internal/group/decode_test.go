package group_test

import (
	"fmt"
	"testing"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/jms/driver"
)

// A body that jms hands to the application is never that of another delivery.
func TestRecordsDecodedAheadAreDeliveredAfresh(t *testing.T) {
	const lot, lots = 500, 8 // several batches, and responses whose memory is used again
	b := newBench(t, 1)
	body := func(i int) string { return fmt.Sprintf("%01024d", i) }
	for i := range lot*lots - 1 {
		b.producer.Produce(b.partitions[0], client.Record{Value: []byte(body(i))}, func(int64, error) {})
	}
	b.put(0, body(lot*lots-1))
	m := b.join()
	for from := 0; from < lot*lots; from += lot {
		for _, outcome := range []driver.Outcome{driver.Released, driver.Accepted} {
			m.Grant(lot)
			check(t, m.Drain(b.ctx)) // which delivers beside the reader
			got := make([]driver.Delivery, lot)
			for i := range got {
				got[i] = receive(b, "a delivery", m.deliveries)
				data := got[i].Message.Body.Data
				if string(data) != body(from+i) {
					t.Fatalf("message %d has a body that ends in %q", from+i, data[len(data)-8:])
				}
				clear(data)
			}
			m.settle(outcome, got...)
		}
	}
}
