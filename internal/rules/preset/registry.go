package preset

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// allow adds the host of a registry's URL. It returns the URL without
// credentials, or "" if it is not one for HTTP.
func (p *Plan) allow(raw, origin string) string {
	u, rule, ok := parseURL(raw)
	if !ok {
		return ""
	}
	spec := rule.String()
	if !rule.Host.IsLocalhost() {
		spec = strings.TrimSuffix(spec, ":443")
	}
	if !slices.ContainsFunc(p.Allow, func(r contract.DraftRule) bool { return r.Spec == spec }) {
		p.Allow = append(p.Allow, contract.DraftRule{Spec: spec, Comment: "from " + origin})
		p.note("allowed %s, from %s", spec, origin)
	}
	if u.User != nil || u.RawQuery != "" {
		p.note("left out the credentials in the URL of %s; if it needs them, bind a secret to it", spec)
	}
	u.User, u.RawQuery, u.Fragment = nil, "", ""
	if len(credential.InText(u.String())) > 0 {
		p.note("left out the URL of %s, which has a credential in its path; use one that takes it in a header", spec)
		return ""
	}
	return u.String()
}

// unknown leaves a comment where a host may be missing.
func (p *Plan) unknown(what string) {
	p.Allow = append(p.Allow, contract.DraftRule{Comment: what + "; find it with: cordon run --learn"})
}

func (p *Plan) unanswered(tool string) {
	p.unknown(tool + " did not name its registry")
	p.note("%s did not name its registry; find it with: cordon run --learn", tool)
}

func (p *Plan) askGo() {
	names := []string{"GOPROXY", "GOSUMDB", "GOPRIVATE", "GONOPROXY", "GONOSUMDB"}
	var settings map[string]string
	if json.Unmarshal([]byte(p.host.ask("go", append([]string{"env", "-json"}, names...)...)), &settings) != nil || settings == nil {
		p.unanswered("go")
		return
	}
	settings["GOPROXY"] = p.goProxies(settings["GOPROXY"])
	if fields := strings.Fields(settings["GOSUMDB"]); len(fields) > 1 {
		settings["GOSUMDB"] = strings.TrimSpace(fields[0] + " " + p.allow(fields[1], "go env"))
	} else if len(fields) == 1 && fields[0] != "off" {
		name, _, _ := strings.Cut(fields[0], "+")
		p.allow("https://"+name, "go env")
	}
	for _, name := range names {
		if settings[name] != "" {
			p.Env[name] = settings[name]
		}
	}
	p.unknown("a module proxy may redirect to another host")
}

// goProxies keeps the separators of GOPROXY, which say when to try the next.
func (p *Plan) goProxies(list string) (kept string) {
	for list != "" {
		proxy, separator := list, ""
		if i := strings.IndexAny(list, ",|"); i >= 0 {
			proxy, separator = list[:i], list[i:i+1]
		}
		list = list[len(proxy)+len(separator):]
		proxy = strings.TrimSpace(proxy)
		switch {
		case proxy == "direct", proxy == "off", strings.HasPrefix(proxy, "file://"):
		case strings.Contains(proxy, "://"):
			proxy = p.allow(proxy, "go env")
		default:
			proxy = p.allow("https://"+proxy, "go env")
		}
		if proxy != "" {
			kept += proxy + separator
		}
	}
	return kept
}

// askNPM writes a user's .npmrc, so that the project's own still overrides it.
func (p *Plan) askNPM() {
	var settings map[string]any
	if json.Unmarshal([]byte(p.host.ask("npm", "config", "list", "--json")), &settings) != nil || settings["registry"] == nil {
		settings = map[string]any{"registry": strings.TrimSpace(p.host.ask("npm", "config", "get", "registry"))}
	}
	var npmrc string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if raw, ok := settings[name].(string); ok && (name == "registry" || strings.HasPrefix(name, "@") && strings.HasSuffix(name, ":registry")) {
			if registry := p.allow(raw, "npm config"); registry != "" {
				npmrc += name + "=" + registry + "\n"
			}
		}
	}
	if npmrc == "" {
		p.unanswered("npm")
		return
	}
	p.Seed["~/.npmrc"] = npmrc
}

func (p *Plan) askPip() {
	pip := "pip"
	if p.host.find(pip) == "" {
		pip = "pip3"
	}
	settings := assignments(p.host.ask(pip, "config", "list"))
	setting := func(name string) []string {
		value := cmp.Or(settings[":env:."+name], settings["install."+name], settings["global."+name])
		return strings.Fields(strings.ReplaceAll(value, `\n`, " "))
	}
	indexes := func(name string) string {
		var kept []string
		for _, raw := range setting(name) {
			kept = append(kept, p.allow(raw, "pip config"))
		}
		return strings.TrimSpace(strings.Join(kept, " "))
	}
	index, replaced := indexes("index-url"), len(setting("index-url")) > 0
	// The public index is not allowed beside a private one, since it would learn the names of private packages.
	if uvIndex, uvReplaced := p.askUV(); uvReplaced && !replaced {
		index, replaced = uvIndex, true
		p.note("pip will use uv's index, and the public one is not allowed")
	}
	for name, value := range map[string]string{
		"PIP_INDEX_URL": index, "PIP_EXTRA_INDEX_URL": indexes("extra-index-url"), "PIP_TRUSTED_HOST": strings.Join(setting("trusted-host"), " "),
	} {
		if value != "" {
			p.Env[name] = value
		}
	}
	if !replaced {
		_, help, _ := strings.Cut(p.host.ask(pip, "install", "--help"), "--index-url <url>")
		_, help, _ = strings.Cut(help, "(default")
		help, _, _ = strings.Cut(help, ")")
		index = p.allow(strings.Join(strings.Fields(help), ""), "pip's default")
		if index == "" {
			p.unanswered("pip")
			return
		}
		if p.allowPipFiles(pip, index) {
			return
		}
		if host := p.lockedDownloads(); host != "" {
			p.unknown("the project's lock file takes its wheels from " + host + ", which is not allowed on its word alone")
			p.note("the project's lock file takes its wheels from %s; if you trust that host, add it under network.allow", host)
			return
		}
	}
	p.unknown("pip's index may serve its files from another host")
}

