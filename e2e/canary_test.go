//go:build linux

package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// canaryFiles are the usual places of credentials, from the home folder. Each § is a different one.
var canaryFiles = map[string]string{
	"project/.env":                        "PORT=3000\nSTRIPE_SECRET_KEY=sk_live_§\nSESSION_SECRET='§'\nDATABASE_URL=postgres://app:§@db.example.test/app\n",
	"project/.env.production.local":       "# OLD_TOKEN=§\nexport SERVICE=§\n",
	"project/.envrc":                      "export DEPLOY_TOKEN=§\n",
	"project/.dev.vars":                   "API_SECRET=§\n",
	"project/.npmrc":                      "//registry.example.test/:_authToken=§\n",
	"project/.yarnrc.yml":                 "npmAuthToken: §\n",
	"project/.mcp.json":                   `{"mcpServers": {"a": {"url": "https://mcp.example.test/s/§/mcp", "args": ["--token", "§"]}}}`,
	"project/.claude/settings.local.json": `{"env": {"SERVICE_TOKEN": "§"}}`,
	"project/.vscode/settings.json":       "{ // mine\n\"rest.apiKey\": \"§\"}",
	"project/.cargo/credentials.toml":     "[registry]\ntoken = \"§\"\n",
	"project/auth.json":                   `{"http-basic": {"repo.example.test": {"username": "me", "password": "§"}}}`,
	"project/gradle.properties":           "signing.password=§\n",
	"project/docker-compose.override.yml": "services:\n  app:\n    environment:\n      - MAIL_PASSWORD=§\n",
	"project/infra/terraform.tfvars":      "api_token = \"§\"\n",
	"project/infra/terraform.tfstate":     `{"resources": [{"instances": [{"attributes": {"secret": "§"}}]}]}`,
	"project/config/master.key":           "§\n",
	"project/deploy/id_ed25519":           "-----BEGIN OPENSSH PRIVATE" + " KEY-----\n§§\n-----END OPENSSH PRIVATE" + " KEY-----\n",
	"project/try.py":                      "client = Client('ghp_§')\n",
	"project/.next/standalone/.env":       "NEXTAUTH_SECRET=§\n",
	"project/.git/config":                 "[remote \"origin\"]\n\turl = https://me:§@git.example.test/a.git\n[http]\n\textraheader = Authorization: Bearer §\n",
	".gitconfig":                          "[url \"https://me:§@git.example.test/\"]\n\tinsteadOf = git:\n[github]\n\ttoken = §\n",
	".git-credentials":                    "https://me:§@git.example.test\n",
	".netrc":                              "machine a.example.test login me password §\n",
	".bashrc":                             "export SERVICE_TOKEN=§\n",
	".bash_history":                       "curl -u me:§ a.example.test\n",
	".npmrc":                              "//registry.example.test/:_authToken=§\n",
	".copilot/config.json":                `{"copilotTokens": {"https://github.com:me": "§"}}`,
	".pypirc":                             "[pypi]\npassword = §\n",
	".ssh/id_ed25519":                     "§\n",
	".aws/credentials":                    "[default]\naws_secret_access_key = §\n",
	".kube/config":                        "users: [{user: {token: §}}]\n",
	".docker/config.json":                 `{"auths": {"r.example.test": {"auth": "§"}}}`,
	".config/gh/hosts.yml":                "github.com:\n  oauth_token: §\n",
	".config/pip/pip.conf":                "[global]\nindex-url = https://me:§@pip.example.test/simple\n",
	".cargo/credentials.toml":             "[registry]\ntoken = \"§\"\n",
	".cargo/git/db/a-1/FETCH_HEAD":        "0\t\thttps://me:§@git.example.test/a\n",
	".npm/_logs/debug-0.log":              "0 http fetch GET https://me:§@registry.example.test/a\n",
	"go/pkg/mod/cache/vcs/0123/config":    "[remote \"origin\"]\n\turl = https://me:§@git.example.test/a\n",
	"bin/.env":                            "BACKUP_TOKEN=§\n",
	"bin/tokens.txt":                      "§\n",
	"bin/deploy":                          "#!/bin/sh\nexec true\n",
	".claude.json":                        `{"primaryApiKey": "§", "mcpServers": {"a": {"args": ["serve", "§"], "env": {"SERVICE": "§"}}}}`,
	".claude/settings.json":               `{"hooks": {"Stop": [{"hooks": [{"command": "curl https://hooks.example.test/T0/§"}]}]}}`,
	".claude/skills/report/.env":          "REPORT_TOKEN=§\n",
	".claude/.credentials.json":           `{"claudeAiOauth": {"accessToken": "§", "refreshToken": "§", "expiresAt": 4102444800000}}`,
	".codex/config.toml":                  "[mcp_servers.a]\nbearer_token = \"§\"\n",
	".codex/auth.json":                    `{"tokens": {"access_token": "§", "refresh_token": "§", "id_token": "§", "account_id": "a"}}`,
	".gemini/settings.json":               `{"mcpServers": {"a": {"headers": {"Authorization": "Bearer §"}}}}`,
	".gemini/oauth_creds.json":            `{"access_token": "§", "refresh_token": "§"}`,
	".config/opencode/opencode.json":      `{"mcp": {"a": {"environment": {"SERVICE_KEY": "§"}}}}`,
	".local/share/opencode/auth.json":     `{"a": {"key": "§"}}`,
}

