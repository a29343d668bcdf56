package sqldb

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const locationVariable = "CORDON_STORE"

// taken is $CORDON_STORE as Location left it, and as it was.
var taken struct {
	sync.Mutex
	left, whole string
}

// Location returns the URL in $CORDON_STORE, or "". It leaves no password in the
// environment, so that no child process, sandbox or secret can be given it.
func Location() (string, error) {
	taken.Lock()
	defer taken.Unlock()
	location := os.Getenv(locationVariable)
	switch location {
	case "":
		return "", nil
	case taken.left:
		return taken.whole, nil
	}
	u, password, err := splitLocation(location)
	if err != nil {
		return "", err
	}
	taken.left = u.String()
	password = cmp.Or(password, os.Getenv("PGPASSWORD"))
	if password != "" {
		u.User = url.UserPassword(u.User.Username(), password)
	}
	taken.whole = u.String()
	return taken.whole, errors.Join(os.Setenv(locationVariable, taken.left), os.Unsetenv("PGPASSWORD"))
}

// splitLocation parts a URL from its password. Its errors quote nothing, as a
// password that is badly escaped may have ended up in any part.
func splitLocation(location string) (u *url.URL, password string, err error) {
	malformed := errors.New(locationVariable + " must be a URL such as postgres://USER:PASSWORD@HOST/DATABASE, with special characters percent-encoded")
	u, err = url.Parse(location)
	if err != nil || u.Scheme != "postgres" && u.Scheme != "postgresql" || u.Opaque != "" || u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return nil, "", malformed
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, "", malformed
	} else if query.Has("sslpassword") || os.Getenv("PGSSLPASSWORD") != "" {
		return nil, "", errors.New(locationVariable + " takes no sslpassword; use a client key that has none")
	}
	password, _ = u.User.Password()
	if u.User != nil {
		u.User = url.User(u.User.Username())
	}
	password = cmp.Or(query.Get("password"), password)
	query.Del("password")
	u.RawQuery, u.Path = strings.ReplaceAll(query.Encode(), "+", "%20"), cmp.Or(u.Path, "/")
	return u, password, nil
}

// sessionSettings hold for each connection.
var sessionSettings = []struct{ name, value, why string }{
	{"default_transaction_isolation", "read committed", "a writer must see what was committed while it waited for its locks"},
	{"lock_timeout", strconv.FormatInt(lockWait.Milliseconds(), 10), "a writer does not wait for ever"},
	{"idle_in_transaction_session_timeout", strconv.FormatInt(LeaseTime.Milliseconds(), 10), "a machine that freezes must let go of its locks"},
	{"tcp_keepalives_idle", "5", "so must one that is lost halfway through sending its statements"},
	{"tcp_keepalives_interval", "1", "likewise"},
	{"tcp_keepalives_count", "5", "likewise"},
	{"enable_seqscan", "off", "a plan made while a table was small is kept as it grows"},
	{"jit", "off", "compiling takes longer than any statement here"},
	{"client_encoding", "UTF8", "events are stored byte for byte"},
	{"application_name", "cordon", "administrators can tell the connections apart"},
}

// configure keeps the password from the parser, whose errors quote the URL.
func configure(location string) (*pgx.ConnConfig, Address, error) {
	u, password, err := splitLocation(location)
	if err != nil {
		return nil, Address{}, err
	}
	config, err := pgx.ParseConfig(u.String())
	if err != nil {
		return nil, Address{}, fmt.Errorf("%s: %w", locationVariable, err)
	}
	config.Password, config.ConnectTimeout = cmp.Or(password, config.Password), cmp.Or(config.ConnectTimeout, 5*time.Second)
	for _, setting := range sessionSettings {
		config.RuntimeParams[setting.name] = setting.value
	}
	return config, addressOf(u, config), nil
}

// An Address is what leads to a shared database, and so what no sandbox may reach.
type Address struct {
	Name      string // for people; it holds no password
	Endpoints []Endpoint
	Files     []string // sockets, and files that may hold a password or a client's key
}

// An Endpoint is a host name or an address, and a TCP port.
type Endpoint struct {
	Host string
	Port uint16
}

func addressOf(u *url.URL, config *pgx.ConnConfig) Address {
	a := Address{Name: net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))) + "/" + cmp.Or(config.Database, config.User)}
	for _, server := range append(config.Fallbacks, &pgconn.FallbackConfig{Host: config.Host, Port: config.Port}) {
		if network, path := pgconn.NetworkAddress(server.Host, server.Port); network == "unix" {
			a.Files, server = append(a.Files, path), &pgconn.FallbackConfig{Host: "localhost", Port: server.Port}
		}
		a.Endpoints = append(a.Endpoints, Endpoint{server.Host, server.Port})
	}
	home, _ := os.UserHomeDir()
	for _, file := range []struct{ parameter, variable, usual string }{
		{"passfile", "PGPASSFILE", ".pgpass"}, {"sslkey", "PGSSLKEY", ".postgresql/postgresql.key"}, {"servicefile", "PGSERVICEFILE", ".pg_service.conf"},
	} {
		path, _ := filepath.Abs(cmp.Or(u.Query().Get(file.parameter), os.Getenv(file.variable), filepath.Join(home, file.usual)))
		if _, err := os.Stat(path); err == nil {
			a.Files = append(a.Files, path)
		}
	}
	return a
}
