package group

import (
	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/jms/driver"
)

// decodeAheadLocked decodes the records of the next batch, as far as credit and room go. It
// releases the mutex meanwhile. Decoding is most of the work of a delivery, so grants,
// settlements and commits go on beside it.
func (c *Consumer) decodeAheadLocked(room int) {
	type job struct {
		queued  *queuedRecord
		record  *client.Record
		buffer  *fetchBuffer
		message *driver.Message
	}
	jobs := make([]job, 0, deliveryBatchSize)
	queues := c.fetchQueuesLocked()
	for p, n := range queues.upcoming(min(c.credit, deliveryBatchSize)) {
		for i := 0; i < n && room > 0; i++ {
			e := queues[p].queue[i]
			if room -= e.record.Size(); e.decoded == nil && !e.evicted() {
				e.buffer.undone++ // a Drain may deliver it meanwhile
				jobs = append(jobs, job{queued: e, record: e.record, buffer: e.buffer})
			}
		}
	}
	c.unlockDuringLocked(func() {
		for i := range jobs {
			if m, err := c.cfg.decoder.Decode(*jobs[i].record, c.cfg.Destination); err == nil { // or else its delivery finds the error
				jobs[i].message = m
			}
		}
	})
	for _, j := range jobs {
		if j.queued.record != nil {
			j.queued.decoded = j.message
		}
		j.buffer.release()
	}
}
