package preset

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// newHost makes a home with a project in it. Each item is NAME=value, or a file as PATH:text.
func newHost(t *testing.T, items ...string) Host {
	home, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	h := Host{Home: home, Workspace: filepath.Join(home, "p")}
	for _, item := range append(items, "p/README:") {
		if name, _, _ := strings.Cut(item, "="); name == strings.ToUpper(name) {
			h.Env = append(h.Env, strings.ReplaceAll(item, "~", home))
			continue
		}
		name, text, _ := strings.Cut(item, ":")
		path := filepath.Join(home, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return h
}

func (h Host) loadPresets(t *testing.T, presets, more string) (*contract.Contract, error) {
	path := filepath.Join(h.Workspace, contract.FileName)
	text := "version: 1\nextends: [preset:" + strings.ReplaceAll(presets, " ", ", preset:") + "]\n" + more
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return h.Load(path)
}

func bindings(c *contract.Contract) string {
	var all []string
	for _, s := range c.Secrets {
		all = append(all, fmt.Sprint(s.From, " ", s.Hosts))
	}
	return strings.Join(all, "; ")
}

const (
	claudeGateway = `.claude/settings.json:{"env": {"ANTHROPIC_BASE_URL": "https://gw.test/a", "ANTHROPIC_AUTH_TOKEN": "made-up", "N": 1}}`
	codexGateway  = ".codex/config.toml:profile = 'work'\n[profiles.work]\nmodel_provider = 'gw'\n[model_providers.\"gw\"]\nbase_url = 'https://gw.test/v1'\nenv_key = 'GW_KEY'\n"
)

func TestKeysGoWhereTheToolSendsThem(t *testing.T) {
	for _, c := range []struct {
		presets string
		user    []string
		want    string
	}{
		{"claude", nil, "env:ANTHROPIC_API_KEY [api.anthropic.com:443]"},
		{"claude", []string{"ANTHROPIC_BASE_URL=https://gw.test:8443"}, "env:ANTHROPIC_API_KEY [gw.test:8443]"},
		{"claude", []string{"ANTHROPIC_BASE_URL=http://localhost:4000", "ANTHROPIC_AUTH_TOKEN=x"}, "env:ANTHROPIC_AUTH_TOKEN [localhost:4000]"},
		{"claude", []string{"ANTHROPIC_BASE_URL=https://shell.test", claudeGateway}, "setting:~/.claude/settings.json#env.ANTHROPIC_AUTH_TOKEN [gw.test:443]"},
		{"claude", []string{"p/" + claudeGateway}, "env:ANTHROPIC_API_KEY [api.anthropic.com:443]"},
		{"claude", []string{"CLAUDE_CODE_USE_BEDROCK=1", "AWS_REGION=eu-west-1", "AWS_BEARER_TOKEN_BEDROCK=x", "ANTHROPIC_API_KEY=x"},
			"env:AWS_BEARER_TOKEN_BEDROCK [bedrock-runtime.eu-west-1.amazonaws.com:443]"},
		{"claude", []string{"CLAUDE_CODE_USE_VERTEX=1", "CLAUDE_CODE_SKIP_VERTEX_AUTH=1", "ANTHROPIC_VERTEX_BASE_URL=https://gw.test"}, ""},
		{"claude-login", []string{"ANTHROPIC_BASE_URL=https://api.anthropic.com"}, "login:claude [api.anthropic.com:443]"},
		{"anthropic", []string{claudeGateway}, "env:ANTHROPIC_API_KEY [api.anthropic.com:443]"},
		{"openai", []string{"OPENAI_API_BASE=https://gw.test/v1"}, "env:OPENAI_API_KEY [gw.test:443]"},
		{"codex", []string{"OPENAI_BASE_URL=https://gw.test/v1"}, "env:OPENAI_API_KEY [gw.test:443]"},
		{"codex", []string{".codex/config.toml:\uFEFFopenai_base_url = \"https://gw.test\"\r\n"}, "env:OPENAI_API_KEY [gw.test:443]"},
		{"codex", []string{codexGateway}, "env:GW_KEY [gw.test:443]"},
		{"codex", []string{".codex/config.toml:model_provider = 'ollama'"}, ""},
		{"gemini", []string{".gemini/.env:export GOOGLE_GEMINI_BASE_URL=\"https://gw.test\" # work\n"}, "env:GEMINI_API_KEY [gw.test:443]"},
		{"openrouter", []string{"OPENROUTER_BASE_URL=https://gw.test"}, "env:OPENROUTER_API_KEY [gw.test:443]"},
		{"openai opencode", []string{".config/opencode/opencode.jsonc:{// mine\n" + `"provider": {"x": {"options": {"baseURL": "https://gw.test/v1", "apiKey": "{env:OPENAI_API_KEY}",},}}}`},
			"env:OPENAI_API_KEY [gw.test:443]"},
		{"github", []string{"GH_HOST=git.corp.test"}, "command:gh auth token --hostname git.corp.test [git.corp.test:443]"},
		{"github", []string{".config/gh/hosts.yml:git.corp.test:\n    user: me\n"}, "command:gh auth token --hostname git.corp.test [git.corp.test:443]"},
		{"github", []string{"GH_HOST=git.corp.test", ".config/gh/hosts.yml:github.com:\ngit.corp.test:\n"}, "command:gh auth token --hostname git.corp.test [git.corp.test:443]; " +
			"command:gh auth token --hostname github.com [github.com:443 api.github.com:443 uploads.github.com:443 raw.githubusercontent.com:443]"},
	} {
		got, err := newHost(t, c.user...).loadPresets(t, c.presets, "")
		if err != nil {
			t.Errorf("%s with %q: %v", c.presets, c.user, err)
		} else if bindings(got) != c.want {
			t.Errorf("%s with %q binds %s", c.presets, c.user, bindings(got))
		}
	}
}

func TestUnclearRoutesAreRefused(t *testing.T) {
	for _, c := range [][]string{
		{"claude", "not a URL", "ANTHROPIC_BASE_URL=gw.test"},
		{"claude", "has a credential", "ANTHROPIC_BASE_URL=https://me:made-up@gw.test"},
		{"claude", "plain HTTP", "ANTHROPIC_BASE_URL=http://gw.test"},
		{"claude", "no key for it", "CLAUDE_CODE_USE_VERTEX=1"},
		{"claude", "no key for it", "CLAUDE_CODE_USE_BEDROCK=1", "AWS_BEARER_TOKEN_BEDROCK=x", "AWS_REGION=a.test/"},
		{"claude", "malformed", `.claude/settings.json:{"env": made-up`},
		{"claude", "a run can write", "CLAUDE_CONFIG_DIR=~/p/.claude", "p/" + claudeGateway},
		{"claude-login", "elsewhere", claudeGateway},
		{"codex-login", "elsewhere", codexGateway},
		{"gemini", "Vertex", "GOOGLE_GENAI_USE_VERTEXAI=true"},
		{"github", "not a host's name", "GH_HOST=a.test;true"},
	} {
		if _, err := newHost(t, c[2:]...).loadPresets(t, c[0], ""); err == nil || !strings.Contains(err.Error(), c[1]) || strings.Contains(err.Error(), "made-up") {
			t.Errorf("%q: %v", c, err)
		}
	}
	if _, err := newHost(t, claudeGateway).loadPresets(t, "claude", "files: {write: [~/.claude]}"); err == nil {
		t.Error("a run may choose the next run's host")
	}
}

func TestBuiltInPresetsDoNotTakeAGatewaysKey(t *testing.T) {
	c, err := newHost(t).loadPresets(t, "claude", "")
	if err != nil {
		t.Fatal(err)
	}
	if err := newHost(t, "ANTHROPIC_API_KEY=x").CheckBuiltIn(c); err != nil {
		t.Error(err)
	}
	if newHost(t, "ANTHROPIC_API_KEY=x", "ANTHROPIC_BASE_URL=https://gw.test").CheckBuiltIn(c) == nil {
		t.Error("the gateway's key would go to the vendor")
	}
}

func TestGitHubAddsOnlyTheRepositorysOwnRemotes(t *testing.T) {
	lines := func(items ...string) []string {
		c, err := newHost(t, items...).loadPresets(t, "github", "")
		if err != nil {
			t.Fatal(err)
		}
		text, _, _ := strings.Cut(c.Text(), "\n# ")
		return strings.Split(text, "\n")
	}
	builtIn := lines()
	added := strings.Join(slices.DeleteFunc(lines("p/.git:gitdir: ../main/.git/worktrees/p\n", "main/.git/worktrees/p/commondir:../..\n", `main/.git/config:
[remote "origin"]
	url = git@github.com:Acme/app.git
[remote "odd"]
	url = https://github.com/*/*
	url = https://other.test/acme/other
[include]
	path = ../../p/more
`, "p/more:[remote \"x\"]\nurl = https://github.com/acme/included"), func(line string) bool { return slices.Contains(builtIn, line) }), "\n")
	if want := `    - {host: api.github.com, methods: [PATCH], paths: ["/repos/Acme/app/pulls/*"]}
    - {host: api.github.com, methods: [POST], paths: ["/graphql"], graphql: ["pull-requests:acme/app", query]}
    - {host: api.github.com, methods: [POST], paths: ["/repos/Acme/app/pulls", "/repos/Acme/app/pulls/*/requested_reviewers"]}
    - {host: github.com, methods: [POST], paths: ["/Acme/app{,.git}/git-receive-pack", "/Acme/app{,.git}/info/lfs/locks/verify", "/Acme/app{,.git}/info/lfs/objects/batch"]}`; added != want {
		t.Errorf("added:\n%s", added)
	}
}

func TestPythonFollowsUV(t *testing.T) {
	h := newHost(t, "UV_INDEX=extra=https://me:made-up@extra.test/simple", "p/uv.toml:index-url = 'https://project.test'",
		".config/uv/uv.toml:[[index]]\nname = 'corp'\nurl = 'https://me:made-up@uv.test/simple'\ndefault = true\n")
	plan, err := Draft(h, []string{"python"})
	if err != nil {
		t.Fatal(err)
	}
	text := string(plan.Text("p"))
	for _, want := range []string{"- uv.test", "- extra.test", `PIP_INDEX_URL: https://uv.test/simple`, "extra=https://extra.test/simple", `url = 'https://uv.test/simple'\ndefault = true`} {
		if !strings.Contains(text, want) || strings.Contains(text, "made-up") || strings.Contains(text, "project.test") {
			t.Fatalf("want %s in:\n%s", want, text)
		}
	}
}
