// Package kafka has the entrants of the benchmark on Kafka.
//
// All topics have one partition, and nobody compresses. Kafka has no
// non-persistent messages, so every send of every job asks for acks from all replicas.
package kafka

import (
	"context"
	"errors"
	"net/url"

	"github.com/polyjms/polyjms/internal/bench"
)

// Native calls run with the entrants for ordinary topics and consumer groups on the
// broker at rawURL, polyjms first.
func Native(ctx context.Context, rawURL string, run func([]bench.Entrant) error) error {
	return withStage(ctx, rawURL, func(addr string, stage bench.Stage) error {
		return run([]bench.Entrant{
			{Name: "polyjms", Stage: stage, Jobs: bench.Polyjms(bench.URL(rawURL + "?destinations=native")).Jobs},
			{Name: "raw", Stage: stage, Jobs: kafkaGo(addr).jobs()},
			{Name: "franz", Stage: stage, Jobs: franz(addr).jobs()},
			{Name: "watermill", Stage: stage, Jobs: watermill(addr).jobs()},
			{Name: "gocdk", Stage: stage, Jobs: goCDK(addr).jobs()},
		})
	})
}

// Managed is like Native, for polyjms on managed queues against raw on ordinary topics.
func Managed(ctx context.Context, rawURL string, run func([]bench.Entrant) error) error {
	return withStage(ctx, rawURL, func(addr string, stage bench.Stage) error {
		us := bench.Polyjms(bench.URL(rawURL))
		for _, job := range []bench.Job{bench.ConsumeDupsOK, bench.MoveTx} {
			us.Jobs[job] = cold(us.Jobs[job])
		}
		return run([]bench.Entrant{us, {Name: "raw", Stage: stage, Jobs: kafkaGo(addr).jobs()}})
	})
}

// cold times all of a round. A managed consumer reads its whole backlog before it
// takes the first message, which a warm-up would hide.
func cold(job bench.Func) bench.Func {
	return func(ctx context.Context, r *bench.Round) error {
		r.Warm, r.Count = 0, r.Warm+r.Count
		return job(ctx, r)
	}
}

// address gives the broker of a URL that the rivals can follow.
func address(rawURL string) (string, error) {
	u, err := url.Parse(rawURL)
	if err != nil || u.Scheme != "kafka" || u.Port() == "" || u.User != nil || u.RawQuery != "" {
		return "", errors.New("the rivals on Kafka need a URL of the form kafka://host:port")
	}
	return u.Host, nil
}