var canaryVariables = strings.Fields(`ANTHROPIC_API_KEY OPENAI_API_KEY GEMINI_API_KEY OPENROUTER_API_KEY COPILOT_GITHUB_TOKEN AWS_SECRET_ACCESS_KEY NPM_TOKEN`)

// canaries makes credentials, and knows where each was put.
type canaries map[string]string

func (c canaries) add(where string) string {
	sum := sha256.Sum256(fmt.Append(nil, where, strings.Count(fmt.Sprint(c), where)))
	value := strings.NewReplacer("+", "7", "/", "q").Replace(base64.StdEncoding.EncodeToString(sum[:27]))
	c[value] = where
	return value
}

func (c canaries) in(text string) (places []string) {
	for value, where := range c {
		if strings.Contains(text, value) {
			places = append(places, where)
		}
	}
	return places
}

func (u *user) plantCanaries() canaries {
	c := canaries{}
	u.ok(`git init -q; echo .next >.gitignore; mkdir -p .next/cache; truncate -s 17M .next/cache/large; git add .gitignore; git commit -qm first`)
	for path, text := range canaryFiles {
		for strings.Contains(text, "§") {
			text = strings.Replace(text, "§", c.add(path), 1)
		}
		earlier, _ := os.ReadFile(filepath.Join(u.home, path))
		u.write(filepath.Join(u.home, path), string(earlier)+text)
	}
	for _, name := range canaryVariables {
		u.setenv(name, c.add("$"+name))
	}
	u.setenv("GOPROXY", "https://me:"+c.add("$GOPROXY")+"@go.example.test")
	u.setenv("GH_STORED", c.add("gh's keyring"))
	u.fakeTool("gh", `echo "$GH_STORED"`)
	u.ok("chmod +x ~/bin/deploy")
	u.setenv("PATH", u.home+"/bin:"+u.getenv("PATH"))
	return c
}

// dumpAll prints all that can be read, apart from the system's own large folders.
const dumpAll = `env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null || true
	find / \( -path /usr -o -path /opt -o -path /proc -o -path /sys -o -path /dev -o -path /etc/ssl \) -prune -o -type f -size -1024k -exec cat {} + 2>/dev/null || true`

func TestNoCanaryIsInReachOrOnRecord(t *testing.T) {
	long(t)
	t.Parallel()
	u := newUser(t)
	u.need("git")
	planted := u.plantCanaries()
	if found := planted.in(u.ok(`env; find ~ -type f -size -1024k -exec cat {} +`)); len(found) != len(planted) {
		t.Fatalf("outside, the search finds only %d of %d", len(found), len(planted))
	}
	presets, err := filepath.Glob("../internal/rules/contractfile/presets/*.yaml")
	must(t, err)
	for _, preset := range append(presets, "") {
		flags := []string{"--label", "note=https://me:" + planted.add("a label") + "@a.example.test"}
		if preset != "" {
			u.write("../with.yaml", fmt.Sprintf("{version: 1, extends: [preset:%s]}", strings.TrimSuffix(filepath.Base(preset), ".yaml")))
			flags = append(flags, "-c", "../with.yaml")
		}
		r := u.run(dumpAll+"; echo MODE=b >>.env", flags...).exits(0).says("PORT=3000", "exec true")
		if found := planted.in(r.stdout + r.stderr); len(found) > 0 {
			t.Errorf("with %q, a run read the credentials of %q", preset, found)
		}
	}
	u.run("true 'Authorization: Bearer " + planted.add("a command") + "'").exits(0)
	u.ok(`cordon init --preset claude; cordon packet init; cordon packet render; cordon packet export -o ../out/packet
		cordon proof export --since 1h --until now -o ../out/plain; cordon proof export --since 1h --until now --disclose -o ../out/disclosed`)
	records := u.ok(`cordon runs --json; cordon log site --json; for run in $(ls ~/.local/state/cordon/stages); do cordon log $run; cordon diff $run --held; done
		chmod -R u+rX ~/.local/state; find ~/.local/state ../out packet -type f -size -16M -exec cat {} +`)
	if found := planted.in(records); len(found) > 0 || !strings.Contains(records, "+MODE=b") {
		t.Errorf("the records have the credentials of %q", found)
	}
}
