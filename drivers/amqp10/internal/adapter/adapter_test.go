package adapter

import (
	"bytes"
	"context"
	"errors"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
	"github.com/polyjms/polyjms/internal/test/fuzz"
	"github.com/polyjms/polyjms/jms/driver"
)

const zero, one = uint32(0), uint32(1)

func TestMechanisms(t *testing.T) {
	for mechanism, response := range map[string]string{"PLAIN": "\x00user\x00secret", "EXTERNAL": ""} {
		p := newPeer(t, Options{Mechanism: mechanism, User: "user", Password: "secret", Exclusive: true})
		if p.init.At(0) != wire.Symbol(mechanism) || string(wire.Field[[]byte](p.init, 1)) != response {
			t.Errorf("%s began with %v", mechanism, p.init)
		}
		if got := p.open.At(openDesired); !reflect.DeepEqual(got, []any{wire.Symbol("sole-connection-for-container")}) {
			t.Errorf("the desired capabilities are %v", got)
		}
	}
}

var badFrames = map[string][]byte{
	"oversized":              {0x7f, 0xff, 0xff, 0xff, 2, 0, 0, 0},
	"undersized":             {0, 0, 0, 4, 2, 0, 0, 0},
	"no performative":        {0, 0, 0, 9, 2, 0, 0, 0, 0x40},
	"cut short":              frame(wire.Flow, wire.Raw{0xb0, 0xff, 0xff, 0xff, 0xff}),
	"unknown performative":   frame(0x19),
	"unknown channel":        wire.AppendFrame(nil, wire.Frame{Channel: 9, Body: wire.Of(wire.Flow)}),
	"second open":            frame(wire.Open, "again"),
	"unasked begin":          frame(wire.Begin, uint16(0)),
	"unasked attach":         frame(wire.Attach, "name", uint32(5), true),
	"unknown link":           frame(wire.Detach, uint32(5)),
	"transfer to a sender":   transfer("m", zero, zero),
	"transfer with no id":    transfer("m", one),
	"empty disposition":      frame(wire.Disposition, true),
	"endless transaction id": frame(wire.Disposition, true, zero, nil, true, wire.Of(wire.Declared, make([]byte, 200))),
}

func TestBadFrameEndsTheConnection(t *testing.T) {
	for name, bad := range badFrames {
		t.Run(name, func(t *testing.T) {
			p := newPeer(t, anonymous)
			p.say(linkFlow(0, 0, 1, false))
			outcome := p.send([]byte("m"), nil)
			p.next(wire.Transfer)
			p.say(bad)
			if err := <-outcome; !errors.Is(err, driver.ErrInDoubt) {
				t.Errorf("the message in flight got %v", err)
			}
			if err := p.conn.Err(); !errors.Is(err, wire.ErrMalformed) || !errors.Is(err, driver.ErrConnectionLost) {
				t.Errorf("the connection ended with %v", err)
			}
		})
	}
}

// Whatever the peer sends, nothing panics here or in go-amqp, the message in
// flight gets one outcome, and the connection can be closed.
func FuzzIncoming(f *testing.F) {
	for _, bad := range badFrames {
		f.Add(bad)
	}
	f.Add(frame(wire.Flow, nil, nil, nil, nil, zero)) // go-amqp would read the missing credit
	f.Add(frame(wire.Disposition, true, zero, uint32(math.MaxUint32), true, Accepted))
	f.Add(slices.Concat(transfer("a", one, zero, []byte{1}, zero, false, true), transfer("b", one), linkFlow(1, 5, 0, true)))
	f.Add(slices.Concat(frame(wire.Detach, zero, true, wire.Of(wire.Error, wire.Symbol("c"), "d", wire.Map{})), frame(wire.Detach, one), frame(wire.End)))
	f.Add(slices.Concat(frame(wire.SASLOutcome, uint8(0)), []byte("AMQP\x00\x01\x00\x00"), frame(wire.Close)))
	fuzz.RunN(f, 20, func(t *testing.T, b []byte) {
		p := newPeer(t, anonymous)
		p.say(linkFlow(0, 0, 1, false))
		outcome := p.send([]byte("m"), nil)
		p.receiver.Grant(5)
		p.say(b)
		_ = p.socket.Close()
		p.ok(p.conn.Close(p.ctx, false))
		if len(outcome) != 1 {
			t.Errorf("the message got %d outcomes", len(outcome))
		}
	})
}

