package client

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/polyjms/polyjms/jms/driver"
)

const topicIDSize = 16

// TopicID gives what tells a topic from any other that has had its name, as
// Kafka's tools print it. It is empty on a cluster from before Kafka 2.8.
// Concurrent calls share requests.
func (c *Client) TopicID(ctx context.Context, topic string) (string, error) {
	var res topicIdentity
	err := c.retry(ctx, func() (err error) {
		defer func() { c.invalidateLeader(topic, err) }()
		addr, err := c.leader(ctx, TopicPartition{Topic: topic}) // another broker may know an earlier topic
		if err != nil {
			return err
		}
		if res, err = c.topicIDs.get(ctx, addr, topic); err != nil {
			return err
		}
		return brokerError(res.code, "")
	})
	switch {
	case errors.Is(err, driver.ErrNotSupported), err == nil && res.id == [topicIDSize]byte{}:
		return "", nil
	case err != nil:
		return "", wrapf(err, "identify topic %q", topic)
	}
	return base64.RawURLEncoding.EncodeToString(res.id[:]), nil
}

func (c *Client) identify(ctx context.Context, addr string, topics []string) (map[string]topicIdentity, error) {
	res := topicIDResponse{}
	err := c.request(ctx, addr, &topicIDRequest{topics}, res, 0)
	return res, err
}

// topicIDRequest is version 10 of Metadata, the first with topic ids.
type topicIDRequest struct{ topics []string }

func (*topicIDRequest) ApiKey() protocol.ApiKey { return protocol.Metadata } //nolint:revive // the name is kafka-go's

func (*topicIDRequest) versions() versionRange { return versionRange{10, 10} }

func (r *topicIDRequest) appendBody(b []byte) []byte {
	const noTags, no = 0, 0
	b = binary.AppendUvarint(append(b, noTags), uint64(len(r.topics)+1))
	for _, topic := range r.topics {
		b = append(b, make([]byte, topicIDSize)...)
		b = append(binary.AppendUvarint(b, uint64(len(topic)+1)), topic...)
		b = append(b, noTags)
	}
	return append(b, no, no, no, noTags) // create nothing, and list neither kind of permissions
}

type topicIDResponse map[string]topicIdentity

type topicIdentity struct {
	code int16
	id   [topicIDSize]byte
}

func (res topicIDResponse) readBody(b []byte) error {
	r := wireReader{b: b}
	r.skipTags()
	r.int32() // throttle time
	for range r.compactLength() {
		r.int32()         // a broker's id
		r.compactString() // its host
		r.int32()         // its port
		r.compactString() // its rack
		r.skipTags()
	}
	r.compactString() // the cluster's id
	r.int32()         // the controller
	for range r.compactLength() {
		t := topicIdentity{code: r.int16()}
		name := r.compactString()
		copy(t.id[:], r.take(topicIDSize))
		res[name] = t
		r.take(1) // whether it is internal
		for range r.compactLength() {
			r.take(2 + 4 + 4 + 4) // a partition's error, index, leader and epoch
			for range 3 {         // its replicas: all, in sync and offline
				r.take(4 * int64(r.compactLength()))
			}
			r.skipTags()
		}
		r.int32() // permissions
		r.skipTags()
	}
	return r.err
}
