package javaconf

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/polyjms/polyjms/jms"
)

// A translation turns the options on a sheet into a Config. This file has the
// meanings that several Java clients share, each under its own names.
type translation struct {
	sheet
	dir     string // of the file; it stands for the class path
	dialect string

	scheme           string // without TLS
	secure, failover bool
	hosts            []string
	user, path       string
	query            url.Values
	options          []jms.DialOption

	reconnect   jms.ReconnectPolicy
	redelivery  jms.RedeliveryPolicy
	usage       usage
	differences []string
}

var tlsSchemes = map[string]string{"amqp": "amqps", "rabbitmq": "rabbitmq+tls", "kafka": "kafka+tls"}

func newTranslation(dir string) *translation {
	return &translation{dir: dir, query: url.Values{}, differences: []string{}, usage: usage{ackMode: jms.Transacted}}
}

func (t *translation) differs(format string, args ...any) {
	t.differences = append(t.differences, fmt.Sprintf(format, args...))
}

// abandon drops the options that are left, after a refusal that leaves no
// connection to judge them for.
func (t *translation) abandon() {
	t.entries = slices.DeleteFunc(t.entries, func(e *entry) bool { return e.status == "" })
}

func (t *translation) finish() *Config {
	c := &Config{report: Report{Dialect: t.dialect, Settings: t.settings(), Differences: t.differences}, usage: t.usage}
	c.usage.amqp = t.scheme == "amqp"
	if c.Err() != nil {
		return c
	}
	// A policy replaces all that the URL says of it, so it is given only for what a URL cannot say.
	if c.options = t.options; t.reconnect.Multiplier != 0 {
		c.options = append(c.options, jms.WithReconnect(t.reconnect))
	}
	if t.redelivery.Multiplier != 0 {
		c.options = append(c.options, jms.WithRedelivery(t.redelivery))
	}
	c.report.URL = t.url()
	return c
}

func (t *translation) url() string {
	s := t.scheme + "://"
	if t.secure {
		s = tlsSchemes[t.scheme] + "://"
	}
	if t.user != "" {
		s += url.User(t.user).String() + "@"
	}
	s += strings.Join(t.hosts, ",")
	if t.path != "" {
		s += "/" + strings.ReplaceAll(url.PathEscape(t.path), "@", "%40")
	}
	if len(t.query) > 0 {
		s += "?" + t.query.Encode()
	}
	return s
}

// The keys of credentials that stand before a host, and of Spring's.
const (
	userKey     = "(user)"
	passwordKey = "(password)"
)

func (t *translation) addUserInfo(user, password string) {
	if user != "" {
		t.add("the URL's user", userKey, user)
	}
	if password != "" {
		t.add("the URL's password", passwordKey, password)
	}
}

func (t *translation) credentials(userName, passwordName string) {
	t.login(t.take(userKey, userName), t.take(passwordKey, passwordName))
}

func (t *translation) login(user, password *entry) {
	if name, ok := user.text(); ok {
		t.user = name
		user.apply("the user")
	}
	password.apply("the password")
	switch {
	case password.secret() == "":
	case t.user == "":
		password.refuse("a password needs a user")
	default:
		t.options = append(t.options, jms.WithCredentials(t.user, password.value))
	}
}

const clientIDKey = "(client id)"

func (t *translation) clientID(keys ...string) {
	e := t.take(append(keys, clientIDKey)...)
	if id, ok := e.text(); ok {
		if e.apply("the client id"); id != "" {
			t.query.Set("clientID", id)
		}
	}
}

// sendMode sets which sends wait for the broker, and gives that as the verdict on from.
func (t *translation) sendMode(always, never bool, from ...*entry) {
	note := "persistent sends wait for the broker"
	switch {
	case always:
		t.query.Set("alwaysSyncSend", "true")
		note = "every send outside a transaction waits for the broker"
	case never:
		t.query.Set("useAsyncSend", "true")
		note = "no send waits for the broker; failures reach the event callback, Flush and Close"
	}
	for _, e := range from {
		e.apply("%s", note)
	}
}

