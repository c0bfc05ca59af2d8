package devbroker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/polyjms/polyjms/internal/ctxtime"
)

// A process is one that devbroker started, as the leader of its own group.
// Pids are reused, so it is known by its pid and its start time together.
type process struct {
	PID     int    `json:"pid"`
	Started string `json:"started"`
}

func (p process) alive() bool {
	return p.PID > 1 && p.Started != "" && startTime(p.PID) == p.Started
}

// kill ends p's group as kill -9 does, and waits until p has let go of its
// ports and files. It does nothing if the pid is now another process's.
func (p process) kill(ctx context.Context) error {
	if !p.alive() {
		return nil
	}
	if err := killGroup(p.PID); err != nil && p.alive() {
		return fmt.Errorf("kill process %d: %w", p.PID, err)
	}
	return p.wait(ctx)
}

// signal sends a signal to p alone.
func (p process) signal(s os.Signal) error {
	if !p.alive() {
		return nil
	}
	target, err := os.FindProcess(p.PID)
	if err == nil {
		err = errors.Join(target.Signal(s), target.Release())
	}
	if err != nil && p.alive() {
		return fmt.Errorf("stop process %d: %w", p.PID, err)
	}
	return nil
}

func (p process) wait(ctx context.Context) error {
	for p.alive() {
		if !ctxtime.Sleep(ctx, 20*time.Millisecond) {
			return fmt.Errorf("wait for process %d to end: %w", p.PID, context.Cause(ctx))
		}
	}
	return nil
}
