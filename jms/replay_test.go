package jms_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

func (c *rigConn) Stats(ctx context.Context, d driver.Destination) (stats driver.Stats, err error) {
	err = c.rig.do("Stats", func() (err error) {
		stats, err = c.Conn.(driver.StatsReader).Stats(ctx, d)
		return err
	})
	return stats, err
}

// DeadLetterOrigin takes the property "recorded" for the broker's record.
func (c *rigConn) DeadLetterOrigin(m *driver.Message) (driver.Target, bool) {
	name, ok := m.Properties["recorded"].(string)
	return driver.Target{Destination: driver.Destination{Name: name}}, ok
}

func (s *rigSession) CheckTarget(ctx context.Context, t driver.Target) error {
	return s.do("CheckTarget", func() error { return s.inner.(driver.Replayer).CheckTarget(ctx, t) })
}

// Replay reports a fault of "Confirm" through the receipt.
func (s *rigSession) Replay(ctx context.Context, t driver.Target, m *driver.Message, r driver.Receipt) error {
	return s.do("Replay", func() error {
		if err := s.rig.do("Confirm", func() error { return s.inner.(driver.Replayer).Replay(ctx, t, m, r) }); err != nil {
			r.Done(err)
		}
		return nil
	})
}

// deadFrom puts dead letters from origin on the dead-letter queue.
func (r *rig) deadFrom(origin jms.Destination, texts ...string) {
	for _, text := range texts {
		check(r.direct.Send(r.ctx, dlq, deadLetterFrom(origin, text)))
	}
}

func deadLetterFrom(origin jms.Destination, text string) *jms.Message {
	return &jms.Message{Body: jms.Text(text), Properties: map[string]any{jms.PropDeadLetterOrigin: origin.String(), jms.PropDeadLetterCount: int32(1)}}
}

func (r *rig) create(queues ...jms.Destination) {
	for _, q := range queues {
		must(r.direct.NewProducer(r.ctx, q))
	}
}

func (r *rig) replays(selector string, want int, wantErr error) {
	r.t.Helper()
	if n, err := r.conn.Replay(r.ctx, dlq, selector); n != want || !errors.Is(err, wantErr) {
		r.t.Errorf("Replay gave %d and %v, want %d and %v", n, err, want, wantErr)
	}
}

func sequence(prefix string, n int) (texts []string) {
	for i := range n {
		texts = append(texts, prefix+strconv.Itoa(i))
	}
	return texts
}

func TestReplayKeepsOrderAcrossBatchesAndLeftovers(t *testing.T) {
	for name, stats := range map[string]fault{"counted by the broker": nil, "counted by browsing": refuse(driver.ErrSecurity)} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.always("Stats", stats)
				r.create(inbox)
				placed, left := sequence("placed", 600), sequence("left", 600)
				for i := range placed {
					r.deadFrom(outbox, left[i])
					r.deadFrom(inbox, placed[i])
				}
				r.replays("", len(placed), jms.ErrInvalidDestination)
				r.holds(inbox, placed...)
				r.holds(dlq, left...)
				if m := r.expect(must(r.direct.NewConsumer(r.ctx, dlq)), left[0]); m.Redelivered() {
					t.Error("a dead letter that stayed counts as delivered")
				}
			})
		})
	}
}

func TestReplayStopsAtItsBacklog(t *testing.T) {
	for _, selector := range []string{"", "polyjms_dlq_origin = 'queue:inbox'"} {
		withRig(t, func(r *rig) {
			r.create(inbox)
			if selector != "" {
				r.deadFrom(outbox, "unselected")
			}
			r.deadFrom(inbox, "a", "b")
			r.once("Subscribe", func(call func() error) error { r.deadFrom(inbox, "later"); return call() })
			r.replays(selector, 2, nil)
			r.holds(inbox, "a", "b")
		})
	}
}

func TestReplayAppliesASelectorThatTheBrokerRefuses(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create(inbox, outbox)
		r.deadFrom(outbox, "unselected")
		r.deadFrom(inbox, "a")
		r.once("Subscribe", refuse(driver.ErrNotSupported))
		r.replays("polyjms_dlq_origin = 'queue:inbox'", 1, nil)
		r.holds(inbox, "a")
		r.holds(dlq, "unselected")
	})
}

