package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// A Request is an HTTP request, as far as rules depend on it.
type Request struct {
	Method    string
	Authority string // the Host header
	Path      string // as it was sent, without the query
	WebSocket bool   // it asks for an upgrade
	Header    map[string][]string
	// GraphQL finds out what the body is, in the words of a rule's graphql, or returns "".
	// It is called only if the decision depends on it. Nil means that there is no body.
	GraphQL func() string
}

// overrides are the headers by which servers let a request stand for another method or path.
var overrides = [...]string{
	"X-Http-Method-Override", "X-Http-Method", "X-Method-Override",
	"X-Original-Url", "X-Original-Uri", "X-Original-Method", "X-Rewrite-Url",
}

// Inspected reports whether a request rule names e.
func Inspected(n *contract.Network, e Endpoint) bool {
	return slices.ContainsFunc(n.Requests, func(rule contract.RequestRule) bool { return governs(rule, e) })
}

func governs(rule contract.RequestRule, e Endpoint) bool {
	return e.Protocol == contract.TCP && rule.Reaches(e.Host, e.Port)
}

// HTTP decides whether r may be sent on a connection to e. Rules add up, so
// one that names no methods or paths allows any request, but a rule that asks
// for approval wins over the others, unless it is a fallback. Whatever Connect
// denies is denied here too.
func HTTP(n *contract.Network, e Endpoint, r Request) Decision {
	switch {
	case !names(r.Authority, e):
		return Denying(NameMismatch, fmt.Sprintf("a request on the connection to %s is for the host %.80q", e, r.Authority), "")
	case strings.EqualFold(r.Method, "CONNECT"):
		return Denying(InvalidRequest, "CONNECT would open a tunnel through "+e.String(), "connect to the other host directly")
	case !Inspected(n, e), n.Bars(e.Host, e.Port):
		return Connect(n, e)
	case listedWhole(n, e):
		return askFirst(n, e, r, Connect(n, e))
	}
	if name := override(r.Header); name != "" {
		return overridden(name)
	}
	d := byRequestRules(n, e, r)
	if !d.Allowed() {
		return d
	}
	return askFirst(n, e, r, d)
}

func overridden(header string) Decision {
	return Denying(InvalidRequest, "the header "+header+" could make the server act on another method or path", "send the request without it")
}

func listedWhole(n *contract.Network, e Endpoint) bool {
	if e.Host.IsLocalhost() {
		return n.WholePort(e.Port)
	}
	return slices.ContainsFunc(n.Allow, func(rule contract.Rule) bool { return rule.Reaches(e.Host, e.Port) })
}

// names reports whether a Host header names e.
func names(authority string, e Endpoint) bool {
	if name := e.Host.Name(); name != "" && authority == name {
		return true
	}
	if i := strings.LastIndexByte(authority, ':'); i > strings.LastIndexByte(authority, ']') {
		if authority[i+1:] != strconv.Itoa(int(e.Port)) || strings.Contains(authority[:i], ":") && authority[0] != '[' {
			return false
		}
		authority = authority[:i]
	}
	host, err := contract.ParseHost(authority)
	return err == nil && (host == e.Host || host.IsLocalhost() && e.Host.IsLocalhost())
}

// override allows for gateways that read an underscore in a name as a hyphen.
func override(header map[string][]string) string {
	for name := range header {
		if name == "" || name[0]|0x20 != 'x' {
			continue
		}
		name = strings.ReplaceAll(name, "_", "-")
		for _, known := range overrides {
			if strings.EqualFold(name, known) {
				return known
			}
		}
	}
	return ""
}

func byRequestRules(n *contract.Network, e Endpoint, r Request) Decision {
	path, fault := readPath(r.Path)
	matches := func(glob string) bool { return doublestar.MatchUnvalidated(glob, path) }
	asking := ""
	for _, rule := range n.Requests {
		if !governs(rule, e) || r.WebSocket && !rule.WebSocket || len(rule.Methods) > 0 && !slices.Contains(rule.Methods, r.Method) {
			continue
		}
		matched := "network.allow: " + rule.Rule.String() + " " + r.Method
		if len(rule.Paths) > 0 {
			i := slices.IndexFunc(rule.Paths, matches)
			if fault != "" || i < 0 {
				continue
			}
			matched += " " + rule.Paths[i]
		}
		switch {
		case rule.Fallback:
			asking = "network.allow: " + rule.String()
		case rule.GraphQL == nil:
			return Allowing(matched)
		case r.GraphQL != nil && slices.Contains(rule.GraphQL, r.GraphQL()):
			return Allowing(matched + " " + r.GraphQL())
		}
	}
	if asking != "" {
		return Asking(asking)
	}
	pathRule := func(rule contract.RequestRule) bool { return governs(rule, e) && len(rule.Paths) > 0 }
	switch {
	case fault != "" && slices.ContainsFunc(n.Requests, pathRule):
		return Denying(InvalidRequest, fmt.Sprintf("the path %.200q could be read in two ways: it %s", r.Path, fault),
			"give "+e.Spec()+" a rule under network.allow that has methods and no paths")
	case !contract.IsMethod(r.Method):
		return Denying(InvalidRequest, fmt.Sprintf("%.40q is not a method that a rule can name", r.Method), "")
	}
	need := Need{Endpoint: e, Method: r.Method, Path: path, WebSocket: r.WebSocket}
	what := r.Method
	if r.WebSocket {
		what = "a WebSocket at"
	}
	reason := fmt.Sprintf("no rule for %s allows %s %.200q", e, what, r.Path)
	if len(path) > maxSuggestedPath {
		return Denying(PolicyDenied, reason, "")
	}
	return Denying(PolicyDenied, reason, "add "+need.rule().String()+" under network.allow").needing(need)
}

// maxSuggestedPath keeps a suggestion, once escaped, within what a contract takes.
const maxSuggestedPath = 1024

// rule returns the narrowest rule that allows the request.
func (n Need) rule() contract.RequestRule {
	rule := contract.RequestRule{
		Rule:    contract.Rule{Host: n.Endpoint.Host, Port: n.Endpoint.Port, Protocol: contract.TCP},
		Methods: []string{n.Method}, WebSocket: n.WebSocket,
	}
	if n.Path != "" {
		rule.Paths = []string{contract.EscapeGlob(n.Path)}
	}
	return rule
}
