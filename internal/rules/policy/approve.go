package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// askFirst turns allowed into a question if a server could take r for a
// request that a rule wants approved.
func askFirst(n *contract.Network, e Endpoint, r Request, allowed Decision) Decision {
	for _, rule := range n.Requests {
		if !rule.Approve || rule.Fallback || !governs(rule, e) {
			continue
		}
		if name := override(r.Header); name != "" {
			return overridden(name)
		}
		if !resemblesMethod(rule.Methods, r.Method) {
			continue
		}
		if len(rule.Paths) > 0 {
			path, fault := readPath(r.Path)
			if fault != "" {
				return Denying(InvalidRequest, fmt.Sprintf("the path %.200q could be read in two ways: it %s", r.Path, fault), "send the path in its plain form")
			}
			if !slices.ContainsFunc(rule.Paths, func(glob string) bool { return resemblesPath(glob, path) }) {
				continue
			}
		}
		if allowed.Allowed() {
			allowed = Asking("network.allow: " + rule.String())
		}
	}
	return allowed
}

// resemblesMethod allows for servers that ignore case, or answer HEAD by running GET.
func resemblesMethod(methods []string, method string) bool {
	method = strings.ToUpper(method)
	return len(methods) == 0 || slices.Contains(methods, method) || method == "HEAD" && slices.Contains(methods, "GET")
}

// resemblesPath allows for servers that ignore case, or a last slash, dot or space.
func resemblesPath(glob, path string) bool {
	bare := strings.TrimRight(path, "/. ")
	return slices.ContainsFunc([]string{path, bare, bare + "/"}, func(variant string) bool {
		return doublestar.MatchUnvalidated(glob, variant) || doublestar.MatchUnvalidated(canon.Fold(glob), canon.Fold(variant))
	})
}
