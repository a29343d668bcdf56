//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

// fakeTool puts a script first on the user's PATH.
func (u *user) fakeTool(name, script string) {
	u.Helper()
	u.write(u.top+"/tools/"+name, "#!/bin/sh\n"+script+"\n")
	u.ok("chmod +x " + u.top + "/tools/" + name)
	u.setenv("PATH", u.top+"/tools:"+u.getenv("PATH"))
}

func (r result) omits(texts ...string) result {
	r.Helper()
	for _, text := range texts {
		if strings.Contains(r.stdout+r.stderr, text) {
			r.Fatalf("want no %q: %s", text, r)
		}
	}
	return r
}

func TestPresetToolchainsUseTheMirrors(t *testing.T) {
	u := newUser(t)
	u.fakeTool("go", `echo '{"GOPROXY": "https://me:made-up@go.test/mod|direct", "GOSUMDB": "sum.test+key"}'`)
	u.fakeTool("npm", `echo '{"registry": "http://npm.test:8080/", "@acme:registry": "https://me:made-up@acme.test/"}'`)
	u.fakeTool("pip", `echo "global.index-url='https://old.test/'"; echo ":env:.index-url='https://pip.test/simple'"`)
	u.write(u.home+"/.cargo/config.toml", "[source.crates-io]\nreplace-with = 'm'\n[registries]\nm = { index = \"sparse+https://cargo.test/\", token = \"made-up\" }\n")
	u.write(u.home+"/.cargo/registry/index/cargo.test-0123/config.json", `{"dl": "https://crates.test/{crate}"}`)
	u.write(u.home+"/.cargo/registry/index/old.test-0123/config.json", `{"dl": "https://old.test/"}`)
	u.ok("touch go.mod package.json pyproject.toml Cargo.toml")
	u.cordon("init").exits(0).says("presets: go, node, python, rust", "left out the credentials").omits("made-up")
	u.sh("cat cordon.yaml").omits("made-up", "old.test")
	for _, host := range []string{"go.test", "sum.test", "npm.test:8080", "acme.test", "pip.test", "cargo.test", "crates.test"} {
		u.cordon("why", host).exits(0)
	}
	u.run(`echo "$GOPROXY $PIP_INDEX_URL"; cat ~/.npmrc ~/.cargo/config.toml`).exits(0).says("https://go.test/mod|direct https://pip.test/simple",
		"registry=http://npm.test:8080/", "@acme:registry=https://acme.test/", "index = 'sparse+https://cargo.test/'").omits("made-up")
}

func TestPresetPythonDefaults(t *testing.T) {
	u := newUser(t)
	u.fakeTool("pip", `test "$1" = config || printf '  -i, --index-url <url>  Base URL (default\n  https://index.test/simple). More\n'`)
	u.write("uv.lock", `wheels = [{ url = "https://files.test/a.whl" }]`)
	u.cordon("init", "--preset", "python").exits(0).says("allowed index.test", "wheels from files.test")
	u.cordon("why", "files.test").exits(1)
	u.ok(`rm cordon.yaml; echo '"https://other.test/b.whl"' >>uv.lock`)
	u.cordon("init", "--preset", "python").exits(0).omits("files.test", "other.test")
	u.sh("cat cordon.yaml").says("--learn")
}

func TestPresetRunsNothingFromTheWorkspace(t *testing.T) {
	u := newUser(t)
	u.fakeTool("npm", `test ! -e package.json && echo '{"registry": "https://npm.test/"}'`)
	u.write("bin/npm", "#!/bin/sh\ntouch "+u.top+"/ran\n")
	u.ok("touch package.json; chmod +x bin/npm; mkdir ../links; ln -s $PWD/bin/npm ../links; ln -s $PWD/bin ../folder")
	u.setenv("PATH", "bin:"+u.ws+"/bin:"+u.home+"/links:"+u.home+"/folder:"+u.getenv("PATH"))
	u.cordon("init").exits(0).says("allowed npm.test")
	u.ok("test ! -e " + u.top + "/ran")
}

