package codec

import (
	"encoding/json"
	"maps"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/drivers/rabbitmq/internal/names"
	"github.com/polyjms/polyjms/jms/driver"
)

// A death is an entry of the header x-death.
type death struct {
	Queue    string   `json:"queue"`
	Exchange string   `json:"exchange"`
	Keys     []string `json:"routing-keys"`
}

// DeadLetterOrigin is [driver.OriginReader.DeadLetterOrigin]. It gives the queue that the
// message last died in, apart from those of a delay.
func DeadLetterOrigin(m *driver.Message, topicExchange string) (t driver.Target, ok bool) {
	var h amqp.Table
	if f, ours := m.Native.(*form); ours {
		h = f.delivery.Headers
	}
	record := m.Properties["x-death"] // which outlasts a move to another queue
	var deaths []death                // the latest first
	if spelled, _ := record.(string); json.Unmarshal([]byte(spelled), &deaths) != nil {
		return t, false
	}
	for _, d := range deaths {
		if !strings.HasPrefix(d.Queue, names.Delay("")) {
			return d.target(h, topicExchange)
		}
	}
	return t, false
}

func (d death) target(h amqp.Table, topicExchange string) (t driver.Target, ok bool) {
	id, subscription := names.ParseSubscription(d.Queue)
	if !subscription {
		return driver.Target{Destination: driver.Destination{Name: d.Queue}}, d.Queue != "" && !names.Internal(d.Queue)
	}
	t = driver.Target{Queue: d.Queue, Subscription: id.Identity()}
	if strings.HasPrefix(d.Exchange, names.Delay("")) {
		d.Exchange = text(h, DelayPrefix+"to")
	}
	if d.Exchange == "" || len(d.Keys) == 0 {
		t.Destination, ok = replayedTopic(h)
	} else {
		t.Destination, ok = names.Topic(d.Exchange, d.Keys[0], topicExchange)
	}
	return t, ok
}

// WithoutDeaths returns a copy of m that lacks the broker's record of its dead-lettering.
func WithoutDeaths(m *driver.Message) *driver.Message {
	revived := *m
	revived.Properties = maps.Clone(m.Properties)
	maps.DeleteFunc(revived.Properties, func(name string, _ any) bool { return name == "x-death" || deathSummary(name) })
	return &revived
}

// KeepTopic is for a message that goes straight to a subscription's queue, whose name takes
// the place of the topic as its routing key.
func KeepTopic(p *amqp.Publishing, topic driver.Destination) { p.Headers[topicHeader] = topic.String() }

func replayedTopic(h amqp.Table) (driver.Destination, bool) {
	d, ok := driver.ParseDestination(text(h, topicHeader))
	return d, ok && d.Topic && !d.Temporary
}

// destination gives that of a delivery to a consumer of from.
func destination(d *amqp.Delivery, from driver.Destination) driver.Destination {
	if from.Topic && d.Exchange == "" {
		if topic, ok := replayedTopic(d.Headers); ok {
			return topic
		}
	}
	return names.Published(from, valid(d.RoutingKey))
}
