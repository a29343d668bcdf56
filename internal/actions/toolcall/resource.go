package toolcall

import (
	"cmp"
	"encoding/hex"
	"net/url"
	"regexp"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// lockKey names the resource that a write observes.
func (c *call) lockKey() (string, error) {
	args, err := c.rules.ObserveArgs(c.facts)
	if err != nil {
		return "", gate.Refuse(policy.PolicyDenied, err.Error(), "")
	}
	by := c.rules.observer
	return c.resource(by.link, operationOf(by.spec), args), nil
}

func operationOf(t *contract.Tool) string { return cmp.Or(t.Path, "/"+url.PathEscape(t.Upstream)) }

// stemOf returns a tool's path as far as its last argument, or "" if it has none.
func stemOf(t *contract.Tool) string { return t.Path[:strings.LastIndex(t.Path, "}")+1] }

// subject names the resource of a write that observes nothing. Over HTTP that is the
// stem of its path, so POST /orders/7/refund is about what GET /orders/7 reads.
// Otherwise nothing says which arguments name it, and only the same call is known to be about it:
// by the same tenant, if the target can tell tenants apart.
func (c *call) subject() string {
	spec, l := c.tool.spec, c.tool.link
	if spec.Observe != nil || l.spec.Shadow {
		return ""
	} else if stem := stemOf(spec); stem != "" {
		args := map[string]any{}
		for _, name := range spec.PathArgs() {
			args[name] = c.facts.Args[name]
		}
		return c.resource(l, stem, args)
	}
	same := c.resource(l, operationOf(spec), c.facts.Args)
	if l.spec.Instance != contract.Shared || l.spec.TenantHeader != "" {
		return digestOf(same, c.Actor.Tenant)
	}
	return same
}

var pathArgument = regexp.MustCompile(`\{[^}]*\}`)

// observedByAnother reports whether another write of a contract observes the subject of t. Then t shares its lock.
func observedByAnother(c *contract.Contract, t *contract.Tool) bool {
	form := func(path string) string { return strings.TrimSuffix(pathArgument.ReplaceAllString(path, "{}"), "/") }
	if stemOf(t) == "" {
		return false
	}
	for _, other := range c.Tools {
		if other.Read || other.Observe == nil {
			continue
		} else if by := c.Tool(other.Observe.Tool); by.Target == t.Target && form(by.Path) == form(stemOf(t)) {
			return true
		}
	}
	return false
}

// resource names a thing by where it is, and not by the contract's words for it, so that other contracts' writes wait too.
func (c *call) resource(l *link, operation string, args map[string]any) string {
	where := []string{target.Address(l.spec, operation, args)}
	if l.spec.Kind == contract.AdapterTarget || l.spec.Private() {
		where = append(where, c.caller.Tenant, c.caller.Era)
		if l.spec.Instance == contract.PerRun {
			where = append(where, c.Run)
		}
	}
	return digestOf(where...)
}

func digestOf(parts ...string) string { return hex.EncodeToString(claim(parts...)) }