func TestPresetPicksTheCredentialThatIsThere(t *testing.T) {
	u := newUser(t)
	again := func(flags ...string) result {
		u.ok("rm -f cordon.yaml")
		return u.cordon(append([]string{"init"}, flags...)...)
	}
	for _, agent := range []string{"claude", "codex", "opencode"} {
		u.fakeTool(agent, "exit 1")
	}
	again("--preset", "cladue").exits(2).says(`did you mean "claude"?`)
	again().exits(0).says("no preset", "left out claude")
	again("--preset", "claude", "--preset", "gemini").exits(0).says("presets: claude, gemini\n", "ANTHROPIC_API_KEY")
	u.write(u.home+"/.claude/.credentials.json", `{"claudeAiOauth": {"accessToken": "made-up-access"}}`)
	u.write(u.home+"/.codex/auth.json", `{"tokens": {"access_token": "made-up-access", "refresh_token": "made-up-refresh", "id_token": "made-up-id"}}`)
	again().exits(0).says("presets: claude-login, codex-login\n")
	u.setenv("ANTHROPIC_API_KEY", "made-up-key-for-claude")
	u.setenv("GOOGLE_GENERATIVE_AI_API_KEY", "made-up-key-for-gemini")
	again().exits(0).says("presets: claude, codex-login, opencode, anthropic, google\n")
	u.cordon("check").exits(0).says("env:GOOGLE_GENERATIVE_AI_API_KEY").omits("made-up")
}

func TestPresetAgentsGetSettingsWithoutCredentials(t *testing.T) {
	eachUser(t, func(u *user) {
		u.setenv("ANTHROPIC_API_KEY", "made-up-key-for-claude")
		u.setenv("OPENAI_API_KEY", "made-up-key-for-codex")
		u.write(u.home+"/.claude.json", `{"theme": "dark", "projects": {"/made-up": {}}, "mcpServers": {"a": {"env": {"A": "made-up-Z3k9Qw7Lm2Xv8Rt5Yp"}}}}`)
		u.write(u.home+"/.claude/CLAUDE.md", "Be brief. My key is made-up-key-for-claude\n")
		u.write(u.home+"/.claude/.credentials.json", `{"a": "made-up"}`)
		u.write(u.home+"/.codex/config.toml", "model = \"m\"\n[mcp_servers.a]\nbearer_token = \"made-up-token\"\n")
		u.cordon("init", "--preset", "claude", "--preset", "codex").exits(0)
		for range 2 {
			u.run(`grep -qF "$ANTHROPIC_API_KEY" ~/.claude/CLAUDE.md; grep -qF "$OPENAI_API_KEY" ~/.codex/auth.json
				env; grep -r "" ~/.claude.json ~/.claude ~/.codex; echo changed >~/.codex/auth.json`).
				exits(0).says(`"theme": "dark"`, "Be brief", `model = "m"`).omits("made-up")
		}
		u.sh("grep -rl made-up ~/.local/state/cordon").exits(1)
	})
}

func TestPresetKeepsWhatAnAgentChanges(t *testing.T) {
	eachUser(t, func(u *user) {
		u.setenv("ANTHROPIC_API_KEY", "made-up-key-for-claude")
		u.setenv("OPENAI_API_KEY", "made-up-key-for-codex")
		u.setenv("CODEX_HOME", u.top+"/moved")
		u.write(u.top+"/moved/config.toml", "# mine\nmodel = 'a'\n\nkey = 'made-up-key-for-codex'\n")
		u.cordon("init", "--preset", "claude", "--preset", "codex").exits(0)
		u.run(`cd $CODEX_HOME; (cat config.toml; echo "added = 1") >new; mv new config.toml; grep -q danger-full-access /etc/codex/managed_config.toml`).
			exits(0).says("Codex's own sandbox")
		u.ok("sed -i s/\\'a\\'/\\'b\\'/ $CODEX_HOME/config.toml")
		u.run(`sed "s/$OPENAI_API_KEY/KEY/" ` + u.top + "/moved/config.toml").prints("# mine\nmodel = 'b'\n\nkey = 'KEY'\nadded = 1").omits("own sandbox")
		u.cordon("gc", "--homes").exits(0)
		u.sh("ls ~/.local/state/cordon/projects").prints("")
	})
}

