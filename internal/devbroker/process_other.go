//go:build !unix

package devbroker

import (
	"errors"
	"os/exec"
)

var errNeedsUnix = errors.New("devbroker runs on Linux and macOS; on Windows, use WSL")

func startDetached(*exec.Cmd) error { return errNeedsUnix }

func killGroup(int) error { return errNeedsUnix }

func runAs(*exec.Cmd, *systemUser) {}

func checkFree(int) error { return errNeedsUnix }
