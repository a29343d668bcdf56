package preset

import (
	"slices"
	"strings"
)

// agents are named alike as programs and as presets.
var agents = []string{"claude", "codex", "copilot", "gemini", "opencode"}

// A signIn is one way in which an agent can be signed in.
type signIn struct {
	agent, preset string
	secret        string // as the preset names it
	place         place
}

// A place is where a credential may be kept.
type place struct {
	name string // for a message; with none, it is not worth naming
	// find returns the secret's source if the credential is there.
	find func(Host) string
}

// signIns is in order of preference.
func signIns() []signIn {
	const anthropic, openai, google, router, copilot = "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "OPENROUTER_API_KEY", "COPILOT_GITHUB_TOKEN"
	return []signIn{
		{"claude", "claude", anthropic, inVariable(anthropic)},
		{"claude", "claude", anthropic, place{find: Host.claudeHelper}},
		{"claude", "claude-login", "CLAUDE_CODE_OAUTH_TOKEN", inVariable("CLAUDE_CODE_OAUTH_TOKEN")},
		{"claude", "claude-login", "CLAUDE_CODE_OAUTH_TOKEN", inSetting(Host.claudeSettings, "env", "CLAUDE_CODE_OAUTH_TOKEN")},
		{"claude", "claude-login", "", place{"login", Host.claudeLogin}},
		{"claude", "claude", anthropic, inSetting(Host.claudeState, "primaryApiKey")},
		{"codex", "codex", openai, inVariable(openai)},
		{"codex", "codex", openai, inVariable("CODEX_API_KEY")},
		{"codex", "codex-login", "", place{"login", inSetting(Host.codexAuth, "tokens", "access_token").find}},
		{"codex", "codex", openai, inSetting(Host.codexAuth, openai)},
		{"copilot", "copilot", copilot, inVariable(copilot)},
		{"copilot", "copilot", copilot, inVariable("GH_TOKEN")},
		{"copilot", "copilot", copilot, inVariable("GITHUB_TOKEN")},
		{"copilot", "copilot", copilot, place{"login", Host.copilotLogin}},
		{"copilot", "copilot", copilot, place{find: Host.ghLogin}},
		{"gemini", "gemini-login", "", place{find: Host.chosenGeminiLogin}},
		{"gemini", "gemini", google, inVariable(google)},
		{"gemini", "gemini", google, place{find: Host.geminiDotenv}},
		{"gemini", "gemini-login", "", place{"login", inSetting(Host.geminiAuth, "access_token").find}},
		{"opencode", "anthropic", anthropic, inVariable(anthropic)},
		{"opencode", "anthropic", anthropic, inSetting(Host.opencodeAuth, "anthropic", "key")},
		{"opencode", "openai", openai, inVariable(openai)},
		{"opencode", "openai", openai, inSetting(Host.opencodeAuth, "openai", "key")},
		{"opencode", "openrouter", router, inVariable(router)},
		{"opencode", "openrouter", router, inSetting(Host.opencodeAuth, "openrouter", "key")},
		{"opencode", "google", google, inVariable(google)},
		{"opencode", "google", google, inVariable("GOOGLE_GENERATIVE_AI_API_KEY")},
		{"opencode", "google", google, inSetting(Host.opencodeAuth, "google", "key")},
	}
}

// A credentialFound is a sign-in that is there, with its secret's source.
type credentialFound struct {
	signIn
	from string
}

// signedIn returns the agent's credentials that are there, one for each
// preset, and else says what it looked for.
func (h Host) signedIn(agent string) (found []credentialFound, lacking string) {
	if agent == "claude" || agent == "codex" {
		if h.usesOwnSignIn(agent) {
			return []credentialFound{{signIn: signIn{agent: agent, preset: agent}}}, ""
		}
	}
	var sought []string
	for _, c := range signIns() {
		if c.agent != agent || slices.ContainsFunc(found, func(other credentialFound) bool { return other.preset == c.preset }) {
			continue
		}
		if c.place.name != "" {
			sought = append(sought, c.place.name)
		}
		if from := c.place.find(h); from != "" {
			found = append(found, credentialFound{c, from})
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
			p.note("left out %s, which is installed but has %s%s", agent, lacking, p.host.unusableSignIn(agent))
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
			p.note("opencode has %s; add its provider's preset or secret to the contract%s", lacking, p.host.unusableSignIn(agent))
		} else if more := p.host.unusableSignIn(agent); more != "" {
			p.note("left out some of opencode's providers%s", more)
		}
	case len(found) == 0:
		p.extend(agent)
		p.note("%s has %s; no run will start until the key is set%s", agent, lacking, p.host.unusableSignIn(agent))
	default:
		found = found[:1]
	}
	for _, c := range found {
		p.extend(c.preset)
		if c.secret != "" && (c.from != "env:"+c.secret || strings.HasSuffix(c.preset, "-login")) {
			p.From[c.secret] = c.from
		}
	}
}
