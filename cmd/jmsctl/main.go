// Jmsctl sends, receives and browses messages on any broker that polyjms has a
// driver for, moves them between brokers, and checks a broker's conformance and
// speed. See docs/jmsctl.md.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	_ "github.com/polyjms/polyjms/drivers/all"
)

func main() {
	// A closed pipe becomes a write error, so that the connection still closes in order.
	signal.Ignore(syscall.SIGPIPE)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
