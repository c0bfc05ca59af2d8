package amqp10

import (
	"crypto/rand"
	"sync"
)

// volatiles names the non-durable shared subscriptions of a connection with a
// client id, which no other connection can join.
//
// Artemis deletes such a subscription's queue some time after its last consumer
// has gone. A successor of the same name could get the old backlog, or lose its
// connection for having another topic. So each life has a name of its own.
type volatiles struct {
	mu    sync.Mutex // guards lives
	lives map[string]*volatileLife
}

type volatileLife struct {
	name    string
	members int
}

// join returns the broker's name for the subscription, and a function to call
// when the consumer has gone.
func (v *volatiles) join(subscription string) (name string, leave func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.lives == nil {
		v.lives = map[string]*volatileLife{}
	}
	life := v.lives[subscription]
	if life == nil {
		life = &volatileLife{name: subscription + "-" + rand.Text()[:8]}
		v.lives[subscription] = life
	}
	life.members++
	return life.name, func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		if life.members--; life.members == 0 {
			delete(v.lives, subscription)
		}
	}
}
