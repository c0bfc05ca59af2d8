package devbroker

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Ports come from below the ephemeral ranges of Linux and macOS. One from
// within could go to an outgoing connection while its broker restarts.
const firstPort, portCount = 20000, 12000

// offered holds the ports that freePort has returned; their brokers may not have bound them yet.
var offered sync.Map

func freePort() (int, error) {
	for range 100 {
		port := firstPort + rand.IntN(portCount)
		if _, taken := offered.LoadOrStore(port, true); !taken && checkFree(port) == nil {
			return port, nil
		}
	}
	return 0, errors.New("found no free port on 127.0.0.1")
}

func checkFree(port int) error {
	l, err := net.Listen("tcp", loopback(port))
	if err != nil {
		return err
	}
	return l.Close()
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
