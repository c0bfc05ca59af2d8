package main

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms/driver"
)

func TestConformRandomPassesOnMem(t *testing.T) {
	r := jmsctl(t, "", "conform", "mem://u:hunter2@random", "--random", "5", "--seed", "1")
	if r.code != 0 {
		t.Errorf("exit code %d", r.code)
	}
	conformHas(t, "stdout", r.stdout, "mem://u@random: pass: 0 of 5 programs diverged (from seed 1; ")
	conformHas(t, "stderr", r.stderr, "running 5 programs on mem://u@random", "5/5")
}

func init() {
	driver.Register("modest", driver.Scheme{Open: func(*driver.URL) (driver.Connector, error) { return modest{mem.Named("modest")}, nil }})
}

func TestConformRandomPrintsADivergence(t *testing.T) {
	const url = "modest://u:hunter2@host?prefetch=5"
	r := jmsctl(t, "", "conform", url, "--random", "30", "--seed", "1")
	if r.code != 1 {
		t.Errorf("exit code %d", r.code)
	}
	const repeat = "  repeat: jmsctl conform 'modest://u@host?prefetch=5' --random 1 --seed "
	conformHas(t, "stdout", r.stdout, "browse.lists: got ok, want ErrNotSupported\n    c1 = connect()\n    s1 = c1.session(auto)\n    s1.browse(queue:q1)", repeat, ": fail: ")
	conformHas(t, "stderr", r.stderr, "1 of 1 backends failed")

	_, seed, _ := strings.Cut(r.stdout, repeat)
	seed, _, _ = strings.Cut(seed, "\n")
	r = jmsctl(t, "", "conform", url, "--random", "1", "--seed", seed, "--json")
	var got randomResult
	if err := json.Unmarshal([]byte(r.stdout), &got); err != nil {
		t.Fatalf("%v in %q", err, r.stdout)
	}
	conformHas(t, "stdout", r.stdout, `"verdict":"fail"`, `"seed":`+seed)
	if r.code != 1 || len(got.Divergences) != 1 || len(got.Divergences[0].Calls) != 3 {
		t.Errorf("exit code %d and the output %s", r.code, r.stdout)
	}
}

func TestConformRandomReportsAnUnusableBackend(t *testing.T) {
	r := jmsctl(t, "", "conform", "mem://u:hunter2@random?clientID=mine", "--random", "1")
	if r.code != 1 {
		t.Errorf("exit code %d", r.code)
	}
	conformHas(t, "stdout", r.stdout, "fail: cannot use the backend: remove the client id")
}

func TestConformRandomRefusesWrongUsage(t *testing.T) {
	for args, says := range map[string]string{
		"--random 0":                "--random must be above zero",
		"--seed 1":                  "--seed needs --chaos or --random",
		"--random 1 --run tx":       "--run does not go with --random",
		"--random 1 --restart true": "--restart does not go with --random",
		"--random 1 --parallel 0":   "--parallel",
	} {
		r := jmsctl(t, "", append([]string{"conform"}, strings.Fields(args)...)...)
		if r.code != 2 || !strings.Contains(r.stderr, says) {
			t.Errorf("%s: exit code %d and %q, want 2 and %q", args, r.code, r.stderr, says)
		}
	}
}

// modest is mem with a false declaration: that it cannot browse.
type modest struct{ driver.Connector }

func (b modest) Connect(ctx context.Context, o driver.Options) (driver.Conn, error) {
	conn, err := b.Connector.Connect(ctx, o)
	if err != nil {
		return nil, err
	}
	return modestConn{conn}, nil
}

type modestConn struct{ driver.Conn }

func (modestConn) Info() driver.Info {
	return driver.Info{Differences: []driver.Difference{{ID: "browse.lists", Unsupported: true, Reason: "It says so."}}}
}
