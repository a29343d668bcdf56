package protected

import (
	"fmt"
	"slices"
	"testing"
)

func TestReason(t *testing.T) {
	rules, err := New([]string{"deploy/**/*.yaml", "**/*.key", "{ops/prod,infra}/x", "./vault/"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	rules.Add("conf/base.yaml", "the contract")
	for _, c := range []struct {
		path       string
		link, held bool
	}{
		{"a/b/.ENVRC", false, true},
		{".vſcode/tasks.json", false, true},
		{"a.envrc", false, false},
		{".github/workflows/ci.yml", false, true},
		{".github/README.md", false, false},
		{".github", false, false},
		{".github", true, true},
		{"deploy/a/b.yaml", false, true},
		{"deploy/a", false, false},
		{"deploy/a", true, true},
		{"ops", true, true},
		{"vault/a", false, true},
		{"a/b.key", false, true},
		{"conf", true, true},
		{"conf/other.yaml", false, false},
		{".venv/bin/python", true, false},
		{"AGENT.md", false, true},
		{"docs/agent.md", false, false},
		{".pnpmfile.mjs", false, true},
		{".yarn/releases/yarn.cjs", false, true},
		{".yarn/cache/a.zip", false, false},
		{".github/hooks/start.json", false, true},
		{".github/actions/setup/action.yml", false, true},
		{"web/.lintstagedrc.mjs", false, true},
		{"husky.config.js", false, true},
		{"simple-git-hooks.cjs", false, true},
		{"node_modules/simple-git-hooks/simple-git-hooks.js", false, false},
		{"buildkite/pipeline.yml", false, true},
		{"buildkite/client.go", false, false},
		{"CRUSH.local.md", false, true},
		{".cursorignore", false, true},
		{"lefthook.toml", false, true},
		{".config/lefthook-local.jsonc", false, true},
		{"docs/lefthook.md", false, false},
		{".mise.ci.local.toml", false, true},
		{"mise/conf.d/a.toml", false, true},
		{"promise.toml", false, false},
		{"web/.env", false, true},
		{".env.development.local", true, true},
		{".env.local.example", false, false},
		{".env/bin/python", true, false},
		{".claude/worktrees/a/main.go", false, false},
		{".claude/worktrees/a/link", true, false},
		{".claude/worktrees/a/.claude/settings.json", false, true},
		{".claude/worktrees/a/deploy/b.yaml", false, true},
		{".claude/worktrees/CLAUDE.md", false, true},
		{".claude/worktrees/a", true, true},
		{".claude/worktrees", true, true},
		{".claude/skills/worktrees/a/b", false, true},
		{".cursor/worktrees.json", false, true},
		{"node_modules/a/.github/workflows/ci.yml", false, false},
		{"node_modules/a/.env", false, false},
		{"node_modules/a/CLAUDE.md", false, true},
		{".vscode/node_modules/a", false, true},
	} {
		if why := rules.Reason(c.path, c.link); (why != "") != c.held {
			t.Errorf("%+v: reason %q", c, why)
		}
	}
	if _, err := New(nil, []string{"["}); err == nil {
		t.Error("a malformed glob was accepted")
	}
}

func TestBuiltinRowsAreFolded(t *testing.T) {
	for _, row := range builtin {
		if row.name != Fold(row.name) || row.why == "" {
			t.Errorf("%+v could never match, or has no reason", row)
		}
	}
}

func TestAFolderNamedEnvIsNotHeld(t *testing.T) {
	rules, _ := New(nil, nil)
	if rules.FolderReason(".env") != "" || rules.FolderReason(".claude") == "" {
		t.Error("only .env should pass")
	}
	got := rules.AtTop([]string{".env", ".env.local", ".cargo", "src"})
	if !slices.Equal(got, []string{".env.local", ".cargo/config", ".cargo/config.toml"}) {
		t.Errorf("at the top: %q", got)
	}
}

func BenchmarkReasonFor30000Paths(b *testing.B) {
	rules, _ := New([]string{"deploy/**", "**/*.tf"}, []string{"*.pem"})
	var paths []string
	for i := range 30_000 {
		paths = append(paths, fmt.Sprintf("web/node_modules/p%d/lib/File%d.js", i/30, i))
	}
	for b.Loop() {
		for _, path := range paths {
			rules.Reason(path, false)
		}
	}
}
