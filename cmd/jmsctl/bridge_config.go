package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/bridge"
)

// A bridgeFile is a bridge as a --config file or the flags describe it.
type bridgeFile struct {
	From     string        `yaml:"from"`
	To       string        `yaml:"to"`
	ClientID string        `yaml:"client-id"`
	Park     string        `yaml:"park"`
	Batch    *int          `yaml:"batch"`
	Routes   []bridgeRoute `yaml:"routes"`
}

type bridgeRoute struct {
	From        string   `yaml:"from"`
	To          string   `yaml:"to"`
	Selector    *string  `yaml:"selector"`
	Durable     *string  `yaml:"durable"`
	Shared      bool     `yaml:"shared"`
	NoLocal     bool     `yaml:"no-local"`
	TwoWay      bool     `yaml:"two-way"`
	KeepReplyTo bool     `yaml:"keep-reply-to"`
	Replies     []string `yaml:"replies"`
}

// bridgeFlags are the flags that say what to move.
type bridgeFlags struct {
	given func(flag string) bool

	file              string
	top               bridgeFile
	batch             int
	routes            []string
	each              bridgeRoute
	selector, durable string
}

var routeFlags = []string{"selector", "durable", "shared", "no-local", "two-way", "keep-reply-to", "replies"}

func (b *bridgeFlags) register(cmd *cobra.Command) {
	f := cmd.Flags()
	b.given = f.Changed
	f.StringVar(&b.file, "config", "", "read the bridge from this YAML `FILE`; flags override its settings, and add routes")
	f.StringVar(&b.top.From, "from", "", "the source broker's `URL`")
	f.StringVar(&b.top.To, "to", "", "the target broker's `URL`")
	f.StringVar(&b.top.ClientID, "client-id", "", "the client `ID` that the durable subscriptions are under")
	f.StringVar(&b.top.Park, "park", "", "the source's `QUEUE` for refused messages (default queue:bridge.parked)")
	f.IntVar(&b.batch, "batch", 1000, "acknowledge after at most `N` messages; a failure repeats no more")
	f.StringArrayVar(&b.routes, "route", nil, "move `SOURCE[=TARGET]`, each queue:NAME or topic:NAME; repeatable")
	f.StringVar(&b.selector, "selector", "", "move only messages that match this JMS `SELECTOR`")
	f.StringVar(&b.durable, "durable", "", "read the topic through the durable subscription `NAME`; needs --selector, which may be ''")
	f.BoolVar(&b.each.Shared, "shared", false, "the durable subscription is a shared one")
	f.BoolVar(&b.each.NoLocal, "no-local", false, "the durable subscription is a no-local one")
	f.BoolVar(&b.each.TwoWay, "two-way", false, "carry the topic in both directions")
	f.BoolVar(&b.each.KeepReplyTo, "keep-reply-to", false, "leave reply-to as it is, and relay no replies")
	f.StringArrayVar(&b.each.Replies, "replies", nil, "relay the replies to `DEST` from the start, and not only after a request; repeatable")
}

// load reads the file, if there is one, and lays the flags over it.
func (b *bridgeFlags) load() (s bridgeFile, err error) {
	if b.given("config") {
		if s, err = readBridgeFile(b.file); err != nil {
			return s, usagef("--config: %w", err)
		}
	}
	s.From, s.To = cmp.Or(b.top.From, s.From), cmp.Or(b.top.To, s.To)
	s.ClientID, s.Park = cmp.Or(b.top.ClientID, s.ClientID), cmp.Or(b.top.Park, s.Park)
	if b.given("batch") {
		s.Batch = &b.batch
	}
	if i := slices.IndexFunc(routeFlags, b.given); i >= 0 && len(b.routes) == 0 {
		return s, usagef("--%s describes a --route, and there is none", routeFlags[i])
	}
	for _, text := range b.routes {
		r := b.each
		if r.From, r.To, err = splitRoute(text); err != nil {
			return s, err
		}
		if b.given("selector") {
			r.Selector = &b.selector
		}
		if b.given("durable") {
			r.Durable = &b.durable
		}
		s.Routes = append(s.Routes, r)
	}
	return s, nil
}

