package contract

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/canon"
)

func (c *Contract) toolsText() string {
	var targets, tools []string
	for _, t := range c.Targets {
		targets = append(targets, c.TargetEntry(t))
	}
	for _, t := range c.Tools {
		tools = append(tools, t.Entry())
	}
	return items("sandbox_tools", c.SandboxTools, func(name string) string { return name }) +
		c.recipesText() +
		c.delegationText() +
		items("environments", c.Environments, func(e Environment) string { return string(e) }) +
		items("writes_require", c.WritesRequire, func(r Requirement) string { return string(r) }) +
		block("targets", targets...) + block("tools", tools...) + c.contentText() + c.budgetsText()
}

// TargetEntry returns one of c's targets as Text shows it.
func (c *Contract) TargetEntry(t *Target) string {
	var command, recheck, mode, lag, instance string
	if len(t.Command) > 0 {
		command = c.commandText("targets", t.Command)
	}
	if t.Kind == MCPTarget {
		recheck = entry("recheck", t.Recheck)
	}
	if t.Shadow {
		mode = "shadow"
	}
	if t.Lag != DefaultLag {
		lag = t.Lag.String()
	}
	if t.Instance != t.DefaultInstance() {
		instance = string(t.Instance)
	}
	return block(YamlString(t.Name),
		block(string(t.Kind), textEntry("url", t.URL), entry("command", command), pairs("headers", t.Headers),
			textEntry("idempotency_header", t.IdempotencyHeader), textEntry("actor_header", t.ActorHeader), textEntry("tenant_header", t.TenantHeader), t.OAuth.text(), recheck),
		entry("environment", t.Environment), entry("mode", mode), entry("timeout", t.Timeout),
		entry("lag", lag), entry("instance", instance), entry("idle", t.Idle), c.reachText(t.Reach))
}

// reachText leaves out what the reach takes from c.
func (c *Contract) reachText(reach *Contract) string {
	if reach == nil {
		return ""
	}
	own := *reach
	n := &own.Network
	n.Proxy, n.ProxyAuth, n.NoProxy, n.Resolve = nil, nil, nil, maps.Clone(n.Resolve)
	maps.DeleteFunc(n.Resolve, func(name string, addr netip.Addr) bool { return c.Network.Resolve[name] == addr })
	n.CAFiles = slices.DeleteFunc(slices.Clone(n.CAFiles), func(path string) bool { return slices.Contains(c.Network.CAFiles, path) })
	return block("reach",
		block("files", own.paths("files.read", own.Files.Read), own.paths("files.write", own.Files.Write), own.paths("files.hide", own.Files.Hide)),
		own.networkText(), own.Env.text(), own.Limits.text(),
		items("secrets", own.Secrets, func(s Secret) string { return YamlString(s.Name) }))
}

// Entry returns the tool as a contract's Text shows it.
func (t *Tool) Entry() string {
	if t.IsResource() || t.IsPrompt() {
		return t.contentEntry()
	}
	effect, upstream := "write", t.Upstream
	if t.Read {
		effect = "read"
	}
	if upstream == t.Name {
		upstream = ""
	}
	return block(YamlString(t.Name),
		textEntry("target", t.Target), entry("effect", effect), textEntry("name", upstream),
		textEntry("description", t.Description), textEntry("why", t.Why), entry("hidden", t.Hidden), entry("repeats", t.Repeats), textEntry("pin", t.Pin),
		textEntry("request", strings.TrimSpace(t.Method+" "+t.Path)), schemaEntry("input", t.Input), schemaEntry("output", t.Output),
		items("urls", t.URLs, YamlString), items("text", t.Text, YamlString),
		t.Observe.text("observe"), textEntry("allow", t.Allow), textEntry("approve", t.Approve), t.Approval.text(),
		pairs("cost", t.Cost), textEntry("expect", t.Expect), t.Undo.text("undo"))
}

func (s *Step) text(key string) string {
	if s == nil {
		return ""
	}
	return block(key, textEntry("tool", s.Tool), textEntry("args", s.Args), textEntry("when", s.When), textEntry("expect", s.Expect))
}

func (a Approval) text() string {
	if a.Expires == DefaultExpiry {
		a.Expires = 0
	}
	if a.Count == 1 {
		a.Count = 0
	}
	return block("approval", entry("expires", a.Expires), items("reviewers", a.Reviewers, YamlString), entry("count", a.Count), items("bind", a.Bind, YamlString))
}

func textEntry(key, value string) string {
	if value == "" {
		return ""
	}
	return entry(key, YamlString(value))
}

func schemaEntry(key string, raw []byte) string {
	v, err := canon.ParseLoose(raw)
	if err != nil {
		return textEntry(key, string(raw))
	}
	return entry(key, flowValue(v))
}

func flowValue(v any) string {
	var parts []string
	switch v := v.(type) {
	case string:
		return flowString(v)
	case []any:
		for _, item := range v {
			parts = append(parts, flowValue(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			parts = append(parts, flowString(key)+": "+flowValue(v[key]))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return string(canon.Encode(v))
}
