// Package artemis has the entrants of the benchmark on Artemis.
package artemis

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"

	_ "github.com/polyjms/polyjms/drivers/amqp10" // for polyjms and the stage
	"github.com/polyjms/polyjms/internal/bench"
	"github.com/polyjms/polyjms/internal/interop/java/peer"
)

// Entrants calls run with the entrants for the broker at url, polyjms first. JMS_ARTEMIS_APP_URL
// names the same broker with a user who lacks the manage permission.
func Entrants(_ context.Context, url string, run func([]bench.Entrant) error) error {
	const variable = "JMS_ARTEMIS_APP_URL"
	appURL := os.Getenv(variable)
	if appURL == "" {
		fmt.Fprintf(os.Stderr, "%s is left out, as %s is not set\n", noManage, variable)
	}
	return entrants(url, appURL, true, run)
}

// noManage is polyjms as an ordinary application runs it, which checks the requester's queue before each reply.
const noManage = "polyjms-no-manage"

func entrants(brokerURL, appURL string, warmUp bool, run func([]bench.Entrant) error) error {
	broker, err := url.Parse(brokerURL)
	if err != nil {
		return errors.New("the URL of Artemis does not parse") // the error would show the password
	}
	raw := goAMQP{broker}
	us := bench.Polyjms(bench.URL(brokerURL))
	us.Stage.Fill, us.Stage.Drain = raw.sendPipelined, raw.consume

	core := newJava(peer.Core, broker, coreOptions, warmUp)
	defer core.client.Stop()
	// The broker would have to convert AMQP messages for a Core consumer, so Core gets its own.
	core.stage = us.Stage
	core.stage.Fill = core.cold(bench.SendPipelined)
	qpid := newJava(peer.Qpid, broker, qpidOptions, warmUp)
	defer qpid.client.Stop()
	qpid.stage = us.Stage

	spring := newSpring(broker, warmUp)
	defer spring.client.Stop()
	spring.stage = core.stage
	spring.stage.Fill = spring.cold(bench.SendPipelined)

	coreJobs := core.jobs(bench.SendSync, bench.SendPipelined, bench.SendTransient, bench.ConsumeAuto, bench.ConsumeDupsOK, bench.RequestReply)
	all := []bench.Entrant{
		us,
		bench.ByHand(us),
		{Name: "spring", Stage: spring.stage, Jobs: spring.jobs(bench.ServeOne, bench.ServeMany)},
		{Name: "raw", Stage: us.Stage, Jobs: raw.jobs()},
		{Name: "raw", Stage: core.stage, Jobs: core.jobs(bench.MoveTx)}, // go-amqp has no transactions
		{Name: "raw-unconfirmed", Stage: us.Stage, Jobs: map[bench.Job]bench.Func{bench.ConsumeAuto: raw.consume}},
		{Name: "java", Stage: core.stage, Jobs: coreJobs},
		{Name: "java-qpid", Stage: qpid.stage, Jobs: qpid.jobs(bench.MoveTx, bench.RequestReply)}, // where Core has a cheaper path in the broker
	}
	if appURL != "" {
		job := bench.Polyjms(bench.URL(appURL)).Jobs[bench.RequestReply]
		all = append(all, bench.Entrant{Name: noManage, Stage: us.Stage, Jobs: map[bench.Job]bench.Func{bench.RequestReply: job}})
	}
	return run(all)
}
