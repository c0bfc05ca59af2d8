package jms

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/polyjms/polyjms/jms/driver"
)

// Dial connects to the broker at url, and starts delivery unless [WithStopped]
// is given. The URL has the form
//
//	scheme://user:password@host1:port,host2:port/path?option=value
//
// and the program must import the driver of its scheme. An unknown option is an
// error. Dial tries each host once, and ctx covers only that; a connection that
// is lost later is restored as the [ReconnectPolicy] says.
func Dial(ctx context.Context, url string, opts ...DialOption) (*Conn, error) {
	u, err := driver.ParseURL(url)
	if err != nil {
		return nil, opError("dial", err)
	}
	c, err := dial(ctx, u, opts)
	return c, opError("dial "+u.String(), err)
}

// Connect is [Dial] with a driver's typed configuration in place of a URL.
func Connect(ctx context.Context, c driver.Connector, opts ...DialOption) (*Conn, error) {
	conn, err := open(ctx, c, &dialConfig{prefetch: adaptivePrefetch}, opts)
	return conn, opError("connect", err)
}

func dial(ctx context.Context, u *driver.URL, opts []DialOption) (*Conn, error) {
	scheme, ok := driver.Lookup(u.Scheme)
	if !ok {
		return nil, fmt.Errorf("no driver has the scheme %q; this program has [%s] (import a package under github.com/polyjms/polyjms/drivers for more)",
			u.Scheme, strings.Join(driver.Schemes(), " "))
	}
	config, err := readURL(u, scheme.TLS)
	if err != nil {
		return nil, err
	}
	connector, err := scheme.Open(u)
	if err != nil {
		return nil, err
	}
	if err := u.Params.Err(); err != nil {
		return nil, err
	}
	return open(ctx, connector, config, opts)
}

// readURL reads the options that all drivers share.
func readURL(u *driver.URL, secure bool) (*dialConfig, error) {
	p := u.Params
	c := &dialConfig{
		user: u.User, password: u.Password,
		clientID:  p.String("clientID", p.String("jms.clientID", "")),
		heartbeat: p.Duration("heartbeat", 0),
		prefetch:  p.Int("prefetch", adaptivePrefetch),
		reconnect: ReconnectPolicy{
			MaxAttempts: p.Int("reconnectAttempts", 0),
			Delay:       p.Duration("reconnectDelay", 0),
			MaxDelay:    p.Duration("reconnectMaxDelay", 0),
			Timeout:     p.Duration("connectTimeout", 0),
		},
		redelivery: RedeliveryPolicy{
			MaxDeliveries: p.Int("maxDeliveries", 0),
			DeadLetter:    Queue(p.String("deadLetterQueue", "")),
		},
	}
	if len(u.Hosts) > 0 {
		c.host = u.Hosts[0]
	}
	if !p.Bool("reconnect", true) {
		c.reconnect.MaxAttempts = -1
	}
	if c.prefetch < 0 && c.prefetch != adaptivePrefetch {
		return nil, errors.New("URL option prefetch must not be negative")
	}
	if p.Bool("useAsyncSend", p.Bool("jms.useAsyncSend", false)) {
		c.sendMode = SendAsync
	}
	if p.Bool("alwaysSyncSend", p.Bool("jms.alwaysSyncSend", false)) {
		c.sendMode = SendSync
	}
	var err error
	c.tls, err = readTLS(p, secure)
	return c, err
}

func readTLS(p *driver.Params, secure bool) (config *tls.Config, err error) {
	config = &tls.Config{
		ServerName:         p.String("tlsServerName", ""),
		InsecureSkipVerify: p.Bool("tlsSkipVerify", false),
	}
	ca, cert, key := p.String("tlsCA", ""), p.String("tlsCert", ""), p.String("tlsKey", "")
	switch {
	case !secure && (ca+cert+key+config.ServerName != "" || config.InsecureSkipVerify):
		return nil, errors.New("the URL has TLS options, but its scheme is one without TLS")
	case !secure:
		return nil, nil
	case ca != "" && config.InsecureSkipVerify:
		return nil, errors.New("URL option tlsSkipVerify would leave tlsCA unused: give one of them")
	case key != "" && cert == "":
		return nil, errors.New("URL option tlsKey needs tlsCert")
	}
	if ca != "" {
		if config.RootCAs, err = readAuthorities(ca); err != nil {
			return nil, fmt.Errorf("URL option tlsCA: %w", err)
		}
	}
	if cert != "" {
		pair, err := readKeyPair(cert, cmp.Or(key, cert))
		if err != nil {
			return nil, fmt.Errorf("URL options tlsCert and tlsKey: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func readAuthorities(file string) (*x509.CertPool, error) {
	text, err := readPEM(file)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no certificate in PEM form", file)
	}
	return pool, nil
}

func readKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	cert, certErr := readPEM(certFile)
	key, keyErr := readPEM(keyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil && bytes.Contains(key, []byte("ENCRYPTED")) {
		err = fmt.Errorf("the key in %s is encrypted: give a decrypted copy, or use jms.WithTLS", keyFile)
	}
	return pair, err
}

// readPEM drops byte order marks, as package pem silently skips the block behind
// one. A bundle that was joined from several files may have several.
func readPEM(file string) ([]byte, error) {
	text, err := os.ReadFile(file)
	if err == nil && !bytes.Contains(text, []byte("-----BEGIN ")) {
		err = fmt.Errorf("%s is not PEM text in ASCII or UTF-8; convert it if it is UTF-16, DER, PKCS #12 or JKS", file)
	}
	return bytes.ReplaceAll(text, []byte("\uFEFF"), nil), err
}

// Host returns the first host of the URL, as "host" or "host:port", or "" for a connection from
// [Connect]. It labels the broker or cluster, and does not change with the node in use.
func (c *Conn) Host() string { return c.config.host }

// Format implements [fmt.Formatter], so that no verb prints the credentials.
func (c *Conn) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "jms.Conn(%s)", c.options.Origin)
}
