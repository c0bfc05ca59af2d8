package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/polyjms/polyjms/jms/driver"
)

var errRevoked = fmt.Errorf("%w: a message was taken back, and will be delivered anew", driver.ErrConnectionLost)

// A session is a [driver.Session]. Kafka has nothing of the kind, so all that it
// keeps is which consumer holds each of its tags.
type session struct {
	conn    *conn
	routers routers

	// unconfirmed waits for the last settlement, if nobody has yet. It belongs to
	// Settle, Commit and Close, which do not overlap.
	unconfirmed func(context.Context) error

	mu        sync.Mutex // guards the fields below, and each consumer's tags; no holder is called with it
	consumers int
	lastTag   driver.Tag
	held      map[driver.Tag]holding
}

// A holding is a delivery as its holder knows it.
type holding struct {
	consumer *consumer
	tag      driver.Tag
}

// A share is one consumer's part of a settlement or a commit.
type share struct {
	*consumer
	tags []driver.Tag // the holder's own
}

func (c *conn) NewSession(context.Context, bool) (driver.Session, error) {
	if err := c.Err(); err != nil {
		return nil, err
	}
	return &session{conn: c, held: map[driver.Tag]holding{}}, nil
}

// divide sorts tags by consumer, in the order of destinations and then of creation.
func (s *session) divide(tags []driver.Tag) ([]share, error) {
	if err := s.conn.Err(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var shares []share
	for _, tag := range tags {
		h, held := s.held[tag]
		if !held {
			return nil, errRevoked
		}
		i := slices.IndexFunc(shares, func(sh share) bool { return sh.consumer == h.consumer })
		if i < 0 {
			i, shares = len(shares), append(shares, share{consumer: h.consumer})
		}
		shares[i].tags = append(shares[i].tags, h.tag)
	}
	slices.SortFunc(shares, func(a, b share) int {
		return cmp.Or(cmp.Compare(a.destination.Name, b.destination.Name), cmp.Compare(a.serial, b.serial))
	})
	return shares, nil
}

func (s *session) Settle(ctx context.Context, o driver.Outcome, tags []driver.Tag, confirm bool) error {
	if err := s.confirmLast(ctx); err != nil {
		return driver.NotSettled(err)
	}
	shares, err := s.divide(tags)
	if err != nil {
		return driver.NotSettled(err)
	}
	waits := make([]func(context.Context) error, len(shares))
	for i, sh := range shares {
		if waits[i], err = sh.Settle(ctx, o, sh.tags); err != nil {
			if i > 0 { // revoked just now, with the earlier shares on their way
				err = fmt.Errorf("%w: %w", driver.ErrInDoubt, err)
			}
			return err
		}
	}
	// Tags are spent only once they are settled, so that until then they can be revoked.
	wait := func(ctx context.Context) (failure error) {
		for i, sh := range shares {
			if waits[i] != nil {
				if err := waits[i](ctx); err != nil {
					failure = cmp.Or(failure, err)
					continue
				}
			}
			sh.spend(sh.tags)
		}
		return failure
	}
	if confirm {
		return wait(ctx)
	}
	s.unconfirmed = wait
	if o == driver.Failed || o == driver.Released {
		_ = s.confirmLast(ctx) // so that the next claim finds them; the outcome is taken on in any case
	}
	return nil
}

// confirmLast waits for the last settlement. If that one's consumer lost its
// messages, the sink has been told, and the session can go on.
func (s *session) confirmLast(ctx context.Context) error {
	if s.unconfirmed != nil && s.unconfirmed(ctx) != nil {
		if err := cmp.Or(s.conn.Err(), ctx.Err()); err != nil {
			return err
		}
	}
	s.unconfirmed = nil
	return nil
}

func (s *session) Close(ctx context.Context) error {
	if s.unconfirmed == nil {
		return nil
	}
	return s.unconfirmed(ctx)
}
