package amqp10

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/adapter"
	"github.com/polyjms/polyjms/drivers/amqp10/internal/codec"
	"github.com/polyjms/polyjms/jms/driver"
)

const (
	// maxSenders is how many sending links a session keeps, apart from those in use.
	maxSenders = 64
	// blockedAfter is how long a link goes without credit before the application is told.
	blockedAfter = time.Second
	// commitBlockedAfter is how long a commit waits for credit before it rolls back. Artemis gives
	// none for a full address, whether the policy is BLOCK or FAIL. Less would fail commits that
	// BLOCK holds up briefly, and more would keep their deliveries from other consumers.
	commitBlockedAfter = 3 * time.Second
	// maxBuffer is the largest buffer that is kept for another message.
	maxBuffer = 1 << 20
)

// buffers holds the space in which messages are encoded.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// A senderCache holds a session's sending links.
type senderCache struct {
	mu    sync.Mutex // guards the rest, and each sender's lastUse
	links map[driver.Destination]*sender
	uses  uint64
}

// A sender is the link to one destination.
type sender struct {
	conn    *conn
	link    *adapter.Sender
	to      driver.Destination
	lastUse uint64
	users   atomic.Int64 // calls in progress
	blocked atomic.Bool  // it counts in conn.blockedSenders
}

func (s *session) Resolve(ctx context.Context, d driver.Destination) error {
	snd, err := s.sender(ctx, d)
	if err == nil {
		snd.release()
	}
	return err
}

func (s *session) Send(ctx context.Context, m *driver.Message, r driver.Receipt) error {
	if m.Expendable {
		s.conn.retireIfRenewed()
		if checkable, err := s.conn.canCheck(ctx, m.Destination); err != nil {
			return err
		} else if checkable {
			return s.sendReply(ctx, m, r)
		}
	}
	return s.send(ctx, m, r, s.sender)
}

// send is Send on the link that open returns.
func (s *session) send(ctx context.Context, m *driver.Message, r driver.Receipt, open func(context.Context, driver.Destination) (*sender, error)) error {
	snd, err := open(ctx, m.Destination)
	if err != nil {
		return err
	}
	defer snd.release()
	return snd.send(ctx, m, nil, r)
}