func TestPresetExplainsASignInThatItCannotHold(t *testing.T) {
	u := newUser(t)
	u.write("../.codex/config.toml", `cli_auth_credentials_store = "keyring"`)
	u.write("../.copilot/config.json", `{"lastLoggedInUser": {"login": "user"}}`)
	u.write("../.gemini/settings.json", `{"security": {"auth": {"selectedType": "gemini-api-key"}}}`)
	u.write("../.local/share/opencode/auth.json", `{"openai": {"type": "oauth"}}`)
	u.cordon("init", "--preset", "codex", "--preset", "copilot", "--preset", "gemini", "--preset", "opencode").exits(0).
		says("cli_auth_credentials_store=file login", "gh auth login", "~/.gemini/.env", "opencode auth login")
}

func TestPresetFindsKeysInAgentsFiles(t *testing.T) {
	for _, c := range [][4]string{
		{"claude", ".claude.json", `{"primaryApiKey": "made-up-stored-key"}`, "ANTHROPIC_API_KEY"},
		{"claude", ".claude/settings.json", `{"apiKeyHelper": "echo made-up-stored-key | tr u w"}`, "ANTHROPIC_API_KEY"},
		{"gemini", ".gemini/.env", "GEMINI_API_KEY=made-up-stored-key", "GEMINI_API_KEY"},
	} {
		u := newUser(t)
		u.write("../"+c[1], c[2])
		u.cordon("init", "--preset", c[0]).exits(0)
		u.run("echo ${" + c[3] + ":?}; grep -r stored-key ~ --exclude-dir=project || true").exits(0).omits("stored-key")
	}
}

func TestPresetAllowsTheFilesOfPipsDefaultIndex(t *testing.T) {
	u := newUser(t)
	u.fakeTool("pip", `test "$1" = config || echo "--index-url <url> Base URL (default https://index.test/simple)"`)
	u.fakeTool("python3", "echo https://index.test/simple files.test")
	u.cordon("init", "--preset", "python").exits(0).says("allowed index.test", "allowed files.test")
}

func TestPresetGitHubGivesGitThePlaceholder(t *testing.T) {
	u := newUser(t)
	u.need("git")
	u.fakeTool("gh", "echo made-up-token-of-gh")
	u.cordon("init", "--preset", "github").exits(0)
	u.run(`git ls-remote --get-url git@github.com:a/b.git; git ls-remote --get-url ssh://git@github.com/a/c.git
		echo url=https://github.com | git credential fill | grep -qxF "password=$GH_TOKEN"`).
		prints("https://github.com/a/b.git\nhttps://github.com/a/c.git")
	u.run(`echo url=https://other.test | GIT_TERMINAL_PROMPT=0 git credential fill`).fails().omits("password=")
}

// The gateway is a mock behind a mock proxy, so no connection leaves loopback.
func TestPresetFollowsAGatewayThatIsSetLater(t *testing.T) {
	u := newUser(t)
	u.need("curl")
	m := u.webServe("h2", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, r.Host, r.Header.Get("Authorization") == "Bearer made-up-gateway-key")
	}, "gateway.test", "api.anthropic.com")
	u.contract("extends: [\"preset:claude\"]\nnetwork: {proxy: %q, ca_files: [../ca.pem]}", u.webProxy("plain", m, "").URL)
	u.write("../.claude/settings.json", `{"env": {"ANTHROPIC_BASE_URL": "https://gateway.test/team", "ANTHROPIC_AUTH_TOKEN": "made-up-gateway-key"}}`)
	u.run("true").exits(125).says("has changed", "gateway.test").omits("made-up")
	u.cordon("trust").exits(0)
	u.run(`ask() { curl -sf -H "Authorization: Bearer $ANTHROPIC_AUTH_TOKEN" "$1/v1/messages" || echo refused; }
		grep -qF "$ANTHROPIC_AUTH_TOKEN" ~/.claude/settings.json
		ask "$ANTHROPIC_BASE_URL"; ask https://gateway.test/other; ask https://api.anthropic.com`).prints("gateway.test true\nrefused\nrefused")
}

