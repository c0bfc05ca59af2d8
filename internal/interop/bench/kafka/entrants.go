// Package kafka has the entrants of the benchmark on Kafka.
package kafka

import (
	"context"

	"github.com/polyjms/polyjms/internal/bench"
)

// Managed calls run with the entrants for managed queues on the broker at url, polyjms first.
func Managed(_ context.Context, url string, run func([]bench.Entrant) error) error {
	return run([]bench.Entrant{bench.Polyjms(bench.URL(url))})
}

// Native is like Managed, for ordinary topics and consumer groups.
func Native(_ context.Context, url string, run func([]bench.Entrant) error) error {
	return run([]bench.Entrant{bench.Polyjms(bench.URL(url + "?destinations=native"))})
}