func TestReplayPassesWhatFailsAgainAndOvertakes(t *testing.T) {
	withRig(t, func(r *rig) {
		urgent, rest := sequence("urgent", 256), sequence("rest", 10)
		for _, text := range urgent {
			check(r.direct.Send(r.ctx, dlq, deadLetterFrom(inbox, text), jms.WithPriority(9)))
		}
		r.deadFrom(outbox, rest...)
		r.create(outbox)
		_, c := r.consume(jms.AutoAck)
		check(c.Listen(func(context.Context, *jms.Message) error { return jms.Permanent(errBoom) }))
		for l, err := range r.conn.ReplayEach(r.ctx, dlq, "") {
			check(must(l, err).Err)
			synctest.Wait() // The first batch is back before the second is taken.
		}
		r.holds(outbox, rest...)
		r.holds(dlq, urgent...)
		if n := r.count(jms.EventDeadLettered); n != len(urgent) {
			t.Errorf("%d failed again, want %d", n, len(urgent))
		}
	})
}

func TestReplayLosesNothingWhereverItIsCut(t *testing.T) {
	texts := sequence("m", 5)
	for _, op := range []string{"Stats", "Subscribe", "Drain", "CheckTarget", "Replay", "Settle"} {
		for _, applied := range []bool{false, true} {
			t.Run(fmt.Sprint(op, applied), func(t *testing.T) {
				withRig(t, func(r *rig) {
					r.create(inbox)
					r.deadFrom(inbox, texts...)
					r.once(op, func(call func() error) error {
						if applied {
							return r.loseAnswer(call)
						}
						r.link.Cut()
						return call()
					})
					if _, err := r.conn.Replay(r.ctx, dlq, ""); !errors.Is(err, jms.ErrConnectionLost) {
						t.Errorf("got %v", err)
					}
					must(r.conn.Replay(r.ctx, dlq, ""))
					r.holds(dlq)
					if got := slices.Compact(slices.Sorted(slices.Values(r.waiting(inbox)))); !slices.Equal(got, texts) {
						t.Errorf("the origin has %q", got)
					}
				})
			})
		}
	}
}

func TestReplayKeepsWhatIsNotConfirmed(t *testing.T) {
	for _, test := range []struct {
		fault      error
		sent, left []string
	}{
		{mem.ErrFull, []string{"other"}, []string{"a", "b"}}, // "b" must not overtake.
		{driver.ErrTooLarge, []string{"b", "other"}, []string{"a"}},
		{driver.ErrInDoubt, nil, []string{"a", "b", "other"}},
	} {
		withRig(t, func(r *rig) {
			r.create(inbox, outbox)
			r.deadFrom(inbox, "a", "b")
			r.deadFrom(outbox, "other")
			r.once("Confirm", refuse(test.fault))
			r.replays("", len(test.sent), test.fault)
			r.holds(dlq, test.left...)
		})
	}
}

func TestReplayEndsWithItsContextOnASilentBroker(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create(inbox)
		r.deadFrom(inbox, "a")
		r.once("Settle", func(call func() error) error { r.link.Stall(); return call() })
		start := time.Now()
		_, err := r.conn.Replay(r.within(time.Second), dlq, "")
		if r.is(err, jms.ErrInDoubt); time.Since(start) > 10*time.Second {
			t.Errorf("it took %v", time.Since(start))
		}
		r.link.Resume()
		synctest.Wait()
		r.holds(dlq)
		r.holds(inbox, "a")
	})
}

func TestReplayEachStopsAtABreak(t *testing.T) {
	withRig(t, func(r *rig) {
		texts := sequence("m", 300)
		r.create(inbox)
		r.deadFrom(inbox, texts...)
		for _, err := range r.conn.ReplayEach(r.ctx, dlq, "") {
			check(err)
			break
		}
		r.holds(inbox, texts[:256]...)
		r.holds(dlq, texts[256:]...)
	})
}

func TestReplayEndsWhenTheBrokerTakesDeadLettersBack(t *testing.T) {
	for _, takeBack := range []func(*rigConsumer){(*rigConsumer).end, func(c *rigConsumer) { c.revoke(1) }} {
		withRig(t, func(r *rig) {
			r.create(inbox)
			r.deadFrom(inbox, "a", "b")
			r.once("Replay", func(call func() error) error { takeBack(r.consumer(0)); return call() })
			r.replays("", 2, jms.ErrConnectionLost)
			if !slices.Contains(r.waiting(dlq), "a") || r.count(jms.EventLost) > 0 {
				t.Errorf("the queue has %q, after %d losses of the connection", r.waiting(dlq), r.count(jms.EventLost))
			}
		})
	}
}

