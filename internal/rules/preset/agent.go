package preset

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
)

// agents are named alike as programs and as presets.
var agents = []string{"claude", "codex", "gemini", "opencode"}

// A signIn is one way in which an agent can be signed in.
type signIn struct {
	agent, preset string
	secret        string // as the preset names it
	variable      string // that holds it outside, or "" for a login
}

// signIns is in order of preference.
var signIns = [...]signIn{
	{"claude", "claude", "ANTHROPIC_API_KEY", "ANTHROPIC_API_KEY"},
	{"claude", "claude-login", "", ""},
	{"codex", "codex", "OPENAI_API_KEY", "OPENAI_API_KEY"},
	{"codex", "codex", "OPENAI_API_KEY", "CODEX_API_KEY"},
	{"codex", "codex-login", "", ""},
	{"gemini", "gemini", "GEMINI_API_KEY", "GEMINI_API_KEY"},
	{"opencode", "anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_API_KEY"},
	{"opencode", "openai", "OPENAI_API_KEY", "OPENAI_API_KEY"},
	{"opencode", "openrouter", "OPENROUTER_API_KEY", "OPENROUTER_API_KEY"},
	{"opencode", "google", "GEMINI_API_KEY", "GEMINI_API_KEY"},
	{"opencode", "google", "GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"},
}

func (h Host) has(c signIn) bool {
	switch {
	case c.variable != "":
		return h.get(c.variable) != ""
	case c.agent == "claude":
		return hostfs.Exists(filepath.Join(cmp.Or(h.get("CLAUDE_CONFIG_DIR"), filepath.Join(h.Home, ".claude")), ".credentials.json"))
	default:
		return hostfs.Exists(filepath.Join(cmp.Or(h.get("CODEX_HOME"), filepath.Join(h.Home, ".codex")), "auth.json"))
	}
}

// signedIn returns the agent's credentials that are there, one for each
// preset, and else says what it looked for.
func (h Host) signedIn(agent string) (found []signIn, lacking string) {
	if agent == "claude" || agent == "codex" {
		if h.usesOwnSignIn(agent) {
			return []signIn{{agent: agent, preset: agent}}, ""
		}
	}
	var sought []string
	for _, c := range signIns {
		if c.agent != agent {
			continue
		}
		sought = append(sought, cmp.Or(c.variable, "login"))
		if h.has(c) && !slices.ContainsFunc(found, func(other signIn) bool { return other.preset == c.preset }) {
			found = append(found, c)
		}
	}
	return found, "no " + strings.Join(sought, " or ")
}

// usesOwnSignIn reports whether an agent's settings give it another key than the usual variable, or a
// model that needs none. Its preset follows them when the contract is loaded.
func (h Host) usesOwnSignIn(agent string) bool {
	a := &adapter{Host: h}
	for _, p := range providers {
		if p.agent == agent {
			return slices.ContainsFunc(p.routes(a), func(r route) bool {
				return r.key != setting{name: p.key} && (r.key.name == "" || r.key.file != "" || h.get(r.key.name) != "")
			})
		}
	}
	return false
}

// detectAgents leaves out an agent with no credential, whose preset would stop every run.
func (p *Plan) detectAgents() (names []string) {
	for _, agent := range agents {
		if p.host.find(agent) == "" {
			continue
		}
		found, lacking := p.host.signedIn(agent)
		if len(found) == 0 {
			p.note("left out %s, which is installed but has %s", agent, lacking)
			continue
		}
		alone := func(name string) bool {
			return name == found[0].preset || name == agent && (agent == "opencode" || agent == found[0].preset) ||
				slices.ContainsFunc(providers[:], func(p provider) bool { return p.preset == name && p.agent == found[0].preset })
		}
		if err := p.host.adapt(alone, nil).err; err != nil {
			p.note("left out %s: %v", agent, err)
			continue
		}
		names = append(names, agent)
	}
	return names
}

func (p *Plan) addAgent(agent string) {
	found, lacking := p.host.signedIn(agent)
	switch {
	case agent == "opencode":
		p.extend(agent)
		if len(found) == 0 {
			p.note("opencode has %s; add its provider's preset or secret to the contract", lacking)
		}
	case len(found) == 0:
		p.extend(agent)
		p.note("%s has %s; no run will start until the key is set", agent, lacking)
	default:
		found = found[:1]
	}
	for _, c := range found {
		p.extend(c.preset)
		if c.variable != c.secret {
			p.From[c.secret] = "env:" + c.variable
		}
	}
}
