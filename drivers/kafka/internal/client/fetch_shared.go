package client

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/protocol/fetch"
)

// A fetch that waits occupies a socket, and cannot be interrupted or added to. So only a few
// fetchers have requests of their own at a broker, and the others share three long polls for
// each isolation level. A fetch that cannot join a running poll goes in a shorter one meanwhile.
const (
	shortPoll  = iota // for the fetches that come while the medium poll runs
	mediumPoll        // for those that have not been idle for long
	longPoll          // for the rest
	polls
)

const (
	// ownFetchLimit is how many waiting fetches at one broker may have sockets of their own.
	ownFetchLimit = 7

	// The short poll's wait is the longest that a fetch is held up. It is least while
	// records are coming, and grows when they stop, to save requests.
	minShortWait = 2 * time.Millisecond
	maxShortWait = 40 * time.Millisecond
	// mediumWait is how long the short poll may have to be repeated.
	mediumWait = 250 * time.Millisecond
	// idleAfter keeps busy partitions out of the long poll, each response to which makes the
	// broker look at all the idle ones.
	idleAfter = time.Second
)

// brokerFetches are the fetches that wait at one broker.
type brokerFetches struct {
	client *Client
	addr   string

	mu     sync.Mutex // guards the fields below, and those of each sharedFetch
	own    int        // requests of single fetchers
	levels [ReadCommitted + 1]sharedPolls
}

// sharedPolls serve the fetches of one isolation level.
type sharedPolls struct {
	fetches  map[*sharedFetch]struct{}
	running  [polls]bool
	sessions [polls]fetchSession // each belongs to its poll while that runs
	lastBusy time.Time           // when a poll other than the long one last had news
}

// A sharedFetch is one fetcher's part in the shared polls. It ends with its first news: records,
// an error or a throttle time. While the broker has nothing for it, it gets an empty answer after
// each wait, and stays in the polls for as long as the fetcher takes those.
type sharedFetch struct {
	broker                   *brokerFetches
	level                    Isolation
	from                     []Position
	wait                     time.Duration
	maxBytes, partitionBytes int32
	wake                     wakeup
	began                    time.Time

	polled [polls]bool // which running polls ask for it
	empty  bool        // the broker has had nothing for it
	behind bool        // the broker had no room for its records
	due    time.Time   // of the next empty answer
	answer *fetchAnswer
}

// A fetchAnswer is what a broker has said to one fetcher.
type fetchAnswer struct {
	partitions map[TopicPartition]fetchPartition
	frame      *Frame // holds the batches
	throttled  bool
	err        error
}

func (c *Client) fetchesAt(addr string) *brokerFetches {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fetches[addr] == nil {
		c.fetches[addr] = &brokerFetches{client: c, addr: addr}
	}
	return c.fetches[addr]
}

// reserveOwn reports whether a fetcher may make a request of its own, after which it must call
// releaseOwn. An idle one leaves that to the busy ones, once any have had to share.
func (b *brokerFetches) reserveOwn(idle bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	sharing := len(b.levels[ReadUncommitted].fetches)+len(b.levels[ReadCommitted].fetches) > 0
	if b.own == ownFetchLimit || idle && sharing {
		return false
	}
	b.own++
	return true
}

func (b *brokerFetches) releaseOwn() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.own--
}

// share adds a fetch to the polls.
func (b *brokerFetches) share(s *sharedFetch) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := &b.levels[s.level]
	if l.fetches == nil {
		l.fetches = map[*sharedFetch]struct{}{}
	}
	s.broker, s.began = b, time.Now()
	s.renewLocked(s.began)
	l.fetches[s] = struct{}{}
	b.startPollsLocked(s.level)
}

// renewLocked begins a wait. It ends a little early, so that a poll of the same length never just misses it.
func (s *sharedFetch) renewLocked(now time.Time) { s.due = now.Add(s.wait - s.wait/10) }

// take returns the answer, or nil if there is none yet, and whether more may follow.
func (s *sharedFetch) take() (a *fetchAnswer, open bool) {
	s.broker.mu.Lock()
	defer s.broker.mu.Unlock()
	a, s.answer = s.answer, nil
	_, open = s.broker.levels[s.level].fetches[s]
	return a, open
}

// cancel does nothing to nil.
func (s *sharedFetch) cancel() {
	if s != nil {
		s.broker.mu.Lock()
		defer s.broker.mu.Unlock()
		delete(s.broker.levels[s.level].fetches, s)
	}
}

func (s *sharedFetch) answerLocked(a *fetchAnswer, last bool) {
	if s.answer = a; last {
		delete(s.broker.levels[s.level].fetches, s)
	}
	s.wake.notify()
}

// belongsLocked reports whether the next poll of a kind should ask for s. A longer poll takes over
// from a shorter one that is still running, but only what is unlikely to be sent twice then.
func (s *sharedFetch) belongsLocked(poll int, now time.Time) bool {
	if poll == longPoll {
		return s.empty && now.Sub(s.began) >= idleAfter
	}
	return !slices.Contains(s.polled[poll:], true) && (s.empty || !s.polled[shortPoll])
}

