package gateway

import (
	"cmp"
	"encoding/hex"
	"strings"

	"github.com/cordon-run/cordon/internal/canon"
	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/gate"
	"github.com/cordon-run/cordon/internal/policy"
)

// A resource is named by where it is, and not by the contract's words for it, so that other contracts' writes wait too.

// turn names the resource that a write observes.
func (c *call) turn() (string, error) {
	args, err := c.rules.ObserveArgs(c.facts)
	if err != nil {
		return "", gate.Refuse(policy.PolicyDenied, err.Error(), "")
	}
	by := c.rules.observer
	if by.link.spec.Kind == contract.HTTPTarget {
		return c.resource(by.link, by.spec.Path, args), nil
	}
	return c.resource(by.link, by.spec.Upstream, args), nil
}

// subject names the resource of a write that observes nothing. Over HTTP that is the path
// as far as its last argument, so POST /orders/7/refund is about what GET /orders/7 reads.
// Otherwise nothing says which arguments name it, and only the same call is known to be about it:
// by the same tenant, if the target can tell tenants apart.
func (c *call) subject() string {
	spec, l := c.tool.spec, c.tool.link
	if spec.Observe != nil || l.spec.Shadow {
		return ""
	} else if names := spec.PathArgs(); len(names) > 0 {
		args := map[string]any{}
		for _, name := range names {
			args[name] = c.facts.Args[name]
		}
		return c.resource(l, spec.Path[:strings.LastIndex(spec.Path, "}")+1], args)
	}
	same := c.resource(l, cmp.Or(spec.Path, spec.Upstream), c.facts.Args)
	if l.spec.Instance != contract.Shared || l.spec.TenantHeader != "" {
		return digestOf(same, c.Actor.Tenant)
	}
	return same
}

func (c *call) resource(l *link, operation string, args map[string]any) string {
	where := c.whereabouts(l)
	return digestOf(append([]string{where[0], where[1], operation, string(canon.Encode(args))}, where[2:]...)...)
}

// whereabouts gives a target's URL and command, and then whatever sets the caller's part of it apart from all others.
func (c *call) whereabouts(l *link) []string {
	where := []string{l.spec.URL, strings.Join(l.spec.Command, " ")}
	if l.spec.Kind != contract.AdapterTarget && !l.spec.Private() {
		return where
	}
	if where = append(where, c.caller.Tenant); c.caller.Era != "" {
		where = append(where, c.caller.Era)
	}
	if l.spec.Instance == contract.PerRun {
		where = append(where, c.Run)
	}
	return where
}

func digestOf(parts ...string) string { return hex.EncodeToString(claim(parts...)) }