// prefetchPolicy reads the policy that Qpid and Classic share.
func (t *translation) prefetchPolicy() {
	all := t.take("jms.prefetchPolicy.all")
	if n, ok := all.number(0); ok {
		t.query.Set("prefetch", strconv.Itoa(n))
		t.usage.topicPrefetch, t.usage.durablePrefetch = &n, &n
		all.apply("consumers fetch up to %d ahead", n)
	}
	queue := t.take("jms.prefetchPolicy.queuePrefetch")
	if n, ok := queue.number(0); ok {
		t.query.Set("prefetch", strconv.Itoa(n))
		queue.apply("consumers fetch up to %d ahead, also those of topics with no prefetch of their own", n)
	}
	topic := t.take("jms.prefetchPolicy.topicPrefetch")
	if n, ok := topic.number(0); ok {
		t.usage.topicPrefetch = &n
		topic.apply("a prefetch of %d in the options that Config.Destination and Config.Listener give for a topic", n)
	}
	durable := t.take("jms.prefetchPolicy.durableTopicPrefetch")
	if n, ok := durable.number(0); ok {
		t.usage.durablePrefetch = &n
		durable.apply("a prefetch of %d in the options that Config.Listener gives for a durable subscription", n)
	}
	if !t.query.Has("prefetch") {
		t.differs("Java fetches 1,000 messages of a queue ahead; polyjms adapts the number to the consumer's speed.")
	}
}

// redeliveries reads a limit that, unlike ours, does not count the first delivery.
func (t *translation) redeliveries(key string) bool {
	e := t.take(key)
	n, ok := e.number(-1)
	if ok && n >= 0 {
		n++
	}
	if ok {
		t.maxDeliveries(n, e)
	}
	return ok
}

func (t *translation) maxDeliveries(n int, e *entry) {
	t.redelivery.MaxDeliveries = n
	t.query.Set("maxDeliveries", strconv.Itoa(n))
	if e.apply("deliveries are limited to %d, the first included; then the message goes to the queue DLQ", n); n < 0 {
		e.apply("polyjms redelivers without limit")
	}
}

// redeliveryDelays sets the pause before the second redelivery, and its growth.
func (t *translation) redeliveryDelays(second, most time.Duration, factor float64, from ...*entry) {
	note := "the first redelivery comes at once; the later ones " + describePauses(second, most, factor)
	t.redelivery.Delay, t.redelivery.MaxDelay, t.redelivery.Multiplier = second, most, factor
	if second <= 0 {
		t.redelivery.Delay, note = -1, "redeliveries come at once"
	}
	for _, e := range from {
		e.apply("%s", note)
	}
}

func describePauses(first, most time.Duration, factor float64) string {
	switch {
	case factor == 1 || first >= most:
		return fmt.Sprintf("wait %v each", first)
	case most >= forever:
		return fmt.Sprintf("wait %v, growing %v times without limit", first, factor)
	}
	return fmt.Sprintf("wait %v, growing %v times up to %v", first, factor, most)
}

func grow(d time.Duration, factor float64) time.Duration {
	return time.Duration(min(float64(d)*factor, float64(forever)))
}

// A backOff is a Java client's names and defaults for reconnection.
type backOff struct {
	attempts, delay, maxDelay, multiplier, exponential string

	first, most time.Duration
	factor      float64
}

