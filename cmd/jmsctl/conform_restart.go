package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"time"
)

const (
	// restartURLEnv tells the restart command which backend is meant.
	restartURLEnv  = "JMS_CONFORM_URL"
	restartTimeout = 5 * time.Minute
)

// restartCommand runs command in the shell. The URL, without its password, goes
// in the environment, so that it is never read as a part of the command.
func restartCommand(command, redactedURL string, output io.Writer) func(context.Context) error {
	return func(ctx context.Context) error {
		// An interrupt does not end the command from here, as the broker might stay down.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), restartTimeout)
		defer cancel()
		shell, flag := "sh", "-c"
		if runtime.GOOS == "windows" {
			shell, flag = "cmd", "/C"
		}
		cmd := exec.CommandContext(ctx, shell, flag, command)
		cmd.Env = append(os.Environ(), restartURLEnv+"="+redactedURL)
		cmd.Stdout, cmd.Stderr = output, output
		cmd.WaitDelay = time.Second // the broker that it starts may keep the output open
		if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
			return fmt.Errorf("the --restart command: %w", errors.Join(err, ctx.Err()))
		}
		return nil
	}
}
