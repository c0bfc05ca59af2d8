package client

import (
	"context"

	"github.com/segmentio/kafka-go/protocol"
)

const OwnFetchLimit, MinCommitLimit = ownFetchLimit, minCommitLimit

// AdmitsAtOnce takes a place for good among the requests at addr, if that needs no waiting.
func (c *Client) AdmitsAtOnce(addr string, key protocol.ApiKey) bool {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_, err := c.admit(ended, queueKey{addr, classOf(key)})
	return err == nil
}
