package managed

import (
	"cmp"
	"context"
	"fmt"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/jms/driver"
)

// The state names the leader epoch in which its offsets hold, and data is read only in
// that epoch. Whoever finds the epoch over asks the broker where it ended, and records
// that. The reducer forgets all beyond, and a log that had read so far ends, so that its
// consumers subscribe again.

var errNewEpoch = fmt.Errorf("%w: the topic has a new leader, which may lack records that were read", driver.ErrConnectionLost)

func (l *Log) presentEpoch() client.Epoch {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epoch
}

// dataEnd gives the high watermark, once the state is in the same epoch.
func (l *Log) dataEnd(ctx context.Context) (client.Position, error) {
	found, err := l.cfg.Client.Positions(ctx, client.HighWatermark, l.data)
	if err != nil {
		return client.Position{}, err
	}
	end, known := found[0], l.presentEpoch()
	if end.Epoch <= known {
		return end, nil
	}
	change := client.LeaderChange{Epoch: end.Epoch}
	if known != 0 {
		if change, err = l.cfg.Client.ChangeSince(ctx, l.data, known); err != nil {
			return end, err
		}
	}
	return end, l.recordEpoch(ctx, known, change)
}

func (l *Log) recordEpoch(ctx context.Context, from client.Epoch, change client.LeaderChange) error {
	_, err := l.submitAndWait(ctx, l.main, claims.Command{Op: claims.NewEpoch, From: int32(from), Epoch: int32(change.Epoch), At: change.Kept})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.followEpochLocked()
	return cmp.Or(err, l.Err())
}

// followEpochLocked moves the log to the epoch of its state, or ends it.
func (l *Log) followEpochLocked() {
	e, before := l.main.Machine().Epoch, l.epoch
	if client.Epoch(e.Present) <= before {
		return
	}
	l.epoch, l.recent, l.loaded = client.Epoch(e.Present), recordCache{}, recordCache{}
	read := l.position
	for _, v := range l.views {
		read = max(read, v.next)
		if v.sharing.unshared = nil; e.Previous != 0 {
			v.awaited = min(v.awaited, e.Kept)
		}
	}
	lost := e.Previous != 0 && read > e.Kept && client.Epoch(e.Previous) == before
	if lost || e.Truncated {
		l.cfg.Warn(fmt.Errorf("topic %s was truncated at offset %d: the broker lost the messages from there on, and those that took their places are delivered",
			l.cfg.DataTopic, e.Kept))
	}
	if lost || read > 0 && before != 0 && client.Epoch(e.Previous) != before {
		l.cancel(errNewEpoch)
	}
}

// skipLocked gives the command that settles spans without a delivery.
func (v *view) skipLocked(spans ...claims.Span) claims.Command {
	return claims.Command{Op: claims.Skip, Group: v.key.group, Spans: spans, Epoch: int32(v.log.epoch), TopicID: v.claimLog.Machine().TopicID}
}
