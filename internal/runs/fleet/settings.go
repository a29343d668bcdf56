package fleet

import (
	"context"
	"fmt"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

const (
	maxSettings = 256 << 10 // bytes of a sandbox's metadata and variables together
	maxHosts    = 1000      // in each list of its network options
)

// Settings are what a program chooses for its sandbox. None of them grants anything beyond the contract, but for Network.Public.
type Settings struct {
	Metadata   map[string]string `json:"metadata,omitempty"`
	Env        map[string]string `json:"env,omitempty"` // for each command
	Network    Network           `json:"network,omitzero"`
	AutoPause  bool              `json:"auto_pause,omitempty"`  // at the end of its lease
	AutoResume bool              `json:"auto_resume,omitempty"` // at a call
}

// Network narrows what a sandbox's contract lets it reach, and says who may reach its ports.
type Network struct {
	// Allow, if it has any, are the only hosts and ranges that it reaches. They win over Deny and Offline.
	Allow    []string `json:"allow,omitempty"`
	Deny     []string `json:"deny,omitempty"`
	Offline  bool     `json:"offline,omitempty"`
	Public   bool     `json:"public,omitempty"`    // its ports need no token
	MaskHost string   `json:"mask_host,omitempty"` // the Host header that its servers see
}

func (s Settings) check() error {
	size := len(s.Network.MaskHost)
	for _, pairs := range []map[string]string{s.Metadata, s.Env} {
		for name, value := range pairs {
			size += len(name) + len(value)
		}
	}
	if size > maxSettings {
		return badRecipe("the metadata and variables are over the limit of %d KiB", maxSettings>>10)
	}
	for name, value := range s.Env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) {
			return badRecipe("the variable %.80q needs a name without = and no NUL byte", name)
		}
	}
	return nil
}

// filter returns nil if the options narrow nothing.
func (n Network) filter() (*contract.Filter, error) {
	if len(n.Allow) > maxHosts || len(n.Deny) > maxHosts {
		return nil, badRecipe("a list of hosts takes at most %d", maxHosts)
	}
	f := &contract.Filter{Closed: n.Offline || len(n.Allow) > 0}
	isAll := func(text string) bool { return text == "0.0.0.0/0" || text == "::/0" || text == "*" }
	open := false
	for _, text := range n.Allow {
		if isAll(text) {
			open = true
		} else if err := f.Allow.Add(text); err != nil {
			return nil, badRecipe("the allowed host %.200q: %v", text, err)
		}
	}
	for _, text := range n.Deny {
		if isAll(text) {
			f.Closed = true
		} else if err := f.Deny.Add(text); err != nil {
			return nil, badRecipe("the denied host %.200q: %v", text, err)
		}
	}
	if open || !f.Closed && len(n.Deny) == 0 {
		return nil, nil
	}
	return f, nil
}

// fits refuses options that name a host which the contract would keep out all the same.
func (n Network) fits(c *contract.Contract) error {
	f, err := n.filter()
	if f == nil {
		return err
	} else if host, beyond := f.Beyond(&c.Network); beyond {
		return gate.Refuse(policy.PolicyDenied, fmt.Sprintf("network options can only narrow the contract, which does not allow %s", host), "have an operator add it under network.allow")
	}
	return nil
}

// Narrow replaces the hosts of the sandbox's network options, and cuts the connections that it has open.
func (b *Sandbox) Narrow(ctx context.Context, by Caller, n Network) error {
	return b.manage(ctx, by, "network", func() error {
		b.starting.Lock()
		defer b.starting.Unlock()
		w := b.running()
		if w == nil {
			if _, err := b.renew(by); err != nil {
				return err
			}
		}
		if err := n.fits(b.contract); err != nil {
			return err
		}
		err := b.change(durable, func(e *entry) {
			own := &e.Recipe.Network
			own.Allow, own.Deny, own.Offline = n.Allow, n.Deny, n.Offline
		})
		if err != nil || w == nil {
			return err
		}
		f, _ := n.filter() // fits has parsed it
		return w.narrow(f)
	})
}