func TestReplayReportsWhatTheBrokerHoldsBack(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create(inbox)
		for _, text := range []string{"held elsewhere", "behind it"} {
			m := deadLetterFrom(inbox, text)
			m.GroupID = "g"
			check(r.direct.Send(r.ctx, dlq, m))
		}
		r.expect(must(must(r.conn.NewSession(r.ctx, jms.ClientAck)).NewConsumer(r.ctx, dlq, jms.WithPrefetch(0))), "held elsewhere")
		for _, selector := range []string{"", "JMSPriority = 4"} {
			if n, err := r.conn.Replay(r.ctx, dlq, selector); n != 0 || err == nil || !strings.Contains(err.Error(), "remaining 1") {
				t.Errorf("with %q: got %d and %v", selector, n, err)
			}
		}
	})
}

func TestReplayRenewsALeftoverWhoseReturnWasCounted(t *testing.T) {
	withRig(t, func(r *rig) {
		near := &jms.Message{Type: "return counted", Body: jms.Text("near"), Properties: map[string]any{"recorded": "gone"}}
		check(r.direct.Send(r.ctx, dlq, near))
		r.deadFrom(outbox, "far")
		r.replays("", 0, jms.ErrInvalidDestination)
		r.holds(dlq, "far", "near")
		c := must(r.direct.NewConsumer(r.ctx, dlq))
		r.expect(c, "far")
		if m := r.expect(c, "near"); m.ID() != near.ID() || m.Properties[jms.PropDeadLetterOrigin] != "queue:gone" {
			t.Errorf("the copy is %v with %v", m.ID(), m.Properties)
		}
	})
}

func TestReplayKeepsNoBodiesOfLeftovers(t *testing.T) {
	withRig(t, func(r *rig) {
		const letters, size = 200, 1 << 20
		body := jms.Bytes(make([]byte, size)) // The rig delivers a copy of each.
		for range letters {
			check(r.direct.Send(r.ctx, dlq, &jms.Message{Body: body}))
		}
		heap := func() int {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return int(stats.HeapAlloc)
		}
		before, seen := heap(), 0
		for _, err := range r.conn.ReplayEach(r.ctx, dlq, "") {
			check(err)
			if seen++; seen == letters && heap()-before > letters*size/2 {
				t.Errorf("the heap grew by %d bytes", heap()-before)
			}
		}
		if seen != letters {
			t.Errorf("%d were reported", seen)
		}
	})
}

func TestDeadLettersSaysWhyEachWouldStay(t *testing.T) {
	const origin, name, kind = jms.PropDeadLetterOrigin, jms.PropDeadLetterSubscription, jms.PropDeadLetterSubscriptionKind
	type properties = map[string]any
	for _, test := range []struct {
		properties properties
		says       string
	}{
		{properties{origin: "queue:inbox"}, "<nil>"},
		{properties{"recorded": "inbox"}, "<nil>"},
		{properties{"recorded": "gone", origin: "queue:inbox", jms.PropDeadLetterCount: int32(1)}, "disagree"},
		{properties{"recorded": "inbox", origin: "queue:inbox", jms.PropDeadLetterCount: int32(1)}, "<nil>"},
		{properties{"recorded": "gone"}, `queue "gone": invalid destination: it does not exist`},
		{nil, "does not say where"},
		{properties{origin: int32(7)}, "does not say where"},
		{properties{origin: "inbox"}, "does not say where"},
		{properties{origin: "queue:" + strings.Repeat("x", 300)}, "name of its origin"},
		{properties{origin: "temp-queue:x"}, "temporary"},
		{properties{origin: "queue:DLQ"}, "itself"},
		{properties{origin: "topic-pattern:a.#", name: "s", kind: "shared"}, "which topic"},
		{properties{origin: "topic:news"}, "names no subscription"},
		{properties{origin: "topic:news", name: "s", kind: "odd"}, "record of the subscription"},
		{properties{origin: "topic:news", name: "s", kind: "shared", jms.PropDeadLetterPattern: "a.#"}, "record of the subscription"},
		{properties{origin: "topic:news", name: "s", kind: "shared"}, `subscription "s" to topic "news": invalid destination`},
	} {
		withRig(t, func(r *rig) {
			r.create(inbox)
			check(r.direct.Send(r.ctx, dlq, &jms.Message{Body: jms.Text("a"), Properties: test.properties}))
			var said []string
			for _, letters := range []func(context.Context, jms.Destination, string) iter.Seq2[jms.DeadLetter, error]{r.conn.DeadLetters, r.conn.ReplayEach} {
				r.holds(dlq, "a")
				for l, err := range letters(r.ctx, dlq, "") {
					said = append(said, fmt.Sprint(must(l, err).Err))
				}
			}
			if len(said) != 2 || said[0] != said[1] || !strings.Contains(said[0], test.says) {
				t.Errorf("with %v, the dry run and the replay say %q, want %q", test.properties, said, test.says)
			}
		})
	}
}

