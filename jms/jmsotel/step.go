package jmsotel

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/polyjms/polyjms/jms"
)

// A step records one kind of operation: send, receive or process.
type step struct {
	name     string
	kind     trace.SpanKind
	system   attribute.KeyValue
	tracer   trace.Tracer
	messages metric.Int64Counter
	duration metric.Float64Histogram
}

// begin starts a span. The function that it returns ends it, and records the
// metrics; its message is nil if there was none.
func (s *step) begin(ctx context.Context, d jms.Destination, at time.Time, links ...trace.Link) (context.Context, func(*jms.Message, error)) {
	name := s.name
	attrs := []attribute.KeyValue{s.system, semconv.MessagingOperationName(name), semconv.MessagingOperationTypeKey.String(name)}
	if d.IsTemporary() { // whose names are too many to be labels
		attrs = append(attrs, semconv.MessagingDestinationTemporary(true))
	} else {
		name += " " + d.Name()
		attrs = append(attrs, semconv.MessagingDestinationName(d.Name()))
	}
	ctx, span := s.tracer.Start(ctx, name,
		trace.WithSpanKind(s.kind), trace.WithTimestamp(at), trace.WithAttributes(attrs...), trace.WithLinks(links...))

	return ctx, func(m *jms.Message, err error) {
		if err != nil {
			kind := errorType(err)
			attrs = append(attrs, kind)
			span.SetAttributes(kind)
			span.SetStatus(codes.Error, err.Error())
		}
		labels := metric.WithAttributes(attrs...)
		s.duration.Record(ctx, time.Since(at).Seconds(), labels)
		if m != nil {
			s.messages.Add(ctx, 1, labels)
			if m.ID() != "" {
				span.SetAttributes(semconv.MessagingMessageID(m.ID()))
			}
			if m.CorrelationID != "" {
				span.SetAttributes(semconv.MessagingMessageConversationID(m.CorrelationID))
			}
		}
		span.End()
	}
}

// errorKinds lists the outcome of an operation ahead of its causes.
var errorKinds = []error{
	jms.ErrInDoubt, jms.ErrRolledBack, jms.ErrConnectionLost, jms.ErrClosed, jms.ErrIllegalState, jms.ErrSecurity,
	jms.ErrInvalidDestination, jms.ErrTooLarge, jms.ErrFormat, jms.ErrNotSupported, context.DeadlineExceeded, context.Canceled,
}

func errorType(err error) attribute.KeyValue {
	for _, kind := range errorKinds {
		if errors.Is(err, kind) {
			return semconv.ErrorTypeKey.String(kind.Error())
		}
	}
	return semconv.ErrorTypeOther
}
