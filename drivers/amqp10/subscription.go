package amqp10

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/Azure/go-amqp"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/adapter"
	"github.com/polyjms/polyjms/drivers/amqp10/internal/codec"
	"github.com/polyjms/polyjms/drivers/amqp10/internal/filter"
	"github.com/polyjms/polyjms/jms/driver"
)

// classicStep is half of the page that Classic loads from a queue by default.
const classicStep = 100

// linkSource gives the source of the link that reads src.
func (c *conn) linkSource(src driver.Source, browse bool) (source adapter.Source, err error) {
	d := src.Destination
	address, err := c.broker.sourceAddress(d)
	if err != nil {
		return source, err
	}
	if err := c.checkSubscription(src.Subscription, src.Shared); err != nil {
		return source, err
	}
	source = adapter.Source{
		Address: address, Capabilities: []string{codec.Capability(d)},
		LinkName: src.Subscription, Durable: src.Durable, Browse: browse, Pacing: adapter.Pacing{RoundTrip: c.Ping},
	}
	if limit := c.options.MaxMessageSize; limit > 0 {
		source.TooLarge = func(head []byte) bool { return codec.TooLarge(head, limit) }
	}
	if c.broker.classic {
		source.Pacing.Step = classicStep
	} else {
		source.Pacing.AskTwice = !browse
	}
	if src.Shared {
		source.Capabilities = append(source.Capabilities, c.sharingCapabilities()...)
		source.LinkName = c.sharedLinkName(src.Subscription, src.Durable)
	}
	rewrite := filter.Exact
	if d.Topic || browse {
		rewrite = filter.Superset
	}
	if source.Selector, err = rewrite(src.Selector, c.broker.dialect()); err != nil {
		return source, err
	}
	patternFilter, _ := c.broker.patternFilter(d)
	source.Selector = filter.And(source.Selector, patternFilter)
	switch {
	case !src.NoLocal || !d.Topic:
	case c.broker.classic:
		source.NoLocal = true
	default:
		source.Selector = filter.NotFrom(source.Selector, c.containerID)
	}
	return source, nil
}

func (c *conn) checkSubscription(name string, shared bool) error {
	switch {
	case c.broker.classic && shared:
		return fmt.Errorf("%w: ActiveMQ Classic has no shared subscriptions; its virtual topics are read as queues", driver.ErrNotSupported)
	case c.broker.classic || name == "":
	case strings.Contains(name, "|"), strings.Contains(name+":", "::"):
		return fmt.Errorf(`%w: ActiveMQ Artemis takes no "|", "::" or final ":" in the name of a subscription`, driver.ErrInvalidDestination)
	case strings.Contains(c.options.ClientID, "|"), strings.Contains(c.options.ClientID, "::"):
		return fmt.Errorf(`%w: ActiveMQ Artemis cannot name a subscription after a client id with "|" or "::"`, driver.ErrInvalidClientID)
	}
	return nil
}

// sharingCapabilities gives the capabilities of a shared subscription.
func (c *conn) sharingCapabilities() []string {
	if c.options.ClientID == "" {
		return []string{"shared", "global"}
	}
	return []string{"shared"}
}

// linkNumbers makes link names differ. Artemis takes only what precedes "|" for the
// name of the subscription.
var linkNumbers atomic.Uint64

func (c *conn) sharedLinkName(name string, durable bool) string {
	var marks []string
	if c.options.ClientID == "" {
		marks = append(marks, "global")
	}
	if !durable {
		marks = append(marks, "volatile")
	}
	return fmt.Sprintf("%s|%s%d", name, strings.Join(marks, "-"), linkNumbers.Add(1))
}

// attach opens the link that reads src.
func (c *conn) attach(ctx context.Context, on *adapter.Session, src driver.Source, source adapter.Source) (*adapter.Receiver, error) {
	if src.Durable && c.options.ClientID != "" && !c.broker.classic {
		if err := c.checkKind(ctx, src); err != nil {
			return nil, err
		}
	}
	if src.Durable && src.Selector != "" && !c.broker.classic {
		if err := c.keepStoredSelector(ctx, src, &source); err != nil {
			return nil, err
		}
	}
	if src.Durable && src.Destination.Pattern && c.broker.classic {
		if err := c.anchor(ctx, src.Destination); err != nil {
			return nil, err
		}
	}
	if src.Shared && !src.Durable && c.options.ClientID == "" {
		// If the subscription is in use with another topic or selector, Artemis closes the
		// whole connection. So a second connection subscribes first, and stays until this one
		// has subscribed.
		probeConn, err := followRedirects(ctx, c.addr, c.config, c.options)
		if err == nil {
			defer func() { _ = probeConn.Close(ctx) }()
			_, err = attachReceiver(ctx, probeConn.control, source)
		}
		switch {
		case hasDescription(err, otherTopic), hasDescription(err, otherSelector):
			return nil, fmt.Errorf("%w: the shared subscription is in use with another topic or selector", driver.ErrIllegalState)
		case errors.Is(err, driver.ErrConnectionLost) && c.Ping(ctx) == nil:
			return nil, fmt.Errorf("try the subscription on a second connection: %s", err.Error()) // not this one's loss
		case err != nil:
			return nil, cmp.Or(c.Err(), err)
		}
	}
	link, err := attachReceiver(ctx, on, source)
	if err == nil && src.Durable && src.Shared {
		c.noteShared(src.Subscription, true)
	}
	return link, err
}

