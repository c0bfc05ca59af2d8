package devbroker

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
)

// Ports come from below the ephemeral ranges of Linux and macOS. One from
// within could go to an outgoing connection while its broker restarts.
const firstPort, portCount = 20000, 12000

func (d *deployment) freePort() (int, error) {
	for range 100 {
		port := firstPort + rand.IntN(portCount)
		if checkFree(port) != nil {
			continue
		}
		if err := d.reserve(port); !errors.Is(err, fs.ErrExist) {
			return port, err
		}
	}
	return 0, errors.New("found no free port on 127.0.0.1")
}

// reserve keeps other brokers, of any instance, off a port, which looks free while
// its node starts or is down. A reservation is a link to its owner's folder, and
// lapses with that folder. If another holds the port, the error is fs.ErrExist.
func (d *deployment) reserve(port int) error {
	link := d.reservation(port)
	if err := errors.Join(os.MkdirAll(d.root, 0o755), os.MkdirAll(filepath.Dir(link), 0o755)); err != nil {
		return err
	}
	if _, err := os.Stat(link); err != nil {
		_ = os.Remove(link) // if it stays, Symlink fails
	}
	return os.Symlink(d.root, link)
}

func (d *deployment) releasePorts() {
	for _, port := range d.state.Ports {
		if owner, _ := os.Readlink(d.reservation(port)); owner == d.root {
			_ = os.Remove(d.reservation(port)) // if it stays, it lapses
		}
	}
}

func (d *deployment) reservation(port int) string {
	return filepath.Join(d.cachePath("ports"), strconv.Itoa(port))
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
