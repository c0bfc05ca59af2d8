package main

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/polyjms/polyjms/internal/test/brokertest"
	"github.com/polyjms/polyjms/jms"
)

func TestMoveKeepsEverything(t *testing.T) {
	onBrokers(t, func(t *testing.T, _ string, p *peer) {
		from, to := p.own(), p.own()
		var want, got []string
		for i, m := range samples() {
			ttl := time.Duration(i) * time.Hour
			noError(t, p.session.Send(t.Context(), from, m, jms.WithPriority(i%10), jms.WithTTL(ttl), jms.WithDeliveryMode(deliveryMode(i%2 == 0))))
			want = append(want, fingerprint(m))
		}
		jmsctl(t, "", "move", p.url, from.String(), to.String(), "--count", "1").want(t, 0).wantOutput(t, "moved 1 message ")
		jmsctl(t, "", "move", p.url, from.String(), to.String()).want(t, 0).
			wantOutput(t, "moved "+messages(len(want)-1)+" from "+from.String()+" to "+to.String())
		for _, m := range p.drain(to.Name()) {
			got = append(got, fingerprint(m))
		}
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("got  %q\nwant %q", got, want)
		}
		p.wantLeft(from.Name())
	})
}

func TestMoveLosesNothingWhenTheTargetRefuses(t *testing.T) {
	usual := sendTimeout
	sendTimeout = 5 * time.Second // A full Artemis gives a new producer no credit.
	t.Cleanup(func() { sendTimeout = usual })
	onBrokers(t, func(t *testing.T, name string, p *peer) {
		refuse := brokertest.Refuse(name)
		if refuse == nil {
			t.Skip("POLYJMS_DEVBROKER is not set")
		}
		from, to := p.own(), p.own()
		p.put(to.Name(), "a")
		p.put(from.Name(), "b", "c")

		accept, err := refuse(t.Context(), to.Name())
		noError(t, err)
		o := jmsctl(t, "", "move", p.url, from.String(), to.String())
		noError(t, accept(t.Context()))
		o.want(t, exitFailure, "stays on "+from.String(), "send to", to.Name()).wantOutput(t, "moved 0 messages")

		p.wantLeft(to.Name(), "a")
		left := p.wantLeft(from.Name(), "b", "c")
		// RabbitMQ marks whatever it takes back.
		marksAll := slices.ContainsFunc(p.conn.Info().Differences, func(d jms.Difference) bool { return d.ID == "browse.harmless" })
		if !marksAll && left[0].DeliveryCount() != 1 {
			t.Errorf("the refusal counted against the message, whose delivery count is %d", left[0].DeliveryCount())
		}
	})
}

func TestMoveSelectsAndCounts(t *testing.T) {
	p := dialPeer(t, newPeer(t).url+"?clientID=held&maxDeliveries=1")
	for i := range 6 {
		noError(t, p.session.Send(t.Context(), jms.Queue("q"), &jms.Message{Body: jms.Text(strconv.Itoa(i)), Properties: map[string]any{"odd": i%2 == 1}}))
	}
	args := []string{"move", p.url, "queue:q", "queue:r", "--selector", "odd = TRUE", "--count", "2"}
	jmsctl(t, "", args...).want(t, 0).wantOutput(t, "moved 2 messages")
	jmsctl(t, "", args...).want(t, 0).wantOutput(t, "moved 1 message ")
	jmsctl(t, "", args...).want(t, 0).wantOutput(t, "moved 0 messages")
	jmsctl(t, "", "move", p.url+"&create=false", "queue:q", "queue:mistyped").want(t, exitFailure, "mistyped", "does not exist")
	p.wantLeft("r", "1", "3", "5")
	p.wantLeft("q", "0", "2", "4")
}

func TestMoveTakesCopiesOfOneMessage(t *testing.T) {
	p := newPeer(t)
	jmsctl(t, strings.Repeat(`{"id":"ID:1","timestamp":1,"text":"a"}`+"\n", 3), "send", p.url, "queue:q").want(t, 0)
	jmsctl(t, "", "move", p.url, "queue:q", "queue:r").want(t, 0)
	p.wantLeft("r", "a", "a", "a")
}

func TestMoveEndsIfTheTargetIsTheSourceByAnotherName(t *testing.T) {
	p := dialPeer(t, brokertest.URL(t, "artemis"))
	queue := p.own()
	p.put(queue.Name(), "a")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	runWith(ctx, nil, new(strings.Builder), "move", p.url, queue.String(), queue.String()+"::"+queue.Name()).want(t, exitFailure, "seems to lead back")
	p.wantLeft(queue.Name(), "a")
}

func TestMoveToATopicNeedsConfirmation(t *testing.T) {
	p := newPeer(t)
	p.put("q", "a")
	jmsctl(t, "", "move", p.url, "queue:q", "topic:q").want(t, exitUsage, "--yes")
	jmsctl(t, "", "move", p.url, "queue:q", "topic:q", "--yes").want(t, exitFailure, "topic:q does not exist")
	p.wantLeft("q", "a")

	onBrokers(t, func(t *testing.T, _ string, p *peer) {
		from := p.own()
		to := jms.Topic(from.Name() + "-topic")
		subscriber, err := p.session.NewConsumer(t.Context(), to)
		noError(t, err)
		p.put(from.Name(), "a")
		jmsctl(t, "", "move", p.url, from.String(), to.String(), "--yes").want(t, 0).wantOutput(t, "moved 1 message ")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err = subscriber.Receive(ctx)
		noError(t, err)
		noError(t, subscriber.Close(ctx))
		_ = p.conn.DeleteDestination(ctx, to) // Classic cannot.
	})
}
