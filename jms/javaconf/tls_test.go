package javaconf

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/polyjms/polyjms/internal/devbroker/pki"
)

// stores writes key.X and trust.X for each kind of store, and other.pem with another
// authority. It returns their directory, and a server for 127.0.0.1 that demands the key.
func stores(t *testing.T) (dir string, server *tls.Config) {
	authority, err := pki.NewAuthority("authority")
	noError(t, err)
	other, err := pki.NewAuthority("other")
	noError(t, err)
	id, err := authority.Issue("peer")
	noError(t, err)
	pair, err := tls.X509KeyPair(id.Certificate, id.Key)
	noError(t, err)
	root, err := tls.X509KeyPair(authority.Certificate, authority.Key)
	noError(t, err)

	key12, err := pkcs12.Modern.Encode(pair.PrivateKey, pair.Leaf, []*x509.Certificate{root.Leaf}, password)
	noError(t, err)
	trust12, err := pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{root.Leaf}, password)
	noError(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	noError(t, err)
	jks, file := keystore.New(), new(bytes.Buffer)
	chain := []keystore.Certificate{{Type: "X509", Content: pair.Leaf.Raw}}
	noError(t, jks.SetPrivateKeyEntry("peer", keystore.PrivateKeyEntry{PrivateKey: der, CertificateChain: chain}, []byte(password)))
	noError(t, jks.SetTrustedCertificateEntry("root", keystore.TrustedCertificateEntry{Certificate: keystore.Certificate{Type: "X509", Content: root.Leaf.Raw}}))
	noError(t, jks.Store(file, []byte(password)))

	server = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
	server.ClientCAs.AddCert(root.Leaf)
	return filepath.Dir(write(t,
		"key.pem", string(id.Certificate)+string(id.Key), "trust.pem", "\uFEFF"+string(authority.Certificate), "other.pem", string(other.Certificate),
		"key.p12", string(key12), "trust.p12", string(trust12), "key.jks", file.String(), "trust.jks", file.String(), "junk", "\xce\xce\xce\xce",
	)), server
}

// handshake reports whether both sides accept, with the client believing that it dials host.
func handshake(t *testing.T, client, server *tls.Config, host string) (tls.ConnectionState, bool) {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	noError(t, err)
	defer listener.Close()
	accepted := make(chan bool)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			defer conn.Close()
			err = conn.(*tls.Conn).Handshake()
		}
		accepted <- err == nil
	}()
	raw, err := net.Dial("tcp", listener.Addr().String())
	noError(t, err)
	defer raw.Close()
	client.ServerName = host
	conn := tls.Client(raw, client)
	if err = conn.Handshake(); err != nil {
		_ = raw.Close()
	}
	return conn.ConnectionState(), <-accepted && err == nil
}

func TestTLS(t *testing.T) {
	dir, server := stores(t)
	const key, ip = "keyStorePath=DIR/key.pem;", "127.0.0.1"
	for _, c := range []struct {
		host, options string
		version       uint16 // 0 for a failure
	}{
		{ip, key + "trustStorePath=DIR/trust.pem", tls.VersionTLS13},
		{ip, "keyStorePath=DIR/key.p12;keyStorePassword=hunter2;trustStorePath=DIR/trust.p12;trustStorePassword=hunter2", tls.VersionTLS13},
		{ip, "keyStorePath=DIR/key.jks;keyStorePassword=hunter2;keyStoreAlias=PEER;trustStorePath=DIR/trust.jks;trustStorePassword=hunter2", tls.VersionTLS13},
		{ip, key + "trustStorePath=DIR/trust.pem;enabledProtocols=TLSv1.1,TLSv1.2", tls.VersionTLS12},
		{ip, key + "trustStorePath=DIR/trust.pem;enabledCipherSuites=TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", tls.VersionTLS12},
		{ip, key + "trustStorePath=DIR/trust.pem;enabledCipherSuites=TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", 0},
		{ip, "trustStorePath=DIR/trust.pem", 0},
		{ip, key + "trustStorePath=DIR/other.pem", 0},
		{"elsewhere", key + "trustStorePath=DIR/trust.pem", 0},
		{"elsewhere", key + "trustStorePath=DIR/trust.pem;verifyHost=false", tls.VersionTLS13},
		{ip, key + "trustStorePath=DIR/other.pem;verifyHost=false", 0},
		{ip, key + "trustAll=true", tls.VersionTLS13},
		{"127.0.0.2", key + "trustAll=true", 0},
		{"elsewhere", key + "trustAll=true", 0},
		{"elsewhere", key + "trustAll=true;verifyHost=false", tls.VersionTLS13},
	} {
		config := mustParse(t, "tcp://"+c.host+"?sslEnabled=true;"+strings.ReplaceAll(c.options, "DIR", url.QueryEscape(dir)))
		expect(t, config, "amqps://"+c.host+":61616")
		if state, ok := handshake(t, driverOptions(t, config).TLS, server, c.host); ok != (c.version != 0) || ok && state.Version != c.version {
			t.Errorf("%s with %s: accepted %v, version %x", c.host, c.options, ok, state.Version)
		}
	}
}

func TestUnusableStoresAreRefused(t *testing.T) {
	dir, _ := stores(t)
	for options, want := range map[string]string{
		"keyStorePath=DIR/key.p12;keyStorePassword=hunter22":                  "password is wrong",
		"trustStorePath=DIR/trust.jks":                                        "password is wrong or missing",
		"keyStorePath=DIR/key.jks;keyStorePassword=hunter2;keyPassword=x":     "key's password",
		"keyStorePath=DIR/key.jks;keyStorePassword=hunter2;keyStoreAlias=who": "alias",
		"keyStorePath=DIR/junk":                                               "keytool -importkeystore",
		"keyStorePath=DIR/key.pem;keyStoreType=PKCS11":                        "PEM, PKCS12 or JKS",
		"trustStorePath=DIR/absent":                                           "cannot read",
		"enabledProtocols=TLSv1.1":                                            "neither",
		"enabledCipherSuites=TLS_AES_256_GCM_SHA384":                          "cannot choose",
	} {
		expect(t, mustParse(t, "tcp://h?sslEnabled=true;"+strings.ReplaceAll(options, "DIR", url.QueryEscape(dir))), want)
	}
}

func TestClassPathIsBesideTheFile(t *testing.T) {
	authority, err := pki.NewAuthority("authority")
	noError(t, err)
	c := mustLoad(t, write(t, "a.yml", "spring.kafka: {security.protocol: SSL, ssl.trust-store-location: 'classpath:/ca.pem'}", "ca.pem", string(authority.Certificate)))
	if driverOptions(t, c).TLS.RootCAs == nil {
		t.Error("the store is not used")
	}
}
