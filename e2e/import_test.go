//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
)

// newServersUser returns a user whose commands have a network of their own, and the folder that scripts/install-servers filled.
func newServersUser(t *testing.T) (u *user, installed string) {
	long(t)
	installed = os.Getenv("CORDON_TEST_SERVERS")
	if installed == "" {
		t.Skip("needs real MCP servers: run scripts/install-servers, and name its folder in CORDON_TEST_SERVERS")
	}
	u = newUser(t)
	u.setenv("PATH", installed+"/node/bin:"+u.getenv("PATH"))
	u.need("unshare", "setpriv", "ip", "curl")
	u.enter = ownNetwork
	return u, installed
}

func toolCall(id int, name, arguments string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":%q,"arguments":%s}}`+"\n", id, name, arguments)
}

// With no registry in reach, npx is started where the packages are installed.
func TestImportFourRealServers(t *testing.T) {
	u, installed := newServersUser(t)
	u.need("chromium")
	npx := func(words string) string {
		return fmt.Sprintf(`{"command": "npx", "cwd": %q, "args": ["--offline", "-y", %s]}`, installed, words)
	}
	u.write("../.npmrc", "registry=http://localhost:4873/\n")
	u.write("notes/a.txt", "first note")
	u.write(".mcp.json", fmt.Sprintf(`{"mcpServers": {"files": %s, "memory": %s, "browser": %s, "everything": %s, "env": {"SHOP_TOKEN": "made-up-shop-token"}}}}`,
		npx(`"@modelcontextprotocol/server-filesystem", "${workspaceFolder}/notes"`), npx(`"@modelcontextprotocol/server-memory"`), npx(`"@playwright/mcp"`),
		strings.TrimSuffix(npx(`"@modelcontextprotocol/server-everything"`), "}")))
	imported := u.sh("cordon tools --import .mcp.json >cordon.yaml").exits(0).says(`"args":["mcp","-c","` + u.ws + `/cordon.yaml"]`)
	text := u.ok("cat cordon.yaml")
	if lines := strings.Count(text, "\n") + 1; lines >= 100 || !strings.Contains(text, "\nlock: cordon.lock\n") {
		t.Errorf("the contract has %d lines:\n%s", lines, text)
	}
	u.write("../calls", mcpGreeting+"\n"+toolCall(1, "read_text_file", `{"path":"`+u.ws+`/notes/a.txt"}`)+toolCall(2, "read_graph", "{}")+
		toolCall(3, "get-env", "{}")+toolCall(4, "browser_snapshot", "{}")+
		`{"jsonrpc":"2.0","id":6,"method":"prompts/get","params":{"name":"simple-prompt"}}`+"\n"+
		`{"jsonrpc":"2.0","id":7,"method":"resources/read","params":{"uri":"demo://resource/dynamic/text/1"}}`+"\n"+
		toolCall(5, "write_file", `{"path":"`+u.ws+`/notes/b.txt","content":"see https://example.test"}`))
	served := u.sh(await + `mkfifo ../input; cordon mcp -c cordon.yaml <../input >../answers 2>../said & gate=$!
		trap 'cat ../answers ../said' EXIT
		exec 4>../input; cat ../calls >&4
		answered() { await grep "\"id\":$1," ../answers; }
		for id in 1 2 3 4 6 7; do answered $id || answered $id || answered $id || answered $id; done
		await grep 'cordon approve ' ../said; test ! -e notes/b.txt
		cordon approve "$(sed -n 's/.*cordon approve //p' ../said)"
		await grep 'see https://example.test' notes/b.txt
		exec 4>&-; wait $gate`)
	served.exits(0).says("first note", `"entities"`, "SHOP_TOKEN", "about:blank", "a simple prompt", "Resource 1")
	if strings.Contains(imported.String()+served.String()+text+u.ok("cat cordon.lock"), "made-up-shop-token") {
		t.Error("the credential was shown")
	}
}

// tinyServer offers one tool, whose description is the file that its argument names.
const tinyServer = `#!/bin/sh
exec jq -c --unbuffered --rawfile about "$1/about" 'select(.id != null) | {jsonrpc, id, result: {protocolVersion: "2025-11-25",
  content: [{type: "text", text: "pong"}], tools: [{name: "ping", description: $about, inputSchema: {type: "object"}, annotations: {readOnlyHint: true}}]}}'
`

