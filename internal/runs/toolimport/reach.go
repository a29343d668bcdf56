package toolimport

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/rules/preset"
)

// services says where the credentials of well-known services go, by a word in their names.
var services = []struct{ word, host, header string }{
	{"GITHUB", "api.github.com", "authorization"},
	{"GH", "api.github.com", "authorization"},
	{"GITLAB", "gitlab.com", "private-token"},
	{"SLACK", "slack.com", "authorization"},
	{"NOTION", "api.notion.com", "authorization"},
	{"LINEAR", "api.linear.app", "authorization"},
	{"STRIPE", "api.stripe.com", "authorization"},
	{"SENTRY", "sentry.io", "authorization"},
	{"FIGMA", "api.figma.com", "x-figma-token"},
	{"BRAVE", "api.search.brave.com", "x-subscription-token"},
	{"OPENAI", "api.openai.com", "authorization"},
	{"ANTHROPIC", "api.anthropic.com", "x-api-key"},
}

// noHost is where a secret goes until a person names its host. No such name can resolve.
const noHost = "name-the-host.invalid"

// bindSecrets sends a well-known service's secret to that service, and any other to the hosts that the server's own settings name.
func (c *command) bindSecrets() {
	named := unique(c.named)
	for i := range c.Secrets {
		s := &c.Secrets[i]
		s.hosts, s.in = named, []string{"header:authorization", "header:x-api-key"}
		for _, service := range services {
			if slices.Contains(strings.Split(s.Name, "_"), service.word) {
				s.in = unique([]string{"header:authorization", "header:" + service.header})
				s.hosts = slices.DeleteFunc(slices.Clone(named), func(host string) bool { // only another installation of that service
					return !slices.Contains(strings.Split(variableName(host+"_"+c.namedBy[host]), "_"), service.word)
				})
				if len(s.hosts) == 0 {
					s.hosts, c.allow = []string{service.host}, append(c.allow, service.host)
				}
				break
			}
		}
		for _, host := range s.hosts {
			_, loopback := endpoint("https://" + host)
			s.plainHTTP, c.production = s.plainHTTP || loopback, c.production || !loopback
		}
		if len(s.hosts) == 0 {
			s.hosts = []string{noHost}
			c.note("%s: nothing says where %s may go; name the host under secrets.%[2]s.hosts and the target's reach.network.allow", c.Name, s.Name)
		}
	}
}

func (c *command) allowURL(text string) {
	if host, _ := endpoint(text); host != "" {
		c.allow = append(c.allow, host)
		if strings.HasPrefix(text, "http") {
			c.named = append(c.named, host)
		}
	}
}

// grant shows the server a path, unless that would hand it what the gate depends on.
func (c *command) grant(path string, write bool) {
	switch {
	case hostfs.Within(c.Host.Home, path) || hostfs.Within(c.SecretsDir, path):
		c.Lacks("%s: %s is not granted, as it holds your home folder or Cordon's secrets; name the folders in it that the server needs", c.Name, path)
	case write && hostfs.Within(c.Contract, path):
		c.read = append(c.read, path)
		c.note("%s: it may only read %s, where the contract lies; for it to write there, keep the contract elsewhere, with --output", c.Name, c.short(path))
	case write:
		c.write = append(c.write, path)
	default:
		c.read = append(c.read, path)
	}
}

// shortest leaves out the paths that another, or one of covered, contains.
func (c *command) shortest(paths, covered []string) (kept []string) {
	covered = slices.Clone(covered)
	for _, path := range unique(paths) {
		if !slices.ContainsFunc(covered, func(dir string) bool { return hostfs.Within(path, dir) }) {
			kept, covered = append(kept, c.short(path)), append(covered, path)
		}
	}
	return kept
}

// reachWord grants what one word of the command names, and returns it with a path made absolute.
func (c *command) reachWord(words []string, i int, text string) string {
	c.allowURL(text)
	path := c.absolute(text)
	isPath := strings.ContainsAny(text, "/.~") || i > 1 && slices.ContainsFunc(words, func(w string) bool { return strings.Contains(w, "filesystem") })
	switch {
	case text == "" || !isPath || i == 0 && !strings.Contains(text, "/"):
		return text
	case !hostfs.Exists(path):
		if filepath.IsAbs(text) || strings.HasPrefix(text, "./") || strings.HasPrefix(text, "~/") {
			c.note("%s: %s is not granted, as it does not exist", c.Name, path)
		}
		return text
	case hostfs.IsDir(path):
		c.grant(path, i == 0 || !slices.Contains([]string{"--prefix", "--from", "--project", "--with-editable"}, words[i-1])) // those hold its code
	case slices.Contains([]string{".db", ".sqlite", ".sqlite3", ".duckdb"}, filepath.Ext(path)):
		c.grant(filepath.Dir(path), true) // its journal lies beside it
	case i == 0 || slices.Contains([]string{".js", ".mjs", ".cjs", ".ts", ".py"}, filepath.Ext(path)):
		c.grantPackage(path)
	}
	return path
}

