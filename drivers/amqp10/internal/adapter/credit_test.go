package adapter

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
)

func TestIgnoredDrainIsRepeated(t *testing.T) {
	p := newPeer(t, anonymous)
	p.receiver.Grant(3)
	exhausted := make(chan bool, 1)
	go func() {
		done, err := p.receiver.Drain(p.ctx)
		exhausted <- done && err == nil
	}()
	for drains := 0; drains < 2; {
		if p.next(wire.Flow).Body.At(flowDrain) == true {
			drains++
		}
	}
	p.say(transfer("m", one, zero, []byte{1}, zero))
	p.say(linkFlow(1, 3, 0, true))
	if !<-exhausted || len(p.messages) != 1 {
		t.Errorf("the drain ended with %d messages handled", len(p.messages))
	}
}

// A scriptedBroker serves drains of one credit.
type scriptedBroker struct {
	*peer
	count, id uint32
}

func newScriptedBroker(t *testing.T) *scriptedBroker {
	p := newPeer(t, anonymous)
	p.receiver.pacing.Step = 1
	return &scriptedBroker{peer: p}
}

func (b *scriptedBroker) sendMessage() {
	b.say(transfer("m", one, b.id, []byte{1}, zero))
	b.count, b.id = b.count+1, b.id+1
	<-b.messages
}

func (b *scriptedBroker) answer() {
	b.count++
	b.say(linkFlow(1, b.count, 0, true))
}

// drain calls reply when the drain is requested, and fails unless a message ends the drain.
func (b *scriptedBroker) drain(reply func()) {
	b.Helper()
	b.receiver.Grant(1)
	count, missed := b.count, make(chan bool, 1)
	go func() {
		exhausted, err := b.receiver.Drain(b.ctx)
		missed <- exhausted || err != nil
	}()
	for requested := false; !requested; {
		flow := b.next(wire.Flow).Body
		requested = flow.At(flowDrain) == true && flow.At(flowCount) == count
	}
	reply()
	if <-missed {
		b.Fatal("a stale answer was believed")
	}
}

// drainWithStaleAnswer has the message follow an answer, before the drain is requested again.
func (b *scriptedBroker) drainWithStaleAnswer() {
	b.Helper()
	var answered atomic.Bool
	b.receiver.pacing.RoundTrip = func(context.Context) error {
		if answered.Swap(false) {
			b.sendMessage()
		}
		return nil
	}
	b.drain(func() {
		answered.Store(true)
		b.answer()
	})
}

func TestStaleAnswerBehindManyMessages(t *testing.T) {
	b := newScriptedBroker(t)
	b.drain(b.sendMessage)
	for range 2 * staleDrainAnswers {
		b.receiver.Grant(1)
		b.sendMessage()
		_, err := b.receiver.Drain(b.ctx)
		b.ok(err)
	}
	b.drainWithStaleAnswer()
}

func TestStaleAnswerLeavesAnother(t *testing.T) {
	b := newScriptedBroker(t)
	b.drain(b.sendMessage)
	for range 2 * staleDrainAnswers {
		b.drainWithStaleAnswer()
	}
}

func TestCancelledDrainLeavesNoAnswer(t *testing.T) {
	b := newScriptedBroker(t)
	cancelled, cancel := context.WithCancel(b.ctx)
	cancel()
	b.receiver.Grant(1)
	if _, err := b.receiver.Drain(cancelled); err == nil {
		t.Fatal("the drain was not cancelled")
	}
	b.answer()
	b.sync()
	b.drain(b.sendMessage)
}

func TestQuietLinkStopsAnnouncingItsCredit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t, anonymous)
		p.receiver.pacing.AskTwice = true
		wantFlows := func(after string, want int) {
			t.Helper()
			time.Sleep(10 * quietRepeats * reannounceInterval)
			if got := p.sync(); len(got) != want {
				t.Errorf("after %s the frames were %x, want %d flow frames", after, got, want)
			}
		}
		p.sync()
		p.receiver.Grant(5)
		wantFlows("a grant", 1+quietRepeats)
		p.say(transfer("m", one, zero, []byte{1}, zero))
		wantFlows("a message", quietRepeats)
		p.receiver.Grant(1)
		p.ok(p.receiver.Revoke(p.ctx))
		p.sync()
		wantFlows("the end of the credit", 0)
	})
}