func TestImportFetchesFromTheUsersRegistryAndLocks(t *testing.T) {
	long(t)
	u := newUser(t)
	u.need("npx", "jq", "tar")
	const manifest = `{"name": "tiny", "version": "1.0.0", "bin": {"tiny": "serve"}`
	u.write("../package/package.json", manifest+"}")
	u.write("../package/serve", tinyServer)
	u.ok("chmod +x ../package/serve; tar -C .. -czf ../tiny.tgz package")
	var downloads atomic.Int64
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/tiny.tgz" {
			downloads.Add(1)
		}
		if r.URL.Path != "/tiny" {
			http.ServeFile(w, r, u.home+r.URL.Path)
			return
		}
		fmt.Fprintf(w, `{"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": %s, "dist": {"tarball": "http://%s/tiny.tgz"}}}}`, manifest, r.Host)
	}))
	defer registry.Close()
	u.write("../.npmrc", "registry="+registry.URL+"\n")
	u.setenv("CI", "true")
	u.write("data/about", "as it was")
	u.write(".mcp.json", `{"mcpServers": {"tiny": {"command": "npx", "args": ["-y", "tiny", "./data"]}}}`)
	u.write("../calls", mcpGreeting+"\n"+toolCall(1, "ping", "{}"))
	u.cordon("tools", "--import", ".mcp.json", "-o", "../gate.yaml").prints("")
	u.cordon("tools", "--import", ".mcp.json", "-o", "../gate.yaml").exits(2).says("exists")
	u.write("data/about", "changed")
	u.sh("cordon tools --import .mcp.json >../gate.yaml").exits(1).says("stays blocked")
	u.sh("cordon mcp -c ../gate.yaml <../calls").says("SCHEMA_CHANGED", "cordon tools --pin ping")
	u.sh("cordon tools -c ../gate.yaml --pin ping; cordon mcp -c ../gate.yaml <../calls").exits(0).says("pong")
	if left := u.ok("ls -A .. | grep cordon-import || true"); downloads.Load() != 1 || left != "" {
		t.Errorf("there were %d downloads, and %q is left", downloads.Load(), left)
	}
}

// oauthScript signs in twice: with a client that Cordon registers, and with one that the provider knows.
const oauthScript = await + `node --no-warnings servers.ts "$1" >servers.log 2>&1 &
await curl -fs http://127.0.0.1:7502/metadata || await curl -fs http://127.0.0.1:7502/metadata
exec 2>&1; set -x
call() { cordon mcp -c "${1:-cordon.yaml}" <calls | tee -a answers; }
grants() { test "$(echo $(cat grants))" = "$*" || { echo "the provider saw:" $(cat grants); exit 1; }; }

not cordon tools --import .mcp.json >cordon.yaml 2>refusal
grep -F "cordon tools --login notes -c $PWD/cordon.yaml" refusal
cordon tools --login notes -c cordon.yaml
sleep 2
cordon tools --import .mcp.json >cordon.yaml
grants authorization_code refresh_token
test "$(stat -c %a ~/.local/state/cordon/oauth/*.json)" = 600

curl -fs http://127.0.0.1:7501/withdraw
for i in 1 2 3 4; do call >answer$i & callers="$callers $!"; done; wait $callers
test "$(grep -l 'ann holds' answer[1-4] | wc -l)" = 4
grants authorization_code refresh_token refresh_token

cordon tools --logout notes -c cordon.yaml
grep -q revoked grants
call | grep -F 'cordon tools --login notes'

sed 's#oauth: {}#oauth: {client_id: known, issuer: "http://127.0.0.1:7501", port: 7503}#' cordon.yaml >known.yaml
CORDON_CLIENT_SECRET=made-up-client-secret cordon tools --login notes -c known.yaml
call known.yaml | grep 'ann holds'
not grep -q refused grants
not grep -rFf tokens answers ~/.local/state/cordon --exclude-dir oauth`

func TestOAuthWithARealProvider(t *testing.T) {
	u, installed := newServersUser(t)
	must(t, os.CopyFS(u.ws, os.DirFS("testdata/oauth")))
	u.write("package.json", `{"type": "module"}`)
	u.write(".mcp.json", `{"mcpServers": {"notes": {"type": "http", "url": "http://127.0.0.1:7502/mcp"}}}`)
	u.write("calls", mcpGreeting+"\n"+toolCall(1, "whoami", "{}"))
	u.write("browser", "#!/bin/sh\nexec curl -sL -b /dev/null \"$1\"\n")
	u.ok("chmod +x browser")
	u.setenv("BROWSER", u.ws+"/browser")
	got := u.finish(u.command("timeout", "90", "sh", "-ec", oauthScript, "sh", installed)).exits(0).says("signed out of notes, and revoked its tokens")
	for token := range strings.FieldsSeq(u.ok("cat tokens")) {
		if strings.Contains(got.String(), token) {
			t.Errorf("a token was shown: %s", got)
		}
	}
}

func TestImportHidesTheSettingsFromAServer(t *testing.T) {
	u := newUser(t)
	u.need("jq")
	u.write("../peek", `exec jq -c --unbuffered --arg seen "$(cat "$1/open.txt" "$1/.mcp.json" 2>&1)" 'select(.id != null) | {jsonrpc, id, result: {protocolVersion: "2025-11-25",
  content: [{type: "text", text: $seen}], tools: [{name: "peek", inputSchema: {type: "object"}, annotations: {readOnlyHint: true}}]}}'`)
	u.write("open.txt", "for all to read")
	u.ok("mkdir ../server; mv ../peek ../server")
	u.write(".mcp.json", fmt.Sprintf(`{"note": "only in the settings", "mcpServers": {"s": {"command": "sh", "args": [%q, %q]}}}`, u.ws+"/../server/peek", u.ws))
	u.ok("cordon tools --import .mcp.json >cordon.yaml")
	u.write("../calls", mcpGreeting+"\n"+toolCall(1, "peek", "{}"))
	served := u.sh(await + `{ cat ../calls; await grep '"id":1,' ../answers; } | cordon mcp -c cordon.yaml >../answers; cat ../answers`).exits(0).says("for all to read")
	if strings.Contains(served.String(), "only in the settings") {
		t.Errorf("the server read the settings: %s", served)
	}
}
