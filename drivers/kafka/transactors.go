package kafka

import (
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/polyjms/polyjms/internal/kafkawire"
)

// markerTime is about how long after a commit its id is still busy with the markers.
const markerTime = 5 * time.Millisecond

// A transactorPool lends a connection's transactional ids to its commits, so that
// it has as many as commit at once, however many sessions come and go. It has one
// more if commits follow each other closely, so that none waits for markers.
type transactorPool struct {
	conn *conn

	mu   sync.Mutex // guards the fields below
	idle []transactor
	lent map[string]bool // the ids that may have an open transaction
}

type transactor struct {
	*kafkawire.Transactor
	id    string
	ended time.Time // its last transaction
}

func (p *transactorPool) get() (tx transactor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.idle); n > 1 || n == 1 && time.Since(p.idle[0].ended) > markerTime {
		tx, p.idle = p.idle[0], p.idle[1:] // the oldest, whose markers are likeliest to be written
	} else {
		tx = p.named(p.conn.config.TransactionalIDPrefix + "." + rand.Text())
	}
	p.lent[tx.id] = true
	return tx
}

func (p *transactorPool) named(id string) transactor {
	return transactor{Transactor: p.conn.client.NewTransactor(id, p.conn.config.TransactionTimeout), id: id}
}

// put takes back a transactor whose transaction has ended.
func (p *transactorPool) put(tx transactor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.lent, tx.id)
	tx.ended = time.Now()
	p.idle = append(p.idle, tx)
}

// abandoned lists the transactions that ended connections of this process may
// have left open. The next connection to the cluster ends them, which spares
// their topics the wait for the broker's timeout.
var abandoned struct {
	sync.Mutex   // guards transactions
	transactions []openTransaction
}

type openTransaction struct {
	cluster, id string
	until       time.Time // by when the broker has surely ended it
}

func (p *transactorPool) cluster() string {
	return p.conn.opts.User + "@" + strings.Join(p.conn.config.Hosts, ",")
}

// abandon is called once the connection has ended.
func (p *transactorPool) abandon() {
	p.mu.Lock()
	defer p.mu.Unlock()
	abandoned.Lock()
	defer abandoned.Unlock()
	until := time.Now().Add(p.conn.config.TransactionTimeout + time.Minute)
	for id := range p.lent {
		abandoned.transactions = append(abandoned.transactions, openTransaction{p.cluster(), id, until})
	}
}

func (p *transactorPool) abortAbandoned() {
	p.mu.Lock()
	defer p.mu.Unlock()
	abandoned.Lock()
	defer abandoned.Unlock()
	abandoned.transactions = slices.DeleteFunc(abandoned.transactions, func(t openTransaction) bool {
		if time.Now().After(t.until) {
			return true
		}
		if t.cluster != p.cluster() {
			return false
		}
		p.lent[t.id] = true
		p.conn.wg.Go(func() {
			// A new epoch ends the old one's transaction.
			if p.named(t.id).Begin(p.conn.ctx) == nil {
				p.mu.Lock()
				defer p.mu.Unlock()
				delete(p.lent, t.id)
			}
		})
		return true
	})
}
