package group

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/consumer"
)

// assignor names the rules of this file. Kafka lets only members with a common
// assignor into a group, so other rules need another name.
const assignor = "polyjms-1"

// partitionLimit keeps a member's bid from making the leader deal out partitions without end.
const partitionLimit = 1_000_000

func implausible(partition int32) bool { return partition < 0 || partition >= partitionLimit }

// A bid is what a member tells the leader. It travels as the user data of a
// standard subscription, which lag tools and the broker's retention read.
type bid struct {
	Topic      string `json:"-"`
	Partitions int    `json:"partitions"`
	// Active is set if the application is asking for messages.
	Active bool `json:"active"`
	// Pinned are the partitions that the member cannot give up now.
	Pinned []int32 `json:"pinned,omitempty"`
	// Round makes each bid differ from the last, or Kafka would not rebalance for it.
	Round int `json:"round"`
}

// A share is the leader's answer, in the user data of a standard assignment.
type share struct {
	Partitions []int32 `json:"-"`
	// Leaving are those of them to give up as soon as they are no longer pinned.
	Leaving []int32 `json:"leaving,omitempty"`
	// Peers counts the other members that read the topic.
	Peers int `json:"peers"`
}

// assign deals out each topic among its active members, or among all if none
// is. A pinned partition stays where it is.
func assign(bids map[string]bid) map[string]share {
	readers := map[string][]string{}
	for _, id := range slices.Sorted(maps.Keys(bids)) {
		readers[bids[id].Topic] = append(readers[bids[id].Topic], id)
	}
	shares := map[string]share{}
	for _, ids := range readers {
		assignTopic(ids, bids, shares)
	}
	return shares
}

func assignTopic(ids []string, bids map[string]bid, shares map[string]share) {
	partitions, taken := 0, map[int32]bool{}
	for _, id := range ids {
		partitions = max(partitions, bids[id].Partitions)
		s := share{Peers: len(ids) - 1}
		for _, p := range bids[id].Pinned {
			if !taken[p] {
				taken[p], s.Partitions = true, append(s.Partitions, p)
			}
		}
		shares[id] = s
	}
	byLoad := func(a, b string) int { return cmp.Compare(len(shares[a].Partitions), len(shares[b].Partitions)) }
	takers := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !bids[id].Active })
	if len(takers) == 0 {
		takers = slices.Clone(ids)
	}
	slices.SortStableFunc(takers, byLoad)
	quota := map[string]int{}
	for i, id := range takers { // the odd partitions go to those who have most already
		quota[id] = (partitions + i) / len(takers)
	}
	for p := range int32(partitions) {
		if taken[p] {
			continue
		}
		takers = slices.DeleteFunc(takers, func(id string) bool { return len(shares[id].Partitions) >= quota[id] })
		id := slices.MinFunc(takers, byLoad)
		s := shares[id]
		s.Partitions = append(s.Partitions, p)
		shares[id] = s
	}
	for _, id := range ids {
		s := shares[id]
		s.Leaving = s.Partitions[min(quota[id], len(s.Partitions)):]
		shares[id] = s
	}
}

func (b bid) encode() ([]byte, error) {
	data, err := json.Marshal(b)
	if err != nil {
		return nil, err
	}
	return protocol.Marshal(0, consumer.Subscription{Topics: []string{b.Topic}, UserData: data})
}

// lead makes everybody's assignment from everybody's subscription.
func lead(subscriptions map[string][]byte) (map[string][]byte, error) {
	bids := map[string]bid{}
	for id, raw := range subscriptions {
		var s consumer.Subscription
		var b bid
		if protocol.Unmarshal(raw, 0, &s) != nil || len(s.Topics) != 1 || json.Unmarshal(s.UserData, &b) != nil ||
			b.Partitions < 0 || b.Partitions > partitionLimit || slices.ContainsFunc(b.Pinned, implausible) {
			return nil, fmt.Errorf("the subscription of member %q is not one of assignor %s", id, assignor)
		}
		b.Topic = s.Topics[0]
		bids[id] = b
	}
	assignments := map[string][]byte{}
	for id, s := range assign(bids) {
		data, err := json.Marshal(s)
		if err != nil {
			return nil, err
		}
		assignments[id], err = protocol.Marshal(0, consumer.Assignment{
			AssignedPartitions: []consumer.TopicPartition{{Topic: bids[id].Topic, Partitions: s.Partitions}},
			UserData:           data,
		})
		if err != nil {
			return nil, err
		}
	}
	return assignments, nil
}

func decodeShare(raw []byte) (s share, err error) {
	var a consumer.Assignment
	if protocol.Unmarshal(raw, 0, &a) != nil || len(a.AssignedPartitions) != 1 || json.Unmarshal(a.UserData, &s) != nil ||
		slices.ContainsFunc(a.AssignedPartitions[0].Partitions, implausible) {
		return s, fmt.Errorf("the leader's assignment is not one of assignor %s", assignor)
	}
	s.Partitions = a.AssignedPartitions[0].Partitions
	return s, nil
}
