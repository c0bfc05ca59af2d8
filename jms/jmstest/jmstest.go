// Package jmstest builds messages that look received, for testing a handler
// with no broker. To test with sessions and acknowledgements too, use the driver
// in drivers/mem.
package jmstest

import (
	"crypto/rand"
	"time"

	"github.com/polyjms/polyjms/jms"
)

// Received returns a copy of m as a first delivery from the queue "test", sent
// now with the default mode and priority. Each edit then changes its headers.
// The copy's Ack, Retry, Release and Reject succeed and do nothing.
func Received(m *jms.Message, edits ...func(*jms.Headers)) *jms.Message {
	h := jms.Headers{
		ID: "ID:" + rand.Text(), Destination: jms.Queue("test"), Priority: new(jms.Message).Priority(),
		Timestamp: time.Now(), DeliveryCount: 1,
	}
	for _, edit := range edits {
		edit(&h)
	}
	m = m.Clone()
	jms.RestoreHeaders(m, h)
	return m
}
