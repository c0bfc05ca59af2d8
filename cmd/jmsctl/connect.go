package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

// gracePeriod bounds what must finish after an interrupt: a send or an acknowledgement, and the close.
const gracePeriod = 15 * time.Second

// dialOptions checks url, and supplies from the environment the credentials that it leaves out.
func dialOptions(url string) ([]jms.DialOption, error) {
	u, err := driver.ParseURL(url)
	if err != nil {
		return nil, usageError{err}
	}
	if _, known := driver.Lookup(u.Scheme); !known {
		return nil, usagef("unknown URL scheme %q (the schemes are %s)", u.Scheme, strings.Join(driver.Schemes(), ", "))
	}
	user, password := cmp.Or(u.User, os.Getenv("JMS_USER")), cmp.Or(u.Password, os.Getenv("JMS_PASSWORD"))
	switch {
	case user == u.User && password == u.Password:
		return nil, nil
	case user == "":
		return nil, usagef("JMS_PASSWORD is set, but no user is: set JMS_USER, or write %s://USER@HOST", u.Scheme)
	}
	return []jms.DialOption{jms.WithCredentials(user, password)}, nil
}

// urlOption returns the first of the named options that url sets, or "".
func urlOption(url string, names ...string) (value string) {
	if u, err := driver.ParseURL(url); err == nil {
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
	if _, err := dialOptions(args[0]); err != nil {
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
	credentials, err := dialOptions(url)
	if err != nil {
		return err
	}
	events := log.New(cmd.ErrOrStderr(), "jmsctl: ", 0)
	opts = append(append(opts, credentials...), jms.WithEvents(func(e jms.Event) { events.Print(escape(e.String())) }))

	conn, err := jms.Dial(cmd.Context(), url, opts...)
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
