package preset

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// A provider is the preset of a model's API.
type provider struct {
	preset, host, key string
	in                string // where requests carry the key, besides the Authorization header
	bases             string // the variables by which its clients are sent elsewhere
	agent             string // the preset of its own agent
	routes            func(*adapter) []route
}

var providers = [...]provider{
	{"anthropic", "api.anthropic.com", "ANTHROPIC_API_KEY", "header:x-api-key", "ANTHROPIC_BASE_URL", "claude", (*adapter).claudeRoutes},
	{"openai", "api.openai.com", "OPENAI_API_KEY", "", "OPENAI_BASE_URL OPENAI_API_BASE", "codex", (*adapter).codexRoutes},
	{"google", "generativelanguage.googleapis.com", "GEMINI_API_KEY", "header:x-goog-api-key query:key", "GOOGLE_GEMINI_BASE_URL", "gemini", (*adapter).geminiRoutes},
	{"openrouter", "openrouter.ai", "OPENROUTER_API_KEY", "", "OPENROUTER_BASE_URL OPENROUTER_API_BASE", "", nil},
}

// A route is a URL to which one of the user's tools sends requests, and the key that goes with them.
type route struct {
	base setting           // with no value, the provider's own host
	key  setting           // only its name and file count; with no name, there is none
	in   string            // more places for the key
	env  map[string]string // what points the tool there inside
}

// variableRoutes follows the variables that the provider's libraries read.
func (a *adapter) variableRoutes(p provider) []route {
	r := route{key: setting{name: p.key}, env: map[string]string{}}
	for _, name := range slices.Backward(strings.Fields(p.bases)) {
		if base := a.variable(name); base.value != "" {
			r.base, r.env[name] = base, base.value
		}
	}
	if p.preset == "anthropic" {
		return anthropicKeys(r, a.variable)
	}
	return []route{r}
}

func (a *adapter) adaptProvider(p provider) {
	var routes []route
	if p.agent != "" && a.extends(p.agent) {
		routes = p.routes(a)
	}
	if a.extends("opencode") {
		// With no word of its own on this key, opencode is no reason to send it to a second host.
		routes = append(routes, a.opencodeRoutes(p)...)
	}
	if len(routes) == 0 {
		routes = a.variableRoutes(p)
	}
	if !slices.ContainsFunc(routes, func(r route) bool { return r.base.value != "" || r.key != setting{name: p.key} }) {
		return
	}
	t := newText()
	for _, r := range routes {
		a.addRoute(t, p, r)
	}
	own := t.Secrets[p.key]
	if own == nil || !slices.Contains(own.Hosts, p.host+":443") {
		a.elsewhere = append(a.elsewhere, p.preset)
	}
	switch {
	case p.preset == "anthropic":
		t.Env.Pass = strings.Fields(claudeModels)
	case p.preset == "google":
		t.Env.Set["GOOGLE_GENERATIVE_AI_API_KEY"] = "${GEMINI_API_KEY}"
	case p.preset == "openai" && own == nil: // there is no key for Codex's auth.json
		codex := newText()
		codex.Extends = []string{"preset:codex-base", "preset:openai"}
		a.texts["codex"] = codex.String()
	}
	a.texts[p.preset] = t.String()
}

func (a *adapter) addRoute(t *text, p provider, r route) {
	base := r.base
	base.value = cmp.Or(base.value, "https://"+p.host)
	u, endpoint, ok := a.parseBase(base)
	if !ok {
		return
	}
	allowed := rule{Host: endpoint.Host.String(), Port: endpoint.Port}
	if path := strings.TrimRight(u.Path, "/"); path != "" && allowed.Host != p.host { // a gateway's other paths may be other customers'
		allowed.Paths, allowed.WebSocket = []string{contract.EscapeGlob(path) + "/**"}, true
	}
	t.allow(allowed)
	maps.Copy(t.Env.Set, r.env)
	if r.key.name == "" {
		return
	}
	if u.Scheme == "http" && !endpoint.Host.IsLocalhost() {
		a.refuse(base.String()+" is plain HTTP, over which Cordon sends no key to another machine", "use the gateway's https URL")
	}
	if t.Secrets[r.key.name] == nil {
		t.Secrets[r.key.name] = &binding{From: a.sourceOf(r.key), In: strings.Fields(p.in + " header:authorization " + r.in)}
	}
	b := t.Secrets[r.key.name]
	if b.From != a.sourceOf(r.key) {
		a.refuse("two of your tools have different keys named "+r.key.name, "give each tool a contract of its own")
	}
	b.Hosts, b.PlainHTTP = append(b.Hosts, endpoint.String()), b.PlainHTTP || u.Scheme == "http"
}

// sourceOf takes a key from the environment, or from the env table of Claude Code's settings.
func (a *adapter) sourceOf(key setting) string {
	if key.file == "" {
		return "env:" + key.name
	}
	return "setting:" + a.fromHome(key.file) + "#env." + key.name
}

// parseBase never quotes the URL, which may hold a credential.
func (a *adapter) parseBase(base setting) (*url.URL, contract.Rule, bool) {
	a.checkOrigin(base)
	u, endpoint, ok := parseURL(base.value)
	if !ok {
		a.refuse(base.String()+" is not a URL for HTTP, so Cordon cannot tell where the key goes", "write it as https://HOST/PATH, or remove it")
	} else if u.User != nil || len(credential.InText(base.value)) > 0 {
		a.refuse(base.String()+" has a credential in it, which a run would read", "keep the key in its own variable, and out of the URL")
	}
	return u, endpoint, ok
}

// parseURL also returns the one endpoint that a URL for HTTP names.
func parseURL(raw string) (*url.URL, contract.Rule, bool) {
	u, err := url.Parse(strings.TrimSpace(raw))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return nil, contract.Rule{}, false
	}
	port := "443"
	if u.Scheme == "http" {
		port = "80"
	}
	endpoint, err := contract.ParseRule(strings.TrimSuffix(u.Host, ":"+u.Port()) + ":" + cmp.Or(u.Port(), port))
	return u, endpoint, err == nil && !endpoint.Wildcard
}

// checkLogin refuses a login that the user's own agent would not send straight to its provider.
func (a *adapter) checkLogin(preset, host string, routes []route) {
	for _, r := range routes {
		if _, endpoint, ok := parseURL(r.base.value); r.base.value != "" && (!ok || endpoint.String() != host+":443") {
			a.refuse(r.base.String()+" sends your agent elsewhere, but preset:"+preset+" would send it to "+host,
				"use preset:"+strings.TrimSuffix(preset, "-login")+" with the gateway's key, or remove that setting")
		}
	}
}
