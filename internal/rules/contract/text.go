package contract

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Digest returns "sha256:" and the hash of Text in hexadecimal.
func (c *Contract) Digest() string { return TextDigest(c.Text()) }

// Text returns the resolved contract as YAML, with one sorted entry a line,
// and then the digests of its files as comments. Paths that were relative are
// shown from the main file's folder, and those under ~ from there.
//
// Stored trust and pinned digests depend on these exact bytes. A new key must
// add nothing to the text of a contract that does not use it.
func (c *Contract) Text() string {
	name := c.Name
	if name != "" {
		name = YamlString(name)
	}
	return entry("version", c.Version) +
		entry("name", name) +
		entry("isolation", c.Isolation) +
		entry("nested", c.Nested) +
		c.imageText() +
		block("files",
			entry("workspace", c.Files.Workspace),
			c.paths("files.read", c.Files.Read),
			c.paths("files.write", c.Files.Write),
			c.paths("files.home", c.Files.Home),
			c.paths("files.settings", c.Files.Settings),
			pairs("seed", c.Files.seeds()),
			c.paths("files.hide", c.Files.Hide),
			items("protect", c.Files.Protect, YamlString),
			items("reveal", c.Files.Reveal, YamlString)) +
		c.Env.text() +
		c.paths("commands", c.Commands) +
		c.Limits.text() +
		items("waive", c.Waive, func(w Waiver) string { return string(w) }) +
		c.networkText() +
		c.secretsText() +
		c.resultText() +
		c.toolsText() +
		c.issuersText() +
		c.sourcesText()
}

func (e Env) text() string {
	return block("env", items("pass", e.Pass, YamlString), pairs("set", e.Set))
}

// commandText keeps the words in their order.
func (c *Contract) commandText(list string, command []string) string {
	words := []string{flowString(c.Spellings(list, command[0])[0])}
	for _, word := range command[1:] {
		words = append(words, flowString(word))
	}
	return "[" + strings.Join(words, ", ") + "]"
}

func (l Limits) text() string {
	size := func(key string, bytes int64) string {
		switch bytes {
		case 0:
			return ""
		case Unlimited:
			return entry(key, "none")
		}
		return entry(key, formatSize(bytes))
	}
	processes := entry("processes", l.Processes)
	if l.Processes == Unlimited {
		processes = entry("processes", "none")
	}
	return block("limits", entry("time", l.Time), size("memory", l.Memory), processes, entry("cpu", l.CPU), size("disk", l.Disk),
		size("result_size", l.ResultSize), entry("result_entries", l.ResultEntries))
}

func (f Files) seeds() map[string]string {
	seeds := map[string]string{}
	for name, text := range f.Seed {
		seeds["~/"+name] = text
	}
	return seeds
}

func (c *Contract) networkText() string {
	n := &c.Network
	port := func(p uint16) string { return strconv.Itoa(int(p)) }
	var allow []string
	for _, rule := range n.Allow {
		allow = append(allow, ruleText(rule))
	}
	for _, rule := range n.Requests {
		allow = append(allow, rule.String())
	}
	var unlisted, proxy, auth string
	if n.AskUnlisted {
		unlisted = "ask"
	}
	if n.Proxy != nil {
		proxy = YamlString(n.Proxy.String())
	}
	if n.ProxyAuth != nil {
		auth = c.sourceText(*n.ProxyAuth)
	}
	return block("network",
		items("allow", allow, func(s string) string { return s }),
		entry("unlisted", unlisted),
		items("quiet", n.Quiet, func(q QuietRule) string { return YamlString(q.String()) }),
		pairs("resolve", n.Resolve),
		items("publish", n.Publish, port),
		items("host_ports", slices.DeleteFunc(slices.Clone(n.HostPorts), func(p uint16) bool { return !n.WholePort(p) }), port),
		c.paths("network.ca_files", n.CAFiles),
		entry("proxy", proxy),
		entry("proxy_auth", auth),
		items("no_proxy", n.NoProxy, func(r Rule) string { return YamlString(r.Pattern()) }))
}

func ruleText(r Rule) string { return YamlString(r.String()) }

func (c *Contract) secretsText() string {
	var entries []string
	for _, s := range c.Secrets {
		entries = append(entries, block(YamlString(s.Name),
			entry("from", c.sourceText(s.From)),
			items("hosts", s.Hosts, ruleText),
			items("in", s.In, func(p Place) string { return YamlString(p.String()) }),
			entry("plain_http", s.PlainHTTP),
			entry("refresh", s.Refresh)))
	}
	return block("secrets", entries...)
}

