package jmssql

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/polyjms/polyjms/internal/ctxtime"
	"github.com/polyjms/polyjms/jms"
)

// A lease lets one relay work at a time. It only prevents duplicates: neither order nor
// safety rests on it, since no message is sent before the broker has its group's earlier ones.
// It runs out by the database's clock, as nothing else shows that its holder has died.
type lease struct {
	store *Store
	conn  *jms.Conn
	owner string
}

func newLease(s *Store, conn *jms.Conn) *lease { return &lease{s, conn, rand.Text()} }

var errLeaseLost = errors.New("the lease is lost, so the last batches may be sent twice")

// period is the time between attempts to take or to renew the lease.
func (l *lease) period() time.Duration { return l.store.lease / 10 }

// claim takes or renews the lease. A relay that cannot reach its broker does neither, so that
// one which can takes over.
func (l *lease) claim(ctx context.Context) (held bool, err error) {
	s := l.store
	ctx, cancel := context.WithTimeout(ctx, s.lease)
	defer cancel()
	if err := l.conn.Ping(ctx); err != nil && !errors.Is(err, jms.ErrNotReady) {
		return false, err
	}
	// MySQL counts only rows that change, and so each renewal changes one.
	n, err := s.exec(ctx, "UPDATE "+s.sql.state+s.sql.bind(fmt.Sprintf(
		" SET lease_owner = ?, lease_until = %[1]s + ?, lease_renewals = lease_renewals + 1 WHERE id = 1 AND version = %[2]d AND (lease_owner = ? OR lease_until <= %[1]s)",
		s.sql.now, tableVersion)), l.owner, s.lease.Milliseconds(), l.owner)
	if err != nil {
		return false, fmt.Errorf("claim the lease in %s, which Store.Migrate creates: %w", s.sql.state, err)
	}
	if n == 0 {
		return false, s.checkVersion(ctx)
	}
	return true, nil
}

// await returns once the lease is held, with the time until which that is certain.
func (l *lease) await(ctx context.Context) (until time.Time, err error) {
	for failures := 0; ; {
		until, pause := time.Now().Add(l.store.lease), l.period()
		switch held, err := l.claim(ctx); {
		case held:
			return until, nil
		case ctx.Err() != nil || isFatal(l.conn, err):
			return until, cmp.Or(ctx.Err(), err)
		case err != nil:
			failures++
			pause = backoff(failures)
			l.store.warn("relay", err)
		default:
			failures = 0
		}
		if !ctxtime.Sleep(ctx, pause) {
			return until, ctx.Err()
		}
	}
}

// keep renews the lease until ctx ends or the lease is lost, and returns why it stopped.
func (l *lease) keep(ctx context.Context, until time.Time) error {
	for ctxtime.Sleep(ctx, min(l.period(), time.Until(until))) {
		began := time.Now()
		renewing, cancel := context.WithDeadline(ctx, until)
		held, err := l.claim(renewing)
		cancel()
		switch {
		case held:
			until = began.Add(l.store.lease)
		case ctx.Err() != nil:
		case isFatal(l.conn, err):
			return err
		case err == nil:
			return errLeaseLost
		case !time.Now().Before(until):
			return fmt.Errorf("%w: %w", errLeaseLost, err)
		default:
			l.store.warn("relay", err)
		}
	}
	return ctx.Err()
}

// release lets another relay take over now. If it fails, the lease runs out.
func (l *lease) release(ctx context.Context) {
	s := l.store
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopGrace)
	defer cancel()
	_, _ = s.exec(ctx, "UPDATE "+s.sql.state+s.sql.bind(" SET lease_until = 0 WHERE id = 1 AND lease_owner = ?"), l.owner)
}
