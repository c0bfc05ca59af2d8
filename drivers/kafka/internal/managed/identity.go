package managed

import (
	"context"
	"fmt"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/jms/driver"
)

// checkIdentity fails if the data topic is not the one that the state is about.
// Offsets cannot show that: a topic made anew soon grows past the settled ones.
func (l *Log) checkIdentity(ctx context.Context) error {
	if l.journal == nil {
		return nil
	}
	id, err := l.cfg.Client.TopicID(ctx, l.cfg.DataTopic)
	if err != nil || id == "" {
		return err
	}
	if l.boundTo() != id {
		if _, err := l.do(ctx, l.main, claims.Command{Op: claims.Bind, TopicID: id}); err != nil {
			return err
		}
	}
	if bound := l.boundTo(); bound != id {
		return fmt.Errorf("%w: topic %s was replaced: it has the id %s, and topic %s is about %s; delete both, or only the second to read the first as a native topic",
			driver.ErrIllegalState, l.cfg.DataTopic, id, l.cfg.StateTopic, bound)
	}
	return nil
}

func (l *Log) boundTo() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.main.Machine().TopicID
}
