package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
	"github.com/polyjms/polyjms/jms/javaconf"
)

// gracePeriod bounds what must finish after an interrupt: a send or an acknowledgement, and the close.
const gracePeriod = 15 * time.Second

// A broker is what a URL argument stands for.
type broker struct {
	url     string // for jms.Dial, together with options; it may hold a password
	options []jms.DialOption
	name    string // the URL with no password

	java *javaconf.Config // if the argument was a Java client's URL
}

// javaURL matches what only Java clients take: a list, one of their schemes, or an
// AMQP URL with an option of Qpid's.
var javaURL = regexp.MustCompile(`(?is)^\s*(?:\(|(?:failover|discovery|fanout):|` +
	`(?:tcp|ssl|(?:auto\+)?nio(?:\+ssl)?|auto(?:\+ssl)?|vm|peer|udp|jgroups|multicast|zeroconf|https?|wss?|amqpwss?)://|` +
	`amqps?://[^?]*\?(?:.*[&;])?(?:jms|amqp|transport|failover|sasl|provider)\.)`)

// ownPrefixed matches the options that our URLs also take with Java's prefix.
var ownPrefixed = regexp.MustCompile(`\bjms\.(clientID|useAsyncSend|alwaysSyncSend)=`)

func isJavaURL(arg string) bool { return javaURL.MatchString(ownPrefixed.ReplaceAllString(arg, "$1=")) }

// resolveBroker checks a URL, ours or a Java client's, and supplies from the
// environment the credentials that it leaves out. Its errors are usage errors.
func resolveBroker(arg string) (b broker, err error) {
	if b.url = arg; isJavaURL(arg) {
		if b.java, err = javaconf.ParseURL(arg); err == nil {
			err = b.java.Err()
		}
		if err != nil {
			return broker{}, usageError{err}
		}
		b.url, b.options = b.java.URL(), b.java.DialOptions()
	}
	u, err := driver.ParseURL(b.url)
	if err != nil {
		return broker{}, usageError{err}
	}
	if _, known := driver.Lookup(u.Scheme); !known {
		return broker{}, usagef("unknown URL scheme %q (the schemes are %s)", u.Scheme, strings.Join(driver.Schemes(), ", "))
	}
	b.name = u.String()
	user, password := cmp.Or(u.User, os.Getenv("JMS_USER")), cmp.Or(u.Password, os.Getenv("JMS_PASSWORD"))
	switch {
	case user == u.User && password == u.Password:
	case user == "":
		return broker{}, usagef("JMS_PASSWORD is set, but no user is: set JMS_USER, or write %s://USER@HOST", u.Scheme)
	default: // first, so that a Java URL's own password wins
		b.options = slices.Insert(b.options, 0, jms.WithCredentials(user, password))
	}
	return b, nil
}

// dial connects, with opts after the broker's own options.
func (b broker) dial(ctx context.Context, opts ...jms.DialOption) (*jms.Conn, error) {
	return jms.Dial(ctx, b.url, slices.Concat(b.options, opts)...)
}

// redact gives a URL argument, ours or a Java client's, with no password in it.
func redact(arg string) string {
	if !isJavaURL(arg) {
		return driver.Redact(arg)
	}
	if b, err := resolveBroker(arg); err == nil {
		return b.name
	}
	return "(Java URL)"
}

// urlOption returns the first of the named options that url sets, or "".
func urlOption(url string, names ...string) (value string) {
	b, _ := resolveBroker(url)
	if u, err := driver.ParseURL(b.url); err == nil {
		for _, name := range names {
			value = cmp.Or(value, u.Params.String(name, ""))
		}
	}
	return value
}

// withClientID gives the dial options for a --client-id flag, which may be unset.
func withClientID(id string) []jms.DialOption {
	if id == "" {
		return nil
	}
	return []jms.DialOption{jms.WithClientID(id)}
}

// parseTarget checks the URL and DEST arguments, in that order, and returns the destination.
func parseTarget(args []string) (jms.Destination, error) {
	if _, err := resolveBroker(args[0]); err != nil {
		return jms.Destination{}, err
	}
	return parseDestination("DEST", args[1])
}

func parseDestination(what, text string) (d jms.Destination, err error) {
	if err := d.UnmarshalText([]byte(text)); err != nil || d.IsZero() {
		return d, usagef("%s must be queue:NAME or topic:NAME, not %q", what, text)
	}
	return d, nil
}

// withSession calls f with a session on a new connection, which it then closes.
// Connection events, such as a loss, go to standard error.
func withSession(cmd *cobra.Command, url string, mode jms.AckMode, f func(*jms.Session) error, opts ...jms.DialOption) (err error) {
	b, err := resolveBroker(url)
	if err != nil {
		return err
	}
	events := log.New(cmd.ErrOrStderr(), "jmsctl: ", 0)
	opts = append(opts, jms.WithEvents(func(e jms.Event) { events.Print(escape(e.String())) }))

	conn, err := b.dial(cmd.Context(), opts...)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(cmd.Context()), gracePeriod)
		defer cancel()
		if closeErr := conn.Close(ctx); closeErr != nil {
			err = errors.Join(err, closeErr)
		}
	}()
	session, err := conn.NewSession(cmd.Context(), mode)
	if err != nil {
		return err
	}
	return f(session)
}

// withGrace returns a context that ends gracePeriod after ctx does.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(gracePeriod, cancel) })
	return late, func() {
		stop()
		cancel()
	}
}

// messages gives "1 message" or "N messages".
func messages(n int) string {
	if n == 1 {
		return "1 message"
	}
	return fmt.Sprint(n, " messages")
}
