package sqldb

import (
	"cmp"
	"errors"
	"net/url"
	"os"
	"strings"
)

// A databaseURL is a connection URI without its password. Package url cannot read these: libpq allows
// several hosts, each with or without a port, and a socket's folder as a host, and takes + for itself.
type databaseURL struct {
	scheme, user    string
	hosts, database string            // as they were written, for package pgx to read
	query           []string          // name=value, in their order
	parameters      map[string]string // the same, decoded; the last of a name counts
}

// with spells the URL with a password, or with none.
func (u *databaseURL) with(password string) string {
	user := escape(u.user)
	if password != "" {
		user += ":" + escape(password)
	}
	if user != "" {
		user += "@"
	}
	return strings.TrimSuffix(u.scheme+"://"+user+u.hosts+"/"+u.database+"?"+strings.Join(u.query, "&"), "?")
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// splitLocation parts a URL from its password. Its errors quote nothing, as a
// password that is badly escaped may have ended up in any part.
func splitLocation(location string) (u *databaseURL, password string, err error) {
	malformed := errors.New(locationVariable + " must be a URL such as postgres://USER:PASSWORD@HOST/DATABASE, with special characters percent-encoded")
	decode := func(text string) string {
		decoded, failure := url.PathUnescape(text)
		err = cmp.Or(err, failure)
		return decoded
	}
	u = &databaseURL{parameters: map[string]string{}}
	scheme, rest, _ := strings.Cut(location, "://")
	rest, query, _ := strings.Cut(rest, "?")
	u.scheme = strings.ToLower(scheme)
	u.hosts, u.database, _ = strings.Cut(rest, "/")
	if at := strings.LastIndexByte(u.hosts, '@'); at >= 0 {
		user, secret, _ := strings.Cut(u.hosts[:at], ":")
		u.user, password, u.hosts = decode(user), decode(secret), u.hosts[at+1:]
	}
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		name, value, _ := strings.Cut(pair, "=")
		name, value = decode(strings.TrimSpace(name)), decode(strings.TrimSpace(value))
		if name == "password" {
			password = cmp.Or(value, password)
			continue
		}
		u.query, u.parameters[name] = append(u.query, escape(name)+"="+escape(value)), value
	}
	_, hasKeyPassword := u.parameters["sslpassword"]
	switch {
	case err != nil, u.scheme != "postgres" && u.scheme != "postgresql", !strings.Contains(location, "://"),
		strings.Contains(location, "#"), strings.Contains(u.database+query, "@"), !hasPlainPorts(u.hosts):
		return nil, "", malformed
	case hasKeyPassword || os.Getenv("PGSSLPASSWORD") != "":
		return nil, "", errors.New(locationVariable + " takes no sslpassword; use a client key that has none")
	case u.parameters["hostaddr"] != "":
		return nil, "", errors.New(locationVariable + " takes no hostaddr; write the addresses as the hosts")
	}
	return u, password, nil
}

// hasPlainPorts reports whether each port in a list of hosts is a number, and so no misplaced password.
func hasPlainPorts(hosts string) bool {
	for host := range strings.SplitSeq(hosts, ",") {
		_, port, _ := strings.Cut(host[strings.IndexByte(host, ']')+1:], ":")
		if strings.Trim(port, "0123456789") != "" {
			return false
		}
	}
	return true
}