func (c *Contract) sourceText(s SecretSource) string {
	if s.Kind == FromFile {
		s.Value = c.Spellings("secrets", s.Value)[0]
	}
	return YamlString(s.String())
}

// sourcesText leaves out the main file's name, so that a copy has the same digest.
func (c *Contract) sourcesText() string {
	var b strings.Builder
	for i, source := range c.Sources {
		name := "(this file)"
		if i > 0 {
			name = YamlString(c.Spellings("sources", source.Path)[0])
		}
		fmt.Fprintf(&b, "# %s %s\n", source.Digest, name)
	}
	for _, source := range c.DefaultSources {
		fmt.Fprintf(&b, "# %s %s (your defaults)\n", source.Digest, YamlString(c.Spellings("sources", source.Path)[0]))
	}
	for _, preset := range c.PresetSources {
		fmt.Fprintf(&b, "# %s preset:%s\n", preset.Digest, preset.Path)
	}
	if len(c.FlagPresets) > 0 {
		b.WriteString(flagPresets + strings.Join(c.FlagPresets, " ") + "\n")
	}
	return b.String()
}

const flagPresets = "# --preset "

// FlagPresets returns that field of the contract that has this Text.
func FlagPresets(text string) []string {
	_, names, _ := strings.Cut(text, "\n"+flagPresets)
	return strings.Fields(names)
}

// Spellings returns the forms in which a path of a list is shown and digested.
func (c *Contract) Spellings(list, value string) []string {
	if spellings := c.PathSpellings[ListedPath{list, value}]; spellings != nil {
		return spellings
	}
	return []string{value}
}

func (c *Contract) paths(list string, values []string) string {
	var spelled []string
	for _, value := range values {
		spelled = append(spelled, c.Spellings(list, value)...)
	}
	return items(list[strings.IndexByte(list, '.')+1:], spelled, YamlString)
}

// entry, block, items and pairs each return whole lines, or "" for an empty value.
func entry[T comparable](key string, value T) string {
	var zero T
	if value == zero {
		return ""
	}
	return fmt.Sprintf("%s: %v\n", key, value)
}

func block(key string, children ...string) string {
	body := strings.TrimSuffix(strings.Join(children, ""), "\n")
	if body == "" {
		return ""
	}
	return key + ":\n  " + strings.ReplaceAll(body, "\n", "\n  ") + "\n"
}

func items[T any](key string, values []T, format func(T) string) string {
	lines := make([]string, len(values))
	for i, value := range values {
		lines[i] = "- " + format(value) + "\n"
	}
	slices.Sort(lines)
	return block(key, slices.Compact(lines)...)
}

func pairs[T any](key string, values map[string]T) string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		lines = append(lines, YamlString(name)+": "+YamlString(fmt.Sprint(values[name]))+"\n")
	}
	return block(key, lines...)
}

// YamlString quotes s unless every YAML reader takes it for that same string.
func YamlString(s string) string {
	lower := strings.ToLower(s)
	starts := s != "" && 'a' <= lower[0] && lower[0] <= 'z' ||
		strings.HasPrefix(s, "/") || strings.HasPrefix(s, "./") || strings.HasPrefix(s, "../") || strings.HasPrefix(s, "~/")
	plain := starts && !strings.HasSuffix(s, ":") &&
		!slices.ContainsFunc([]byte(s), func(b byte) bool { return !IsWordByte(b) && strings.IndexByte("./~:-", b) < 0 }) &&
		!slices.Contains([]string{"true", "false", "null", "yes", "no", "on", "off", "y", "n"}, lower)
	if plain {
		return s
	}
	return strconv.Quote(s)
}

func formatSize(size int64) string {
	i := 0
	for size%SizeUnits[i].Bytes != 0 {
		i++
	}
	return strconv.FormatInt(size/SizeUnits[i].Bytes, 10) + SizeUnits[i].Suffix
}

// TextDigest returns "sha256:" and the hash of text.
func TextDigest(text string) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text)))
}

// SizeUnits is ordered from large to small.
var SizeUnits = [...]struct {
	Suffix string
	Bytes  int64
}{
	{"TiB", 1 << 40}, {"TB", 1e12}, {"GiB", 1 << 30}, {"GB", 1e9}, {"MiB", 1 << 20}, {"MB", 1e6},
	{"KiB", 1 << 10}, {"KB", 1e3}, {"kB", 1e3}, {"B", 1},
}
