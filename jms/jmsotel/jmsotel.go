// Package jmsotel gives a connection spans and metrics, by OpenTelemetry's
// messaging conventions. A program that does not import it links no
// OpenTelemetry.
//
//	conn, err := jms.Dial(ctx, url, jmsotel.Instrument(jmsotel.Config{}))
//
// # Spans
//
// Each send has a producer span, whose context travels in the properties
// traceparent and tracestate, where Java's instrumentation looks for it too.
// A handler's span continues that trace, and covers its commit or
// acknowledgement. A receive that returns a message has a span with a link to the
// sender's; [Config.Extract] continues the trace from there.
//
// A message that already carries a context, and is sent outside any span, stays
// in its trace. A trace thus crosses a bridge, instrumented or not, and jmssql's outbox.
//
// # Metrics
//
// The conventions' metrics are messaging.client.sent.messages, messaging.client.consumed.messages,
// messaging.client.operation.duration and messaging.process.duration. A send that
// does not wait for the broker is measured until its call returns. One in a transaction
// counts as sent at the commit, and not at all if it is rolled back.
//
// These counters are added:
//
//	polyjms.messages.dead_lettered  messages that this connection dead-lettered
//	polyjms.messages.expired        messages that expired in the client
//	polyjms.messages.retried        redelivered messages that were received or handled
//	polyjms.reconnections           lost connections that were restored
//
// [Config.Observe] adds gauges for the depth and age of destinations.
//
// The attributes server.address and server.port name the first host of the URL. A
// connection from [jms.Connect] has neither: tell several such brokers apart by [Config.System].
package jmsotel

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/polyjms/polyjms/internal/tracehook"
	"github.com/polyjms/polyjms/jms"
)

// Config says where telemetry goes. Its zero value is ready to use.
type Config struct {
	// TracerProvider and MeterProvider default to OpenTelemetry's global ones.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider

	// Propagator defaults to OpenTelemetry's global one, or to W3C trace context while
	// none is set.
	Propagator propagation.TextMapPropagator

	// System is the attribute messaging.system.name, "jms" by default.
	System string
}

func (c Config) propagator() propagation.TextMapPropagator {
	if c.Propagator != nil {
		return c.Propagator
	}
	if global := otel.GetTextMapPropagator(); len(global.Fields()) > 0 {
		return global
	}
	return propagation.TraceContext{}
}

func (c Config) meter() metric.Meter {
	if c.MeterProvider == nil {
		c.MeterProvider = otel.GetMeterProvider()
	}
	return c.MeterProvider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
}

func (c Config) system() attribute.KeyValue {
	return semconv.MessagingSystemNameKey.String(cmp.Or(c.System, "jms"))
}

// Extract returns ctx with the trace context that m carries, if it has one. It is
// for messages from a receive: a handler's context has that already.
func (c Config) Extract(ctx context.Context, m *jms.Message) context.Context {
	return c.propagator().Extract(ctx, carrier{m})
}

// Inject writes the trace context of ctx, if it has one, into the properties of m. A send on
// an instrumented connection does that itself, and so does jmssql's outbox in a process that
// has called [Instrument]. Inject is for a process that only writes to the outbox.
func (c Config) Inject(ctx context.Context, m *jms.Message) {
	p := c.propagator()
	if _, has := m.Properties["tracestate"]; has && trace.SpanContextFromContext(ctx).IsValid() && slices.Contains(p.Fields(), "tracestate") {
		delete(m.Properties, "tracestate") // which would otherwise outlive its traceparent
	}
	p.Inject(ctx, carrier{m})
}

const scope = "github.com/polyjms/polyjms/jms/jmsotel"