func (t *translation) reconnection(b backOff) {
	attempts := t.take(b.attempts)
	switch n, ok := attempts.number(-1); {
	case !ok && !t.failover:
		t.differs("Java does not restore a lost connection with this URL; polyjms does, without limit.")
	case n < 0:
		attempts.apply("a lost connection is restored, however many attempts that takes")
	case ok && n == 0:
		t.reconnect.MaxAttempts = -1
		t.query.Set("reconnect", "false")
		attempts.apply("a lost connection is not restored")
	case ok:
		t.reconnect.MaxAttempts = n
		t.query.Set("reconnectAttempts", strconv.Itoa(n))
		attempts.apply("attempts after each loss are limited to %d, each trying every host", n)
	}
	if t.failover {
		t.differs("Java also retries the first connection; Dial tries each host once, and then fails.")
		t.differs("Java repeats a send that a lost connection cut off; polyjms gives ErrInDoubt, and leaves that choice to you.")
	}

	delay, maxDelay, multiplier, exponential := t.take(b.delay), t.take(b.maxDelay), t.take(b.multiplier), t.take(b.exponential)
	if cmp.Or(delay, maxDelay, multiplier, exponential) == nil {
		if t.failover || attempts != nil && t.reconnect.MaxAttempts >= 0 {
			t.differs("Java's attempts to reconnect %s; those of polyjms wait 50ms, growing 2 times up to 5s.", describePauses(b.first, b.most, b.factor))
		}
		return
	}
	// These options only make sense together, so the absent ones have Java's defaults.
	if d, ok := delay.millis(); ok {
		b.first = max(d, time.Millisecond)
	}
	if d, ok := maxDelay.millis(); ok {
		b.most = d
	}
	if f, ok := multiplier.factor(); ok {
		b.factor = f
	}
	if on, ok := exponential.flag(); ok && !on {
		b.factor = 1
	}
	t.reconnect.Delay, t.reconnect.MaxDelay, t.reconnect.Multiplier = b.first, max(b.first, b.most), b.factor
	for _, e := range []*entry{delay, maxDelay, multiplier, exponential} {
		e.apply("attempts to reconnect %s, less up to half at random", describePauses(b.first, b.most, b.factor))
	}
}

// randomize reports whether the option was given.
func (t *translation) randomize(key string) bool {
	e := t.take(key)
	on, ok := e.flag()
	t.shuffle(on, e)
	return ok
}

func (t *translation) shuffle(on bool, e *entry) {
	if e.apply("the hosts are tried in the order given"); on {
		rand.Shuffle(len(t.hosts), func(i, j int) { t.hosts[i], t.hosts[j] = t.hosts[j], t.hosts[i] })
		e.apply("the hosts are shuffled once, as the configuration is read")
	}
}

// connectTimeout reads the first of keys that is given. The others are limits on a part of the same wait.
func (t *translation) connectTimeout(keys ...string) {
	for _, key := range keys {
		e := t.take(key)
		switch d, ok := e.millis(); {
		case !ok:
		case t.reconnect.Timeout != 0:
			e.ignore("polyjms has one timeout for connecting, which another option has set")
		case d <= 0:
			e.ignore("polyjms always limits an attempt to connect, by default to 30s")
		default:
			// Java's limit is for each host, and ours is shared among them.
			t.reconnect.Timeout = grow(d, float64(max(len(t.hosts), 1)))
			t.query.Set("connectTimeout", t.reconnect.Timeout.String())
			e.apply("each host has at least %v to accept the connection and the login", d)
		}
	}
}

// silentBeats is after how many heartbeat intervals of silence the AMQP driver ends a connection.
const silentBeats = 3

func (t *translation) idleTimeout(key string) {
	e := t.take(key)
	if d, ok := e.millis(); ok {
		t.heartbeat((d / silentBeats).Truncate(time.Millisecond), e)
	}
}

func (t *translation) heartbeat(d time.Duration, e *entry) {
	if d < time.Millisecond {
		e.ignore("heartbeats cannot be turned off; their interval stays 10s")
		return
	}
	t.query.Set("heartbeat", d.String())
	e.apply("a heartbeat of %v; a broker that is silent for two or three of these counts as lost", d)
}

// Reasons that several dialects give.
const (
	javaTuning    = "it tunes the Java client's threads, buffers, sockets or logs"
	byContext     = "the context of each call sets its deadline"
	noPool        = "one connection serves all goroutines, so nothing is pooled or cached"
	dialOnce      = "Dial tries each host once"
	listedHosts   = "only the listed hosts are used, one at a time"
	noJavaObjects = "Java objects are never deserialised"
	noJavaClasses = "Java classes cannot be loaded: use a jms.DialOption"
	safeAcks      = "Ack and Commit wait for the broker; with AutoAck only the last message may come again"
)
