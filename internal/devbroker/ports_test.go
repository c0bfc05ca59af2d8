//go:build unix

package devbroker

import (
	"context"
	"net"
	"os/exec"
	"sync"
	"testing"
)

// Brokers start side by side, so one's program is forked while another's ports are checked.
func TestCheckingAPortLeavesItFreeWhileProgramsStart(t *testing.T) {
	d := &deployment{instance: &Instance{cache: t.TempDir()}, root: t.TempDir()}
	port, err := d.freePort()
	if err != nil {
		t.Fatal(err)
	}
	starting, started := context.WithCancel(t.Context())
	var starter sync.WaitGroup
	defer starter.Wait()
	defer started()
	starter.Go(func() {
		defer started()
		for i := 0; i < 200 && starting.Err() == nil; i++ {
			if err := exec.Command("true").Run(); err != nil {
				t.Error(err)
			}
		}
	})
	for starting.Err() == nil {
		if err := checkFree(port); err != nil {
			t.Fatal(err)
		}
	}

	l, err := net.Listen("tcp", loopback(port))
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if checkFree(port) == nil {
		t.Error("a port with a listener counts as free")
	}
}
