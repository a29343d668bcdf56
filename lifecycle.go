package cordon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// A Spec says what Create makes. The zero value gives the served contract, for the server's default time.
type Spec struct {
	Template string // the name of one of the server's contracts, or the ID of a Snapshot
	// Timeout is how long the sandbox lives unless it is renewed. It is then killed, or with PauseOnTimeout paused.
	Timeout        time.Duration
	PauseOnTimeout bool
	Metadata       map[string]string // for Find
	Env            map[string]string // for every command
	Network        Network
	PublicPorts    bool // the URL of a port then needs no token
}

// A Network narrows what the contract lets a sandbox reach. The zero value leaves it as it is.
type Network struct {
	Offline bool     // it reaches nothing
	Only    []string // it reaches only these hosts
}

// rules spells the network as E2B does, where a list of hosts goes with a refusal of all others.
func (n Network) rules() map[string]any {
	if n.Offline {
		return map[string]any{"denyOut": []string{"0.0.0.0/0"}}
	} else if n.Only != nil {
		return map[string]any{"allowOut": n.Only, "denyOut": []string{"0.0.0.0/0"}}
	}
	return map[string]any{}
}

// Details describe a sandbox that is running or paused.
type Details struct {
	ID       string            `json:"sandboxID"`
	Template string            `json:"templateID"`
	State    State             `json:"state"`
	Metadata map[string]string `json:"metadata"`
	Started  time.Time         `json:"startedAt"`
	Expires  time.Time         `json:"endAt"`
}

// A Filter chooses sandboxes. The zero value takes all.
type Filter struct {
	State    State             // StateRunning or StatePaused
	Metadata map[string]string // each pair must match
}

// A Snapshot is a sandbox's files at one moment. Its ID can be a Spec's Template.
type Snapshot struct {
	ID    string   `json:"snapshotID"`
	Names []string `json:"names"`
}

// Metrics are what a sandbox used at one moment. Sizes are in bytes.
type Metrics struct {
	Time        time.Time `json:"timestamp"`
	CPUs        int       `json:"cpuCount"`
	CPUPercent  float64   `json:"cpuUsedPct"`
	MemoryUsed  int64     `json:"memUsed"`
	MemoryTotal int64     `json:"memTotal"`
	DiskUsed    int64     `json:"diskUsed"`
	DiskTotal   int64     `json:"diskTotal"`
}

// lasting begins a request with a time-out, which zero leaves to the server.
func lasting(timeout time.Duration) map[string]any {
	if timeout == 0 {
		return map[string]any{}
	}
	return map[string]any{"timeout": roundUp(timeout, time.Second)}
}

// Create starts a sandbox for a program to use, whose home is /home/user.
func (c *Client) Create(ctx context.Context, spec Spec) (*Sandbox, error) {
	if err := cmp.Or(needText(spec.Metadata), needText(spec.Env)); err != nil {
		return nil, err
	}
	request, network := lasting(spec.Timeout), spec.Network.rules()
	network["allowPublicTraffic"] = spec.PublicPorts
	request["templateID"], request["autoPause"], request["network"] = cmp.Or(spec.Template, "base"), spec.PauseOnTimeout, network
	request["metadata"], request["envVars"] = spec.Metadata, spec.Env
	var made access
	if _, err := c.control(ctx, http.MethodPost, "/v2/sandboxes", request, &made); err != nil {
		return nil, err
	}
	return c.sandboxWith(&made), nil
}

