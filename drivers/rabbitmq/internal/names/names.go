// Package names maps JMS destinations to queues and exchanges, and names what
// the driver creates for its own use.
//
// These names are stored on brokers, so every later release must arrive at the
// same ones. The golden test holds them.
package names

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/polyjms/polyjms/jms/driver"
)

const (
	// Prefix begins the name of everything that the driver creates for itself.
	Prefix = "polyjms.v1."

	// MaxLength is AMQP's limit, in bytes, on names and on short properties.
	MaxLength = 255

	temporaryPrefix = Prefix + "temp."
	exchangePrefix  = "/exchanges/"
	serverNamed     = "amq.gen-"
	directReply     = "amq.rabbitmq.reply-to"
)

// An Address is where messages to a destination are published.
type Address struct {
	Exchange, Key string

	// Queue is the queue that must exist for the destination to. It is empty
	// for a topic, unless that is temporary.
	Queue string
}

// Locate gives the address of d, with topics on topicExchange. It fails with
// [driver.ErrInvalidDestination] for a name that RabbitMQ would not take literally.
func Locate(d driver.Destination, topicExchange string) (Address, error) {
	name := d.Name
	if d.Temporary && !strings.HasPrefix(name, serverNamed) && !strings.HasPrefix(name, directReply) {
		name = temporaryPrefix + name
	}
	switch {
	case d.Name == "":
		return Address{}, invalid("the name is empty")
	case len(name) > MaxLength:
		return Address{}, invalid("RabbitMQ takes names of up to 255 bytes")
	case strings.ContainsAny(name, "\r\n"):
		return Address{}, invalid("RabbitMQ drops line breaks from names")
	case strings.HasPrefix(d.Name, Prefix):
		return Address{}, invalid("names that begin with " + Prefix + " belong to the driver")
	case !d.Topic && strings.HasPrefix(name, directReply):
		return Address{Key: name}, nil // a channel of the requester, not a queue
	case !d.Topic:
		return Address{Key: name, Queue: name}, nil
	case d.Temporary:
		return Address{Exchange: topicExchange, Key: name, Queue: name}, nil
	case d.Pattern && strings.HasPrefix(name, exchangePrefix):
		return Address{}, invalid("a pattern is for the topic exchange; jms.Topic(\"/exchanges/NAME/KEY\") binds any key to another")
	case d.Pattern: // RabbitMQ's wildcards are the same.
		return Address{Exchange: topicExchange, Key: name}, nil
	}
	if rest, ok := strings.CutPrefix(name, exchangePrefix); ok {
		escaped, key, _ := strings.Cut(rest, "/")
		exchange, err := url.PathUnescape(escaped)
		if err != nil || exchange == "" || !utf8.ValidString(exchange) || strings.ContainsAny(exchange, "\r\n") || strings.HasPrefix(exchange, Prefix) {
			return Address{}, invalid("write /exchanges/NAME/KEY, with %2F for a / and %25 for a % in NAME")
		}
		return Address{Exchange: exchange, Key: key}, nil
	}
	for word := range strings.SplitSeq(name, ".") {
		if word == "*" || word == "#" {
			return Address{}, invalid("RabbitMQ reads * and # between dots as wildcards; to subscribe to a pattern, use jms.TopicPattern")
		}
	}
	return Address{Exchange: topicExchange, Key: name}, nil
}

func invalid(why string) error { return fmt.Errorf("%w: %s", driver.ErrInvalidDestination, why) }

// Published gives the destination of a message with this routing key, received
// through a subscription to topic. It is topic itself unless that is a pattern or names an
// exchange, whose binding may match many keys.
func Published(topic driver.Destination, key string) driver.Destination {
	if topic.Pattern {
		return matched(topic, key)
	}
	rest, ok := strings.CutPrefix(topic.Name, exchangePrefix)
	if exchange, bound, _ := strings.Cut(rest, "/"); ok && topic.Topic && bound != key {
		topic.Name = exchangePrefix + exchange + "/" + key
	}
	return topic
}

// matched gives the topic of a message that came through a pattern. It may be a temporary one,
// which no pattern covers. The result is the pattern if the key is no topic's name, as when the message
// was sent to the subscription's queue, or if it was routed by another key, as in its header BCC.
func matched(pattern driver.Destination, key string) driver.Destination {
	topic := driver.Destination{Name: key, Topic: true, Temporary: strings.HasPrefix(key, temporaryPrefix)}
	isName := key != "" && !strings.HasPrefix(key, Prefix) && !strings.HasPrefix(key, exchangePrefix)
	if topic.Temporary || isName && pattern.Matches(topic) {
		return topic
	}
	return pattern
}

