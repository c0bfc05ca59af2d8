package devbroker

import (
	"net/url"
	"os"
	"slices"

	"github.com/polyjms/polyjms/internal/devbroker/pki"
)

// certify gives a node, once, an authority of its own and certificates for the
// broker and for the admin user. The authority's key is not kept, so that
// trusting it means trusting these two alone.
func (n *node) certify() error {
	if _, err := os.Stat(n.path("tls", "ca.pem")); err == nil {
		return nil
	}
	authority, err := pki.NewAuthority("devbroker")
	if err != nil {
		return err
	}
	for file, name := range map[string]string{"broker": n.name, "client": admin.Name} {
		id, err := authority.Issue(name)
		if err != nil {
			return err
		}
		for suffix, text := range map[string][]byte{".pem": id.Certificate, ".key": id.Key, "-both.pem": slices.Concat(id.Key, id.Certificate)} {
			if err := writeFile(n.path("tls", file+suffix), text); err != nil {
				return err
			}
		}
	}
	return writeFile(n.path("tls", "ca.pem"), authority.Certificate)
}

// trusting adds to a URL the option that trusts the node's authority.
func (n *node) trusting(base string) string {
	return base + "?tlsCA=" + url.QueryEscape(n.path("tls", "ca.pem"))
}

// certified adds the client's certificate as well.
func (n *node) certified(base string) string {
	return n.trusting(base) + "&tlsCert=" + url.QueryEscape(n.path("tls", "client.pem")) + "&tlsKey=" + url.QueryEscape(n.path("tls", "client.key"))
}
