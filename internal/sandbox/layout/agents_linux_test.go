package layout

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// An agentHome is a user's home and a private one, with a workspace at ~/code/app.
type agentHome struct {
	*testing.T
	home, private string
	contract      *contract.Contract
	env           []string
	standIns      map[string]string
	overlaps      bool
	key           string // the last run's placeholder for "made-up"
}

func newAgentHome(t *testing.T, settings ...string) *agentHome {
	u := &agentHome{T: t, home: t.TempDir(), private: t.TempDir() + "/home", contract: contract.Default()}
	for _, name := range settings {
		u.contract.Files.Settings = append(u.contract.Files.Settings, u.home+"/"+name)
	}
	u.write("code/app/README", "")
	return u
}

func (u *agentHome) writeIn(dir string, pairs []string) {
	for i := 0; i < len(pairs); i += 2 {
		path := filepath.Join(dir, pairs[i])
		_ = os.MkdirAll(filepath.Dir(path), 0o700)
		if os.WriteFile(path+".new", []byte(strings.ReplaceAll(pairs[i+1], "HOME/", u.home+"/")), 0o600) != nil || os.Rename(path+".new", path) != nil {
			u.Fatal("cannot write", path)
		}
	}
}

func (u *agentHome) write(pairs ...string)       { u.writeIn(u.home, pairs) }
func (u *agentHome) writeInside(pairs ...string) { u.writeIn(u.private, pairs) }

func (u *agentHome) inside(name string) string {
	data, _ := os.ReadFile(filepath.Join(u.private, name))
	return string(data)
}

func (u *agentHome) start() *Layout {
	u.Helper()
	u.key = "cordon-" + strings.ToLower(rand.Text())
	l, err := New(Input{
		Host: Host{Home: u.home, Env: u.env}, Contract: u.contract, Workspace: u.home + "/code/app",
		Placeholders: map[string]string{"ANTHROPIC_API_KEY": u.key}, StandIns: u.standIns,
		Conceal:   func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("made-up"), []byte(u.key)) },
		MergeText: func(_, _, _ []byte) ([]byte, error) { return nil, os.ErrInvalid },
	})
	if err == nil {
		l.Root.Files, l.Alone = nil, !u.overlaps
		err = l.AddHome(u.private, "")
	}
	if err != nil {
		u.Fatal(err)
	}
	return l
}

// holds wants each text in it, apart from spaces, and none of those that begin with "!".
func (u *agentHome) holds(text string, parts ...string) {
	u.Helper()
	squeeze := strings.NewReplacer(" ", "", "\n", "").Replace
	for _, part := range parts {
		if part, absent := strings.CutPrefix(part, "!"); strings.Contains(squeeze(text), squeeze(part)) == absent {
			u.Errorf("%q: absent should be %v in %s", part, absent, text)
		}
	}
}

func TestBothSidesChangeSettings(t *testing.T) {
	const settings, memory = ".claude/settings.json", ".claude/CLAUDE.md"
	u := newAgentHome(t, settings, memory, ".claude/commands", ".codex/config.toml")
	u.write(settings, `{"model": "a", "theme": "a", "env": {"K": "made-up"}, "permissions": {"allow": ["Old", "Kept"]}}`, memory, "one\n",
		".claude/commands/gone.md", "x", ".claude/commands/both.txt", "base", ".codex/config.toml", "model = 'a'\n")
	u.start()
	old := u.key
	u.writeInside(settings, `{"model": "run", "theme": "run", "env": {"K": "`+old+`", "COPY": "`+old+`"}, "permissions": {"allow": ["Old", "Kept", "Run"]}}`,
		memory, "one\nrun\n", ".claude/commands/new.md", "new", ".claude/commands/both.txt", "run", ".codex/config.toml", "model = 'a'\n[mcp_servers.a]\ncommand = 'a'\n")
	u.start()
	u.holds(u.inside(settings), `"model": "run"`, `"COPY": "`+u.key, "!"+old)

	u.write(settings, `{"model": "host", "theme": "a", "env": {"K": "made-up"}, "permissions": {"allow": ["Kept", "Host"]}}`, memory, "one\nhost\n",
		".claude/commands/both.txt", "host", ".codex/config.toml", "model = 'b'\n")
	_ = os.Remove(u.home + "/.claude/commands/gone.md")
	u.holds(strings.Join(u.start().HomeNews, ""), "same part of ~/.claude/commands/both.txt")
	for range 2 {
		u.holds(u.inside(settings), `"model": "host"`, `"theme": "run"`, `["Kept", "Host", "Run"]`, `"K": "`+u.key, `"COPY": "`+u.key, "!made-up")
		u.holds(u.inside(memory), "one host run")
		u.holds(u.inside(".codex/config.toml"), "model = 'b'", "[mcp_servers.a]")
		u.holds(u.inside(".claude/commands/new.md")+u.inside(".claude/commands/gone.md")+u.inside(".claude/commands/both.txt"), "newhost")
		u.holds(u.inside(".cordon-older-settings/.claude/commands/both.txt"), "run")
		if news := u.start().HomeNews; len(news) > 0 {
			t.Errorf("said again: %q", news)
		}
	}
	u.writeInside(settings, `{"model": `)
	u.start()
	u.holds(u.inside(settings), `"model": "host"`)
}

