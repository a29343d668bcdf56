//go:build unix

package agents

import (
	"strings"
	"testing"
)

func TestSettingsLoseOtherProjects(t *testing.T) {
	s := For(Host{Home: "/made-up", Workspace: "/made-up/mine"})
	const codex = "[projects.'/made-up/mine']\ntrust_level = 'trusted'\n[projects.'/made-up/other']\ntrust_level = 'trusted'\n"
	for name, text := range map[string]string{
		".codex/config.toml":               codex,
		".codex/work.config.toml":          codex,
		claudeState:                        `{"projects":{"/made-up/mine":{"allowedTools":["a"]},"/made-up/other":{"allowedTools":["b"]}}}`,
		geminiTrust:                        `{"/made-up/mine":"TRUST_FOLDER","/made-up/other":"TRUST_FOLDER"}`,
		geminiHooks:                        `{"/made-up/mine":["lint:make lint"],"/made-up/other":["ship:make ship"]}`,
		".copilot/config.json":             `{"trustedFolders":["/made-up/mine","/made-up/other"]}`,
		".copilot/permissions-config.json": `{"locations":{"/made-up/mine":{"tool_approvals":[]},"/made-up/other":{"tool_approvals":[]}}}`,
	} {
		if got := string(s.Adapt(name, []byte(text))); strings.Contains(got, "other") || !strings.Contains(got, "/made-up/mine") {
			t.Errorf("%s should have this project alone:\n%s", name, got)
		}
	}
}
