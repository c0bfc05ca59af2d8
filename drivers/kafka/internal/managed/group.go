package managed

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/journal"
	"github.com/polyjms/polyjms/drivers/kafka/internal/mark"
	"github.com/polyjms/polyjms/jms/driver"
)

// A Subscription is a durable or shared one. The zero value is none.
type Subscription struct {
	ID    string    // names its group
	Since time.Time // when it began; zero if just now
}

// Subscribe opens a consumer of src. The counter holds the last tag that was used in
// the session.
func (l *Log) Subscribe(ctx context.Context, src driver.Source, sub Subscription, sink driver.Sink, tags *atomic.Uint64) (*Consumer, error) {
	if src.Durable && !sub.Since.IsZero() {
		if err := l.restoreGroup(ctx, sub); err != nil {
			return nil, err
		}
	}
	v, _, err := l.acquireView(ctx, src, sub.ID, true)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.Err(); err != nil {
		return nil, err
	}
	c := &Consumer{log: l, view: v, sink: sink, room: src.Room, tags: tags, adaptive: src.Adaptive, prefetches: src.Window > 0}
	v.consumers = append(v.consumers, c)
	return c, nil
}

// acquireView opens src's group if need be, and returns its view, which the caller
// must release, with the present end of the data.
func (l *Log) acquireView(ctx context.Context, src driver.Source, subscription string, consuming bool) (*view, int64, error) {
	end, err := l.dataEnd(ctx)
	if err != nil {
		return nil, 0, err
	}
	key := viewKey{subscription, src.Selector, src.NoLocal}
	private := src.Destination.Topic && (subscription == "" || l.journal == nil)
	claimLog := l.main
	switch {
	case private:
		claimLog = l.local
		key.group, err = l.openPrivate(ctx, subscription, end.Offset)
	case src.Destination.Topic:
		if err = l.openGroup(ctx, subscription, end); err == nil {
			err = l.disableRetention(ctx)
		}
	default:
		err = l.openGroup(ctx, queueGroup, client.Position{Offset: l.cfg.Start})
	}
	if err != nil {
		return nil, 0, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	group := claimLog.Machine().Groups[key.group]
	if err := l.Err(); err != nil {
		return nil, 0, err
	}
	if group == nil {
		return nil, 0, fmt.Errorf("%w: the subscription was deleted meanwhile", driver.ErrIllegalState)
	}
	if l.views[key] == nil {
		l.startViewLocked(&view{key: key, match: src.Match, claimLog: claimLog, group: group, private: private})
	}
	v := l.views[key]
	v.users++
	v.sharing.consuming = v.sharing.consuming || consuming
	v.readUpToLocked(end.Offset)
	v.wake()
	return v, end.Offset, nil
}

// releaseViewLocked ends one use of a view.
func (l *Log) releaseViewLocked(v *view) {
	if v.users--; v.users > 0 {
		return
	}
	delete(l.views, v.key)
	v.unshareLocked()
	v.wake()
	if v.private {
		l.dropPrivateLocked(v.key.group)
	}
}

func (l *Log) hasGroup(id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.main.Machine().Groups[id] != nil
}

func (l *Log) openGroup(ctx context.Context, id string, at client.Position) error {
	if err := l.sync(ctx); err != nil || l.hasGroup(id) {
		return err
	}
	_, err := l.submitAndWait(ctx, l.main, claims.Command{Op: claims.Open, Group: id, At: at.Offset, Epoch: int32(at.Epoch)})
	return err
}

// restoreGroup starts the group of a subscription that has none, as when its topic was
// deleted and made again, at the first message since the subscription began.
func (l *Log) restoreGroup(ctx context.Context, sub Subscription) error {
	if l.hasGroup(sub.ID) {
		return nil
	}
	if err := l.sync(ctx); err != nil || l.hasGroup(sub.ID) {
		return err
	}
	if time.Since(sub.Since) > l.cfg.Lease { // or else its first consumer may be about to open it
		l.cfg.Warn(fmt.Errorf("topic %s has no record of a durable subscription, as after it was deleted: the subscription gets the messages that are left", l.cfg.DataTopic))
	}
	end, err := l.dataEnd(ctx)
	if err != nil {
		return err
	}
	first, err := journal.Offset(ctx, l.cfg.Client, client.Since(sub.Since), l.data)
	if err != nil {
		return err
	}
	if first >= 0 {
		end.Offset = first
	}
	return l.openGroup(ctx, sub.ID, end)
}

// openPrivate starts a group in memory. All that other connections learn of it
// is a pin, which keeps them from trimming what it has not consumed.
func (l *Log) openPrivate(ctx context.Context, id string, at int64) (string, error) {
	l.mu.Lock()
	if id == "" {
		l.private++
		id = strconv.Itoa(l.private)
	}
	l.local.Submit(claims.Command{Op: claims.Open, Group: id, At: at})
	if l.journal == nil {
		l.mu.Unlock()
		return id, nil
	}
	pinned := l.journal.Submit(l.pinCommandLocked())
	l.mu.Unlock()
	_, err := pinned.Wait(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.dropPrivateLocked(id)
		return "", err
	}
	l.local.Submit(claims.Command{Op: claims.Skip, Group: id, Spans: []claims.Span{{0, l.main.Machine().Trimmed}}})
	return id, nil
}

func (l *Log) dropPrivateLocked(id string) {
	l.local.Submit(claims.Command{Op: claims.Drop, Group: id})
	if l.journal != nil && len(l.local.state.Groups) == 0 {
		l.journal.Submit(l.pinCommandLocked())
	}
}

func (l *Log) pinCommandLocked() claims.Command {
	if len(l.local.state.Groups) == 0 {
		return claims.Command{Op: claims.Unpin}
	}
	return claims.Command{Op: claims.Pin, At: l.local.state.Floor()}
}

// Drop discards a subscription's group. With the last one gone, the topic goes
// back to the broker's retention.
func (l *Log) Drop(ctx context.Context, subscription string) error {
	if _, err := l.submitAndWait(ctx, l.main, claims.Command{Op: claims.Drop, Group: subscription}); err != nil {
		return err
	}
	if ours, needed := l.retention(); !ours || needed {
		return l.disableRetention(ctx) // an earlier try may have ended between the steps below
	}
	if err := l.setRetention(ctx, false); err != nil {
		return fmt.Errorf("restore the retention of topic %s: %w", l.cfg.DataTopic, err)
	}
	// A subscription made meanwhile may have found the retention still unlimited.
	if err := l.sync(ctx); err != nil {
		return err
	}
	return l.disableRetention(ctx)
}

func (l *Log) retention() (ours, needed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.main.Machine().Created, len(l.main.Machine().Groups) > 0
}

// disableRetention turns off the broker's retention on a topic with subscriptions.
func (l *Log) disableRetention(ctx context.Context) error {
	if ours, needed := l.retention(); !ours || !needed {
		return nil
	}
	if err := l.setRetention(ctx, true); err != nil {
		return fmt.Errorf("make the retention of topic %s unlimited: %w", l.cfg.DataTopic, err)
	}
	return nil
}

// setRetention makes the data topic's retention unlimited or the broker's, unless the
// topic has become another's.
func (l *Log) setRetention(ctx context.Context, unlimited bool) error {
	if err := l.checkTopicID(ctx); err != nil {
		return err
	}
	settings := map[string]string{"retention.ms": "-1", "retention.bytes": "-1"}
	if l.recordedTopicID() == "" { // the mark is all that shows whose the topic is, and it limits nothing
		marked, err := mark.Managed.Find(ctx, l.cfg.Client, l.cfg.DataTopic)
		if err != nil {
			return err
		}
		delete(settings, marked)
	}
	if unlimited {
		return l.cfg.Client.AlterTopicConfig(ctx, l.cfg.DataTopic, settings)
	}
	if err := l.checkPartitions(ctx, 0); err != nil { // as retention is about to delete
		return err
	}
	return l.cfg.Client.AlterTopicConfig(ctx, l.cfg.DataTopic, nil, slices.Collect(maps.Keys(settings))...)
}