// allowPipFiles allows the host that serves the files of pip's default index. Only pip's own code names it.
func (p *Plan) allowPipFiles(pip, index string) bool {
	python := "python3"
	if line, ok := strings.CutPrefix(string(hostfs.Head(p.host.find(pip), 256)), "#!"); ok {
		line, _, _ = strings.Cut(line, "\n")
		if name := filepath.Base(strings.TrimSpace(line)); strings.HasPrefix(name, "python") && p.host.find(name) != "" {
			python = name
		}
	}
	answer := strings.Fields(p.host.ask(python, "-c", "from pip._internal.models.index import PyPI as i; print(i.simple_url, i.file_storage_domain)"))
	return len(answer) == 2 && answer[0] == index && p.allow("https://"+answer[1], "pip's default") != ""
}

// lockedDownloads returns the one host of a lock file's wheels. The project
// chooses it, so it is only ever suggested.
func (p *Plan) lockedDownloads() string {
	for _, name := range []string{"uv.lock", "pylock.toml", "pdm.lock"} {
		hosts := map[string]bool{}
		for text := range strings.SplitSeq(read(filepath.Join(p.host.Workspace, name)), `"`) {
			if rest, ok := strings.CutPrefix(text, "https://"); ok && strings.HasSuffix(rest, ".whl") {
				authority, _, _ := strings.Cut(rest, "/")
				hosts[authority] = true
			}
		}
		for authority := range hosts {
			if host, err := contract.ParseHost(authority); err == nil && len(hosts) == 1 && host.Name() != "" && !host.IsLocalhost() {
				return host.Name()
			}
		}
	}
	return ""
}

// askCargo reads cargo's files, since only a nightly cargo prints its settings.
func (p *Plan) askCargo() {
	home := cmp.Or(p.host.get("CARGO_HOME"), filepath.Join(p.host.Home, ".cargo"))
	if !p.host.outside(home) {
		p.unanswered("cargo")
		return
	}
	settings := assignments(cmp.Or(read(filepath.Join(home, "config")), read(filepath.Join(home, "config.toml"))))
	var config string
	var hosts []string
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		value := settings[key]
		source := strings.HasPrefix(key, "source.")
		if source && strings.HasSuffix(key, ".registry") || strings.HasPrefix(key, "registries.") && strings.HasSuffix(key, ".index") {
			raw := strings.TrimPrefix(value, "sparse+")
			index := p.allow(raw, "cargo's config")
			if u, err := url.Parse(index); err == nil && index != "" {
				config += key + ` = "` + strings.TrimSuffix(value, raw) + index + "\"\n"
				hosts = append(hosts, u.Hostname())
			}
		} else if source && strings.HasSuffix(key, ".replace-with") {
			config += key + ` = "` + value + "\"\n"
		}
	}
	if len(hosts) > 0 {
		p.Seed["~/.cargo/config.toml"] = config
	}
	if p.allowCargoIndexes(home, hosts, settings["source.crates-io.replace-with"] != "") {
		return
	} else if len(hosts) == 0 {
		p.unanswered("cargo")
		return
	}
	p.unknown("cargo's registry may serve its files from another host")
}

// allowCargoIndexes allows what the indexes that cargo has fetched name. Each
// is kept in a folder HOST-HASH, and says where crates are downloaded.
func (p *Plan) allowCargoIndexes(home string, configured []string, replaced bool) (found bool) {
	top := filepath.Join(home, "registry", "index")
	entries, _ := os.ReadDir(top) // it has fetched none
	for _, entry := range entries {
		host, dir := entry.Name()[:max(strings.LastIndexByte(entry.Name(), '-'), 0)], filepath.Join(top, entry.Name())
		var index struct{ DL string }
		known := slices.Contains(configured, host)
		if !known && (replaced || hostfs.Exists(filepath.Join(dir, ".git"))) || json.Unmarshal([]byte(read(filepath.Join(dir, "config.json"))), &index) != nil {
			continue
		}
		if !known {
			p.allow("https://"+host, "cargo's cache")
		}
		found = p.allow(index.DL, "cargo's cache") != "" || found
	}
	return found
}

// assignments returns the quoted values of lines such as name = "value", by
// their names with that of any [table] before them.
func assignments(text string) map[string]string {
	values, table := map[string]string{}, ""
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		name, value, _ := strings.Cut(line, "=")
		value = strings.TrimSpace(value)
		switch {
		case strings.HasPrefix(line, "#"):
		case strings.HasPrefix(line, "["):
			table, _, _ = strings.Cut(line[1:], "]")
			table = strings.TrimSpace(table) + "."
		case strings.IndexAny(value, `"'`) == 0:
			values[table+strings.TrimSpace(name)], _, _ = strings.Cut(value[1:], value[:1])
		case strings.HasPrefix(value, "{"):
			inner := assignments(strings.ReplaceAll(value[1:], ",", "\n"))
			for key, value := range inner {
				values[table+strings.TrimSpace(name)+"."+key] = value
			}
		}
	}
	return values
}