// sendAndWait returns the outcome of m.
func (s *session) sendAndWait(ctx context.Context, m *driver.Message) error {
	confirmed := make(chanReceipt, 1)
	if err := s.Send(ctx, m, confirmed); err != nil {
		return err
	}
	select {
	case err := <-confirmed:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sender returns the link to d, which the caller must release.
func (s *session) sender(ctx context.Context, d driver.Destination) (*sender, error) {
	s.conn.retireIfRenewed()
	if err := s.conn.checkTemporary(ctx, d); err != nil {
		return nil, err
	}
	return s.uncheckedSender(ctx, d)
}

// uncheckedSender is sender without the question whether a temporary queue exists.
func (s *session) uncheckedSender(ctx context.Context, d driver.Destination) (*sender, error) {
	c := s.conn
	if snd := s.senders.use(d, nil); snd != nil {
		return snd, nil
	}
	if err := c.broker.checkName(d); err != nil {
		return nil, err
	}
	if err := c.checkNoCreate(ctx, d); err != nil {
		return nil, err
	}
	target := adapter.Target{Address: c.broker.codec.Address(d)}
	if !c.broker.qualified(d) { // for which a capability could add a routing type to the address
		target.Capabilities = []string{codec.Capability(d)}
	}
	return s.attachSender(ctx, d, target)
}

// attachSender opens a link, and caches it as that to d. The caller must release it.
func (s *session) attachSender(ctx context.Context, d driver.Destination, target adapter.Target) (*sender, error) {
	c := s.conn
	link, err := s.amqp.Sender(ctx, target)
	if err != nil {
		return nil, c.unlessOnOtherNode(ctx, orMissing(classify(err), d), d)
	}
	fresh := &sender{conn: c, link: link, to: d}
	snd := s.senders.use(d, fresh)
	if snd != fresh {
		fresh.close()
	}
	return snd, nil
}

// use takes the live link to d. If there is none, fresh becomes it, unless it is nil.
func (cache *senderCache) use(d driver.Destination, fresh *sender) *sender {
	cache.mu.Lock()
	defer cache.mu.Unlock()
	snd := cache.links[d]
	if snd != nil && snd.link.Err() != nil {
		delete(cache.links, d)
		snd.setBlocked(false)
		snd = nil
	}
	if snd == nil {
		if snd = fresh; snd == nil {
			return nil
		}
		if cache.links == nil {
			cache.links = map[driver.Destination]*sender{}
		}
		for len(cache.links) >= maxSenders && cache.evictLocked() {
		}
		cache.links[d] = snd
	}
	cache.uses++
	snd.lastUse = cache.uses
	snd.users.Add(1)
	return snd
}

// evictLocked closes the link that has been idle longest, if one is idle.
func (cache *senderCache) evictLocked() bool {
	var oldest *sender
	for _, snd := range cache.links {
		if snd.users.Load() == 0 && (oldest == nil || snd.lastUse < oldest.lastUse) && !snd.link.Busy() {
			oldest = snd
		}
	}
	if oldest != nil {
		delete(cache.links, oldest.to)
		oldest.close()
	}
	return oldest != nil
}

// reset forgets the links without detaching them. The end of the session has ended them.
func (cache *senderCache) reset() {
	cache.mu.Lock()
	defer cache.mu.Unlock()
	for _, snd := range cache.links {
		snd.setBlocked(false)
	}
	clear(cache.links)
}

func (snd *sender) release() { snd.users.Add(-1) }

func (snd *sender) close() {
	snd.setBlocked(false)
	snd.conn.inBackground(snd.link.Close)
}

// failure says why a message on the link has no outcome.
func (snd *sender) failure() error {
	if err := snd.link.Err(); err != nil {
		return orMissing(classify(err), snd.to)
	}
	return errors.New("the broker gave no outcome")
}

// send starts sending m. Unless it fails, r gets the outcome, and must not block.
func (snd *sender) send(ctx context.Context, m *driver.Message, txn []byte, r driver.Receipt) error {
	if err := snd.conn.checkScheduler(ctx, m); err != nil {
		return err
	}
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	payload, tail, err := snd.conn.broker.codec.Append((*buffer)[:0], m)
	if err != nil {
		return err
	}
	if cap(payload) <= maxBuffer {
		*buffer = payload
	}
	if snd.link.NoCredit() {
		if err := snd.awaitCredit(ctx, txn != nil); err != nil {
			return err
		}
	}
	err = snd.link.Send(ctx, adapter.Transfer{Payload: payload, Tail: tail, Txn: txn, Done: func(_ []byte, err error) { r.Done(orMissing(classify(err), snd.to)) }})
	if err != nil {
		return orMissing(classify(err), snd.to)
	}
	snd.setBlocked(false)
	return nil
}

// awaitCredit returns when there is credit, or the link has ended. The broker counts as
// blocking while it has answered every message, and still gives no credit. That must be
// judged by time, since AMQP has no frame that says that credit is being withheld.
func (snd *sender) awaitCredit(ctx context.Context, inCommit bool) error {
	for blocked := time.Duration(0); !inCommit || blocked < commitBlockedAfter; {
		waitCtx, cancel := context.WithTimeout(ctx, blockedAfter)
		err := snd.link.AwaitCredit(waitCtx)
		cancel()
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return ctx.Err()
		}
		if !snd.link.Busy() {
			snd.setBlocked(true)
			blocked += blockedAfter
		}
	}
	return errors.New("the broker takes no more messages, as when the destination or its disk is full")
}

// setBlocked tells the application when the first sender is held up, and when none is any more.
func (snd *sender) setBlocked(blocked bool) {
	if !snd.blocked.CompareAndSwap(!blocked, blocked) {
		return
	}
	c := snd.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if blocked {
		c.blockedSenders++
		if c.blockedSenders == 1 {
			c.options.Notify(driver.Notice{Kind: driver.Blocked, Reason: fmt.Errorf("the broker takes no more messages for %s", snd.to)})
		}
		return
	}
	c.blockedSenders--
	if c.blockedSenders == 0 {
		c.options.Notify(driver.Notice{Kind: driver.Unblocked})
	}
}
