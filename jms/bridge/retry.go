package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/polyjms/polyjms/internal/ctxtime"
	"github.com/polyjms/polyjms/internal/deadletter"
	"github.com/polyjms/polyjms/jms"
)

const (
	firstPause, longestPause = 50 * time.Millisecond, 2 * time.Second

	// A target that is nearly full can refuse one message and take the next. After a
	// refusal, messages go one at a time until there has been none for serialPeriod.
	serialPeriod = 30 * time.Second

	// maxParkedInARow is how many refusals in a row suggest that the cause lies in the
	// target, and not in the messages.
	maxParkedInARow = 100

	maxReason = 1024 // characters
)

// resend sends, one at a time, what stream left unconfirmed. It returns nil when every
// message of rest is confirmed, parked, or dropped because its requester has gone.
func (f *forwarder) resend(ctx, finishing context.Context, rest []*transfer) error {
	replay := false // Those that overtook a message follow it again.
	for _, tr := range rest {
		if tr.confirmed && !replay {
			f.noteConfirmed(tr)
			continue
		}
		f.noteFailure(tr.err)

		var sendErr error
		err := f.retry(ctx, func() error {
			sendErr = f.sendAlone(finishing, tr)
			if isRefusal(sendErr) || f.requesterGone(sendErr) {
				return nil
			}
			f.noteFailure(sendErr)
			return sendErr
		})
		switch {
		case err != nil:
			return err
		case sendErr == nil:
			replay = true
			f.noteConfirmed(tr)
		case f.requesterGone(sendErr):
			f.finish(tr, func(s *Status) { s.Dropped++ })
			f.bridge.config.Warn(f.wrapError(fmt.Errorf("dropped the reply %s, as its requester has gone: %w", tr.message.ID(), sendErr)))
		default:
			if err := f.retry(ctx, func() error { return f.park(finishing, tr, sendErr) }); err != nil {
				return err
			}
			f.parkedInARow++
			if f.parkedInARow >= maxParkedInARow {
				return fmt.Errorf("the target has refused %d messages in a row, which are in %s; run the bridge again to go on", f.parkedInARow, f.bridge.config.Park)
			}
		}
	}
	return nil
}

// A setupError is a failure before the send, which says nothing about the message.
type setupError struct{ error }

func (e setupError) Unwrap() error { return e.error }

func isSetupError(err error) bool { return errors.As(err, new(setupError)) }

// isRefusal reports whether err is about the message itself. Nothing else parks
// one: any other failure would meet the next message too.
func isRefusal(err error) bool {
	return (errors.Is(err, jms.ErrTooLarge) || errors.Is(err, jms.ErrFormat) || errors.Is(err, errTopicRefused)) &&
		!errors.Is(err, jms.ErrInDoubt) && !errors.Is(err, jms.ErrConnectionLost) && !isSetupError(err)
}

func (f *forwarder) requesterGone(err error) bool {
	return f.to.IsTemporary() && errors.Is(err, jms.ErrInvalidDestination) && !isSetupError(err)
}

// noteFailure slows the forwarder down if err is one that lets later sends through.
func (f *forwarder) noteFailure(err error) {
	if err != nil && !isRefusal(err) && !isSetupError(err) && !errors.Is(err, jms.ErrConnectionLost) && !errors.Is(err, context.Canceled) {
		f.serialUntil = time.Now().Add(serialPeriod)
	}
}

func (f *forwarder) sendAlone(ctx context.Context, tr *transfer) error {
	if err := f.prepare(ctx, tr); err != nil {
		return err
	}
	return sendConfirmed(ctx, f.out, f.producer, tr.message)
}

// sendConfirmed waits for the broker, whatever the message's mode and the
// connection's send mode.
func sendConfirmed(ctx context.Context, s *jms.Session, to *jms.Producer, m *jms.Message) error {
	outcome := make(chan error, 1)
	if err := to.SendAsync(ctx, m, func(_ context.Context, err error) { outcome <- err }); err != nil {
		return err
	}
	err := s.Flush(ctx)
	select {
	case err = <-outcome:
	default:
		err = errors.Join(jms.ErrInDoubt, err)
	}
	return err
}

// retry repeats try until it succeeds, a connection is closed or ctx has ended.
func (f *forwarder) retry(ctx context.Context, try func() error) error {
	lastWarning := ""
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		err := try()
		if f.relay == nil {
			f.state.update(func(s *Status) { s.Waiting = err })
		}
		if err == nil || errors.Is(err, jms.ErrClosed) || ctx.Err() != nil {
			return err
		}
		if err.Error() != lastWarning {
			lastWarning = err.Error()
			f.bridge.config.Warn(f.wrapError(fmt.Errorf("waiting: %w", err)))
		}
		ctxtime.Sleep(ctx, pause)
		if ctx.Err() != nil {
			return err
		}
	}
}

// park puts a copy of tr, as it was received, in the source's parking queue.
func (f *forwarder) park(ctx context.Context, tr *transfer, reason error) error {
	queue := f.bridge.config.Park
	bare := tr.message.Clone()
	bare.ReplyTo = tr.replyTo
	deadletter.RemoveLabels(bare.Properties)
	labelled := bare.Clone()
	for name, value := range deadletter.Labels(bare.Properties, queue.Name()) {
		labelled.SetProperty(name, value)
	}
	labelled.SetProperty(jms.PropDeadLetterCount, int32(bare.DeliveryCount()))
	labelled.SetProperty(jms.PropDeadLetterOrigin, cmp.Or(tr.topic, f.from).String())
	labelled.SetProperty(jms.PropDeadLetterReason, strings.ToValidUTF8(fmt.Sprintf("%.*s", maxReason, reason.Error()), "?"))

	producer, err := f.in.NewProducer(ctx, queue, jms.WithOriginalHeaders(), jms.WithTTL(0), jms.WithDeliveryMode(jms.Persistent))
	if err == nil {
		if err = sendConfirmed(ctx, f.in, producer, labelled); isRefusal(err) { // It has no room for more properties.
			deadletter.ForgetOrigin(bare.Properties)
			err = sendConfirmed(ctx, f.in, producer, bare)
		}
	}
	if err != nil {
		return fmt.Errorf("message %s was refused (%w) and cannot be parked: %w", bare.ID(), reason, err)
	}
	f.finish(tr, func(s *Status) { s.Parked++ })
	f.bridge.config.Warn(f.wrapError(fmt.Errorf("parked message %s in %s: %w", bare.ID(), queue, reason)))
	return nil
}