func TestReplayReachesEachKindOfSubscription(t *testing.T) {
	topic := jms.Topic("news.eu")
	for _, from := range []jms.Destination{topic, jms.TopicPattern("news.*"), jms.TopicPattern("news.eu")} {
		for _, kind := range []func(string) jms.ConsumerOption{jms.WithDurable, jms.WithShared, jms.WithSharedDurable} {
			withRig(t, func(r *rig) {
				subscriber := must(jms.Connect(r.ctx, r.broker, jms.WithClientID("client"), jms.WithEvents(r.record)))
				defer subscriber.Close(r.ctx)
				s := must(subscriber.NewSession(r.ctx, jms.IndividualAck))
				failing := must(s.NewConsumer(r.ctx, from, kind("failing"), jms.WithSelector("JMSPriority = 4")))
				other := must(s.NewConsumer(r.ctx, from, kind("other")))
				check(r.direct.Send(r.ctx, topic, textMessage("a")))
				check(r.expect(other, "a").Ack(r.ctx))
				check(r.expect(failing, "a").Reject(r.ctx, errBoom))
				for m, err := range r.direct.Browse(r.ctx, dlq, "") {
					if must(m, err).Properties[jms.PropDeadLetterSelector] != "JMSPriority = 4" {
						t.Errorf("the dead letter has %v", m.Properties)
					}
				}
				r.replays("", 1, nil)
				if m := r.expect(failing, "a"); m.Destination() != topic || len(m.Properties) > 0 {
					t.Errorf("from %v: it came to %v with %v", from, m.Destination(), m.Properties)
				}
				_, err := other.TryReceive(r.ctx)
				r.is(err, jms.ErrNoMessage)
			})
		}
	}
}

func TestADeadLetterForgetsAnEarlierFailure(t *testing.T) {
	withRig(t, func(r *rig) {
		m := deadLetterFrom(jms.Topic("news"), "a")
		m.Properties[jms.PropDeadLetterSubscription] = "earlier"
		check(r.direct.Send(r.ctx, inbox, m))
		_, c := r.consume(jms.IndividualAck)
		check(r.expect(c, "a").Reject(r.ctx, errBoom))
		if m := r.expect(must(r.direct.NewConsumer(r.ctx, dlq)), "a"); m.Properties[jms.PropDeadLetterSubscription] != nil {
			t.Errorf("it has %v", m.Properties)
		}
	})
}

func TestOperationsThatTheDriverLacks(t *testing.T) {
	withRig(t, func(r *rig) {
		for _, err := range r.conn.Destinations(r.ctx) {
			r.is(err, jms.ErrNotSupported)
		}
		_, err := r.conn.Purge(r.ctx, inbox)
		r.is(err, jms.ErrNotSupported)
		_, err = r.conn.Check(r.ctx)
		r.is(err, jms.ErrNotSupported)
	})
}

func TestReplayReportsASecondDeadLetterOfAMessage(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create(inbox)
		r.deadFrom(inbox, sequence("m", 256)...)
		for m, err := range r.direct.Browse(r.ctx, dlq, "") {
			check(must(r.direct.NewProducer(r.ctx, dlq, jms.WithOriginalHeaders())).Send(r.ctx, must(m, err).Clone()))
			break
		}
		if n, err := r.conn.Replay(r.ctx, dlq, ""); n != 256 || err == nil || !strings.Contains(err.Error(), "replay again") {
			t.Errorf("got %d and %v", n, err)
		}
		r.replays("", 1, nil)
	})
}

func TestARenewalKeepsDisagreeingRecordsFromBeingFollowed(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create(inbox)
		m := deadLetterFrom(inbox, "a")
		m.Type, m.Properties["recorded"] = "return counted", "other"
		check(r.direct.Send(r.ctx, dlq, m))
		r.replays("", 0, jms.ErrInvalidDestination)
		if m := r.expect(must(r.direct.NewConsumer(r.ctx, dlq)), "a"); m.Properties[jms.PropDeadLetterOrigin] != nil {
			t.Errorf("the copy has %v", m.Properties)
		}
	})
}

func TestADeadLetterWithNoRoomForItsOriginDropsAnOlderOne(t *testing.T) {
	withRig(t, func(r *rig) {
		check(r.direct.Send(r.ctx, inbox, &jms.Message{Body: jms.Text("a"), Properties: map[string]any{"x-death": "older"}}))
		_, c := r.consume(jms.IndividualAck)
		r.once("Send", refuse(driver.ErrTooLarge))
		check(r.expect(c, "a").Reject(r.ctx, errBoom))
		if m := r.expect(must(r.direct.NewConsumer(r.ctx, dlq)), "a"); len(m.Properties) > 0 {
			t.Errorf("it has %v", m.Properties)
		}
	})
}
