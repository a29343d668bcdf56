package preset

import (
	"cmp"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/joho/godotenv"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/base/jsonc"
)

// Where agents keep their credentials. A file in the workspace is never taken for one of these.

func (h Host) claudeDir() string {
	return cmp.Or(h.get("CLAUDE_CONFIG_DIR"), filepath.Join(h.Home, ".claude"))
}

func (h Host) claudeSettings() string { return filepath.Join(h.claudeDir(), "settings.json") }

func (h Host) claudeState() string {
	return filepath.Join(cmp.Or(h.get("CLAUDE_CONFIG_DIR"), h.Home), ".claude.json")
}

func (h Host) codexDir() string { return cmp.Or(h.get("CODEX_HOME"), filepath.Join(h.Home, ".codex")) }

func (h Host) codexAuth() string { return filepath.Join(h.codexDir(), "auth.json") }

func (h Host) geminiDir() string {
	return filepath.Join(cmp.Or(h.get("GEMINI_CLI_HOME"), h.Home), ".gemini")
}

func (h Host) geminiAuth() string { return filepath.Join(h.geminiDir(), "oauth_creds.json") }

// geminiEnv is the .env file of the home that Gemini CLI loads.
func (h Host) geminiEnv() string {
	if path := filepath.Join(h.geminiDir(), ".env"); hostfs.Exists(path) {
		return path
	}
	return filepath.Join(h.Home, ".env")
}

func (h Host) opencodeAuth() string {
	return filepath.Join(cmp.Or(h.get("XDG_DATA_HOME"), filepath.Join(h.Home, ".local", "share")), "opencode", "auth.json")
}

func (h Host) copilotConfig() string {
	return filepath.Join(cmp.Or(h.get("COPILOT_HOME"), filepath.Join(h.Home, ".copilot")), "config.json")
}

// valueIn returns what a JSON file has under the keys, or nil.
func (h Host) valueIn(path string, keys ...string) (value any) {
	if !h.outside(path) || json.Unmarshal(jsonc.Plain(read(path)), &value) != nil {
		return nil
	}
	for _, key := range keys {
		table, _ := value.(map[string]any)
		value = table[key]
	}
	return value
}

func (h Host) textIn(path string, keys ...string) string {
	text, _ := h.valueIn(path, keys...).(string)
	return text
}

// fromHome spells a path as a contract that others may use would.
func (h Host) fromHome(path string) string {
	if rest, ok := strings.CutPrefix(path, h.Home+"/"); ok {
		return "~/" + rest
	}
	return path
}

func inVariable(name string) place {
	return place{name, func(h Host) string {
		if h.get(name) == "" {
			return ""
		}
		return "env:" + name
	}}
}

func inSetting(file func(Host) string, keys ...string) place {
	return place{find: func(h Host) string {
		if h.textIn(file(h), keys...) == "" {
			return ""
		}
		return "setting:" + h.fromHome(file(h)) + "#" + strings.Join(keys, ".")
	}}
}

func (h Host) claudeHelper() string {
	if command := h.textIn(h.claudeSettings(), "apiKeyHelper"); command != "" {
		return "command:" + command
	}
	return ""
}

// claudeLogin passes over a file that has only the logins of MCP servers.
func (h Host) claudeLogin() string {
	return inSetting(func(Host) string { return filepath.Join(h.claudeDir(), ".credentials.json") }, "claudeAiOauth", "accessToken").find(h)
}

// chosenGeminiLogin finds a login that Gemini CLI is set to use, even if there is a key.
func (h Host) chosenGeminiLogin() string {
	if h.textIn(filepath.Join(h.geminiDir(), "settings.json"), "security", "auth", "selectedType") != "oauth-personal" {
		return ""
	}
	return inSetting(Host.geminiAuth, "access_token").find(h)
}

func (h Host) geminiDotenv() string {
	if set, _ := godotenv.Unmarshal(read(h.geminiEnv())); set["GEMINI_API_KEY"] == "" || !h.outside(h.geminiEnv()) {
		return ""
	}
	return "dotenv:" + h.fromHome(h.geminiEnv()) + "#GEMINI_API_KEY"
}

// copilotLogin finds the token that "copilot login" writes where there is no keyring.
func (h Host) copilotLogin() string {
	const site = "https://" + publicGitHub + ":"
	for _, key := range []string{"copilotTokens", "copilot_tokens"} {
		tokens, _ := h.valueIn(h.copilotConfig(), key).(map[string]any)
		last := site + h.textIn(h.copilotConfig(), "lastLoggedInUser", "login")
		for _, account := range append([]string{last}, slices.Sorted(maps.Keys(tokens))...) {
			if tokens[account] != nil && strings.HasPrefix(account, site) {
				return inSetting(Host.copilotConfig, key, account).find(h)
			}
		}
	}
	return ""
}

func (h Host) ghLogin() string {
	if _, known := (&adapter{Host: h}).ghHosts(); h.find("gh") == "" || !slices.Contains(known, publicGitHub) {
		return ""
	}
	return "command:gh auth token --hostname " + publicGitHub
}

// unusableSignIn ends the message for an agent with no credential, if it has one that Cordon cannot hold.
func (h Host) unusableSignIn(agent string) string {
	const keyring = ". Cordon does not read a keyring; "
	switch agent {
	case "codex":
		if store := (&adapter{Host: h}).codexConfig().Store; store != "" && store != "file" {
			return keyring + "keep a login in a file with: codex -c cli_auth_credentials_store=file login"
		}
	case "copilot":
		if h.valueIn(h.copilotConfig(), "lastLoggedInUser") != nil {
			return keyring + "Copilot CLI also takes gh's login, so run: gh auth login"
		}
	case "gemini":
		switch h.textIn(filepath.Join(h.geminiDir(), "settings.json"), "security", "auth", "selectedType") {
		case "gemini-api-key":
			return keyring + "write GEMINI_API_KEY=... in " + h.fromHome(filepath.Join(h.geminiDir(), ".env"))
		case "oauth-personal":
			return keyring + "keep a login in a file with: GEMINI_FORCE_ENCRYPTED_FILE_STORAGE=false gemini"
		}
	case "opencode":
		logins, _ := h.valueIn(h.opencodeAuth()).(map[string]any)
		for name := range logins {
			if h.textIn(h.opencodeAuth(), name, "key") == "" || !slices.ContainsFunc(providers[:], func(p provider) bool { return p.preset == name }) {
				return ". Of its own logins Cordon holds only API keys for Anthropic, OpenAI, Google and OpenRouter; store one with: opencode auth login"
			}
		}
	}
	return ""
}
