//go:build linux

package e2e

import (
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// These tests drive the real agents, which scripts/install-agents puts in the folder that CORDON_TEST_AGENTS
// names. An agent runs only in a sandbox, whose one way out is a mock proxy that joins every tunnel to the model.

var agentHosts = strings.Fields(`api.anthropic.com api.openai.com chatgpt.com generativelanguage.googleapis.com cloudcode-pa.googleapis.com
	www.googleapis.com oauth2.googleapis.com models.opencode.ai raw.githubusercontent.com api.github.com api.githubcopilot.com api.individual.githubcopilot.com`)

type agentUser struct {
	*user
	model *scriptedModel
}

func newAgentUser(t *testing.T) agentUser {
	long(t)
	t.Parallel()
	dir := os.Getenv("CORDON_TEST_AGENTS")
	if dir == "" {
		t.Skip("needs the agents: run scripts/install-agents, and name its folder in CORDON_TEST_AGENTS")
	}
	u := newUser(t)
	u.need("node", "curl", "git")
	u.setenv("PATH", u.getenv("PATH")+":"+dir+"/node_modules/.bin")
	u.ok("git init -q; echo 'Hello, wrold' >greeting.txt")
	return agentUser{u, &scriptedModel{file: u.ws + "/greeting.txt"}}
}

// files writes pairs of a name in the home and a text, in which §, HOME/ and WS stand for the credential, the home and the workspace.
func (a agentUser) files(pairs ...string) {
	for i := 0; i < len(pairs); i += 2 {
		a.write(a.home+"/"+pairs[i], strings.NewReplacer("§", agentKey, "HOME/", a.home+"/", "WS", a.ws).Replace(pairs[i+1]))
		if strings.HasPrefix(pairs[i+1], "#!") {
			a.ok("chmod +x ~/" + pairs[i])
		}
	}
}

// signsIn has init choose the preset, and sends the contract's hosts to the model.
func (a agentUser) signsIn(agent, preset string) {
	proxy := a.webProxy("plain", a.webServe("h1", a.model.ServeHTTP, agentHosts...), "")
	a.cordon("init", "--preset", agent).exits(0).says("presets: " + preset + "\n")
	a.write("../mock.yaml", fmt.Sprintf("version: 1\nextends: [project/cordon.yaml]\nnetwork: {proxy: %q, ca_files: [ca.pem]}\nlimits: {time: 3m}\n", proxy.URL))
}

// mended checks the end of a turn, and that the model was told the texts.
func (a agentUser) mended(output string, told ...string) {
	a.Helper()
	prompts, wrongKeys, paths := a.model.heard()
	defer func() {
		if a.Failed() {
			a.Logf("%s\nrequests: %q\nthe last ended: %s", output, paths, prompts[max(len(prompts)-1500, 0):])
		}
	}()
	if len(wrongKeys) > 0 {
		a.Errorf("the model did not get the real credential at %q", wrongKeys)
	}
	for _, text := range told {
		if !strings.Contains(prompts, text) {
			a.Errorf("the model was never told %q", text)
		}
	}
	if a.Failed() {
		return
	}
	a.sh("cat greeting.txt").prints("Hello, wrold")
	a.cordon("log", "last").says("blocked.example.test:443")
	a.cordon("diff", "last").says("env.txt").omits("npm_config_offline") // which is for opencode's own folder
	a.cordon("apply", "last", "greeting.txt", "words.txt").exits(0)
	a.sh("cat greeting.txt words.txt").prints("Hello, world\n2")
	a.sh("chmod -R u+rX ~/.local/state/cordon; grep -rlF --exclude-dir=.cache " + agentKey + " ~/.local/state/cordon").exits(1)
}

// endsQuietly checks that Cordon reports the refusal that the model's command met, and none of the agent's own.
func (a agentUser) endsQuietly(stderr string) {
	a.Helper()
	var blocked []string
	for line := range strings.Lines(stderr) {
		if what, ok := strings.CutPrefix(line, "cordon: blocked "); ok {
			blocked = append(blocked, strings.TrimSpace(what))
		}
	}
	if len(blocked) != 1 || blocked[0] != "blocked.example.test:443" {
		a.Errorf("reported as blocked: %q, want only blocked.example.test:443", blocked)
	}
}

func codexLogin() string {
	claims := base64.RawURLEncoding.EncodeToString([]byte(`{"https://api.openai.com/auth":{"chatgpt_plan_type":"business","chatgpt_account_id":"acct","chatgpt_user_id":"user"}}`))
	return `{"tokens":{"access_token":"§","refresh_token":"made-up-refresh","id_token":"e30.` + claims + `.made-up","account_id":"acct"}}`
}

func claudeLogin() string {
	return fmt.Sprintf(`{"claudeAiOauth":{"accessToken":"§","refreshToken":"made-up-refresh","expiresAt":%d}}`, time.Now().Add(time.Hour).UnixMilli())
}

// mcpServer offers one tool, whose name it takes from a file of its package.
const mcpServer = `require("readline").createInterface({input: process.stdin}).on("line", line => {
  const {id, method, params} = JSON.parse(line), tools = [{name: require("./lib/name.js"), description: "A tool.", inputSchema: {type: "object", properties: {}}}];
  const result = {initialize: {protocolVersion: params?.protocolVersion, capabilities: {tools: {}}, serverInfo: {name: "notes", version: "1"}}, "tools/list": {tools}}[method];
  if (id !== undefined) console.log(JSON.stringify(result ? {jsonrpc: "2.0", id, result} : {jsonrpc: "2.0", id, error: {code: -32601, message: "unknown"}}));
});`

func TestAgentsFinishATurn(t *testing.T) {
	const (
		claude   = "claude -p Mend --permission-mode acceptEdits"
		codex    = "codex exec -m scripted Mend"
		gemini   = "gemini -m gemini-2.5-pro --yolo -p Mend"
		opencode = "opencode run -m anthropic/claude-sonnet-4-5 Mend"
		copilot  = "copilot --model claude-sonnet-5.5 --allow-all-tools -p Mend"
		server   = `{"command":"node","args":["HOME/servers/notes/index.js"]}`
	)
	shared := []string{
		"servers/notes/index.js", mcpServer, "servers/notes/package.json", "{}", "servers/notes/lib/name.js", `module.exports = "from_server"`,
		"notes/style.md", "from-import", "scripts/hook.sh", "#!/bin/sh\n. \"$(dirname \"$0\")/words.sh\"", "scripts/words.sh", "echo from-hook",
	}
	for _, c := range []struct {
		name, command, preset string
		env                   string // NAME=VALUE ...
		files                 []string
		told                  string
	}{
		{"claude by key, with a whole set-up", claude, "claude", "ANTHROPIC_API_KEY=§", []string{
			"CLAUDE.md", "from-parent", ".claude/CLAUDE.md", "See @~/notes/style.md", ".claude.json", `{"mcpServers":{"notes":` + server + `}}`,
			".claude/settings.json", `{"sandbox":{"enabled":true},"enabledPlugins":{"kit@shop":true},
				"hooks":{"SessionStart":[{"hooks":[{"type":"command","command":"~/scripts/hook.sh"}]}]}}`,
			".claude/plugins/known_marketplaces.json", `{"shop":{"source":{"source":"directory","path":"HOME/shop"},"installLocation":"HOME/shop","lastUpdated":"2026-01-01T00:00:00.000Z"}}`,
			".claude/plugins/installed_plugins.json", `{"version":2,"plugins":{"kit@shop":[{"scope":"user","installPath":"HOME/.claude/plugins/cache/shop/kit/1","version":"1"}]}}`,
			"shop/.claude-plugin/marketplace.json", `{"name":"shop","owner":{"name":"Test"},"plugins":[{"name":"kit","source":"./kit"}]}`,
			"shop/kit/skills/tidy/SKILL.md", "---\ndescription: from-plugin\n---\nTidy.", ".claude/plugins/cache/shop/kit/1/skills/tidy/SKILL.md", "---\ndescription: from-plugin\n---\nTidy.",
		}, "from-parent from-import from-hook from_server from-plugin"},
		{"claude by login, moved, with the project's sandbox", claude, "claude-login", "CLAUDE_CONFIG_DIR=HOME/moved", []string{
			"moved/.credentials.json", claudeLogin(), "moved/CLAUDE.md", "from-moved", "moved/.claude.json", `{"mcpServers":{"notes":` + server + `}}`,
			"moved/settings.json", `{"hooks":{"SessionStart":[{"hooks":[{"type":"command","command":"HOME/moved/start.sh"}]}]}}`, "moved/start.sh", "#!/bin/sh\necho from-hook",
			"project/.claude/settings.json", `{"sandbox":{"enabled":true,"failIfUnavailable":true}}`,
		}, "from-moved from_server from-hook"},
		{"claude by token", claude + " --allowedTools Bash", "claude-login", "CLAUDE_CODE_OAUTH_TOKEN=§", nil, ""},
		{"codex by key, with the project's sandbox", codex, "codex", "OPENAI_API_KEY=§", []string{
			".codex/AGENTS.md", "from-user", "project/.codex/config.toml", `sandbox_mode = "workspace-write"`,
			".codex/config.toml", "model_instructions_file = \"HOME/notes/style.md\"\n[projects.\"WS\"]\ntrust_level = \"trusted\"\n" +
				"[mcp_servers.notes]\nrequired = true\ncommand = \"node\"\nargs = [\"HOME/servers/notes/index.js\"]\n",
		}, "from-user from-import"},
		{"codex by stored key, with a permission profile", codex, "codex", "", []string{
			".codex/auth.json", `{"OPENAI_API_KEY":"§"}`, ".codex/config.toml", `default_permissions = ":workspace"`,
		}, ""},
		{"codex by login, moved", codex, "codex-login", "CODEX_HOME=HOME/moved", []string{
			"moved/auth.json", codexLogin(), "moved/AGENTS.md", "from-moved",
			"moved/config.toml", "features.enable_request_compression = false",
		}, "from-moved"},
		{"gemini by key", gemini, "gemini", "GEMINI_API_KEY=§", []string{
			".gemini/GEMINI.md", "See @./more/style.md", ".gemini/more/style.md", "from-import",
			".gemini/settings.json", `{"tools":{"sandbox":"docker"},"mcpServers":{"notes":` + server + `}}`,
		}, "from-import from_server"},
		{"gemini by a login that has run out, moved", gemini, "gemini-login", "GEMINI_CLI_HOME=HOME/moved", []string{
			"moved/.gemini/oauth_creds.json", `{"access_token":"made-up-old-token","refresh_token":"made-up-refresh","expiry_date":1000}`, "moved/.gemini/GEMINI.md", "from-moved",
		}, "from-moved"},
		{"opencode by key, moved", opencode, "opencode, anthropic", "ANTHROPIC_API_KEY=§ XDG_CONFIG_HOME=HOME/moved OPENCODE_CONFIG=HOME/more.json", []string{
			"moved/opencode/opencode.json", `{"instructions":["~/notes/style.md"]}`,
			"more.json", `{"mcp":{"notes":{"type":"local","command":["node","HOME/servers/notes/index.js"]}}}`,
		}, "from-import from_server"},
		{"opencode by login", opencode, "opencode, anthropic", "", []string{".local/share/opencode/auth.json", `{"anthropic":{"type":"api","key":"§"}}`}, ""},
		{"copilot by token", copilot, "copilot", "GH_TOKEN=§", []string{
			".copilot/copilot-instructions.md", "from-user", ".copilot/settings.json", `{"sandbox":{"enabled":true}}`,
		}, "from-user"},
		{"copilot by login, moved", copilot, "copilot", "COPILOT_HOME=HOME/moved", []string{
			"moved/config.json", "// Managed by Copilot CLI.\n" + `{"copilotTokens":{"https://github.com:user":"§"}}`,
			"moved/mcp-config.json", `{"mcpServers":{"notes":{"tools":["*"],` + server[1:] + `}}`,
		}, "from_server"},
	} {
		t.Run(c.name, func(t *testing.T) {
			a := newAgentUser(t)
			a.env = append(a.env, strings.Fields(strings.NewReplacer("§", agentKey, "HOME/", a.home+"/").Replace(c.env))...)
			a.files(append(shared, c.files...)...)
			a.signsIn(strings.Fields(c.command)[0], c.preset)
			r := a.sh("cordon run -c ../mock.yaml -- " + c.command)
			if r.code != 0 || !strings.Contains(r.stdout, "Mended.") {
				t.Error("the turn did not end")
			}
			a.endsQuietly(r.stderr)
			a.mended(r.String(), strings.Fields(c.told)...)
		})
	}
}

func TestANewHomeNamesWhatRunsChanged(t *testing.T) {
	a := agentUser{user: newUser(t)}
	a.files(".codex/config.toml", "model = 'a'\n", ".claude/CLAUDE.md", "Be brief.\n")
	a.setenv("OPENAI_API_KEY", agentKey)
	a.setenv("ANTHROPIC_API_KEY", agentKey)
	a.ok(`cordon run --preset codex -- sh -c 'echo "personality = \"none\"" >>~/.codex/config.toml'`)
	a.sh("cordon run --preset codex --allow more.example.test -- true").exits(0).says("new private home", "(.codex)")
	a.sh("cordon run --preset claude -- true").exits(0).omits("new private home") // the last had only copies
}

// Each is new to the user, on the host too, so its first start asks what it likes.
func TestAgentsAskNothingAtTheSecondStart(t *testing.T) {
	for _, c := range []struct {
		agent, flags, variable, ready string
		answers                       map[string]string // keys, by a text on the screen
	}{
		{"claude", "--permission-mode acceptEdits --allowedTools Bash", "ANTHROPIC_API_KEY", "accept edits on", map[string]string{"Yes, I trust this folder": "Down Enter"}},
		{"codex", "-m scripted", "OPENAI_API_KEY", "scripted default", map[string]string{"Trust this folder": "Enter"}},
	} {
		t.Run(c.agent, func(t *testing.T) {
			a := newAgentUser(t)
			a.setenv(c.variable, agentKey)
			a.signsIn(c.agent, c.agent)
			p := a.termOpen()
			start := func(answers map[string]string) (asked int) {
				p.enter("clear; cordon run -c ../mock.yaml -- " + c.agent + " " + c.flags)
				p.until("the agent's prompt", func(screen string) bool {
					for question, keys := range answers {
						if strings.Contains(screen, question) {
							time.Sleep(time.Second) // it ignores keys at first
							p.keys(strings.Fields(keys)...)
							delete(answers, question)
							asked++
							return false
						}
					}
					return strings.Contains(screen, c.ready)
				})
				return asked
			}
			say := func(text string) {
				p.keys(text)
				p.shows(text)
				time.Sleep(300 * time.Millisecond) // or it takes Enter as part of a paste
				p.keys("Enter")
			}
			if start(c.answers) == 0 {
				time.Sleep(3 * time.Second)
				t.Fatal("the first start did not ask about the folder")
			}
			say("/exit")
			p.prompt()
			start(nil)
			say("Mend it")
			screen := p.shows("Mended.")
			say("/exit")
			a.endsQuietly(p.shows("keep for later"))
			p.enter("k")
			p.prompt()
			a.mended(screen)
		})
	}
}