func TestOutcomes(t *testing.T) {
	p := newPeer(t, anonymous)
	p.say(linkFlow(0, 0, 10, false))
	for id, c := range []struct {
		state           any
		failed, inDoubt bool
	}{
		{Accepted, false, false},
		{wire.Of(wire.Transactional, []byte{1}, Accepted), false, false},
		{wire.Of(wire.Transactional, []byte{1}, Rejected), true, false},
		{Released, true, false},
		{Failed, true, false},
		{nil, true, true},
	} {
		outcome := p.send([]byte("m"), nil)
		p.next(wire.Transfer)
		p.say(frame(wire.Disposition, true, uint32(id), nil, true, c.state))
		if err := <-outcome; (err != nil) != c.failed || errors.Is(err, driver.ErrInDoubt) != c.inDoubt {
			t.Errorf("%v gave %v", c.state, err)
		}
	}
}

func TestEveryFrameOfATransactedMessageFits(t *testing.T) {
	p := newPeer(t, anonymous) // which disconnects on a longer frame than it allows
	p.say(linkFlow(0, 0, 1, false))
	payload, txn := bytes.Repeat([]byte("0123456"), 1000), make([]byte, 96)
	p.send(payload, txn)
	var got []byte
	for more := true; more; {
		f := p.next(wire.Transfer)
		if state := wire.AsComposite(f.Body.At(transferState)); !bytes.Equal(wire.Field[[]byte](state, txnID), txn) || f.Body.At(transferSettled) == true {
			t.Fatalf("a frame is %v", f.Body)
		}
		got, more = append(got, f.Payload...), f.Body.At(transferMore) == true
	}
	if !bytes.Equal(got, payload) {
		t.Errorf("%d bytes came of %d", len(got), len(payload))
	}
}

func TestSenderAnswersADrain(t *testing.T) {
	p := newPeer(t, anonymous)
	p.say(linkFlow(0, 0, 7, true))
	if flow := p.next(wire.Flow).Body; flow.At(flowCount) != uint32(7) || flow.At(flowCredit) != zero || !p.sender.NoCredit() {
		t.Errorf("the answer is %v", flow)
	}
}

func TestAbortedMessageCostsNoCredit(t *testing.T) {
	p := newPeer(t, anonymous)
	p.receiver.Grant(1)
	p.next(wire.Flow)
	p.say(transfer("half", one, zero, []byte{1}, zero, false, true))
	p.say(transfer("", one, nil, nil, nil, nil, nil, nil, nil, nil, true))
	if flow := p.next(wire.Flow).Body; flow.At(flowCount) != one || flow.At(flowCredit) != one {
		t.Errorf("the credit is now %v", flow)
	}
	p.say(transfer("wh", one, one, []byte{2}, zero, false, true))
	p.say(transfer("ole", one))
	if got := <-p.messages; got != "whole" {
		t.Errorf("got %q", got)
	}
}

func TestDispositionsComeInRanges(t *testing.T) {
	p := newPeer(t, anonymous)
	p.ok(p.receiver.Settle([]uint32{math.MaxUint32 - 1, math.MaxUint32, 0, 1, 2, 5}, Accepted))
	for _, want := range [][2]any{{uint32(math.MaxUint32 - 1), uint32(math.MaxUint32)}, {zero, uint32(2)}, {uint32(5), uint32(5)}} {
		if got := p.next(wire.Disposition).Body; got.At(dispositionFirst) != want[0] || got.At(dispositionLast) != want[1] {
			t.Errorf("got %v, want the range %v", got, want)
		}
	}
}

func TestLimitsOfThePeer(t *testing.T) {
	p := newPeer(t, anonymous)
	if _, err := p.conn.Begin(p.ctx); err == nil {
		t.Error("a session beyond the peer's channels began")
	}
	if _, err := p.session.Sender(p.ctx, Target{Address: string(make([]byte, peerFrameLimit))}); !errors.Is(err, driver.ErrTooLarge) {
		t.Errorf("an address longer than a frame gave %v", err)
	}
	p.ok(p.conn.Err())
}

