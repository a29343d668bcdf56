package preset

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// agents are named alike as programs and as presets.
var agents = []string{"claude", "codex", "gemini", "opencode"}

// A credential is one way in which an agent can be signed in.
type credential struct {
	agent, preset string
	secret        string // as the preset names it
	variable      string // that holds it outside, or "" for a login
}

// credentials is in order of preference.
var credentials = [...]credential{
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

func (h Host) has(c credential) bool {
	switch {
	case c.variable != "":
		return h.get(c.variable) != ""
	case c.agent == "claude":
		return exists(filepath.Join(cmp.Or(h.get("CLAUDE_CONFIG_DIR"), filepath.Join(h.Home, ".claude")), ".credentials.json"))
	default:
		return exists(filepath.Join(cmp.Or(h.get("CODEX_HOME"), filepath.Join(h.Home, ".codex")), "auth.json"))
	}
}

// signedIn returns the agent's credentials that are there, one for each
// preset, and else says what it looked for.
func (h Host) signedIn(agent string) (found []credential, lacking string) {
	var sought []string
	for _, c := range credentials {
		if c.agent != agent {
			continue
		}
		sought = append(sought, cmp.Or(c.variable, "login"))
		if h.has(c) && !slices.ContainsFunc(found, func(other credential) bool { return other.preset == c.preset }) {
			found = append(found, c)
		}
	}
	return found, "no " + strings.Join(sought, " or ")
}

// detectAgents leaves out an agent with no credential, whose preset would stop every run.
func (p *Plan) detectAgents() (names []string) {
	for _, agent := range agents {
		if p.host.find(agent) == "" {
			continue
		}
		if found, lacking := p.host.signedIn(agent); len(found) > 0 {
			names = append(names, agent)
		} else {
			p.note("left out %s, which is installed but has %s", agent, lacking)
		}
	}
	return names
}

func (p *Plan) addAgent(agent string) {
	found, lacking := p.host.signedIn(agent)
	switch {
	case agent == "opencode":
		if p.extend(agent); len(found) == 0 {
			p.note("opencode has %s; add its provider's preset or secret to the contract", lacking)
		}
	case len(found) == 0:
		p.extend(agent)
		p.note("%s has %s; no run will start until the key is set", agent, lacking)
	default:
		found = found[:1]
	}
	for _, c := range found {
		if p.extend(c.preset); c.variable != c.secret {
			p.From[c.secret] = "env:" + c.variable
		}
	}
}
