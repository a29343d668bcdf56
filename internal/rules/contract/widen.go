package contract

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

type findings []string

func (f *findings) note(wider bool, format string, args ...any) {
	if wider {
		*f = append(*f, fmt.Sprintf(format, args...))
	}
}

// extra notes each of items that is not in list.
func extra[T comparable](f *findings, format string, items, list []T) {
	for _, item := range items {
		f.note(!slices.Contains(list, item), format, item)
	}
}

// changed notes each key whose value differs. It leaves out the values, which may be private.
func changed[V comparable](f *findings, key string, old, next map[string]V) {
	all := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(next))
	slices.Sort(all)
	for _, name := range slices.Compact(all) {
		before, had := old[name]
		after, has := next[name]
		f.note(had != has || before != after, "%s: changes %s", key, name)
	}
}

// Widenings lists by key whatever next may allow that old does not. Where that
// cannot be decided from the two contracts alone, it counts as a widening: a
// path below a granted folder, for one, may be a link that leads out of it.
func Widenings(old, next *Contract) []string {
	f := &findings{}
	f.note(old.Name != next.Name, "name: shares the private home of %q", next.Name)
	f.note(next.Isolation.Weaker(old.Isolation), "isolation: %s in place of %s", next.Isolation.OrAuto(), old.Isolation.OrAuto())
	f.note(next.Nested && !old.Nested, "nested: lets the run make namespaces")
	f.note(!next.Image.Same(old.Image), "image: %s in place of %s", cmp.Or(next.ImageName(), "the host's system"), cmp.Or(old.ImageName(), "the host's system"))
	f.note(next.User != "" && next.User != old.User, "user: lets the run change its image")
	f.files(old, next)
	extra(f, "env.pass: adds %s", next.Env.Pass, old.Env.Pass)
	changed(f, "env.set", old.Env.Set, next.Env.Set)
	if old.Commands != nil {
		f.note(next.Commands == nil, "commands: allows any")
		extra(f, "commands: adds %s", next.Commands, old.Commands)
	}
	f.limits(old.Limits, next.Limits)
	extra(f, "waive: adds %s", next.Waive, old.Waive)
	f.network(&old.Network, &next.Network)
	f.approvals(&old.Network, &next.Network)
	f.tools(old, next)
	f.issuers(old.Issuers, next.Issuers)
	extra(f, "sandbox_tools: adds %s", next.SandboxTools, old.SandboxTools)
	extra(f, "sandbox_recipes: adds %s", next.Recipes(), old.Recipes())
	f.note(next.Depth() > old.Depth(), "delegation.depth: is raised")
	extra(f, "network.allow: no longer inspects the requests to %s", uninspected(old, next), nil)
	for _, s := range next.Secrets {
		f.secret(old.Secrets, s)
	}
	for _, v := range old.Verify {
		f.note(!slices.ContainsFunc(next.Verify, v.Equal), "verify: removes or changes %s", v.Name)
	}
	if len(old.Verify) > 0 { // less in sight can turn a reject into an accept
		extra(f, "files.hide: hides %s from the verifiers", next.Files.Hide, old.Files.Hide)
		extra(f, "files.read: takes %s from the verifiers", old.Files.Read, next.Files.Read)
	}
	f.note(!same(old.Promote, next.Promote), "promote: changes the product or its destination")
	return *f
}

func same[T comparable](a, b *T) bool { return a == b || a != nil && b != nil && *a == *b }

func (f *findings) files(old, next *Contract) {
	o, n := old.Files, next.Files
	f.note(slices.Index(Modes, n.Workspace) > slices.Index(Modes, o.Workspace), "files.workspace: %s in place of %s", n.Workspace, o.Workspace)
	extra(f, "files.read: adds %s", n.Read, slices.Concat(o.Read, o.Write))
	extra(f, "files.read: no longer keeps %s read-only", old.ReadOnlyUnder(n.Write), n.Read)
	extra(f, "files.write: adds %s", n.Write, o.Write)
	extra(f, "files.home: adds %s", n.Home, o.Home)
	extra(f, "files.settings: adds %s", n.Settings, o.Settings)
	if n.Home != nil {
		extra(f, "files.settings: no longer replaces the credentials in %s", slices.DeleteFunc(slices.Clone(o.Settings), func(path string) bool {
			return !slices.ContainsFunc(n.Home, func(dir string) bool { return strings.HasPrefix(path+"/", dir+"/") })
		}), n.Settings)
	}
	changed(f, "files.seed", o.Seed, n.Seed)
	extra(f, "files.hide: removes %s", o.Hide, n.Hide)
	extra(f, "files.reveal: adds %s", n.Reveal, o.Reveal)
	extra(f, "files.protect: removes %s", o.Protect, n.Protect)
}