// ReplyQueue gives the destination that a reply-to property stands for.
func ReplyQueue(replyTo string) driver.Destination {
	name, ours := strings.CutPrefix(replyTo, temporaryPrefix)
	return driver.Destination{
		Name:      name,
		Temporary: ours || strings.HasPrefix(name, serverNamed) || strings.HasPrefix(name, directReply),
	}
}

// ParseReplyAddress reads a reply-to property as Spring AMQP does, if that differs from
// [ReplyQueue]: "exchange/key", "/queue", or either after a scheme such as "direct://".
func ParseReplyAddress(replyTo string) (d driver.Destination, ok bool) {
	if !strings.Contains(replyTo, "/") || ReplyQueue(replyTo).Temporary {
		return d, false
	}
	if i := strings.LastIndex(replyTo, "://"); i >= 0 {
		replyTo = replyTo[i+len("://"):]
	}
	exchange, key, _ := strings.Cut(replyTo, "/")
	if exchange == "" {
		return ReplyQueue(key), key != ""
	}
	return driver.Destination{Name: exchangePrefix + strings.ReplaceAll(exchange, "%", "%25") + "/" + key, Topic: true}, true
}

// ClientID names the exclusive queue whose owner holds id.
func ClientID(id string) string { return Prefix + "client." + label(id) }

// Active names the exclusive queue whose owner is the active consumer of queue.
func Active(queue string) string { return Prefix + "active." + label(queue) }

// Attempts names the log of the attempts to handle the messages of queue.
func Attempts(queue string) string { return Prefix + "attempts." + label(queue) }

// Alternative gives the nth name of a lock, such as [ClientID] or [Subscription.Lock], from 0.
func Alternative(lock string, n int) string {
	if n == 0 {
		return lock
	}
	return fmt.Sprintf("%s.%d", lock, n)
}

// Subscriber names the queue of an unshared non-durable subscription.
func Subscriber(unique string) string { return Prefix + "subscriber." + unique }

// A Subscription is the identity of a named subscription.
type Subscription struct {
	ClientID, Name  string
	Durable, Shared bool
}

// Queue names the queue that collects the subscription's messages.
func (s Subscription) Queue() string {
	kind := "shared."
	if s.Durable && s.Shared {
		kind = "shared-durable."
	} else if s.Durable {
		kind = "durable."
	}
	return Prefix + kind + label(s.ClientID, s.Name)
}

// Lock names the exclusive queue that is held while the subscription is joined,
// left or changed.
func (s Subscription) Lock() string { return Prefix + "lock." + s.scope() }

// Members names the empty queue on which each member has a consumer.
func (s Subscription) Members() string { return Prefix + "members." + s.scope() }

// scope is the same for both kinds of durable subscription, which share names.
func (s Subscription) scope() string {
	if s.Durable {
		return "durable." + label(s.ClientID, s.Name)
	}
	return "shared." + label(s.ClientID, s.Name)
}

// Fingerprint condenses what defines a subscription into a number between 2^52
// and 2^53: too large to matter as a limit in bytes, and exact in any JSON tool
// that handles exported definitions.
func Fingerprint(topic Address, selector string, noLocal bool) int64 {
	sum := digest(topic.Exchange, topic.Key, selector, fmt.Sprint(noLocal))
	return 1<<52 | int64(binary.BigEndian.Uint64(sum)>>12)
}

// Delay names a part of the delay cascade.
func Delay(part string) string { return Prefix + "delay." + part }

// Marker names the queue of a channel's marker, which keeps the consumer timeout from it.
func Marker(id string) string { return Prefix + "marker." + id }

// label shows an operator the start of the parts, and makes them unique by a hash.
func label(parts ...string) string {
	const shown = 48
	text := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '-' {
			return r
		}
		return '_'
	}, strings.TrimPrefix(strings.Join(parts, "."), "."))
	return fmt.Sprintf("%.*s.%x", shown, text, digest(parts...)[:12])
}

func digest(parts ...string) []byte {
	h := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	return h.Sum(nil)
}
