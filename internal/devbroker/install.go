package devbroker

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// A program is something that a broker needs, and the ways to get it.
type program struct {
	name      string
	find      func(ctx context.Context) string // the path of a usable copy on this system, or ""
	conda     string                           // its conda-forge package
	condaPath string                           // the executable, within a conda prefix
	pinned    bool                             // prefer the conda version to the system's copy
	apt, brew string                           // its Debian and Homebrew packages
}

// provide returns the path of p. If p is missing it installs it with micromamba
// or, as root, with apt. Otherwise the error gives the command to run.
func (n *node) provide(ctx context.Context, p program) (string, error) {
	system := p.find(ctx)
	if system != "" && !p.pinned {
		return system, nil
	}
	prefix := n.cachePath(strings.ReplaceAll(p.conda, "=", "-"))
	micromamba := lookPath(os.Getenv("MAMBA_EXE"), "micromamba")
	if micromamba != "" || isComplete(prefix) {
		err := n.fill(ctx, prefix, p.conda+" from conda-forge", func() error {
			return command{args: []string{
				micromamba, "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "-c", "conda-forge", p.conda,
			}}.run(ctx)
		})
		return filepath.Join(prefix, p.condaPath), err
	}
	if system != "" {
		return system, nil
	}
	if os.Geteuid() == 0 && lookPath("apt-get") != "" {
		if err := n.aptInstall(ctx, p.apt); err != nil {
			return "", err
		}
		if system = p.find(ctx); system == "" {
			return "", fmt.Errorf("the package %s did not provide %s", p.apt, p.name)
		}
		return system, nil
	}
	install := "sudo apt-get install " + p.apt
	if runtime.GOOS == "darwin" {
		install = "brew install " + p.brew
	}
	return "", fmt.Errorf("%s is missing; install it with: %s", p.name, install)
}

func (n *node) aptInstall(ctx context.Context, pkg string) error {
	unlock, err := lock(ctx, n.cachePath("install.lock"))
	if err != nil {
		return err
	}
	defer unlock()
	n.logf("installing %s with apt-get", pkg)
	apt := command{
		args: []string{"apt-get", "--yes", "--quiet", "-o", "DPkg::Lock::Timeout=300"},
		env:  append(os.Environ(), "DEBIAN_FRONTEND=noninteractive"),
	}
	if err := apt.with("update").run(ctx); err != nil {
		return err
	}
	return apt.with("install", "--no-install-recommends", pkg).run(ctx)
}

// completeMark is the file that tells a finished download from an interrupted one.
const completeMark = ".complete"

func isComplete(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, completeMark))
	return err == nil
}

// fill has download create dir in the cache, unless that is already done.
// Downloads take turns, as Maven's local repository allows only one writer.
func (n *node) fill(ctx context.Context, dir, what string, download func() error) error {
	if isComplete(dir) {
		return nil
	}
	unlock, err := lock(ctx, n.cachePath("install.lock"))
	if err != nil {
		return err
	}
	defer unlock()
	if isComplete(dir) {
		return nil
	}
	n.logf("fetching %s", what)
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := download(); err != nil {
		return fmt.Errorf("fetch %s: %w", what, err)
	}
	return os.WriteFile(filepath.Join(dir, completeMark), nil, 0o644)
}
