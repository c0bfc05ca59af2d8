package rig

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/polyjms/polyjms/jms"
)

// A Consumer receives on behalf of a case. Its methods pass over the markers
// that were sent for other checks.
type Consumer struct {
	*jms.Consumer
	Session *Session
	From    jms.Destination
	t       *T
}

const markerPrefix = "marker "

func isMarker(m *jms.Message) bool { return strings.HasPrefix(TextOf(m), markerPrefix) }

func (c *Consumer) receive(what string) *jms.Message {
	m, err := c.Receive(c.t.Ctx)
	c.t.Check(err == nil || c.t.Ctx.Err() == nil, "still waiting for %s", what)
	c.t.Check(err == nil, "waiting for %s: %w", what, err)
	return m
}

func (c *Consumer) next(what string) *jms.Message {
	for {
		if m := c.receive(what); !isMarker(m) {
			return m
		}
	}
}

// Next waits for a message.
func (c *Consumer) Next() *jms.Message { return c.next("a message") }

// Take waits for n messages.
func (c *Consumer) Take(n int) []*jms.Message {
	got := make([]*jms.Message, n)
	for i := range got {
		got[i] = c.next(fmt.Sprintf("message %d of %d", i+1, n))
	}
	return got
}

// Want requires the next messages to have these texts, and returns the last.
func (c *Consumer) Want(texts ...string) (last *jms.Message) {
	for _, text := range texts {
		last = c.next(fmt.Sprintf("%q", text))
		c.t.Check(TextOf(last) == text, "received %q, want %q", TextOf(last), text)
	}
	return last
}

// Until receives until each of the texts has come, and returns all that came.
func (c *Consumer) Until(texts ...string) (got []*jms.Message) {
	for missing := slices.Clone(texts); len(missing) > 0; {
		m := c.next(fmt.Sprintf("%q", missing))
		got = append(got, m)
		missing = slices.DeleteFunc(missing, func(text string) bool { return text == TextOf(m) })
	}
	return got
}

// Available takes the messages that the broker has for the consumer now.
func (c *Consumer) Available() (got []*jms.Message) {
	for {
		m, err := c.TryReceive(c.t.Ctx)
		if errors.Is(err, jms.ErrNoMessage) {
			return got
		}
		c.t.Check(err == nil, "asking for a message: %w", err)
		if !isMarker(m) {
			got = append(got, m)
		}
	}
}

// None requires the broker to have nothing for the consumer now.
func (c *Consumer) None() { c.t.InOrder(c.Available()) }

// Idle requires a receive to run out after a [Moment], and nothing to be
// available then. It serves where a marker might go to another consumer.
func (c *Consumer) Idle() {
	ctx, cancel := context.WithTimeout(c.t.Ctx, Moment)
	defer cancel()
	m, err := c.Receive(ctx)
	if err == nil {
		c.t.Fatalf("received %q, want nothing", TextOf(m))
	}
	c.t.Is("a timed receive", err, context.DeadlineExceeded)
	c.None()
}

// Rest sends a marker of the lowest priority, and takes everything that comes
// before it or is available after it. The consumer must be the only one on its
// queue or subscription, and must select a message with no properties.
func (c *Consumer) Rest() (got []*jms.Message) {
	marker := markerPrefix + c.t.fresh("m")
	c.t.Post(c.From, Text(marker), jms.WithPriority(0))
	for {
		m := c.receive("the marker behind the messages")
		if TextOf(m) == marker {
			return append(got, c.Available()...)
		}
		if !isMarker(m) {
			got = append(got, m)
		}
	}
}

// Only requires these texts, in order, and nothing after them: see Rest.
func (c *Consumer) Only(texts ...string) {
	c.Want(texts...)
	c.t.InOrder(c.Rest())
}

// Left requires a queue that has no consumer to hold just these texts, in any
// order. It consumes and returns the messages.
func (t *T) Left(queue jms.Destination, texts ...string) []*jms.Message {
	c := t.Consumer(queue)
	got := append(c.Until(texts...), c.Rest()...)
	t.AnyOrder(got, texts...)
	t.Do(c.Session.Close)
	return got
}