// Instrument returns the option that instruments a connection. A metric that
// cannot be made is reported to OpenTelemetry's error handler.
func Instrument(c Config) jms.DialOption {
	if c.TracerProvider == nil {
		c.TracerProvider = otel.GetTracerProvider()
	}
	meter := c.meter()
	buckets := metric.WithExplicitBucketBoundaries(.005, .01, .025, .05, .075, .1, .25, .5, .75, 1, 2.5, 5, 7.5, 10)
	sent, err1 := messagingconv.NewClientSentMessages(meter)
	consumed, err2 := messagingconv.NewClientConsumedMessages(meter)
	operation, err3 := messagingconv.NewClientOperationDuration(meter, buckets)
	process, err4 := messagingconv.NewProcessDuration(meter, buckets)
	errs := []error{err1, err2, err3, err4}
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	retried := counter("polyjms.messages.retried", "{message}", "Redelivered messages that were received or handled.")
	events := map[jms.EventKind]metric.Int64Counter{
		jms.EventDeadLettered: counter("polyjms.messages.dead_lettered", "{message}", "Messages that were dead-lettered."),
		jms.EventExpired:      counter("polyjms.messages.expired", "{message}", "Messages that expired in the client."),
		jms.EventRestored:     counter("polyjms.reconnections", "{reconnection}", "Lost connections that were restored."),
	}
	if err := errors.Join(errs...); err != nil {
		otel.Handle(err)
	}
	tracer := c.TracerProvider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL))
	tracehook.Inject.Store(new(c.Inject))
	return jms.WithInterceptorFunc(func(host string) jms.Interceptor {
		broker := append(serverAttributes(host), c.system())
		i := &instruments{
			config: c, broker: broker, sent: sent.Inst(), consumed: consumed.Inst(), retried: retried, events: events,
			sending:    step{"send", trace.SpanKindProducer, broker, tracer, operation.Inst()},
			receiving:  step{"receive", trace.SpanKindClient, broker, tracer, operation.Inst()},
			processing: step{"process", trace.SpanKindConsumer, broker, tracer, process.Inst()},
		}
		return jms.Interceptor{Send: i.send, Receive: i.receive, Handle: i.handle, Sent: i.countSent, Event: i.countEvent}
	})
}

// instruments are those of one connection.
type instruments struct {
	config                         Config
	broker                         []attribute.KeyValue
	sending, receiving, processing step
	sent, consumed, retried        metric.Int64Counter
	events                         map[jms.EventKind]metric.Int64Counter
}

func (i *instruments) send(ctx context.Context, to jms.Destination, m *jms.Message, next func(context.Context) error) error {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		ctx = i.config.Extract(ctx, m)
	}
	ctx, end := i.sending.begin(ctx, to, "", time.Now())

	// The caller keeps its own properties, or reusing m would join unrelated traces.
	own := m.Properties
	defer func() { m.Properties = own }()
	m.Properties = maps.Clone(own)
	i.config.Inject(ctx, m)

	err := next(ctx)
	end(m, err)
	return err
}

func (i *instruments) countSent(to jms.Destination, err error) {
	i.sent.Add(context.Background(), 1, metric.WithAttributes(withError(i.sending.attributes(to, ""), err)...))
}

func (i *instruments) receive(ctx context.Context, from jms.Destination, next func(context.Context) (*jms.Message, error)) (*jms.Message, error) {
	began := time.Now()
	m, err := next(ctx)
	if err != nil && (ctx.Err() != nil || errors.Is(err, jms.ErrNoMessage) || errors.Is(err, jms.ErrClosed)) {
		return m, err // Nothing came, and nothing went wrong.
	}
	subscription := ""
	if m != nil {
		subscription = m.Subscription()
	}
	_, end := i.receiving.begin(ctx, from, subscription, began, i.linkTo(m)...)
	i.countConsumed(ctx, m, end(m, err))
	return m, err
}

func (i *instruments) handle(ctx context.Context, m *jms.Message, next func(context.Context) error) error {
	received := *m // The handler may send m on, which stamps it anew.
	ctx, end := i.processing.begin(i.config.Extract(ctx, m), m.Destination(), m.Subscription(), time.Now(), i.linkTo(m)...)
	err := next(ctx)
	i.countConsumed(ctx, &received, end(&received, err))
	return err
}

func (i *instruments) countConsumed(ctx context.Context, m *jms.Message, labels metric.AddOption) {
	if m == nil {
		return
	}
	i.consumed.Add(ctx, 1, labels)
	if m.Redelivered() {
		i.retried.Add(ctx, 1, labels)
	}
}

func (i *instruments) countEvent(e jms.Event) {
	if counter := i.events[e.Kind]; counter != nil {
		counter.Add(context.Background(), 1, metric.WithAttributes(slices.Concat(i.broker, destinationAttributes(e.Destination, ""))...))
	}
}

// linkTo gives the link to the sender's span, if there is a message and it has one.
func (i *instruments) linkTo(m *jms.Message) []trace.Link {
	if m == nil {
		return nil
	}
	link := trace.LinkFromContext(i.config.Extract(context.Background(), m))
	if !link.SpanContext.IsValid() {
		return nil
	}
	return []trace.Link{link}
}
