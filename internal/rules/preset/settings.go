package preset

import (
	"cmp"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/cordon-run/cordon/internal/base/jsonc"
)

// decode reads a settings file into v, if there is one. A file that cannot be read may name a
// gateway, so it is refused. The parser's message may quote a key, and is left out.
func (a *adapter) decode(path string, v any) {
	text := read(path)
	var err error
	switch {
	case strings.TrimSpace(text) == "":
	case filepath.Ext(path) == ".toml":
		err = toml.Unmarshal([]byte(text), v)
	default:
		err = json.Unmarshal(jsonc.Plain(text), v)
	}
	if err != nil {
		a.refuse(path+" is malformed, so Cordon cannot tell where its tool sends keys", "mend the file; the tool itself will say where it is wrong")
	}
}

// claudeModels are the variables that name a gateway's models.
const claudeModels = "ANTHROPIC_MODEL ANTHROPIC_SMALL_FAST_MODEL ANTHROPIC_DEFAULT_OPUS_MODEL ANTHROPIC_DEFAULT_SONNET_MODEL ANTHROPIC_DEFAULT_HAIKU_MODEL"

// claudeVariables returns Claude Code's environment, in which its settings win over the shell.
// The project's own settings are not read.
func (a *adapter) claudeVariables() func(name string) setting {
	set := map[string]setting{}
	for _, path := range []string{
		a.claudeState(),
		a.claudeSettings(),
		"/etc/claude-code/managed-settings.json",
	} {
		var file struct{ Env map[string]json.RawMessage }
		if filepath.Base(path) != ".claude.json" {
			a.decode(path, &file)
		} else if text := read(path); strings.Contains(text, "ANTHROPIC_") { // it is large, and Claude Code may be writing it
			_ = json.Unmarshal([]byte(text), &file)
		}
		for name, raw := range file.Env {
			value := string(raw) // a number or a boolean
			_ = json.Unmarshal(raw, &value)
			set[name] = setting{name, value, path}
		}
	}
	return func(name string) setting { return cmp.Or(set[name], a.variable(name)) }
}

func (a *adapter) claudeRoutes() []route {
	get := a.claudeVariables()
	for _, cloud := range []string{"BEDROCK", "VERTEX", "FOUNDRY"} {
		if get("CLAUDE_CODE_USE_" + cloud).isOn() {
			return a.cloudRoutes(cloud, get)
		}
	}
	r := route{base: get("ANTHROPIC_BASE_URL"), key: setting{name: "ANTHROPIC_API_KEY"}}
	if r.base.value != "" {
		r.env = map[string]string{r.base.name: r.base.value}
	}
	return anthropicKeys(r, get)
}

// anthropicKeys gives a route for each of the two keys that is set, or else r as it is.
func anthropicKeys(r route, get func(string) setting) (routes []route) {
	for _, name := range []string{"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"} {
		if key := get(name); key.value != "" {
			routes = append(routes, route{base: r.base, key: setting{name: name, file: key.file}, env: r.env})
		}
	}
	if routes == nil {
		return []route{r}
	}
	return routes
}

// cloudRoutes follows Claude Code to a cloud, where that takes a key that Cordon can hold.
func (a *adapter) cloudRoutes(cloud string, get func(string) setting) []route {
	use, skip := get("CLAUDE_CODE_USE_"+cloud), get("CLAUDE_CODE_SKIP_"+cloud+"_AUTH")
	r := route{base: get("ANTHROPIC_" + cloud + "_BASE_URL"), env: map[string]string{}}
	for _, s := range []setting{use, skip, r.base, get("AWS_REGION"), get("CLOUD_ML_REGION"), get("ANTHROPIC_VERTEX_PROJECT_ID"), get("ANTHROPIC_FOUNDRY_RESOURCE")} {
		if s.value != "" {
			r.env[s.name] = s.value
		}
	}
	// The usual host has one label from a setting, which must not be able to name another domain.
	usual := func(before string, label setting, after string) setting {
		if label.value != "" && strings.Trim(strings.ToLower(label.value), "abcdefghijklmnopqrstuvwxyz0123456789-") == "" {
			label.value = before + label.value + after
			return label
		}
		return setting{}
	}
	switch {
	case skip.isOn():
		r.key = get("ANTHROPIC_AUTH_TOKEN")
	case cloud == "BEDROCK":
		region := first(get("AWS_REGION"), setting{use.name, "us-east-1", use.file})
		r.base, r.key = first(r.base, usual("https://bedrock-runtime.", region, ".amazonaws.com")), get("AWS_BEARER_TOKEN_BEDROCK")
	case cloud == "FOUNDRY":
		r.base, r.key = first(r.base, usual("https://", get("ANTHROPIC_FOUNDRY_RESOURCE"), ".services.ai.azure.com")), get("ANTHROPIC_FOUNDRY_API_KEY")
		r.in = "header:api-key"
	}
	if r.base.value == "" || r.key.value == "" && !skip.isOn() {
		a.refuse(use.String()+" sends Claude Code to a cloud, and there is no key for it that Cordon can hold",
			"set AWS_BEARER_TOKEN_BEDROCK or ANTHROPIC_FOUNDRY_API_KEY, or extend preset:claude-base and bind a token yourself")
	}
	if r.key.value == "" {
		r.key = setting{}
	}
	return []route{r}
}

type codexChoice struct {
	Provider    string `toml:"model_provider"`
	BaseURL     string `toml:"openai_base_url"`
	ChatGPTBase string `toml:"chatgpt_base_url"`
}

