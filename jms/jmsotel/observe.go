package jmsotel

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"golang.org/x/sync/errgroup"

	"github.com/polyjms/polyjms/jms"
)

// Observe reports these gauges for each queue, and for each durable subscription of each topic:
//
//	polyjms.destination.depth  messages, by polyjms.message.state: ready, delayed or in_flight
//	polyjms.destination.age    seconds since the oldest ready message was sent, and 0 if none is ready
//
// Each collection calls [jms.Conn.Stats] for each destination, so one process of a service is
// enough. The figures are upper bounds where those of Stats are. What the broker does not tell is
// left out, and a failure goes to OpenTelemetry's error handler, so alert on an absent gauge too.
// A collection has 5 s for all destinations. Unregister the result before closing conn.
func (c Config) Observe(conn *jms.Conn, destinations ...jms.Destination) (metric.Registration, error) {
	meter := c.meter()
	depth, err1 := meter.Int64ObservableGauge("polyjms.destination.depth",
		metric.WithUnit("{message}"), metric.WithDescription("Messages on a queue or durable subscription."))
	age, err2 := meter.Float64ObservableGauge("polyjms.destination.age",
		metric.WithUnit("s"), metric.WithDescription("Age of the oldest ready message."))
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	g := gauges{conn, slices.Clone(destinations), append(serverAttributes(conn.Host()), c.system()), depth, age}
	return meter.RegisterCallback(g.collect, depth, age)
}

type gauges struct {
	conn         *jms.Conn
	destinations []jms.Destination
	broker       []attribute.KeyValue
	depth        metric.Int64ObservableGauge
	age          metric.Float64ObservableGauge
}

// collectTimeout keeps a broker's outage, during which Stats waits, from using up the time for
// exporting the process's other metrics.
const collectTimeout = 5 * time.Second

// parallelStats is how many destinations are asked about at once. With fewer, slow ones use up the
// time of those behind them. With more, a collection becomes a load on the broker.
const parallelStats = 16

// collect returns no error, since a reader then exports nothing at all.
func (g gauges) collect(ctx context.Context, o metric.Observer) error {
	ctx, cancel := context.WithTimeout(ctx, collectTimeout)
	defer cancel()
	all, errs := make([]jms.Stats, len(g.destinations)), make([]error, len(g.destinations))
	var group errgroup.Group
	group.SetLimit(parallelStats)
	for i, d := range g.destinations {
		group.Go(func() error {
			all[i], errs[i] = g.conn.Stats(ctx, d)
			return nil
		})
	}
	_ = group.Wait() // Each destination has its own error.
	for i, d := range g.destinations {
		if errs[i] != nil {
			otel.Handle(errs[i])
			continue
		}
		stats := all[i]
		if !d.IsTopic() {
			g.observe(o, stats, destinationAttributes(d, ""))
		}
		for _, sub := range stats.Subscriptions {
			attrs := destinationAttributes(d, sub.Name)
			if sub.ClientID != "" { // which tells apart subscriptions of one name
				attrs = append(attrs, semconv.MessagingClientID(sub.ClientID))
			}
			g.observe(o, jms.Stats{Ready: sub.Ready, Delayed: sub.Delayed, InFlight: sub.InFlight, Oldest: sub.Oldest}, attrs)
		}
	}
	return nil
}

func (g gauges) observe(o metric.Observer, stats jms.Stats, attrs []attribute.KeyValue) {
	labels := metric.WithAttributes(append(attrs, g.broker...)...)
	for state, n := range map[string]int{"ready": stats.Ready, "delayed": stats.Delayed, "in_flight": stats.InFlight} {
		if n != jms.Unknown {
			o.ObserveInt64(g.depth, int64(n), labels, metric.WithAttributes(attribute.String("polyjms.message.state", state)))
		}
	}
	switch {
	case !stats.Oldest.IsZero():
		o.ObserveFloat64(g.age, max(0, time.Since(stats.Oldest).Seconds()), labels)
	case stats.Ready == 0:
		o.ObserveFloat64(g.age, 0, labels)
	}
}