var routeText = regexp.MustCompile(`^([^=]*?)\s*(?:=\s*([^=\s][^=]*))?$`)

func splitRoute(text string) (from, to string, err error) {
	parts := routeText.FindStringSubmatch(text)
	if parts == nil {
		return "", "", usagef("--route must be SOURCE or SOURCE=TARGET, not %q (a name with = in it needs --config)", text)
	}
	return parts[1], parts[2], nil
}

// unknownKey matches what the YAML library says of a key, with the name of a Go type.
var unknownKey = regexp.MustCompile(`field (.*) not found in type \S+`)

func readBridgeFile(path string) (s bridgeFile, err error) {
	file, err := os.Open(path)
	if err != nil {
		return s, err
	}
	defer file.Close()
	decoder := yaml.NewDecoder(file)
	decoder.KnownFields(true)
	switch err := decoder.Decode(&s); {
	case errors.Is(err, io.EOF):
		return s, fmt.Errorf("%s is empty", path)
	case err != nil:
		return s, fmt.Errorf("%s: %s", path, unknownKey.ReplaceAllString(err.Error(), `unknown key "$1"`))
	}
	for {
		var more any
		switch err := decoder.Decode(&more); {
		case errors.Is(err, io.EOF):
			return s, nil
		case err != nil || more != nil:
			return s, fmt.Errorf("%s goes on after a line of ---, and must be one YAML document", path)
		}
	}
}

func (s bridgeFile) config(from, to broker) (c bridge.Config, err error) {
	if len(s.Routes) == 0 {
		return c, usagef("there is nothing to move: give a --route, or routes in the --config file")
	}
	if s.Batch != nil {
		if c.Batch = *s.Batch; c.Batch == 0 {
			return c, usagef("the batch must be 1 or more")
		}
	}
	if s.Park != "" {
		if c.Park, err = parseDestination("park", s.Park); err != nil {
			return c, err
		}
	}
	for i, r := range s.Routes {
		route, err := r.route()
		if err == nil {
			err = s.checkClientIDs(route, from, to)
		}
		if err != nil {
			return c, usagef("route %d: %w", i+1, err)
		}
		c.Routes = append(c.Routes, route)
	}
	return c, nil
}

func (r bridgeRoute) route() (route bridge.Route, err error) {
	route = bridge.Route{Shared: r.Shared, NoLocal: r.NoLocal, TwoWay: r.TwoWay, KeepReplyTo: r.KeepReplyTo}
	if route.From, err = parseDestination("its source", r.From); err != nil {
		return route, err
	}
	if route.To, err = parseDestination("its target", cmp.Or(r.To, r.From)); err != nil {
		return route, err
	}
	for _, text := range r.Replies {
		var d jms.Destination
		if d, err = parseDestination("a reply destination", text); err != nil {
			return route, err
		}
		route.Replies = append(route.Replies, d)
	}
	if r.Selector != nil {
		route.Selector = *r.Selector
	}
	switch {
	case r.Durable == nil:
	case *r.Durable == "":
		return route, errors.New("the durable subscription needs a name")
	case r.Selector == nil && route.From.IsTopic():
		return route, errors.New("give the durable subscription's selector, or '' if it has none: a broker discards the backlog of one that is opened with another")
	default:
		route.Durable = *r.Durable
	}
	return route, nil
}

func (s bridgeFile) checkClientIDs(r bridge.Route, from, to broker) error {
	has := func(b broker) bool { return s.ClientID != "" || b.clientID() != "" }
	if r.Durable != "" && r.From.IsTopic() && !r.Shared && (!has(from) || r.TwoWay && !has(to)) {
		return errors.New("a durable subscription needs --client-id: the two together name it")
	}
	return nil
}

// clientIDs gives the target the id too if the bridge has a durable subscription there.
func (s bridgeFile) clientIDs() (source, target string) {
	if slices.ContainsFunc(s.Routes, func(r bridgeRoute) bool { return r.TwoWay && r.Durable != nil }) {
		return s.ClientID, s.ClientID
	}
	return s.ClientID, ""
}
