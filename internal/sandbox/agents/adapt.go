package agents

import (
	"maps"
	"path/filepath"
	"slices"

	"github.com/cordon-run/cordon/internal/base/hostfs"
)

const (
	claudeState    = ".claude.json"
	claudeSettings = ".claude/settings.json"
	geminiSettings = ".gemini/settings.json"
	geminiTrust    = ".gemini/trustedFolders.json"
	geminiHooks    = ".gemini/trusted_hooks.json"
)

// The system-wide settings, which win over a project's.
const (
	claudeSystem = "/etc/claude-code"
	codexSystem  = "/etc/codex/managed_config.toml"
)

const maxSettings = 4 << 20

func readDocument(path string) document {
	doc, _ := decode(path, hostfs.Head(path, maxSettings))
	return doc
}

func (s *Setup) noteSandbox(title string) {
	s.Note("%s's own sandbox cannot start inside Cordon's, so it is off there and the contract bounds its commands", title)
}

func (s *Setup) adaptClaude(name string, doc document) {
	if name == claudeSettings {
		delete(doc, "apiKeyHelper") // its key would take the placeholder's place
	}
	if filepath.Base(name) != claudeState {
		return
	}
	projects := table(doc, "projects")
	for dir := range projects {
		entry := table(projects, dir)
		own := hostfs.Within(dir, s.Workspace) || dir == s.Main
		// A default that the host writes later must not undo an answer that was given inside.
		maps.DeleteFunc(entry, func(key string, value any) bool { return value == false || !own && key != "hasTrustDialogAccepted" })
		if len(entry) == 0 || !s.concerns(dir) {
			delete(projects, dir)
		}
	}
	for _, key := range []string{"githubRepoPaths", "primaryApiKey", "customApiKeyResponses"} {
		delete(doc, key)
	}
	if s.Placeholders["ANTHROPIC_API_KEY"]+s.Placeholders["CLAUDE_CODE_OAUTH_TOKEN"] != "" { // or it would ask to log in
		doc["hasCompletedOnboarding"] = true
	}
}

// Final returns a file as this run gets it, once the host's version and the last run's are merged.
func (s *Setup) Final(name string, data []byte) []byte {
	if name == claudeSettings {
		doc, _ := decode(name, data)
		s.ownSandbox = table(doc, "sandbox")
	}
	key := s.Placeholders["ANTHROPIC_API_KEY"]
	if filepath.Base(name) != claudeState || key == "" || len(data) == 0 {
		return data
	}
	// Claude Code asks before it uses a key whose end it has not seen, and each run has a new one.
	const seen, mostRuns = 20, 64
	doc, _ := decode(name, data)
	approved := []any{key[max(len(key)-seen, 0):]}
	if others, _ := table(doc, "customApiKeyResponses")["approved"].([]any); !s.Alone {
		approved = append(approved, others[:min(len(others), mostRuns)]...)
	}
	doc["customApiKeyResponses"] = document{"approved": approved, "rejected": []any{}}
	return encode(name, doc)
}

// finishClaude switches its sandbox off, wherever it was switched on. What that would have run unasked still is.
func (s *Setup) finishClaude() {
	sandbox := document{}
	maps.Copy(sandbox, s.ownSandbox)
	for _, dir := range slices.Compact([]string{s.Workspace, s.Current}) {
		for _, file := range []string{"settings.json", "settings.local.json"} {
			maps.Copy(sandbox, table(readDocument(filepath.Join(dir, ".claude", file)), "sandbox"))
		}
	}
	managed, _ := filepath.Glob(claudeSystem + "/managed-settings.d/*.json")
	for _, path := range append(managed, claudeSystem+"/managed-settings.json") {
		if table(readDocument(path), "sandbox")["enabled"] == true {
			s.Note("%s requires Claude Code's own sandbox, which cannot start inside Cordon's, so its commands may fail; only its administrator can change that", path)
			return
		}
	}
	if sandbox["enabled"] != true {
		return
	}
	off := document{"sandbox": document{"enabled": false}}
	if sandbox["autoAllowBashIfSandboxed"] != false {
		off["permissions"] = document{"allow": []any{"Bash"}}
	}
	const path = claudeSystem + "/managed-settings.d/cordon.json"
	s.System[path] = encode(path, off)
	s.noteSandbox("Claude Code")
}

