package javaconf

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/polyjms/polyjms/jms"
)

// A Config is a Java configuration in the terms of package jms: one connection,
// with its destinations and its listener settings. It never changes, and is safe
// for concurrent use. It comes from [Load] or [ParseURL].
type Config struct {
	report  Report
	options []jms.DialOption
	usage   usage
}

// A LoadOption says how [Load] reads a file.
type LoadOption struct{ apply func(*configFile) }

// WithConnection chooses among several connections in one file: a connection
// factory by its JNDI name, or Spring's "artemis", "activemq", "rabbitmq" or "kafka".
// With the empty name, Load prefers the factory named ConnectionFactory, or Artemis or ActiveMQ
// to RabbitMQ and Kafka. It fails if different connections remain.
func WithConnection(name string) LoadOption {
	return LoadOption{func(s *configFile) { s.connection = name }}
}

// WithProfiles sets Spring's active profiles, in place of spring.profiles.active.
// [Load] fails if any of them is unknown to the configuration, or if the file is a JNDI file.
func WithProfiles(names ...string) LoadOption {
	return LoadOption{func(s *configFile) { s.profiles = names }}
}

// WithEnv gives the variables, each as "NAME=value", that fill placeholders and
// override Spring's keys, in place of the process's environment.
func WithEnv(env []string) LoadOption {
	return LoadOption{func(s *configFile) { s.env = env }}
}

// ParseURL reads a URL of the Qpid JMS, Artemis or ActiveMQ Classic client, and
// the key and trust stores that it names. It fails only if the URL is malformed:
// for refusals see [Config.Err].
func ParseURL(url string) (*Config, error) {
	u, err := parseJavaURL(url)
	if err != nil {
		return nil, fmt.Errorf("javaconf: %w", err)
	}
	t := newTranslation()
	t.useURL(t.add("URL", "", ""), u, u.dialect())
	return t.finish(), nil
}

// Load reads a jndi.properties or Spring Boot file, and the key and trust stores
// that it names. A name that ends in .yml or .yaml means YAML.
//
// For a Spring file such as application.yml, it also reads application.properties and each active
// profile's application-PROFILE files, beside the file and under config/. Naming a profile's file
// activates that profile. It follows spring.config.import to local files, and [Report.Files] lists
// what was read. SPRING_* environment variables override the files; see [WithEnv].
//
// It fails only if a file is unreadable or malformed, or does not single out its
// profiles and a connection: for refusals see [Config.Err].
func Load(path string, opts ...LoadOption) (*Config, error) {
	s := &configFile{path: path, env: os.Environ()}
	for _, o := range opts {
		if o.apply != nil {
			o.apply(s)
		}
	}
	t, err := s.translate()
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && strings.ContainsAny(path, "@?=") {
		// What was given as a path may be a URL, with a password in it.
		return nil, fmt.Errorf("javaconf: open the file: %w (for a URL use ParseURL)", pathErr.Err)
	}
	if err != nil {
		return nil, fmt.Errorf("javaconf: %w", err)
	}
	return t.finish(), nil
}

// Report tells what became of each option.
func (c *Config) Report() Report {
	r := c.report
	r.Files, r.Settings, r.Differences = slices.Clone(r.Files), slices.Clone(r.Settings), slices.Clone(r.Differences)
	return r
}

// Err lists the refused options, or is nil if there are none. The error matches
// [jms.ErrNotSupported].
func (c *Config) Err() error { return refusals(c.report.Settings) }

// URL is the URL for [jms.Dial], which must get [Config.DialOptions] with it. It
// holds no password. If an option was refused it is empty, and so does not dial.
func (c *Config) URL() string { return c.report.URL }

// DialOptions holds what [Config.URL] cannot: the password, the TLS settings, and
// the delays of reconnection and redelivery.
func (c *Config) DialOptions() []jms.DialOption { return slices.Clone(c.options) }

// Dial connects as the configuration says, or returns [Config.Err]. The program
// must import the driver. Each of opts overrides the configuration.
func (c *Config) Dial(ctx context.Context, opts ...jms.DialOption) (*jms.Conn, error) {
	if err := c.Err(); err != nil {
		return nil, err
	}
	return jms.Dial(ctx, c.URL(), append(c.DialOptions(), opts...)...)
}

// Format implements [fmt.Formatter], so that no verb prints a password or a key.
func (c Config) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "javaconf.Config(%s)", c.report.URL)
}
