package preset

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
)

// Load reads a contract whose presets follow the user's own tools: their base URLs, their hosts and
// the workspace's remotes. All of that is in the contract's text and digest, so a change needs
// trust again. The error is a *contract.Error.
func (h Host) Load(path string) (*contract.Contract, error) {
	return h.LoadWith(contractfile.Options{Home: h.Home}, path)
}

// LoadWith is Load with these options.
func (h Host) LoadWith(options contractfile.Options, path string) (*contract.Contract, error) {
	c, err := options.Load(path)
	if err != nil {
		return nil, err
	}
	a := h.adapt(c.Extends, c.Files.Write)
	if a.err != nil {
		return nil, a.err
	} else if len(a.texts) == 0 {
		return c, nil
	}
	options.Presets = a.texts
	return options.Load(path)
}

// CheckBuiltIn is for a contract whose presets cannot follow the user, such as a catalog's. It
// refuses one that would send a key from the user's environment where the user's tools do not.
func (h Host) CheckBuiltIn(c *contract.Contract) error {
	a := h.adapt(func(name string) bool { return name != "github" && c.Extends(name) }, c.Files.Write)
	for _, p := range providers {
		taken := slices.ContainsFunc(c.Secrets, func(s contract.Secret) bool { return s.From.String() == "env:"+p.key })
		if slices.Contains(a.elsewhere, p.preset) && taken && h.get(p.key) != "" {
			a.refuse("your tools do not send $"+p.key+" to "+p.host+", but the catalog's preset:"+p.preset+" would",
				"ask for a class that binds the key to your gateway, or unset the base URL")
		}
	}
	return a.err
}

// An adapter works out the presets that differ for this user from the built-in ones.
type adapter struct {
	Host
	extends  func(preset string) bool
	writable []string

	texts     map[string]string // by the preset's name
	elsewhere []string          // the providers whose key does not go to their own host
	err       error             // the first refusal
}

func (h Host) adapt(extends func(string) bool, writable []string) *adapter {
	a := &adapter{Host: h, extends: extends, writable: writable, texts: map[string]string{}}
	for _, p := range providers {
		if extends(p.preset) {
			a.adaptProvider(p)
		}
	}
	if extends("claude-login") {
		a.checkLogin("claude-login", "api.anthropic.com", a.claudeRoutes())
	}
	if extends("codex-login") {
		a.checkLogin("codex-login", "chatgpt.com", a.codexLoginRoutes())
	}
	if extends("gemini-login") {
		a.checkLogin("gemini-login", "cloudcode-pa.googleapis.com", []route{{base: a.variable("CODE_ASSIST_ENDPOINT")}})
	}
	if base := a.variable("COPILOT_PROVIDER_BASE_URL"); extends("copilot") && base.value != "" {
		a.refuse(base.String()+" sends Copilot CLI to a provider of your own, but preset:copilot would send it to GitHub",
			"unset it, or leave the preset out: allow that host, and bind COPILOT_PROVIDER_API_KEY to it")
	}
	if extends("github") {
		a.adaptGitHub()
	}
	return a
}

func (a *adapter) refuse(msg, hint string) {
	if a.err == nil {
		a.err = &contract.Error{Msg: msg, Hint: hint}
	}
}

// A setting is a value from the user's environment or files.
type setting struct {
	name, value string
	file        string // or "" for the environment
}

func (s setting) String() string {
	if s.file == "" {
		return "$" + s.name
	}
	return s.name + " in " + s.file
}

func (s setting) isOn() bool {
	return slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(s.value))
}

func (h Host) variable(name string) setting { return setting{name: name, value: h.get(name)} }

// first returns the first setting that has a value.
func first(settings ...setting) setting {
	i := slices.IndexFunc(settings, func(s setting) bool { return s.value != "" })
	return settings[max(i, 0)]
}

// checkOrigin refuses a host that a project or a run could have chosen.
func (a *adapter) checkOrigin(s setting) {
	chosenIn := func(dir string) bool {
		real, err := filepath.EvalSymlinks(dir)
		return err == nil && !Host{Workspace: real}.outside(s.file)
	}
	if s.file != "" && (!a.outside(s.file) || slices.ContainsFunc(a.writable, chosenIn)) {
		a.refuse(fmt.Sprintf("%s says where a key goes, but a run can write that file", s),
			"keep the tool's settings outside the workspace and files.write")
	}
}

func (h Host) configDir() string {
	return cmp.Or(h.get("XDG_CONFIG_HOME"), filepath.Join(h.Home, ".config"))
}

// A text is a preset in the making. It is written as JSON, in which no setting can be more than a value.
type text struct {
	Version int      `json:"version"`
	Extends []string `json:"extends,omitempty"`
	Network struct {
		Allow []rule `json:"allow,omitempty"`
	} `json:"network,omitzero"`
	Secrets map[string]*binding `json:"secrets,omitempty"`
	Env     struct {
		Pass []string          `json:"pass,omitempty"`
		Set  map[string]string `json:"set,omitempty"`
	} `json:"env"`
}

type rule struct {
	Host      string   `json:"host"`
	Port      uint16   `json:"port,omitempty"`
	Methods   []string `json:"methods,omitempty"`
	Paths     []string `json:"paths,omitempty"`
	GraphQL   []string `json:"graphql,omitempty"`
	WebSocket bool     `json:"websocket,omitempty"`
	Approve   bool     `json:"approve,omitempty"`
	Fallback  bool     `json:"fallback,omitempty"`
}

type binding struct {
	From      string   `json:"from"`
	Hosts     []string `json:"hosts"`
	In        []string `json:"in,omitempty"`
	PlainHTTP bool     `json:"plain_http,omitempty"`
}

func newText() *text {
	t := &text{Version: contract.Version, Secrets: map[string]*binding{}}
	t.Env.Set = map[string]string{}
	return t
}

func (t *text) allow(rules ...rule) { t.Network.Allow = append(t.Network.Allow, rules...) }

func (t *text) String() string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(t) // it holds only strings, numbers and booleans
	return out.String()
}