func TestPresetGitHubAsksAboutWritesElsewhere(t *testing.T) {
	u := newUser(t)
	u.need("curl", "git")
	var mutations atomic.Int32
	m := u.webServe("h2", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch text := string(body); {
		case r.Header.Get("Authorization") != "token made-up-token-of-github.com":
			w.WriteHeader(http.StatusUnauthorized)
		case strings.Contains(text, "CordonRepository") && strings.Contains(text, "R_own"):
			fmt.Fprint(w, `{"data": {"node": {"__typename": "Repository", "nameWithOwner": "Acme/App"}}}`)
		case strings.Contains(text, "CordonRepository"):
			fmt.Fprint(w, `{"data": {"node": {"__typename": "Repository", "nameWithOwner": "acme/other"}}}`)
		case strings.Contains(text, "mutation"):
			fmt.Fprintln(w, "opened", mutations.Add(1))
		default:
			fmt.Fprintln(w, "read")
		}
	}, "api.github.com")
	u.fakeTool("gh", `echo "made-up-token-of-$4"`)
	u.ok("git init -q; git remote add origin git@github.com:acme/app.git")
	u.contract("extends: [\"preset:github\"]\nnetwork: {proxy: %q, ca_files: [../ca.pem]}", u.webProxy("plain", m, "").URL)
	u.run(`send() { curl -s -m $1 -H "Authorization: token $GH_TOKEN" -H "Content-Type: application/json" -d "$2" https://api.github.com/graphql || echo waits; }
		open() { send $1 '{"query": "mutation M($input: I!) { createPullRequest(input: $input) { a } }", "variables": {"input": {"repositoryId": "'$2'"}}}'; }
		send 30 '{"query": "{ viewer { login } }"}'; open 30 R_own; open 1 R_other`).prints("read\nopened 1\nwaits")
	if mutations.Load() != 1 {
		t.Errorf("%d mutations arrived", mutations.Load())
	}
	for request, want := range map[string]string{
		"GET https://api.github.com/repos/a/b/branches/x%2Fy": "allow", "POST https://github.com/a/b.git/git-upload-pack": "allow",
		"POST https://github.com/acme/app.git/git-receive-pack": "allow", "POST https://github.com/acme/other.git/git-receive-pack": "ask",
		"POST https://api.github.com/repos/acme/app/pulls": "allow", "DELETE https://api.github.com/repos/acme/app": "ask",
	} {
		method, url, _ := strings.Cut(request, " ")
		u.cordon("why", "--json", "--method", method, url).says(`"decision": "` + want + `"`)
	}
	u.ok("git remote add other https://github.com/acme/other")
	u.run("true").exits(125).says("has changed", "acme/other")
}

func TestAContractMayNotSpellOutItsSecret(t *testing.T) {
	u := newUser(t)
	u.setenv("KEY", "made-up-plain-words")
	const form = "version: 1\nsecrets: {KEY: {from: %q, hosts: [a.test]}}\nenv: {set: {COPY: %q}}\n"
	u.write("cordon.yaml", fmt.Sprintf(form, "env:KEY", "made-up-plain-words"))
	u.cordon("trust").fails().says("secret KEY", "cordon.yaml:3", "${KEY}").omits("made-up")
	u.write("../other.yaml", fmt.Sprintf(form, "command:printenv KEY", "made-up-plain-words"))
	u.cordon("run", "-c", "../other.yaml", "--", "echo", "started").exits(125).says("other.yaml:3").omits("made-up", "started\n")
	u.sh("grep -rl made-up ~/.local/state/cordon").exits(1)
	u.write("cordon.yaml", fmt.Sprintf(form, "env:KEY", "${KEY}"))
	u.cordon("trust").exits(0)
	u.run(`test "$COPY" = "$KEY"`).exits(0)
}