type codexConfig struct {
	codexChoice
	Store     string                 `toml:"cli_auth_credentials_store"`
	Profile   string                 `toml:"profile"`
	Profiles  map[string]codexChoice `toml:"profiles"`
	Providers map[string]struct {
		BaseURL    string            `toml:"base_url"`
		EnvKey     string            `toml:"env_key"`
		Headers    map[string]string `toml:"env_http_headers"`
		OpenAIAuth bool              `toml:"requires_openai_auth"`
		Token      string            `toml:"experimental_bearer_token"`
	} `toml:"model_providers"`

	path string
}

// codexConfig returns Codex's settings with its default profile applied.
func (a *adapter) codexConfig() codexConfig {
	c := codexConfig{path: filepath.Join(a.codexDir(), "config.toml")}
	a.decode(c.path, &c)
	p := c.Profiles[c.Profile]
	c.codexChoice = codexChoice{cmp.Or(p.Provider, c.Provider, "openai"), cmp.Or(p.BaseURL, c.BaseURL), cmp.Or(p.ChatGPTBase, c.ChatGPTBase)}
	return c
}

func (a *adapter) codexRoutes() []route {
	c := a.codexConfig()
	if c.Provider == "openai" {
		r := route{base: first(setting{"openai_base_url", c.BaseURL, c.path}, a.variable("OPENAI_BASE_URL")), key: setting{name: "OPENAI_API_KEY"}}
		if r.base.value != "" {
			r.env = map[string]string{"OPENAI_BASE_URL": r.base.value}
		}
		return []route{r}
	}
	p := c.Providers[c.Provider]
	builtIn := map[string]string{"oss": "http://localhost:11434", "ollama": "http://localhost:11434", "lmstudio": "http://localhost:1234"}
	base := setting{"the provider " + c.Provider, cmp.Or(p.BaseURL, builtIn[c.Provider]), c.path}
	if base.value == "" || p.Token != "" {
		a.refuse(base.String()+" has no base_url, or has its key written in the file", "give it base_url, and name the key's variable with env_key")
	}
	routes := []route{{base: base, key: setting{name: p.EnvKey}}}
	if p.OpenAIAuth && p.EnvKey == "" {
		routes[0].key.name = "OPENAI_API_KEY"
	}
	for _, header := range slices.Sorted(maps.Keys(p.Headers)) {
		if name := p.Headers[header]; name == p.EnvKey {
			routes[0].in += " header:" + header
		} else if len(a.get(name)) >= 16 { // a shorter one is no key
			routes = append(routes, route{base: base, key: setting{name: name}, in: "header:" + header})
		}
	}
	return routes
}

func (a *adapter) codexLoginRoutes() []route {
	c := a.codexConfig()
	return append(a.codexRoutes(), route{base: setting{"chatgpt_base_url", c.ChatGPTBase, c.path}})
}

// geminiRoutes reads the .env file of the home that Gemini CLI loads, over which the shell wins.
func (a *adapter) geminiRoutes() []route {
	path := a.geminiEnv()
	set := map[string]string{}
	for line := range strings.Lines(read(path)) {
		name, value, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "export "), "=")
		value, _, _ = strings.Cut(value, " #")
		set[strings.TrimSpace(name)] = strings.Trim(value, " \t\"'")
	}
	get := func(name string) setting { return first(a.variable(name), setting{name, set[name], path}) }
	if use := get("GOOGLE_GENAI_USE_VERTEXAI"); use.isOn() {
		a.refuse(use.String()+" sends Gemini CLI to Vertex AI, which preset:gemini does not reach", "unset it, or leave the preset out and bind a token yourself")
	}
	r := route{base: get("GOOGLE_GEMINI_BASE_URL"), key: setting{name: "GEMINI_API_KEY"}}
	if r.base.value != "" {
		r.env = map[string]string{r.base.name: r.base.value}
	}
	return []route{r}
}

// opencodeRoutes returns the base URLs to which opencode's own settings send a provider's key:
// that provider's, and that of any other which names the key's variable.
func (a *adapter) opencodeRoutes(p provider) (routes []route) {
	dir := filepath.Join(a.configDir(), "opencode")
	bases, keys := map[string]setting{}, map[string]string{}
	for _, path := range []string{dir + "/config.json", dir + "/opencode.json", dir + "/opencode.jsonc", a.get("OPENCODE_CONFIG")} {
		var file struct {
			Provider map[string]struct {
				Options struct{ BaseURL, APIKey string }
			}
		}
		a.decode(path, &file)
		for name, entry := range file.Provider {
			bases[name] = first(setting{"the provider " + name, entry.Options.BaseURL, path}, bases[name])
			keys[name] = cmp.Or(entry.Options.APIKey, keys[name])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(bases)) {
		r := route{base: bases[name], key: setting{name: p.key}}
		if variable, ok := opencodeVariable(r.base.value); ok {
			r.base.value = a.get(variable)
			r.env = map[string]string{variable: r.base.value}
		}
		variable, named := opencodeVariable(keys[name])
		if name == p.preset && named && variable != "GOOGLE_GENERATIVE_AI_API_KEY" {
			r.key.name = variable
		}
		if r.base.value != "" && (name == p.preset || variable == p.key) {
			routes = append(routes, r)
		}
	}
	return routes
}

// opencodeVariable reads {env:NAME}.
func opencodeVariable(value string) (string, bool) {
	name, ok := strings.CutPrefix(value, "{env:")
	return strings.TrimSuffix(name, "}"), ok && strings.HasSuffix(name, "}")
}
