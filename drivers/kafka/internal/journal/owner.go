package journal

import (
	"crypto/rand"
	"strconv"
	"strings"
	"sync"

	"github.com/polyjms/polyjms/drivers/kafka/internal/replica"
)

// process begins the name of every owner of this process, and of no other.
var process = rand.Text()[:16] + "."

var owners struct {
	sync.Mutex // guards the fields below
	made       int
	live       map[replica.Owner]bool
}

// NewOwner returns a name that no owner has had, in this process or another.
func NewOwner() replica.Owner {
	owners.Lock()
	defer owners.Unlock()
	if owners.live == nil {
		owners.live = map[replica.Owner]bool{}
	}
	owners.made++
	o := replica.Owner(process + strconv.Itoa(owners.made))
	owners.live[o] = true
	return o
}

// Release says that an owner from [NewOwner] will never act again.
func Release(o replica.Owner) {
	owners.Lock()
	defer owners.Unlock()
	delete(owners.live, o)
}

// Ended reports whether o was an owner in this process and has been released.
// Such an owner can be evicted at once, where any other has its lease to answer.
func Ended(o replica.Owner) bool {
	owners.Lock()
	defer owners.Unlock()
	return strings.HasPrefix(string(o), process) && !owners.live[o]
}
