// Package cordon gives an agent's harness disposable sandboxes, gated actions and
// proofs of both.
//
//	client, err := cordon.Connect(ctx, cordon.Options{Contract: "cordon.yaml"})
//	defer client.Close()
//	box, err := client.Provision(ctx, cordon.Recipe{})
//	output := box.Execute(ctx, "shell", "go test ./...")
//	diff, err := box.Diff(ctx)
//
// It is a client of a separate cordon process, which decides, confines and signs,
// so no secret or key is loaded into the harness. It never repeats a request.
//
// A process that Connect starts has the harness's uid, and so is kept from the
// harness's mistakes but not from a harness that was taken over. For that, run
// cordon serve as another user and give Connect its URL.
package cordon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"
)

// Options name a server that is running, by URL, or one to start, by Contract.
type Options struct {
	URL string
	// Token is an agent's or an operator's. Without one, a server that is started grants a new run.
	Token string
	// HTTPClient is for TLS roots and proxies. Redirects are never followed.
	HTTPClient *http.Client
	// InsecureHTTP allows plain HTTP off loopback, where the token can be read in transit.
	InsecureHTTP bool

	Contract  string        // the file to serve
	Workspace string        // by default the git root, else the current folder
	Binary    string        // by default $CORDON_BIN, else cordon on $PATH
	Env       []string      // the server's whole environment; nil for the harness's
	Actor     string        // of the new run; by default "harness"
	TTL       time.Duration // of the new run; by default an hour
	Stderr    io.Writer     // receives the server's messages, from another goroutine
}

// A Client acts with one token. It is safe for concurrent use.
type Client struct {
	url, token string
	http       *http.Client
	server     *serverProcess // nil unless this client started it
}

// Connect returns a client of the server at o.URL, or starts one that serves
// o.Contract. ctx bounds only the start. A token is first checked when it is used.
func Connect(ctx context.Context, o Options) (*Client, error) {
	c := &Client{url: strings.TrimSuffix(o.URL, "/"), token: o.Token, http: httpClient(o.HTTPClient)}
	var err error
	switch {
	case o.URL == "" && o.Contract == "":
		err = errors.New("give the URL of a server, or a Contract to serve")
	case o.URL == "":
		err = c.start(ctx, o)
	case o.Contract != "" || o.Workspace != "" || o.Actor != "" || o.TTL != 0:
		err = errors.New("a server at a URL has its own Contract and Workspace, and a token its own Actor and TTL")
	default:
		if err = checkURL(o.URL, o.InsecureHTTP); err == nil {
			err = c.checkHealth(ctx)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("connect to cordon: %w", err)
	}
	return c, nil
}

// checkHealth accepts a server whose contract failed to reload, as reads and closing sandboxes go on there.
func (c *Client) checkHealth(ctx context.Context) error {
	err := c.call(ctx, http.MethodGet, "/healthz", nil, new(struct{}))
	var failed struct{ Check string }
	if r, ok := errors.AsType[*Refusal](err); ok && json.Unmarshal(r.body, &failed) == nil && failed.Check == "contract" {
		return nil
	}
	return err
}

func (c *Client) start(ctx context.Context, o Options) (err error) {
	if o.Token != "" && (o.Actor != "" || o.TTL != 0) {
		return errors.New("a Token has its own Actor and TTL")
	} else if c.server, c.url, err = serve(ctx, o); err != nil || o.Token != "" {
		return err
	} else if c.token, err = grant(ctx, o); err != nil {
		return errors.Join(err, c.server.stop())
	}
	return nil
}

func checkURL(text string, insecure bool) error {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || strings.ContainsAny(text, "?#") {
		return errors.New("the URL must look like http://127.0.0.1:7468")
	}
	address, _ := netip.ParseAddr(u.Hostname())
	if u.Scheme == "http" && !insecure && !address.IsLoopback() && u.Hostname() != "localhost" {
		return fmt.Errorf("%s is not loopback: use https, or set InsecureHTTP", u.Host)
	}
	return nil
}

// URL returns the server's address.
func (c *Client) URL() string { return c.url }

// Token returns the credential with which a later Connect carries on this run.
func (c *Client) Token() string { return c.token }

// Format prints the URL and never the token, whatever the verb.
func (c Client) Format(f fmt.State, _ rune) { fmt.Fprintf(f, "cordon client of %s", c.url) }

// Close ends a server that Connect started, once its calls in flight have finished.
// Staged changes stay. A server that was given by URL keeps its sandboxes.
func (c *Client) Close() error {
	c.http.CloseIdleConnections()
	if c.server == nil {
		return nil
	}
	return c.server.stop()
}