// keepStoredSelector asks for a durable subscription with the text that a Java client gave
// it, where ours differs: Artemis would take that for another selector, and delete the backlog.
// Classic cannot be asked, as its lookup itself replaces a subscription that has a selector.
func (c *conn) keepStoredSelector(ctx context.Context, src driver.Source, source *adapter.Source) error {
	if patternFilter, _ := c.broker.patternFilter(src.Destination); patternFilter != "" {
		return nil // No other client writes that.
	}
	asWritten := filter.AsJavaStores(src.Selector)
	if !src.NoLocal && slices.Equal(asWritten, []string{source.Selector}) {
		return nil
	}
	link, err := c.lookUp(ctx, src.Subscription)
	switch {
	case errors.Is(err, driver.ErrInvalidDestination), errors.Is(err, driver.ErrIllegalState):
		return nil // There is none, or it has a consumer and so is not replaced.
	case err != nil:
		return err
	}
	if slices.Contains(asWritten, link.Selector()) && link.Filters(adapter.NoLocalFilter) == src.NoLocal {
		if ours, _ := filter.Superset(src.Selector, filter.Artemis); ours != link.Selector() {
			c.options.Notify(driver.Notice{Kind: driver.Warning, Reason: fmt.Errorf(
				"the subscription %q keeps the selector that another client gave it, which the broker applies by its own rules: "+
					"to get the specification's, drain it and unsubscribe", src.Subscription)})
		}
		source.Selector, source.NoLocal = link.Selector(), src.NoLocal
	}
	_ = link.Close(ctx)
	return c.Ping(ctx) // the link must be gone, or the subscription would count as in use
}

func attachReceiver(ctx context.Context, on *adapter.Session, source adapter.Source) (*adapter.Receiver, error) {
	link, err := on.Receiver(ctx, source)
	if hasDescription(err, wrongRouting) {
		// A queue and a topic of one name share an address, to which only a sender adds the second.
		if sender, senderErr := on.Sender(ctx, adapter.Target{Address: source.Address, Capabilities: source.Capabilities[:1]}); senderErr == nil {
			_ = sender.Close(ctx)
			link, err = on.Receiver(ctx, source)
		}
	}
	if hasCondition(err, amqp.ErrCondInvalidField) && source.Selector != "" {
		return nil, fmt.Errorf("%w: the broker cannot apply the selector: %w", driver.ErrNotSupported, err)
	}
	return link, classify(err)
}

func (c *conn) noteShared(name string, exists bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.shared, name)
	if exists {
		c.shared[name] = true
	}
}

// checkKind refuses a name that belongs to the other kind of durable
// subscription. Artemis keeps both as the queue clientID.name, and all that sets
// an unshared one apart is a limit of one consumer. As its Core client sets no
// such limit, a queue is known to be shared only if this connection shared it.
func (c *conn) checkKind(ctx context.Context, src driver.Source) error {
	c.mu.Lock()
	shared := c.shared[src.Subscription]
	c.mu.Unlock()
	switch {
	case shared == src.Shared:
		return nil
	case shared:
		return fmt.Errorf("%w: the name belongs to a shared durable subscription", driver.ErrIllegalState)
	}
	var links []*adapter.Receiver
	var err error
	for len(links) < 2 && err == nil {
		var link *adapter.Receiver
		if link, err = c.lookUp(ctx, src.Subscription); err == nil {
			links = append(links, link)
		}
	}
	for _, link := range links {
		_ = link.Close(ctx)
	}
	switch {
	case errors.Is(err, driver.ErrIllegalState):
		return fmt.Errorf("%w: the name belongs to an unshared durable subscription", driver.ErrIllegalState)
	case errors.Is(err, driver.ErrInvalidDestination):
		return nil
	case err != nil:
		return err
	}
	return c.Ping(ctx) // the links must be gone, or the subscription would count as in use
}

// lookUp attaches to a durable subscription by its name alone, and takes no messages.
func (c *conn) lookUp(ctx context.Context, name string) (*adapter.Receiver, error) {
	link, err := c.control.Receiver(ctx, c.lookupSource(name))
	return link, classify(err)
}

func (c *conn) lookupSource(name string) adapter.Source {
	source := adapter.Source{Lookup: true, LinkName: name}
	if !c.broker.classic {
		source.Capabilities, source.LinkName = c.sharingCapabilities(), c.sharedLinkName(name, true)
	}
	return source
}

// unsubscribe looks again afterwards, as the brokers do not say whether they
// deleted the subscription.
func (c *conn) unsubscribe(ctx context.Context, name string) error {
	if err := c.checkSubscription(name, false); err != nil {
		return err
	}
	link, err := c.lookUp(ctx, name)
	if err != nil {
		return err
	}
	if err := link.Delete(ctx); err != nil {
		return classify(err)
	}
	if err := c.Ping(ctx); err != nil {
		return err
	}
	link, err = c.lookUp(ctx, name)
	if errors.Is(err, driver.ErrInvalidDestination) {
		c.noteShared(name, false)
		return nil
	}
	if err != nil {
		return err
	}
	_ = link.Close(ctx)
	return fmt.Errorf("%w: the broker kept the subscription: it has a consumer, or the user may not delete durable queues", driver.ErrIllegalState)
}