func TestOverlappingRunsEachHaveTheirPlaceholder(t *testing.T) {
	u := newAgentHome(t, ".claude.json", ".claude/settings.json")
	u.write(".claude/settings.json", `{"env": {"K": "made-up"}}`)
	u.start()
	first := u.key
	u.overlaps = true
	l := u.start()
	u.holds(u.inside(".claude/settings.json"), first)
	u.holds(u.inside(".claude.json"), first[len(first)-20:], u.key[len(u.key)-20:])
	if len(l.Root.Files) != 1 {
		t.Fatalf("the second run has %d files of its own", len(l.Root.Files))
	}
	u.holds(string(l.Root.Files[0].Data), u.key, "!"+first)
	u.overlaps = false
	u.start()
	u.holds(u.inside(".claude.json"), "!"+first[len(first)-20:])
}

func TestOnlyThisFoldersAnswersComeIn(t *testing.T) {
	u := newAgentHome(t, ".claude.json", ".claude/settings.json", ".gemini/settings.json", ".gemini/trustedFolders.json", ".copilot/settings.json", ".copilot/config.json")
	u.write(".claude.json", `{"primaryApiKey": "stored", "projects": {"HOME/code/app": {"mine": 1}, "HOME/other": {"hasTrustDialogAccepted": true},
		"HOME/code": {"hasTrustDialogAccepted": true, "history": 1}}}`,
		".gemini/trustedFolders.json", `{"HOME/code": "DO_NOT_TRUST", "HOME/other": "TRUST_FOLDER"}`,
		".copilot/config.json", "// a comment\n"+`{"copilotTokens": {"a": "stored"}, "trustedFolders": ["HOME/code", "HOME/other"]}`)
	u.start()
	u.holds(u.inside(".claude.json"), `"mine"`, `/code": {"hasTrustDialogAccepted": true}`, "!other", "!stored")
	u.holds(u.inside(".gemini/trustedFolders.json"), "DO_NOT_TRUST", "!TRUST_FOLDER")
	u.holds(u.inside(".copilot/config.json"), "/code", "!other", "!stored")
}

func TestOnlyTheUsersSettingsBringFilesIn(t *testing.T) {
	u := newAgentHome(t, ".claude.json", ".claude/settings.json", ".claude/CLAUDE.md")
	u.write(".claude/CLAUDE.md", "@~/notes/a.md and `@~/private/quoted.md` and @~/code/app/planted.md", "notes/a.md", "@b.md", "notes/b.md", "token = ghp_Z3k9Qw7Lm2Xv8Rt5YpZ3k9Qw7Lm2Xv8Rt5Yp",
		".claude/settings.json", `{"statusLine": {"command": "python3 \"${HOME}/my tools/line.py\" ~/private/data.csv >> ~/private/log.sh"}}`,
		"my tools/line.py", "import colours", "my tools/colours.py", "x", "my tools/unrelated.py", "x",
		".claude.json", `{"mcpServers": {"files": {"command": "npx", "args": ["server", "HOME/private"]}, "web": {"url": "https://mcp.example.test/x", "headers": {"A": "${TEAM} ${UNSET}"}},
			"own": {"command": "node", "args": ["HOME/server/dist/main.js"]}}}`,
		"server/package.json", "{}", "server/dist/main.js", "x", "server/dist/more.js", "x", "server/.env", "x", "server/data.csv", "x",
		"code/CLAUDE.md", "@shared.md @~/private/above.md @secret.txt", "code/shared.md", "x", "code/secret.txt", "x",
		"code/app/CLAUDE.md", "@~/private/project.md", "code/app/planted.md", "@~/private/planted.md",
		"code/app/.mcp.json", `{"mcpServers": {"a": {"command": "HOME/private/project.sh"}}}`)
	absent := strings.Fields("quoted.md data.csv log.sh above.md project.md planted.md project.sh package.json")
	for i, name := range absent {
		absent[i] = "private/" + name
		u.write(absent[i], "x")
	}
	u.env = []string{"TEAM=blue"}
	news := strings.Join(u.start().HomeNews, "\n")
	for _, name := range []string{"notes/b.md", "my tools/colours.py", "server/dist/more.js", "code/CLAUDE.md", "code/shared.md"} {
		if u.inside(name) == "" {
			t.Errorf("%s is missing", name)
		}
	}
	for _, name := range append(absent, "my tools/unrelated.py", "server/.env", "server/data.csv", "code/secret.txt") {
		if u.inside(name) != "" {
			t.Errorf("%s came in", name)
		}
	}
	u.holds(u.inside("notes/b.md"), removed)
	u.holds(news, `files: {read: ["~/code/secret.txt", "~/private", "~/private/above.md", "~/private/data.csv"]}`,
		`["~/private/project.md", "~/private/project.sh"]`, `allow: ["mcp.example.test:443"]`, "pass: [TEAM]", "!UNSET")
}

func TestASettingsFolderInTheWorkspaceIsNotFollowed(t *testing.T) {
	u := newAgentHome(t, ".claude/settings.json", ".claude/CLAUDE.md")
	u.write("code/app/own/CLAUDE.md", "@~/private.md", "private.md", "x")
	u.env = []string{"CLAUDE_CONFIG_DIR=" + u.home + "/code/app/own"}
	u.holds(strings.Join(u.start().HomeNews, "")+u.inside("private.md"), "env: {pass: [CLAUDE_CONFIG_DIR]}")
	if u.inside("private.md") != "" {
		t.Error("the workspace chose a file")
	}
}
