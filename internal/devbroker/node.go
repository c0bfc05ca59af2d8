package devbroker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/polyjms/polyjms/internal/ctxtime"
)

const (
	startTimeout = 3 * time.Minute
	stopTimeout  = time.Minute
	probeTimeout = 5 * time.Second

	serverProcess = "server" // the broker itself, among a deployment's processes
	logFile       = "broker.log"
)

// A node is one server of a deployment, with a folder and ports of its own.
type node struct {
	*deployment
	id int // from 1
}

// key names one of the node's ports or processes in the state. In a cluster it ends in the node's id.
func (n *node) key(name string) string {
	if !n.isCluster() {
		return name
	}
	return name + strconv.Itoa(n.id)
}

// path is in the node's folder: that of the deployment, or in a cluster a subfolder named for the id.
func (n *node) path(elem ...string) string {
	return filepath.Join(n.root, n.key(""), filepath.Join(elem...))
}

func (n *node) port(name string) int    { return n.state.Ports[n.key(name)] }
func (n *node) addr(port string) string { return loopback(n.port(port)) }
func (n *node) server() process         { return n.state.Processes[n.key(serverProcess)] }
func (n *node) running() bool           { return n.server().alive() }

// hosts lists every node's address for a port, as a URL does.
func (n *node) hosts(port string) string {
	var addrs []string
	for _, each := range n.nodes {
		addrs = append(addrs, each.addr(port))
	}
	return strings.Join(addrs, ",")
}

// peers returns the other nodes that run.
func (n *node) peers() []*node {
	return slices.DeleteFunc(running(n.nodes), func(other *node) bool { return other == n })
}

func (n *node) logf(format string, args ...any) {
	if n.isCluster() {
		format = fmt.Sprintf("node %d: %s", n.id, format)
	}
	n.deployment.logf(format, args...)
}

// begin configures and launches a node that does not run.
func (n *node) begin(ctx context.Context) error {
	for _, name := range n.ports {
		if err := n.checkPort(n.key(name)); err != nil {
			return err
		}
	}
	if !n.database {
		if err := n.certify(); err != nil {
			return err
		}
		if err := n.configure(); err != nil {
			return err
		}
	}
	if err := n.launch(ctx, n); err != nil {
		return err
	}
	n.logf("starting")
	return nil
}

// serve starts c as the node's server.
func (n *node) serve(c command) error { return n.spawn(n.key(serverProcess), c) }

// spawn starts c detached, writing to the node's log, and records it under key.
func (n *node) spawn(key string, c command) error {
	log, err := os.OpenFile(n.path(logFile), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := c.cmd(context.Background())
	cmd.Stdout, cmd.Stderr = log, log
	if err := startDetached(cmd); err != nil {
		return err
	}
	n.state.Processes[key] = process{PID: cmd.Process.Pid, Started: startTime(cmd.Process.Pid)}
	return errors.Join(n.save(), cmd.Process.Release())
}

func (n *node) awaitReady(ctx context.Context) error { return n.await(ctx, n.ready) }

func (n *node) ready(ctx context.Context) error { return n.probe(ctx, n) }

// await repeats a probe of the node until it succeeds.
func (n *node) await(ctx context.Context, probe func(context.Context) error) error {
	deadline := time.Now().Add(startTimeout)
	for {
		err := attempt(ctx, probe)
		switch {
		case !n.running():
			return n.withLog(errors.New("the broker exited"))
		case err == nil:
			return nil
		case time.Now().After(deadline):
			return n.withLog(fmt.Errorf("not ready after %v: %w", startTimeout, err))
		}
		if !ctxtime.Sleep(ctx, 200*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
}

func attempt(ctx context.Context, probe func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return probe(ctx)
}

func (n *node) onStandby(ctx context.Context) bool {
	return n.standby != nil && attempt(ctx, func(ctx context.Context) error { return n.standby(ctx, n) }) == nil
}

func (n *node) withLog(err error) error {
	log, readErr := os.ReadFile(n.path(logFile))
	if readErr != nil {
		return errors.Join(err, readErr)
	}
	return fmt.Errorf("%w; %s ends with:\n%s", err, n.path(logFile), tail(log))
}
