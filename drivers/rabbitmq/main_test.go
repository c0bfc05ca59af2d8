package rabbitmq_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	_ "github.com/polyjms/polyjms/drivers/rabbitmq"
	"github.com/polyjms/polyjms/internal/brokertest"
	"github.com/polyjms/polyjms/jms"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is one test's use of the real broker, through jms and as a plain AMQP program.
type rig struct {
	testing.TB
	ctx   context.Context
	url   string
	plain *amqp.Connection
}

func newRig(t testing.TB) *rig {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 8*time.Minute)
	r := &rig{TB: t, ctx: ctx, url: brokertest.URL(t, "rabbitmq")}
	t.Cleanup(func() {
		cancel()
		if r.plain != nil {
			_ = r.plain.Close()
		}
	})
	return r
}

// eachType runs f on a rig for classic queues and on one for quorum queues.
func eachType(t *testing.T, f func(*rig)) {
	for _, queueType := range []string{"classic", "quorum"} {
		t.Run(queueType, func(t *testing.T) { f(newRig(t).with("queueType=" + queueType)) })
	}
}

// with adds an option to the URL of later connections.
func (r *rig) with(option string) *rig {
	if strings.Contains(r.url, "?") {
		r.url += "&" + option
	} else {
		r.url += "?" + option
	}
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// fails checks that err matches target and mentions each of words.
func (r *rig) fails(err, target error, words ...string) {
	r.Helper()
	if !errors.Is(err, target) {
		r.Fatalf("got %v, want %v", err, target)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			r.Errorf("%q does not mention %q", err, word)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

// eventually waits for something that the broker gives no notice of.
func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	for !done() {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-r.ctx.Done():
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, d)
	r.Cleanup(cancel)
	return ctx
}

func (r *rig) ctl(args ...string) {
	r.Helper()
	if !brokertest.CanCrash() {
		r.Skip(`needs rabbitmqctl: run "make test"`)
	}
	r.check(errorOf(brokertest.Ctl(r.ctx, args...)))
}

func (r *rig) crash() {
	r.Helper()
	if !brokertest.CanCrash() {
		r.Skip(`needs to crash the broker: run "make test"`)
	}
	r.check(brokertest.Crash(r.ctx, "rabbitmq"))
}

func (r *rig) parsedURL() *url.URL {
	u, err := url.Parse(r.url)
	r.check(err)
	return u
}

// channel opens a channel of the plain program, as an administrator.
func (r *rig) channel() *amqp.Channel {
	r.Helper()
	if r.plain == nil || r.plain.IsClosed() {
		var err error
		r.plain, err = amqp.Dial(strings.Replace(brokertest.URL(r, "rabbitmq"), "rabbitmq", "amqp", 1))
		r.check(err)
	}
	ch, err := r.plain.Channel()
	r.check(err)
	return ch
}

func unique() string { return "test-" + rand.Text()[:12] }

// queue names a queue, which is deleted after the test.
func (r *rig) queue() jms.Destination {
	q := jms.Queue(unique())
	r.Cleanup(func() { r.remove(q) })
	return q
}

func (r *rig) remove(q jms.Destination) {
	r.check(errorOf(r.channel().QueueDelete(q.Name(), false, false, false)))
}

// existing makes a queue as other software would.
func (r *rig) existing(args amqp.Table) jms.Destination {
	r.Helper()
	q := r.queue()
	r.check(errorOf(r.channel().QueueDeclare(q.Name(), true, false, false, false, args)))
	return q
}

// ready gives the number of messages in q that no consumer has.
func (r *rig) ready(q jms.Destination) int {
	r.Helper()
	ch := r.channel()
	defer ch.Close()
	state, err := ch.QueueDeclarePassive(q.Name(), false, false, false, false, nil)
	r.check(err)
	return state.Messages
}

func (r *rig) awaitReady(q jms.Destination, n int) {
	r.Helper()
	r.eventually(fmt.Sprint(n, " messages are ready"), func() bool { return r.ready(q) == n })
}

func (r *rig) publish(exchange, key string, messages ...amqp.Publishing) {
	r.Helper()
	ch := r.channel()
	defer ch.Close()
	r.check(ch.Confirm(false))
	var confirms []*amqp.DeferredConfirmation
	for _, m := range messages {
		confirm, err := ch.PublishWithDeferredConfirm(exchange, key, false, false, m)
		r.check(err)
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		if !confirm.Wait() {
			r.Fatal("the broker refused a message")
		}
	}
}

// fill publishes the texts "0" to n-1, each with its number as the header n.
func (r *rig) fill(q jms.Destination, n int) {
	r.Helper()
	messages := make([]amqp.Publishing, n)
	for i := range messages {
		messages[i] = amqp.Publishing{ContentType: "text/plain", Body: []byte(strconv.Itoa(i)), Headers: amqp.Table{"n": int32(i)}}
	}
	r.publish("", q.Name(), messages...)
}

func (r *rig) get(q jms.Destination) (d amqp.Delivery) {
	r.Helper()
	ch := r.channel()
	r.eventually("a message is there", func() (found bool) {
		var err error
		d, found, err = ch.Get(q.Name(), true)
		r.check(err)
		return found
	})
	return d
}

func (r *rig) dial(options ...jms.DialOption) *jms.Conn {
	r.Helper()
	conn, err := jms.Dial(r.ctx, r.url, options...)
	r.check(err)
	r.Cleanup(func() { _ = conn.Close(r.ctx) })
	return conn
}

// once makes a connection that does not hide its loss.
var once = jms.WithReconnect(jms.ReconnectPolicy{MaxAttempts: -1})

// events records a connection's events.
type events chan jms.Event

func newEvents() (events, jms.DialOption) {
	e := make(events, 1000)
	return e, jms.WithEvents(func(event jms.Event) {
		select {
		case e <- event:
		default:
		}
	})
}

func (r *rig) await(e events, kind jms.EventKind) jms.Event {
	r.Helper()
	for {
		select {
		case event := <-e:
			if event.Kind == kind {
				return event
			}
		case <-r.ctx.Done():
			r.Fatalf("no event %v came", kind)
		}
	}
}

func (r *rig) sessionOn(conn *jms.Conn, mode jms.AckMode) *jms.Session {
	r.Helper()
	s, err := conn.NewSession(r.ctx, mode)
	r.check(err)
	return s
}

func (r *rig) session(mode jms.AckMode, options ...jms.DialOption) *jms.Session {
	r.Helper()
	return r.sessionOn(r.dial(append([]jms.DialOption{once}, options...)...), mode)
}

func (r *rig) consumer(s *jms.Session, from jms.Destination, options ...jms.ConsumerOption) *jms.Consumer {
	r.Helper()
	c, err := s.NewConsumer(r.ctx, from, options...)
	r.check(err)
	return c
}

func text(s string) *jms.Message { return &jms.Message{Body: jms.Text(s)} }

func (r *rig) send(s *jms.Session, to jms.Destination, body string, options ...jms.SendOption) {
	r.Helper()
	r.check(s.Send(r.ctx, to, text(body), options...))
}

func (r *rig) receive(c *jms.Consumer) *jms.Message {
	r.Helper()
	m, err := c.Receive(r.within(time.Minute))
	r.check(err)
	return m
}

// want receives these texts, in order, and returns the last message.
func (r *rig) want(c *jms.Consumer, texts ...string) (m *jms.Message) {
	r.Helper()
	for _, want := range texts {
		if m = r.receive(c); m.Body != jms.Text(want) {
			r.Fatalf("received %v, want %q", m.Body, want)
		}
	}
	return m
}

func (r *rig) wantNothing(c *jms.Consumer) {
	r.Helper()
	if m, err := c.TryReceive(r.ctx); err == nil {
		r.Fatalf("received %v, want nothing", m.Body)
	} else {
		r.fails(err, jms.ErrNoMessage)
	}
}

func (r *rig) browse(s *jms.Session, q jms.Destination) (texts []string, err error) {
	for m, err := range s.Browse(r.ctx, q, "") {
		if err != nil {
			return nil, err
		}
		texts = append(texts, fmt.Sprint(m.Body))
	}
	return texts, nil
}

func (r *rig) wantListed(s *jms.Session, q jms.Destination, want []string) {
	r.Helper()
	if got, err := r.browse(s, q); err != nil || !slices.Equal(got, want) {
		r.Fatalf("browsed %d messages, %.8q..., with the error %v; want %d", len(got), got[:min(len(got), 20)], err, len(want))
	}
}

// numbers gives the texts from to to-1.
func numbers(from, to int) (texts []string) {
	for i := from; i < to; i++ {
		texts = append(texts, strconv.Itoa(i))
	}
	return texts
}