// startPollsLocked starts each poll that is not running and has something to ask for.
func (b *brokerFetches) startPollsLocked(level Isolation) {
	l, now := &b.levels[level], time.Now()
	for poll := longPoll; poll >= shortPoll; poll-- {
		if l.running[poll] {
			continue
		}
		r := pollRequest{level: level, wait: l.maxWait(poll, now), maxBytes: maxFetchBytes}
		for _, behind := range []bool{true, false} { // only the first partition with records may exceed the limits
			for s := range l.fetches {
				if s.behind == behind && s.belongsLocked(poll, now) && r.add(s) {
					s.polled[poll] = true
				}
			}
		}
		if len(r.fetches) == 0 {
			continue
		}
		if l.running[poll] = b.client.spawn(func() { b.poll(poll, &r) }); !l.running[poll] {
			for s := range l.fetches {
				s.answerLocked(&fetchAnswer{err: b.client.Err()}, true)
			}
		}
	}
}

func (l *sharedPolls) maxWait(poll int, now time.Time) time.Duration {
	switch poll {
	case shortPoll:
		return min(max(now.Sub(l.lastBusy)/4, minShortWait), maxShortWait)
	case mediumPoll:
		return mediumWait
	}
	return maxIdle
}

// A pollRequest is what one shared poll asks for.
type pollRequest struct {
	level    Isolation
	wait     time.Duration
	maxBytes int32
	fetches  []*sharedFetch
	order    []TopicPartition
	asked    map[TopicPartition]fetch.RequestPartition
}

// add fails if the request has another position in one of the partitions, as it can name each only once.
func (r *pollRequest) add(s *sharedFetch) bool {
	for _, p := range s.from {
		if other, ok := r.asked[p.TopicPartition]; ok && (other.FetchOffset != p.Offset || other.CurrentLeaderEpoch != p.Epoch.Number()) {
			return false
		}
	}
	if r.asked == nil {
		r.asked = map[TopicPartition]fetch.RequestPartition{}
	}
	for _, p := range s.from {
		limit := s.partitionBytes
		if other, ok := r.asked[p.TopicPartition]; ok {
			limit = min(limit, other.PartitionMaxBytes)
		} else {
			r.order = append(r.order, p.TopicPartition)
		}
		r.asked[p.TopicPartition] = p.request(limit)
	}
	r.fetches, r.wait, r.maxBytes = append(r.fetches, s), min(r.wait, s.wait), min(r.maxBytes, s.maxBytes)
	return true
}

// poll makes one request, answers its fetches, and starts what must follow.
func (b *brokerFetches) poll(poll int, r *pollRequest) {
	l := &b.levels[r.level]
	whole := b.exchange(&l.sessions[poll], r)
	defer whole.frame.Free()
	news, anyNews := make([]*fetchAnswer, len(r.fetches)), false
	for i, s := range r.fetches {
		if whole.hasNews(s.from) {
			news[i], anyNews = whole.part(s.from), true
		}
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	for i, s := range r.fetches {
		s.polled[poll] = false
		if _, open := l.fetches[s]; !open {
			continue
		}
		if news[i] != nil {
			if s.answerLocked(news[i], true); poll != longPoll {
				l.lastBusy = now
			}
			continue
		}
		s.behind = anyNews && whole.withholds(s.from, s.level)
		s.empty = !s.behind
		if s.empty && !now.Before(s.due) { // or else the fetcher would conclude that there are no records
			abandoned := s.answer != nil
			s.renewLocked(now)
			s.answerLocked(whole.part(s.from), abandoned)
		}
	}
	l.running[poll] = false
	b.startPollsLocked(r.level)
}

func (b *brokerFetches) exchange(session *fetchSession, r *pollRequest) fetchAnswer {
	for {
		var res fetchResponse
		incremental := session.incremental()
		k, err := b.client.send(b.client.ctx, b.addr, session.request(r), r.wait, nil)
		if err == nil {
			err = cmp.Or(k.await(context.Background(), &res), brokerError(res.code, "")) // it ends with the client
		}
		if err == nil {
			session.update(r, &res, k.throttle > 0)
			return fetchAnswer{partitions: res.partitions, frame: k.frame, throttled: k.throttle > 0}
		}
		if session.reset(); !incremental || res.code == 0 {
			return fetchAnswer{err: cmp.Or(b.client.Err(), err)}
		}
		// The broker has evicted the session.
	}
}

// hasNews reports whether the answer ends a fetch from the positions.
func (a *fetchAnswer) hasNews(from []Position) bool {
	return a.throttled || slices.ContainsFunc(from, func(at Position) bool {
		p, ok := a.partitions[at.TopicPartition]
		return !ok || p.code != 0 || p.hasBatch()
	})
}

// withholds reports whether there are records at the positions, for an answer that has none.
func (a *fetchAnswer) withholds(from []Position, level Isolation) bool {
	return slices.ContainsFunc(from, func(at Position) bool {
		p := a.partitions[at.TopicPartition]
		return at.Offset < p.lastStable || level == ReadUncommitted && at.Offset < p.highWatermark
	})
}

// part copies what concerns one fetcher, whose records must not keep those of the others in memory.
func (a *fetchAnswer) part(from []Position) *fetchAnswer {
	size := 0
	for _, at := range from {
		size += len(a.partitions[at.TopicPartition].batches)
	}
	part := &fetchAnswer{partitions: make(map[TopicPartition]fetchPartition, len(from)), frame: newFrame(size), throttled: a.throttled, err: a.err}
	free := part.frame.b
	for _, at := range from {
		if p, ok := a.partitions[at.TopicPartition]; ok {
			n := copy(free, p.batches)
			p.batches, free = free[:n:n], free[n:]
			part.partitions[at.TopicPartition] = p
		}
	}
	return part
}
