package client

import (
	"maps"
	"math"

	"github.com/segmentio/kafka-go/protocol/fetch"
)

// minSessionPartitions is the least that are worth a session. A broker has room for
// few sessions, and its other clients need them too.
const minSessionPartitions = 32

// A fetchSession lets requests and responses leave out the partitions in which nothing has
// changed (KIP-227). A broker may refuse one, and every request is then a full one.
// The zero value has no session.
type fetchSession struct {
	id    int32
	epoch int32 // of the next request; zero makes that a full one, which replaces the session

	asked map[TopicPartition]fetch.RequestPartition // what the broker remembers
	known map[TopicPartition]fetchPartition         // what it last said of each, without records
}

func (s *fetchSession) incremental() bool { return s.epoch > 0 }

// reset makes the next request a full one.
func (s *fetchSession) reset() { *s = fetchSession{id: s.id} }

func (s *fetchSession) request(r *pollRequest) *fetch.Request {
	req := newFetchRequest(r.level, r.wait, r.maxBytes)
	if req.SessionID = s.id; s.incremental() || len(r.asked) >= minSessionPartitions {
		req.SessionEpoch = s.epoch
	}
	for _, p := range r.order {
		if before, ok := s.asked[p]; !ok || before != r.asked[p] {
			addPartition(req, p.Topic, r.asked[p])
		}
	}
	var forgotten []TopicPartition
	for p := range s.asked {
		if _, ok := r.asked[p]; !ok {
			forgotten = append(forgotten, p)
		}
	}
	for topic, partitions := range byTopic(forgotten) {
		req.ForgottenTopics = append(req.ForgottenTopics, fetch.RequestForgottenTopic{Topic: topic, Partitions: partitions})
	}
	return req
}

// update takes in the response to r, and adds to it the partitions that the session left out.
func (s *fetchSession) update(r *pollRequest, res *fetchResponse, throttled bool) {
	if throttled { // what is left out may have been withheld
		s.reset()
		return
	}
	if s.known == nil {
		s.known = map[TopicPartition]fetchPartition{}
	}
	maps.DeleteFunc(s.known, func(p TopicPartition, _ fetchPartition) bool { _, ok := r.asked[p]; return !ok })
	complete := true
	for p := range r.asked {
		if said, ok := res.partitions[p]; ok {
			said.batches, said.aborted = nil, nil
			s.known[p] = said
		} else if said, ok := s.known[p]; ok && said.code == 0 {
			res.partitions[p] = said
		} else {
			complete = false
		}
	}
	s.id, s.epoch, s.asked = res.session, s.epoch%math.MaxInt32+1, r.asked
	if s.id == 0 || !complete {
		s.reset()
	}
}
