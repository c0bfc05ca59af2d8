package rig

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/driver"
)

// Env is the backend under test. The first four fields are those of
// conformance.Backend. It does not change after Probe.
type Env struct {
	URL       string
	Connector driver.Connector
	Options   []jms.DialOption
	NewLink   func() InProcessLink

	Timeout  time.Duration
	Declared map[string]driver.Difference // by row
}

// Probe connects once, as a user of the backend would, and fills in Declared.
func (e *Env) Probe(ctx context.Context) (jms.Info, error) {
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	conn, err := e.Connect(ctx, NoReconnect())
	if err != nil {
		return jms.Info{}, err
	}
	info, clientID := conn.Info(), conn.ClientID()
	if err := conn.Close(ctx); err != nil {
		return info, err
	}
	if clientID != "" {
		return info, errors.New("remove the client id: the run opens many connections, and chooses their ids")
	}
	e.Declared = map[string]driver.Difference{}
	for _, d := range info.Differences {
		e.Declared[d.ID] = d
	}
	return info, nil
}

// A route is the way that one connection takes to the broker.
type route struct {
	connector driver.Connector // replaces the backend's, if set
	options   []jms.DialOption // come last
	query     url.Values       // URL options to set
}

// Connect opens a connection that belongs to no case.
func (e *Env) Connect(ctx context.Context, opts ...jms.DialOption) (*jms.Conn, error) {
	return e.connect(ctx, route{}, opts)
}

func (e *Env) connect(ctx context.Context, r route, own []jms.DialOption) (*jms.Conn, error) {
	unlogged := jms.WithEvents(func(jms.Event) {}) // losses are brought about on purpose
	opts := slices.Concat(e.Options, []jms.DialOption{unlogged}, own, r.options)
	if r.connector == nil {
		r.connector = e.Connector
	}
	base, query, _ := strings.Cut(strings.TrimSpace(e.URL), "?")
	if len(r.query) > 0 {
		values, err := url.ParseQuery(query)
		if err != nil {
			return nil, errors.New("the URL's options are malformed")
		}
		for name, value := range r.query {
			values.Del("jms." + name)
			values[name] = value
		}
		query = values.Encode()
	}
	switch {
	case r.connector == nil:
		return jms.Dial(ctx, base+"?"+query, opts...)
	case query == "":
		return jms.Connect(ctx, r.connector, opts...)
	}
	registerLending()
	key := rand.Text()
	lent.Store(key, r.connector)
	defer lent.Delete(key)
	return jms.Dial(ctx, lendingScheme+"://"+key+"?"+query, opts...)
}

// Some rows are about URL options, which only jms.Dial reads. So that they are
// checked on a connector too, it is lent to a private scheme for one Dial.
const lendingScheme = "conformance"

var (
	lent            sync.Map // host of the URL to driver.Connector
	registerLending = sync.OnceFunc(func() {
		driver.Register(lendingScheme, driver.Scheme{Open: func(u *driver.URL) (driver.Connector, error) {
			value, _ := lent.Load(strings.Join(u.Hosts, ","))
			if connector, ok := value.(driver.Connector); ok {
				return connector, nil
			}
			return nil, fmt.Errorf("the scheme %s is private to the conformance suite", lendingScheme)
		}})
	})
)

// NoReconnect makes the loss of a connection final.
func NoReconnect() jms.DialOption { return jms.WithReconnect(jms.ReconnectPolicy{MaxAttempts: -1}) }

// Crash calls restart and waits for the broker to take connections again. It
// fails if a connection lives through it, as the restart rows would then pass
// without having been put to any test.
func (e *Env) Crash(ctx context.Context, restart func(context.Context) error) error {
	line, r := e.newLine()
	defer line.close()
	before, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	witness, err := e.connect(before, r, []jms.DialOption{NoReconnect()})
	if err != nil {
		return err
	}
	defer closeSoon(ctx, witness)
	if err := restart(ctx); err != nil {
		return err
	}

	ctx, cancel = context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	line.SetDown(true)
	probe, cancel := context.WithTimeout(ctx, 10*Moment)
	defer cancel()
	if witness.Ping(probe) == nil {
		return errors.New("the hook succeeded, but a connection from before still works: this broker was not restarted")
	}
	conn, err := e.connectPatiently(ctx, func(error) bool { return true })
	if err != nil {
		return fmt.Errorf("it did not come back: %w", err)
	}
	closeSoon(ctx, conn)
	return nil
}

// connectPatiently tries again, while ctx lasts, after an error that will pass.
func (e *Env) connectPatiently(ctx context.Context, willPass func(error) bool, opts ...jms.DialOption) (*jms.Conn, error) {
	for {
		conn, err := e.Connect(ctx, opts...)
		if err == nil || !willPass(err) {
			return conn, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(Moment):
		}
	}
}

// closeSoon closes a connection whose fate no verdict depends on.
func closeSoon(ctx context.Context, conn *jms.Conn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	_ = conn.Close(ctx)
}
