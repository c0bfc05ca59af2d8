package amqp10

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/polyjms/polyjms/jms/driver"
)

// checkScheduler refuses a delayed message that Classic would deliver at once.
// The connection asks once, as the setting changes only with a restart.
func (c *conn) checkScheduler(ctx context.Context, m *driver.Message) error {
	if !c.broker.classic || m.DeliveryTime == 0 || m.DeliveryTime <= time.Now().UnixMilli() {
		return nil
	}
	ignores := c.ignoresDelay.Load()
	if ignores == nil {
		answer := c.probeScheduler(ctx)
		if err := cmp.Or(c.Err(), ctx.Err()); err != nil {
			return err
		}
		ignores = &answer
		c.ignoresDelay.Store(ignores)
	}
	if *ignores {
		return fmt.Errorf(`%w: the broker would deliver a delayed message at once: it needs schedulerSupport="true"`, driver.ErrNotSupported)
	}
	return nil
}

// probeScheduler reports whether Classic surely ignores delays. It sends itself a
// message with the shortest delay, in a property that the scheduler removes.
// Where that fails, as for a user who may make no temporary queue, [conn.checkDelay] remains.
func (c *conn) probeScheduler(ctx context.Context) (ignoresDelay bool) {
	const property, patience = "AMQ_SCHEDULED_DELAY", 5 * time.Second
	m, err := c.newManager(ctx)
	if err != nil {
		return false
	}
	defer m.close(ctx)
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := m.exchange(waiting, &driver.Message{Destination: m.replyTo, Properties: map[string]any{property: int64(1)}}); err != nil {
		return false
	}
	// Classic hides the property from AMQP clients, but not from their selectors,
	// and its browsers show what a consumer holds.
	for _, err := range c.Browse(ctx, driver.Source{Destination: m.replyTo, Selector: property + " IS NOT NULL"}) {
		ignoresDelay = err == nil
	}
	return ignoresDelay
}

// checkDelay warns of a message that came well before its time.
func (c *conn) checkDelay(m *driver.Message) {
	const clockSkew = time.Second
	if early := time.Until(time.UnixMilli(m.DeliveryTime)); m.DeliveryTime != 0 && early > clockSkew {
		c.undelayed.Do(func() {
			c.options.Notify(driver.Notice{Kind: driver.Warning, Reason: fmt.Errorf(
				"a message of %s came %v before its delivery time: the broker needs schedulerSupport, or a clock is wrong",
				m.Destination, early.Round(time.Millisecond))})
		})
	}
}
