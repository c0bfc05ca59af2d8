package rabbitmq_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"maps"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/polyjms/polyjms/internal/test/drivertest"
	"github.com/polyjms/polyjms/jms"
)

// An amqpMethod is the number of an AMQP class, followed by that of one of its methods.
type amqpMethod uint32

const (
	queueDeclare amqpMethod = 50<<16 | 10
	basicPublish amqpMethod = 60<<16 | 40
)

// A methodLog records the AMQP methods that a client writes to its sockets.
type methodLog struct {
	sockets socketSet

	mu        sync.Mutex // guards arguments
	arguments map[amqpMethod][]string
}

func (l *methodLog) option() jms.DialOption {
	l.take()
	return dialer(func(c net.Conn) net.Conn { return &loggedConn{Conn: l.sockets.add(c), log: l} })
}

// take returns the encoded arguments of each method since the last call.
func (l *methodLog) take() (arguments map[amqpMethod][]string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	arguments, l.arguments = l.arguments, map[amqpMethod][]string{}
	return arguments
}

type loggedConn struct {
	net.Conn
	log     *methodLog
	partial []byte // the start of a frame
}

func (c *loggedConn) Write(p []byte) (int, error) {
	const headerSize, methodFrame = 7, 1
	c.log.mu.Lock()
	c.partial = bytes.TrimPrefix(append(c.partial, p...), []byte("AMQP\x00\x00\x09\x01"))
	for len(c.partial) >= headerSize {
		end := headerSize + int(binary.BigEndian.Uint32(c.partial[3:]))
		if len(c.partial) <= end {
			break
		}
		if payload := c.partial[headerSize:end]; c.partial[0] == methodFrame {
			method := amqpMethod(binary.BigEndian.Uint32(payload))
			c.log.arguments[method] = append(c.log.arguments[method], string(payload[4:]))
		}
		c.partial = c.partial[end+1:]
	}
	c.log.mu.Unlock()
	return c.Conn.Write(p)
}

// echo answers the requests in q until the test ends.
func (r *rig) echo(q jms.Destination, options ...jms.DialOption) {
	s := r.session(jms.DupsOKAck, options...)
	r.Check(r.Consumer(s, q).Listen(func(ctx context.Context, m *jms.Message) error {
		return s.Reply(ctx, m, &jms.Message{Body: m.Body}, jms.WithDeliveryMode(jms.NonPersistent))
	}))
}

func (r *rig) request(conn *jms.Conn, q jms.Destination) error {
	return drivertest.ErrorOf(conn.Request(r.Ctx, q, drivertest.Text("ping"), jms.WithDeliveryMode(jms.NonPersistent)))
}

func TestOnlyTheReplyQueueHasNoPriorities(t *testing.T) {
	r := newRig(t)
	var log methodLog
	q := r.existing(nil)
	r.echo(q)
	seen, events := newEvents()
	conn := r.Dial(events, log.option())
	own, err := conn.NewTemporaryQueue(r.Ctx)
	r.Check(err)
	check := func(when string) {
		r.Check(r.request(conn, q))
		r.send(r.Session(conn, jms.AutoAck), own, "restored")
		priorities := map[bool]bool{} // by whether the queue is the application's
		for _, arguments := range log.take()[queueDeclare] {
			if strings.Contains(arguments, ".temp.") && strings.Contains(arguments, "x-queue-type") {
				priorities[strings.Contains(arguments, own.Name())] = strings.Contains(arguments, "x-max-priority")
			}
		}
		if want := map[bool]bool{true: true, false: false}; !maps.Equal(priorities, want) {
			t.Errorf("%s, the queues have priorities as %v, want %v", when, priorities, want)
		}
	}
	check("at first")
	log.sockets.cut()
	r.Await(seen, jms.EventRestored)
	check("after a reconnection")
}

func TestARequestAndItsReplyAreOnePublishEach(t *testing.T) {
	const requests = 200
	r := newRig(t)
	var log methodLog
	q, logged := r.existing(nil), log.option()
	r.echo(q, logged)
	conn := r.Dial(once, logged)
	r.Check(r.request(conn, q))
	log.take()
	start := time.Now()
	for range requests {
		r.Check(r.request(conn, q))
	}
	methods, others := log.take(), 0
	for method, calls := range methods {
		if method != basicPublish {
			others += len(calls)
		}
	}
	// Windows grow at first. Acknowledgements and keep-alives go by the clock: about 80 a second.
	allowed := requests*3/4 + int(100*time.Since(start).Seconds())
	if n := len(methods[basicPublish]); n != 2*requests || others > allowed {
		t.Errorf("%d requests took %d publishes and %d other methods, of which %d are allowed", requests, n, others, allowed)
	}
}

// These two need the confirms, without which a request would be faster.

func TestARefusedRequestIsReported(t *testing.T) {
	r := newRig(t)
	full := r.existing(amqp.Table{"x-max-length": int32(0), "x-overflow": "reject-publish"})
	if err := r.request(r.Dial(once), full); err == nil || !strings.Contains(err.Error(), "refused") {
		t.Errorf("a request to a full queue: %v", err)
	}
}

func TestARefusedReplyIsReported(t *testing.T) {
	r := newRig(t)
	q := r.existing(nil)
	full, err := r.channel().QueueDeclare("", false, false, true, false, amqp.Table{"x-max-length": int32(0), "x-overflow": "reject-publish"})
	r.Check(err)
	r.publish("", q.Name(), amqp.Publishing{ReplyTo: full.Name})
	s := r.session(jms.AutoAck)
	r.Check(s.Reply(r.Ctx, r.Receive(r.Consumer(s, q)), drivertest.Text("pong"), jms.WithDeliveryMode(jms.NonPersistent)))
	if err := s.Flush(r.Ctx); err == nil || !strings.Contains(err.Error(), "refused") {
		t.Errorf("a reply to a full queue: %v", err)
	}
}
