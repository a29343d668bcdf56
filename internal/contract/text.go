package contract

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Digest returns "sha256:" and the hash of Text in hexadecimal.
func (c *Contract) Digest() string { return digest(c.Text()) }

// Text returns the resolved contract as YAML, with one sorted entry a line,
// and then the digests of its files as comments. Paths that were relative are
// shown from the main file's folder, and those under ~ from there.
//
// Stored trust and pinned digests depend on these exact bytes. A new key must
// add nothing to the text of a contract that does not use it.
func (c *Contract) Text() string {
	name := c.Name
	if name != "" {
		name = yamlString(name)
	}
	return entry("version", c.Version) +
		entry("name", name) +
		block("files",
			entry("workspace", c.Files.Workspace),
			c.paths("files.read", c.Files.Read),
			c.paths("files.write", c.Files.Write),
			c.paths("files.home", c.Files.Home),
			c.paths("files.hide", c.Files.Hide),
			items("protect", c.Files.Protect, yamlString)) +
		block("env",
			items("pass", c.Env.Pass, yamlString),
			pairs("set", c.Env.Set)) +
		c.paths("commands", c.Commands) +
		c.Limits.text() +
		items("waive", c.Waive, func(w Waiver) string { return string(w) }) +
		c.Network.text() +
		c.sourcesText()
}

func (l Limits) text() string {
	size := func(key string, bytes int64) string {
		if bytes == 0 {
			return ""
		}
		return entry(key, formatSize(bytes))
	}
	return block("limits", entry("time", l.Time), size("memory", l.Memory), entry("processes", l.Processes), size("disk", l.Disk))
}

func (n *Network) text() string {
	port := func(p uint16) string { return strconv.Itoa(int(p)) }
	return block("network",
		items("allow", n.Allow, func(r Rule) string { return yamlString(r.String()) }),
		pairs("resolve", n.Resolve),
		items("publish", n.Publish, port),
		items("host_ports", n.HostPorts, port))
}

// sourcesText leaves out the main file's name, so that a copy has the same digest.
func (c *Contract) sourcesText() string {
	var b strings.Builder
	for i, source := range c.Sources {
		name := "(this file)"
		if i > 0 {
			name = yamlString(c.spelled("sources", source.Path)[0])
		}
		fmt.Fprintf(&b, "# %s %s\n", source.Digest, name)
	}
	return b.String()
}

func (c *Contract) spelled(list, value string) []string {
	if spellings := c.spellings[listed{list, value}]; spellings != nil {
		return spellings
	}
	return []string{value}
}

func (c *Contract) paths(list string, values []string) string {
	var spelled []string
	for _, value := range values {
		spelled = append(spelled, c.spelled(list, value)...)
	}
	return items(strings.TrimPrefix(list, "files."), spelled, yamlString)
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
		lines = append(lines, yamlString(name)+": "+yamlString(fmt.Sprint(values[name]))+"\n")
	}
	return block(key, lines...)
}

// yamlString quotes s unless every YAML reader takes it for that same string.
func yamlString(s string) string {
	lower := strings.ToLower(s)
	starts := s != "" && 'a' <= lower[0] && lower[0] <= 'z' ||
		strings.HasPrefix(s, "/") || strings.HasPrefix(s, "./") || strings.HasPrefix(s, "../") || strings.HasPrefix(s, "~/")
	plain := starts && !strings.HasSuffix(s, ":") &&
		!slices.ContainsFunc([]byte(s), func(b byte) bool { return !isWordByte(b) && strings.IndexByte("./~:-", b) < 0 }) &&
		!slices.Contains([]string{"true", "false", "null", "yes", "no", "on", "off", "y", "n"}, lower)
	if plain {
		return s
	}
	return strconv.Quote(s)
}