func TestProbeThatAttachesIsDetachedAndNotClosed(t *testing.T) {
	p := newPeer(t, anonymous)
	p.ok(p.session.Probe(p.ctx, "name"))
	detach := p.next(wire.Detach).Body
	if !reflect.DeepEqual(detach.Fields, []any{uint32(math.MaxUint32), false}) {
		t.Errorf("the probe ended with %v", detach)
	}
	p.say(frame(wire.Detach, detach.Fields...))
	if codes := p.sync(); len(codes) > 0 {
		t.Errorf("the peer's answer brought the frames %x", codes)
	}
	if err := p.session.Probe(p.ctx, string(make([]byte, peerFrameLimit))); !errors.Is(err, driver.ErrTooLarge) {
		t.Errorf("a name longer than a frame gave %v", err)
	}
	p.ok(p.conn.Err())
}

func sessionFlow(nextIncoming, window uint32) []byte {
	return frame(wire.Flow, nextIncoming, window, zero, uint32(1000))
}

func TestFramesWaitInOrderForThePeersWindow(t *testing.T) {
	p := newPeer(t, anonymous)
	p.say(linkFlow(0, 0, 10, false))
	p.say(sessionFlow(0, 2))
	p.sync()
	p.send(make([]byte, 3*peerFrameLimit), nil) // four frames
	p.receiver.Grant(1)
	cancelled, cancel := context.WithCancel(p.ctx)
	cancel()
	if err := p.sender.Send(cancelled, Transfer{Payload: []byte("m")}); !errors.Is(err, context.Canceled) {
		t.Errorf("a send to a shut window gave %v", err)
	}
	for written, want := range [][]uint64{2: {wire.Transfer, wire.Transfer}, 3: {wire.Transfer}, 4: {wire.Transfer, wire.Flow}} {
		if want == nil {
			continue
		}
		p.say(sessionFlow(uint32(written-1), 1))
		if got := p.sync(); !slices.Equal(got, want) {
			t.Fatalf("with a window up to %d came the frames %x, want %x", written, got, want)
		}
	}
}

func TestOwnWindowStaysOpen(t *testing.T) {
	p := newPeer(t, anonymous)
	p.receiver.Grant(1)
	window := wire.Field[uint32](p.next(wire.Flow).Body, flowIncoming)
	p.say(bytes.Repeat(transfer("x", one, zero, []byte{1}, zero, false, true), int(window)))
	if flow := p.next(wire.Flow).Body; wire.Field[uint32](flow, flowNextIncoming) == 0 || flow.At(flowIncoming) != window {
		t.Errorf("within one long message came %v", flow)
	}
	p.say(transfer("", one))
	if got := <-p.messages; len(got) != int(window) {
		t.Errorf("%d bytes came of %d", len(got), window)
	}
}

func TestNoTransactionIsLeftOpen(t *testing.T) {
	p := newPeer(t, anonymous)
	c, err := p.session.Coordinator(p.ctx)
	p.ok(err)
	p.say(linkFlow(2, 0, 10, false))
	for id, want := range []uint64{wire.Declare, wire.Discharge, wire.Declare, wire.Discharge} {
		if id < 3 {
			_, err = c.Barrier(p.ctx)
			p.ok(err)
		} else {
			c.RollBackUnused(p.ctx)
		}
		section, _, err := wire.Decode(p.next(wire.Transfer).Payload)
		p.ok(err)
		command, txn := wire.AsComposite(section.(wire.Described).Value), []byte{byte(id / 2)}
		if command.Code != want || want == wire.Discharge && !reflect.DeepEqual(command.Fields, []any{txn, true}) {
			t.Fatalf("command %d is %v", id, command)
		}
		state := Accepted
		if want == wire.Declare {
			state = wire.Of(wire.Declared, txn)
		}
		p.say(frame(wire.Disposition, true, uint32(id), nil, true, state))
	}
}
