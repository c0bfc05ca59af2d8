// Package rabbitmq has the entrants of the benchmark on RabbitMQ.
package rabbitmq

import (
	"context"

	"github.com/polyjms/polyjms/internal/bench"
)

// Entrants calls run with the entrants for the broker at url, polyjms first.
func Entrants(_ context.Context, url string, run func([]bench.Entrant) error) error {
	return run([]bench.Entrant{bench.Polyjms(bench.URL(url))})
}