func (f *findings) limits(old, next Limits) {
	limit := func(key string, old, next int64) {
		f.note(old != 0 && old != Unlimited && (next == 0 || next > old) || old == 0 && next == Unlimited, "limits.%s: is raised or removed", key)
	}
	limit("time", int64(old.Time), int64(next.Time))
	limit("memory", old.Memory, next.Memory)
	limit("processes", int64(old.Processes), int64(next.Processes))
	limit("cpu", int64(old.CPU), int64(next.CPU))
	limit("disk", old.Disk, next.Disk)
	limit("result_size", old.ResultSize, next.ResultSize)
	limit("result_entries", int64(old.ResultEntries), int64(next.ResultEntries))
}

func (f *findings) network(old, next *Network) {
	for _, rule := range next.Allow {
		f.note(!old.AllowsAll(rule), "network.allow: adds %s", rule)
	}
	for _, rule := range next.Requests {
		f.note(!allowsRequests(old, rule), "network.allow: adds %s", rule)
	}
	for _, port := range next.HostPorts {
		f.note(next.WholePort(port) && !old.WholePort(port), "network.host_ports: adds %d", port)
	}
	extra(f, "network.publish: adds %d", next.Publish, old.Publish)
	changed(f, "network.resolve", old.Resolve, next.Resolve)
	f.note(!every(bytes.SplitAfter(next.CAPEM, []byte("-----END CERTIFICATE-----\n")), func(root []byte) bool {
		return bytes.Contains(old.CAPEM, root)
	}), "network.ca_files: adds a root")
	f.note(!same(old.Proxy, next.Proxy), "network.proxy: changes")
	f.note(next.ProxyAuth != nil && !same(old.ProxyAuth, next.ProxyAuth), "network.proxy_auth: changes")
	extra(f, "network.no_proxy: adds %s", next.NoProxy, old.NoProxy)
}

func (f *findings) secret(old []Secret, s Secret) {
	i := slices.IndexFunc(old, func(o Secret) bool { return o.Name == s.Name })
	f.note(i < 0, "secrets: adds %s", s.Name)
	if i < 0 {
		return
	}
	f.note(s.From != old[i].From, "secrets.%s: changes its source", s.Name)
	for _, host := range s.Hosts {
		f.note(!slices.ContainsFunc(old[i].Hosts, func(o Rule) bool { return covers(o, host) }), "secrets.%s: adds the host %s", s.Name, host)
	}
	extra(f, "secrets."+s.Name+": adds the place %s", s.In, old[i].In)
	f.note(s.PlainHTTP && !old[i].PlainHTTP, "secrets.%s: adds plain_http", s.Name)
}

// covers reports whether outer names every endpoint that inner does.
func covers(outer, inner Rule) bool {
	switch {
	case outer.Port != inner.Port || outer.Protocol != inner.Protocol:
		return false
	case inner.Wildcard:
		return outer.Wildcard && (outer.Host == inner.Host || outer.Matches(inner.Host))
	}
	return outer.Matches(inner.Host) || outer.Host.IsLocalhost() && inner.Host.IsLocalhost()
}

// AllowsAll reports whether n allows any traffic at all to what rule names.
func (n *Network) AllowsAll(rule Rule) bool {
	if rule.Host.IsLocalhost() {
		return rule.Protocol == TCP && n.WholePort(rule.Port)
	}
	return slices.ContainsFunc(n.Allow, func(o Rule) bool { return covers(o, rule) })
}

// allowsRequests looks for a rule for each pair of method and path, where "" stands for any.
func allowsRequests(n *Network, r RequestRule) bool {
	orAny := func(list []string) []string {
		if len(list) == 0 {
			return []string{""}
		}
		return list
	}
	return n.AllowsAll(r.Rule) || every(orAny(r.Methods), func(method string) bool {
		return every(orAny(r.Paths), func(path string) bool {
			return slices.ContainsFunc(n.Requests, func(o RequestRule) bool {
				return covers(o.Rule, r.Rule) && (o.WebSocket || !r.WebSocket) && (!o.Fallback || r.Approve) &&
					(o.GraphQL == nil || r.GraphQL != nil && every(r.GraphQL, func(kind string) bool { return slices.Contains(o.GraphQL, kind) })) &&
					(len(o.Methods) == 0 || slices.Contains(o.Methods, method)) &&
					(len(o.Paths) == 0 || path != "" && slices.ContainsFunc(o.Paths, func(glob string) bool { return coversPath(glob, path) }))
			})
		})
	})
}

// coversPath knows three cases: the same glob, a plain path, and a glob below a plain folder's **.
func coversPath(outer, inner string) bool {
	plain := func(s string) bool { return EscapeGlob(s) == s }
	dir, recursive := strings.CutSuffix(outer, "/**")
	return outer == inner || plain(inner) && doublestar.MatchUnvalidated(outer, inner) ||
		recursive && plain(dir) && strings.HasPrefix(inner, dir+"/")
}

func every[T any](list []T, ok func(T) bool) bool {
	return !slices.ContainsFunc(list, func(item T) bool { return !ok(item) })
}