// Find lists the running and paused sandboxes of this token's actor.
func (c *Client) Find(ctx context.Context, f Filter) ([]Details, error) {
	query, pairs := url.Values{}, url.Values{}
	for key, value := range f.Metadata {
		pairs.Set(escape(key), escape(value)) // the protocol escapes them twice over
	}
	if len(pairs) > 0 {
		query.Set("metadata", pairs.Encode())
	}
	if f.State != "" {
		query.Set("state", string(f.State))
	}
	return allPages[Details](ctx, c, "/v2/sandboxes", query)
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

func allPages[Item any](ctx context.Context, c *Client, path string, query url.Values) (all []Item, err error) {
	for {
		var page []Item
		header, err := c.control(ctx, http.MethodGet, path+"?"+query.Encode(), nil, &page)
		if err != nil {
			return nil, err
		}
		all = append(all, page...)
		next := header.Get("X-Next-Token")
		if next == "" {
			return all, nil
		}
		query.Set("nextToken", next)
	}
}

func (s *Sandbox) control(ctx context.Context, method, rest string, in, out any) error {
	if s.id == "" { // the route would be that of all sandboxes
		return errors.New("the sandbox has no ID")
	}
	_, err := s.client.control(ctx, method, "/sandboxes/"+url.PathEscape(s.id)+rest, in, out)
	return err
}

// Details describes the sandbox as it is now.
func (s *Sandbox) Details(ctx context.Context) (d Details, err error) {
	err = s.control(ctx, http.MethodGet, "", nil, &d)
	return d, err
}

// Renew makes the sandbox's time end that long from now.
func (s *Sandbox) Renew(ctx context.Context, timeout time.Duration) error {
	if timeout <= 0 {
		return errors.New("the time-out must be above zero")
	}
	return s.control(ctx, http.MethodPost, "/timeout", lasting(timeout), nil)
}

// Kill ends the sandbox, running or paused, and drops its files. Its log stays.
func (s *Sandbox) Kill(ctx context.Context) error {
	return s.control(ctx, http.MethodDelete, "", nil, nil)
}

// Pause ends the sandbox's processes and keeps its files, until Resume.
func (s *Sandbox) Pause(ctx context.Context) error {
	return s.control(ctx, http.MethodPost, "/pause", struct{}{}, nil)
}

// Resume starts the sandbox if it is paused, and gives it at least that long to live. Zero is the server's default.
func (s *Sandbox) Resume(ctx context.Context, timeout time.Duration) error {
	var a access
	if err := s.control(ctx, http.MethodPost, "/connect", lasting(timeout), &a); err != nil {
		return err
	}
	s.access.Store(&a)
	return nil
}

// Fork starts a new sandbox with a copy of this one's files. A timeout of zero is the server's default.
func (s *Sandbox) Fork(ctx context.Context, timeout time.Duration) (*Sandbox, error) {
	var results []struct {
		Sandbox *access
		Error   struct {
			Code    int
			Message string
		}
	}
	if err := s.control(ctx, http.MethodPost, "/fork", lasting(timeout), &results); err != nil {
		return nil, err
	} else if len(results) != 1 {
		return nil, fmt.Errorf("the server answered with %d forks", len(results))
	} else if e := results[0].Error; results[0].Sandbox == nil {
		return nil, &Refusal{HTTPStatus: e.Code, Code: strings.ToUpper(codeOf(e.Code)), Message: e.Message}
	}
	return s.client.sandboxWith(results[0].Sandbox), nil
}

// Snapshot keeps a copy of the sandbox's files, which outlives the sandbox. The name may be empty.
func (s *Sandbox) Snapshot(ctx context.Context, name string) (made Snapshot, err error) {
	err = s.control(ctx, http.MethodPost, "/snapshots", map[string]string{"name": name}, &made)
	return made, err
}

// Snapshots lists those of this token's actor.
func (c *Client) Snapshots(ctx context.Context) ([]Snapshot, error) {
	return allPages[Snapshot](ctx, c, "/snapshots", url.Values{})
}

// DeleteSnapshot drops one. Sandboxes that were made from it keep their files.
func (c *Client) DeleteSnapshot(ctx context.Context, id string) error {
	_, err := c.control(ctx, http.MethodDelete, "/templates/"+url.PathEscape(id), nil, nil)
	return err
}

// Metrics returns the samples that the server has, oldest first.
func (s *Sandbox) Metrics(ctx context.Context) (samples []Metrics, err error) {
	err = s.control(ctx, http.MethodGet, "/metrics", nil, &samples)
	return samples, err
}

// SetNetwork replaces the sandbox's Network. It can never reach more than its contract allows.
func (s *Sandbox) SetNetwork(ctx context.Context, n Network) error {
	return s.control(ctx, http.MethodPut, "/network", n.rules(), nil)
}
