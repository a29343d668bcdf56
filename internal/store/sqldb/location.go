package sqldb

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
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
	taken.left, taken.whole = u.with(""), u.with(cmp.Or(password, os.Getenv("PGPASSWORD")))
	return taken.whole, errors.Join(os.Setenv(locationVariable, taken.left), os.Unsetenv("PGPASSWORD"))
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
	config, err := pgx.ParseConfig(u.with(""))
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

func addressOf(u *databaseURL, config *pgx.ConnConfig) Address {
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
		path, _ := filepath.Abs(cmp.Or(u.parameters[file.parameter], os.Getenv(file.variable), filepath.Join(home, file.usual)))
		if _, err := os.Stat(path); err == nil {
			a.Files = append(a.Files, path)
		}
	}
	return a
}