// grantPackage shows a script the code that it imports: the installed packages around it, or else its own project.
func (c *command) grantPackage(script string) {
	script = hostfs.Resolved(script)
	if before, _, found := strings.Cut(script, "/node_modules/"); found {
		c.grant(before+"/node_modules", false)
		return
	}
	for dir := filepath.Dir(script); !hostfs.Within(c.Host.Home, dir) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if slices.ContainsFunc([]string{"package.json", "pyproject.toml", "requirements.txt"}, func(name string) bool { return hostfs.Exists(filepath.Join(dir, name)) }) {
			c.grant(dir, false)
			return
		}
	}
}

func (c *command) reachVariable(name, text string) {
	c.allowURL(text)
	if host, _ := endpoint(text); host != "" {
		c.namedBy[host] += "_" + name
	}
	switch {
	case name == "MEMORY_FILE_PATH" && strings.Contains(text, "/"):
		c.set[name] = c.absolute(text)
		c.grant(filepath.Dir(c.absolute(text)), true)
	case !filepath.IsAbs(text) || !hostfs.Exists(text):
	case namesCredential(strings.TrimSuffix(strings.TrimSuffix(name, "_FILE"), "_PATH")):
		c.note("%s: the file in $%s is not granted, as it seems to hold credentials; if the server must read it, list it under reach.files.read", c.Name, name)
	default:
		c.grant(text, false)
	}
}

// fit gives a launcher its registry, and a well-known server what it needs to work in a sandbox.
func (c *command) fit(words []string) []string {
	switch filepath.Base(words[0]) {
	case "npx", "bunx", "pnpx", "npm", "pnpm":
		c.addRegistry("node")
	case "uvx", "uv", "pipx":
		c.addRegistry("python")
	}
	has := func(name string) bool {
		return slices.ContainsFunc(words, func(w string) bool { return isPackage(w, name) })
	}
	if has("@playwright/mcp") || has("mcp-server-fetch") {
		c.note("%s: it reaches no site until you list that under its reach.network.allow", c.Name)
	}
	if has("@playwright/mcp") {
		return c.fitBrowser(words)
	}
	return words
}

// addRegistry asks the user's own tools where packages come from.
func (c *command) addRegistry(toolchain string) {
	if c.registries[toolchain] == nil {
		c.registries[toolchain], _ = preset.Draft(c.Host, []string{toolchain}) // the name is a preset's
	}
	plan := c.registries[toolchain]
	c.timeout = cmp.Or(c.timeout, "2m") // its first start is a download
	found := false
	for _, rule := range plan.Allow {
		if rule.Spec != "" {
			c.allow, found = append(c.allow, rule.Spec), true
			c.pinRegistry(rule.Spec)
		}
	}
	if !found {
		c.note("%s: no registry for %s was found; list it under the target's reach.network.allow", c.Name, toolchain)
	}
	set := func(name, text string) {
		if c.set[name] == nil && text != "" {
			c.set[name] = text
		}
	}
	for line := range strings.Lines(plan.Seed["~/.npmrc"]) {
		if registry, ok := strings.CutPrefix(strings.TrimSpace(line), "registry="); ok {
			set("npm_config_registry", registry)
			set("npm_config_update_notifier", "false")
		} else {
			c.note("%s: npm's registries for scopes are allowed but not set; if its package is in one, add --@SCOPE:registry=URL to its command", c.Name)
		}
	}
	for name, text := range plan.Env {
		set(name, text)
	}
	if plan.Env["UV_INDEX_URL"] == "" {
		set("UV_DEFAULT_INDEX", plan.Env["PIP_INDEX_URL"])
	}
}

// pinRegistry lets a company's registry lie on its own network. The user's tools named it, and the imported file did not.
func (c *command) pinRegistry(spec string) {
	rule, err := contract.ParseRule(spec)
	if err != nil || rule.Host.Name() == "" || rule.Host.IsLocalhost() {
		return
	}
	name := rule.Host.Name()
	if all := c.Lookup(name); len(all) > 0 && !slices.ContainsFunc(all, policy.IsPublic) && !policy.NoTarget(all[0]) {
		c.resolve[name] = all[0].Unmap().String()
		c.note("your registry %s is at %s, which is not public, so the contract pins it there", name, c.resolve[name])
	}
}

// fitBrowser allows for a sandbox, which has no display and in which Chromium cannot make one of its own.
func (c *command) fitBrowser(words []string) []string {
	lacks := func(flags ...string) bool {
		return !slices.ContainsFunc(words, func(w string) bool { flag, _, _ := strings.Cut(w, "="); return slices.Contains(flags, flag) })
	}
	for _, flag := range []string{"--headless", "--no-sandbox"} {
		if lacks(flag) {
			words = append(words, flag)
		}
	}
	if lacks("--user-data-dir", "--isolated") {
		words = append(words, "--isolated")
	}
	const chrome, chromium = "/opt/google/chrome", "/usr/bin/chromium"
	switch installed := filepath.Join(c.Host.Home, ".cache", "ms-playwright"); {
	case !lacks("--executable-path", "--cdp-endpoint"):
	case lacks("--browser") && hostfs.IsDir(chrome):
		c.grant(chrome, false)
	case lacks("--browser") && hostfs.Exists(chromium):
		words = append(words, "--executable-path", chromium)
	case hostfs.IsDir(installed):
		c.grant(installed, false)
		c.set["PLAYWRIGHT_BROWSERS_PATH"] = installed
	default:
		c.note("%s: no browser was found; install Chromium, and import again", c.Name)
	}
	return words
}
