// Package console is the way in for people with a browser.
//
// It parses, calls and prints: the gate judges verdicts, and package operator
// says who may do what. It keeps nothing between requests but rate limits, so
// any server that shares the store can take any request. All text that an
// agent, a target or another host chose is shown as text. It does not hold
// off whoever controls the reviewer's browser.
package console

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// Options say where the console is, and who vouches for people.
type Options struct {
	Listen    string // the listener's URL
	PublicURL string // if set, the only address under which it answers
	OIDC      OIDC
}

// A Console serves / and all below /console.
type Console struct {
	site     *statedir.Dir
	store    *store.Store
	origins  []string // the first is the one that links use
	provider *provider
	mux      *http.ServeMux
	limits   limits
	swept    atomic.Int64 // in Unix seconds
}

// New checks the options, and contacts nobody.
func New(site *statedir.Dir, o Options) (c *Console, err error) {
	c = &Console{site: site, store: site.Store, mux: http.NewServeMux()}
	if c.origins, err = originsOf(o); err != nil {
		return nil, err
	} else if c.provider, err = newProvider(o.OIDC); err != nil {
		return nil, err
	}
	for _, r := range routes() {
		c.mux.HandleFunc(r.pattern, func(w http.ResponseWriter, q *http.Request) { c.serve(r, w, q) })
	}
	return c, nil
}

// Origin returns the scheme, host and port at which people reach the console.
func (c *Console) Origin() string { return c.origins[0] }

// Link returns the address at which a token from operator.Service.Invite signs in.
func Link(origin, token string) string { return origin + "/console/link?token=" + token }

// ParseOrigin spells an address as a browser does in Origin.
func ParseOrigin(address string) (string, error) {
	u, err := url.Parse(strings.ToLower(address))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery+u.Fragment != "" ||
		!slices.Contains([]string{"", "/console"}, strings.TrimSuffix(u.Path, "/")) {
		return "", &statedir.InputError{Msg: fmt.Sprintf("%.200q cannot be the console's address", address), Hint: "give a scheme and a host with no path, such as https://cordon.example.test"}
	}
	return u.Scheme + "://" + bareHost(u.Scheme, u.Host), nil
}

func bareHost(scheme, host string) string {
	return strings.TrimSuffix(strings.ToLower(host), map[string]string{"http": ":80", "https": ":443"}[scheme])
}

func originsOf(o Options) ([]string, error) {
	if o.PublicURL != "" {
		origin, err := ParseOrigin(o.PublicURL)
		return []string{origin}, err
	}
	u, err := url.Parse(o.Listen)
	if err != nil {
		return nil, err
	}
	at := func(host string) string {
		return u.Scheme + "://" + bareHost(u.Scheme, net.JoinHostPort(host, u.Port()))
	}
	switch host := u.Hostname(); host {
	case "127.0.0.1", "::1": // by name first, as a passkey needs one
		return []string{at("localhost"), at(host)}, nil
	case "0.0.0.0", "::":
		return []string{at("localhost"), at("127.0.0.1"), at("::1")}, nil
	default:
		return []string{at(host)}, nil
	}
}

// sweep clears expired sessions and tickets away, at most once a minute, ahead of whatever adds one.
func (c *Console) sweep() error {
	last, now := c.swept.Load(), time.Now().Unix()
	if now-last < 60 || !c.swept.CompareAndSwap(last, now) {
		return nil
	}
	return operator.SweepConsole(c.store)
}

// Serve answers on l until ctx ends, and then lets the requests in flight finish.
func (c *Console) Serve(ctx context.Context, l net.Listener) error {
	web := &http.Server{Handler: c, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10, ErrorLog: log.New(io.Discard, "", 0)}
	ended := make(chan error, 1)
	go func() { ended <- web.Serve(netutil.LimitListener(l, maxConnections)) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if err := web.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return web.Close()
}
