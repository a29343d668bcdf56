package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"slices"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/cordon-run/cordon/internal/frontend/envd"
	"github.com/cordon-run/cordon/internal/runs/fleet"
)

const (
	defaultTimeout = 5 * time.Minute
	maxForks       = 20 // in one request
)

// A timeout is a number of seconds that a request may leave out.
type timeout struct {
	Timeout *float64 `json:"timeout"`
}

func (t timeout) lease() time.Duration {
	if t.Timeout == nil {
		return defaultTimeout
	}
	return time.Duration(max(0, min(*t.Timeout, math.MaxInt32)) * float64(time.Second))
}

// An option is one that Cordon lacks, and so takes only if it is empty.
type option json.RawMessage

func (o *option) UnmarshalJSON(text []byte) error {
	var value any
	err := json.Unmarshal(text, &value)
	if spelled, _ := json.Marshal(value); !slices.Contains([]string{"null", "{}", "[]", "false", `""`}, string(spelled)) {
		*o = spelled
	}
	return err
}

// egress is the part of the network options that can be changed later.
type egress struct {
	AllowOut    []string `json:"allowOut"`
	DenyOut     []string `json:"denyOut"`
	Rules       option   `json:"rules"`
	EgressProxy option   `json:"egressProxy"`
}

func (e egress) network(internet *bool) (fleet.Network, error) {
	if e.Rules != nil {
		return fleet.Network{}, notSupported("network.rules", "bind the credential under secrets in the contract, which adds it outside the sandbox")
	} else if e.EgressProxy != nil {
		return fleet.Network{}, notSupported("network.egressProxy", "set network.proxy in the contract")
	}
	return fleet.Network{Allow: e.AllowOut, Deny: e.DenyOut, Offline: internet != nil && !*internet}, nil
}

type newSandbox struct {
	timeout
	Template string            `json:"templateID"`
	Metadata map[string]string `json:"metadata"`
	Env      map[string]string `json:"envVars"`
	Internet *bool             `json:"allow_internet_access"`
	Network  struct {
		egress
		Public     bool   `json:"allowPublicTraffic"`
		MaskHost   string `json:"maskRequestHost"`
		HTTPSPorts option `json:"httpsPorts"`
	} `json:"network"`
	AutoPause  bool `json:"autoPause"`
	KeepMemory bool `json:"autoPauseMemory"`
	AutoResume struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	Secure  bool   `json:"secure"` // every sandbox is
	MCP     option `json:"mcp"`
	IAM     option `json:"iam"`
	Volumes option `json:"volumeMounts"`
}

func noMemory() error {
	return notSupported("keeping a sandbox's memory", "leave that option out: a pause keeps every file, and ends the processes")
}

func (n *newSandbox) settings() (s fleet.Settings, err error) {
	switch {
	case n.MCP != nil:
		return s, notSupported("the option mcp", "list the servers under targets in the contract, and call them at /mcp")
	case n.IAM != nil:
		return s, notSupported("the option iam", "bind the credential under secrets in the contract")
	case n.Volumes != nil:
		return s, notSupported("volumes", "share a folder with files.write in the contract, or make a snapshot")
	case n.Network.HTTPSPorts != nil:
		return s, notSupported("network.httpsPorts", "serve plain HTTP inside")
	case n.KeepMemory:
		return s, noMemory()
	case !httpguts.ValidHeaderFieldValue(n.Network.MaskHost):
		return s, invalid("network.maskRequestHost is no host")
	}
	s = fleet.Settings{Metadata: n.Metadata, Env: n.Env, AutoPause: n.AutoPause, AutoResume: n.AutoResume.Enabled}
	s.Network, err = n.Network.network(n.Internet)
	s.Network.Public, s.Network.MaskHost = n.Network.Public, n.Network.MaskHost
	return s, err
}

// A connection is what an SDK needs to use a sandbox.
type connection struct {
	identity
	AccessToken  string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`
}

type identity struct {
	ID       string `json:"sandboxID"`
	Template string `json:"templateID"`
	Alias    string `json:"alias"`
	Client   string `json:"clientID"`
	Version  string `json:"envdVersion"`
	Domain   string `json:"domain"`
}

func (x *Request) identity(s fleet.Status) identity {
	template := cmp.Or(s.Template, fleet.BaseTemplate)
	return identity{ID: s.ID, Template: template, Alias: template, Client: "cordon", Version: envd.Version, Domain: x.Domain}
}

func (x *Request) connection(s fleet.Status) *connection {
	return &connection{x.identity(s), x.token(forAccess, s.ID, x.key), x.token(forTraffic, s.ID, x.key)}
}

func (x *Request) create() error {
	var n newSandbox
	if err := x.read(&n); err != nil {
		return err
	}
	settings, err := n.settings()
	if err != nil {
		return err
	}
	var made fleet.Status
	if snapshot, found, failed := x.findSnapshot(n.Template); failed != nil {
		return failed
	} else if found {
		err = x.Sandboxes.WithSnapshot(x.by, snapshot.ID, func(b *fleet.Sandbox) (err error) {
			made, err = b.Fork(x.r.Context(), x.by, fleet.Copy{Lease: n.lease(), Key: x.key, Settings: &settings})
			return err
		})
	} else {
		made, err = x.Sandboxes.Provision(x.r.Context(), x.by, fleet.Recipe{Template: n.Template, Bare: true, Lease: n.lease(), Key: x.key, Settings: settings})
	}
	if err != nil {
		return err
	}
	return x.reply(http.StatusCreated, x.connection(made))
}

func (x *Request) fork() error {
	asked := struct {
		timeout
		Count int `json:"count"`
	}{Count: 1}
	if err := x.read(&asked); err != nil {
		return err
	} else if asked.Count < 1 || asked.Count > maxForks {
		return invalid("count must be from 1 to %d", maxForks)
	}
	type result struct {
		Sandbox *connection `json:"sandbox,omitempty"`
		Error   *failure    `json:"error,omitempty"`
	}
	return x.with(func(b *fleet.Sandbox) error {
		var results []result
		for range asked.Count {
			made, err := b.Fork(x.r.Context(), x.by, fleet.Copy{Lease: asked.lease(), Key: x.key})
			if _, elsewhere := errors.AsType[*fleet.Elsewhere](err); err == nil {
				results = append(results, result{Sandbox: x.connection(made)})
			} else if len(results) == 0 {
				return err
			} else if elsewhere {
				results = append(results, result{Error: &failure{http.StatusServiceUnavailable, "the sandbox is moving between gateways"}})
			} else {
				status, message := x.explain(err)
				results = append(results, result{Error: &failure{status, message}})
			}
		}
		return x.reply(http.StatusCreated, results)
	})
}
