package driver

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// A URL is scheme://user:password@host1:port,host2:port/path?name=value, parsed.
type URL struct {
	Scheme   string // in lower case
	User     string
	Password string   `json:"-"`
	Hosts    []string // each "host" or "host:port"; an IPv6 address keeps its brackets
	Path     string   // unescaped, without the first slash
	Params   *Params
}

var (
	schemePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*$`)
	hostPattern   = regexp.MustCompile(`^(?:[\pL\pN_.-]+|\[[0-9A-Za-z:.%]+\])(?::([0-9]{1,5}))?$`)
)

// ParseURL parses a broker's URL. Its errors never quote the text, as any part
// of a malformed URL may be a password.
func ParseURL(raw string) (*URL, error) {
	scheme, rest, found := strings.Cut(strings.TrimSpace(raw), "://")
	if !found || !schemePattern.MatchString(scheme) {
		return nil, errors.New("the URL does not begin with a scheme, as in amqp://host:5672")
	}
	end := strings.IndexAny(rest, "/?")
	if end < 0 {
		end = len(rest)
	}
	authority, tail := rest[:end], rest[end:]
	if strings.Contains(tail, "@") {
		return nil, errors.New("the URL has an @ after a / or ?: write / as %2F and ? as %3F in a password, and @ as %40 in an option")
	}
	u := &URL{Scheme: strings.ToLower(scheme)}
	if at := strings.LastIndex(authority, "@"); at >= 0 {
		user, password, _ := strings.Cut(authority[:at], ":")
		var userErr, passwordErr error
		u.User, userErr = url.PathUnescape(user)
		u.Password, passwordErr = url.PathUnescape(password)
		if userErr != nil || passwordErr != nil {
			return nil, errors.New("the URL has a stray % in its user or password: write it as %25")
		}
		authority = authority[at+1:]
	}
	var err error
	if u.Hosts, err = parseHosts(authority); err != nil {
		return nil, err
	}
	path, query, _ := strings.Cut(tail, "?")
	if u.Path, err = url.PathUnescape(strings.TrimPrefix(path, "/")); err != nil {
		return nil, errors.New("the URL has a stray % in its path: write it as %25")
	}
	values, err := url.ParseQuery(query)
	if err != nil {
		return nil, errors.New("the URL's options are malformed: join them with &, and write ; as %3B and % as %25")
	}
	u.Params = &Params{values: values}
	return u, nil
}

func parseHosts(list string) ([]string, error) {
	if list == "" {
		return nil, nil
	}
	hosts := strings.Split(list, ",")
	for i, host := range hosts {
		hosts[i] = strings.TrimSpace(host)
		match := hostPattern.FindStringSubmatch(hosts[i])
		if match == nil {
			return nil, fmt.Errorf("host %d of the URL is not a name or address with an optional numeric port", i+1)
		}
		if port, _ := strconv.Atoi(match[1]); match[1] != "" && (port < 1 || port > 65535) {
			return nil, fmt.Errorf("host %d of the URL has a port outside 1 to 65535", i+1)
		}
	}
	return hosts, nil
}

// String gives the URL for people to read, with no password in it.
func (u *URL) String() string {
	s := u.Scheme + "://"
	if u.User != "" {
		s += url.User(u.User).String() + "@"
	}
	s += strings.Join(u.Hosts, ",")
	if u.Path != "" {
		s += "/" + strings.ReplaceAll(url.PathEscape(u.Path), "@", "%40")
	}
	if query := u.Params.redacted(); query != "" {
		s += "?" + query
	}
	return s
}

// Format implements [fmt.Formatter], so that no verb prints the password.
func (u URL) Format(f fmt.State, verb rune) {
	_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), u.String())
}

// Redact returns raw with no password in it, whether or not it is well formed.
func Redact(raw string) string {
	u, err := ParseURL(raw)
	if err != nil {
		return "(malformed URL)"
	}
	return u.String()
}