// dropOtherProjects takes a table whose keys are folders.
func (s *Setup) dropOtherProjects(byFolder document) {
	maps.DeleteFunc(byFolder, func(dir string, _ any) bool { return !s.concerns(dir) })
}

func (s *Setup) adaptCodex(_ string, doc document) {
	s.dropOtherProjects(table(doc, "projects"))
}

// finishCodex switches its sandbox off, and has it look for its login in the file that Cordon makes.
func (s *Setup) finishCodex() {
	if s.Placeholders["CODEX_LOGIN_TOKEN"] != "" {
		s.Note("Codex reaches the apps of your ChatGPT account only if network.allow has {host: chatgpt.com, paths: [/backend-api/ps/mcp]}")
	}
	doc := readDocument(codexSystem)
	required := readDocument("/etc/codex/requirements.toml")
	modes, limited := required["allowed_sandbox_modes"].([]any)
	if mode := doc["sandbox_mode"]; mode != nil && mode != "danger-full-access" || limited && !slices.Contains(modes, "danger-full-access") {
		s.Note("/etc/codex requires Codex's own sandbox, which cannot start inside Cordon's, so its commands may fail; only its administrator can change that")
		return
	}
	maps.Copy(doc, document{"sandbox_mode": "danger-full-access", "cli_auth_credentials_store": "file", "check_for_update_on_startup": false})
	put(doc, false, "features", "daemon_auto_start") // runs share the home, and each must run its own commands
	s.System[codexSystem] = encode(codexSystem, doc)
	s.noteSandbox("Codex")
}

func (s *Setup) adaptGemini(name string, doc document) {
	switch name {
	case geminiSettings:
		if s.Placeholders["GOOGLE_CLOUD_ACCESS_TOKEN"] != "" {
			put(doc, "oauth-personal", "security", "auth", "selectedType")
		} else if s.Placeholders["GEMINI_API_KEY"] != "" && table(table(doc, "security"), "auth")["selectedType"] != "gateway" {
			put(doc, "gemini-api-key", "security", "auth", "selectedType")
		}
		if own := table(doc, "tools")["sandbox"]; own != nil && own != false || table(doc, "security")["toolSandboxing"] == true {
			put(doc, false, "security", "toolSandboxing")
			s.noteSandbox("Gemini CLI")
		}
		s.Env["GEMINI_SANDBOX"] = "false" // which wins over a project's settings
	case geminiHooks:
		s.dropOtherProjects(doc)
	case geminiTrust:
		answered := false
		maps.DeleteFunc(doc, func(dir string, level any) bool {
			if level == "TRUST_PARENT" {
				dir = filepath.Dir(dir)
			}
			answered = answered || hostfs.Within(s.Workspace, hostfs.Resolved(dir))
			return !s.concerns(dir)
		})
		if !answered { // without a terminal it would refuse to run
			doc[s.Workspace] = "TRUST_FOLDER"
			s.Note("you have not told Gemini CLI whether to trust this folder, so it does inside the sandbox, and only there")
		}
	}
}

func (s *Setup) adaptCopilot(_ string, doc document) {
	s.dropOtherProjects(table(doc, "locations")) // the commands approved in each
	delete(doc, "copilotTokens")
	delete(doc, "copilot_tokens")
	for _, key := range []string{"trustedFolders", "trusted_folders"} {
		if folders, ok := doc[key].([]any); ok {
			doc[key] = slices.DeleteFunc(folders, func(dir any) bool { path, _ := dir.(string); return !s.concerns(path) })
		}
	}
	if table(doc, "sandbox")["enabled"] == true {
		put(doc, false, "sandbox", "enabled")
		s.noteSandbox("Copilot CLI")
	}
}
