package cordon

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"
	"unicode/utf8"
)

// A Recipe says what a sandbox may reach and what it starts with. The zero value
// gives the served contract, and the served workspace with its changes staged.
type Recipe struct {
	// Template names one of the server's contracts, to start from in place of the served one.
	Template string
	// Contract is YAML text. With an agent's token it can only narrow the served one.
	Contract string
	// Folder is a path on the server's host. With an agent's token it can only be the served workspace.
	Folder string
	// Git and Files, without Folder, fill a new folder.
	Git   Repository
	Files map[string]string // text by path
	// Continue names the Run of an earlier sandbox, whose staged changes to start from. It takes no resources.
	Continue string
	TTL      time.Duration
}

// A Repository is cloned by the server.
type Repository struct {
	URL      string `json:"url"`
	Revision string `json:"revision,omitempty"`
}

// A Sandbox is a handle on one that the server keeps. It is safe for concurrent use.
type Sandbox struct {
	client *Client
	id     string
	access atomic.Pointer[access] // nil until the server has given it
}

// A State is where a sandbox stands in its life.
type State string

// The states of a sandbox.
const (
	StateNew     State = "new" // not yet used
	StateRunning State = "running"
	StateStopped State = "stopped" // the next call starts it afresh, with its staged changes
	StatePaused  State = "paused"  // only its files are kept, until Resume
	StateClosed  State = "closed"
)

// SandboxInfo describes a sandbox at one moment.
type SandboxInfo struct {
	ID      string    `json:"id"`
	State   State     `json:"state"`
	Run     string    `json:"run,omitempty"` // the latest, which cordon diff, apply and proof export take
	Runs    []string  `json:"runs"`
	Expires time.Time `json:"expires_at"`
}

// A Tool is something to offer a model.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Read        bool            `json:"read"`  // it changes nothing
	Input       json.RawMessage `json:"input"` // a JSON Schema
}

// A Diff is what a sandbox has staged.
type Diff struct {
	Run     string   `json:"run"`
	Changes []Change `json:"changes"`
	Patch   string   `json:"patch"` // for git apply; it need not be UTF-8
}

// A Change is one path of a Diff.
type Change struct {
	Path string     `json:"path"` // it need not be UTF-8
	Kind ChangeKind `json:"change"`
	Held bool       `json:"held"` // cordon apply leaves it out unless told otherwise
}

// A ChangeKind says what happened to a path.
type ChangeKind string

// The kinds of change.
const (
	Added    ChangeKind = "added"
	Modified ChangeKind = "modified"
	Deleted  ChangeKind = "deleted"
)

// Provision leases a sandbox. It is made on first use, so a failure to make it comes from Execute.
func (c *Client) Provision(ctx context.Context, r Recipe) (*Sandbox, error) {
	var request struct {
		Template  string `json:"template,omitempty"`
		Contract  string `json:"contract,omitempty"`
		Continue  string `json:"continue,omitempty"`
		TTL       string `json:"ttl,omitempty"`
		Resources struct {
			Folder string            `json:"folder,omitempty"`
			Git    Repository        `json:"git,omitzero"`
			Files  map[string]string `json:"files,omitzero"`
		} `json:"resources,omitzero"`
	}
	for path, text := range r.Files {
		if !utf8.ValidString(path) || !utf8.ValidString(text) { // JSON would change it in silence
			return nil, fmt.Errorf("the recipe's file %q is not UTF-8 text", path)
		}
	}
	request.Template, request.Contract, request.Continue, request.TTL = r.Template, r.Contract, r.Continue, lease(r.TTL)
	request.Resources.Folder, request.Resources.Git, request.Resources.Files = r.Folder, r.Git, r.Files
	var info SandboxInfo
	if err := c.call(ctx, http.MethodPost, "/v1/sandboxes", request, &info); err != nil {
		return nil, err
	}
	return c.Sandbox(info.ID), nil
}

// Sandboxes lists the open sandboxes of this token's run. An operator sees all.
func (c *Client) Sandboxes(ctx context.Context) ([]SandboxInfo, error) {
	var list struct{ Sandboxes []SandboxInfo }
	err := c.call(ctx, http.MethodGet, "/v1/sandboxes", nil, &list)
	return list.Sandboxes, err
}

// Sandbox returns a handle on one that was provisioned earlier. It sends nothing.
func (c *Client) Sandbox(id string) *Sandbox { return &Sandbox{client: c, id: id} }

// ID returns what Client.Sandbox takes.
func (s *Sandbox) ID() string { return s.id }

func (s *Sandbox) path(rest string) string { return "/v1/sandboxes/" + url.PathEscape(s.id) + rest }

// Tools lists what Execute takes.
func (s *Sandbox) Tools(ctx context.Context) ([]Tool, error) {
	return s.client.tools(ctx, s.path("/tools"))
}

func (c *Client) tools(ctx context.Context, path string) ([]Tool, error) {
	var list struct{ Tools []Tool }
	err := c.call(ctx, http.MethodGet, path, nil, &list)
	return list.Tools, err
}

// Diff returns the changes that are staged so far.
func (s *Sandbox) Diff(ctx context.Context) (Diff, error) {
	var answer struct {
		Diff
		Exact   []byte `json:"patch_base64"`
		Changes []struct {
			Change
			Exact []byte `json:"path_base64"`
		} `json:"changes"`
	}
	if err := s.client.call(ctx, http.MethodGet, s.path("/diff"), nil, &answer); err != nil {
		return Diff{}, err
	}
	d := Diff{Run: answer.Run, Patch: cmp.Or(string(answer.Exact), answer.Patch)}
	for _, c := range answer.Changes {
		d.Changes = append(d.Changes, Change{cmp.Or(string(c.Exact), c.Path), c.Kind, c.Held})
	}
	return d, nil
}

// Close ends the sandbox. Its changes stay staged, for cordon apply with the Run that is returned.
func (s *Sandbox) Close(ctx context.Context) (info SandboxInfo, err error) {
	err = s.client.call(ctx, http.MethodDelete, s.path(""), nil, &info)
	return info, err
}

// Discard ends the sandbox and drops its changes. Its log stays.
func (s *Sandbox) Discard(ctx context.Context) error {
	return s.client.call(ctx, http.MethodDelete, s.path("?discard=true"), nil, new(SandboxInfo))
}
