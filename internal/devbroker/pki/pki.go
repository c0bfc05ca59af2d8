// Package pki makes the certificates of development brokers and of tests.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// An Identity is a certificate and its key.
type Identity struct {
	Certificate, Key []byte // in PEM form; the key is PKCS #8

	parsed *x509.Certificate
	signer *ecdsa.PrivateKey
}

// NewAuthority makes a self-signed authority with this common name.
func NewAuthority(name string) (*Identity, error) {
	return create(name, &x509.Certificate{IsCA: true, KeyUsage: x509.KeyUsageCertSign}, nil)
}

// Issue has an authority certify a client with this common name, which may also
// serve on 127.0.0.1.
func (authority *Identity) Issue(name string) (*Identity, error) {
	return create(name, &x509.Certificate{
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, authority)
}

func create(name string, template *x509.Certificate, issuer *Identity) (*Identity, error) {
	signer, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.Subject, template.BasicConstraintsValid = pkix.Name{CommonName: name}, true
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(2, 0, 0)
	if issuer == nil {
		issuer = &Identity{parsed: template, signer: signer}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.parsed, signer.Public(), issuer.signer)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(signer)
	if err != nil {
		return nil, err
	}
	parsed, err := x509.ParseCertificate(der)
	return &Identity{
		Certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		Key:         pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		parsed:      parsed, signer: signer,
	}, err
}
