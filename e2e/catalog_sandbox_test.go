//go:build linux

package e2e

import (
	"strings"
	"testing"
)

const sandboxClass = `sandbox_tools: [shell, read_file]
sandbox_recipes: [contract, files, continue]
env: {set: {CLASS: work}}
files: {hide: [.env]}
network: {allow: [a.test]}
`

func (b *builder) asOperator() *builder {
	var created struct{ Token string }
	b.cordon("token", "create", "harness", "--role", "operator", "--json").exits(0).decode(&created)
	other := *b
	other.token = created.Token
	return &other
}

func (b *builder) refusesRecipe(recipe fields, says string) {
	b.Helper()
	if a := b.ask(403, "POST", "", recipe); !strings.Contains(a.Message, says) {
		b.Fatalf("%v: want %q: %+v", recipe, says, a)
	}
}

func TestCatalogClassAdmitsSandboxes(t *testing.T) {
	u := newCatalogUser(t)
	u.write(".env", "private")
	u.write("../org/work.yaml", "version: 1\n"+sandboxClass)
	u.catalogInstall(1, "callers: [{uid: any, executable: sandboxes, classes: [work]}]")
	u.catalogRefuses("UNKNOWN_CALLER", u.run("echo ran"))
	agent := newBuilder(u, "sandbox_tools: [shell]\nnetwork: {allow: [a.test]}\n", "--warm", "1")
	operator := agent.asOperator()
	look := fields{"command": "cat .env 2>/dev/null; echo $CLASS; touch made"}
	for _, b := range []*builder{agent, operator} {
		for _, recipe := range []fields{nil, {"contract": "version: 1\nsandbox_tools: [shell]"}, {"resources": fields{"files": fields{"a": "b"}}}} {
			s := b.provision(recipe)
			s.prints("shell", look, "work\n")
			run := s.close("").Run
			u.ok(`{ cordon key trust; echo "organisation acme $(sed -n 2p ~/org/key.pub)"; } >~/trust; cordon proof export ` + run + " -o ~/" + run)
			u.cordon("proof", "verify", "../"+run, "--trust", "../trust").exits(0).says(`this disposable sandbox the class "work"`, `"acme" signed that catalog`)
		}
		b.refusesRecipe(fields{"contract": "version: 1\nsandbox_tools: [shell]\nnetwork: {allow: [c.test]}"}, "adds c.test:443")
		b.refusesRecipe(fields{"contract": "version: 1\nsandbox_tools: [search]"}, "sandbox_tools: adds search")
		b.refusesRecipe(fields{"resources": fields{"folder": u.ws}}, "sandbox_recipes")
		b.refusesRecipe(fields{"resources": fields{"git": fields{"url": "https://a.test/x"}}}, "sandbox_recipes")
	}

	// Each later sandbox, and each next run of one, goes by the catalog that is in force then.
	waiting := operator.provision(fields{"contract": "version: 1\nsandbox_tools: [shell]\nnetwork: {allow: [a.test]}"})
	u.write("../org/work.yaml", "version: 1\n"+strings.Replace(sandboxClass, "a.test", "b.test", 1))
	u.catalogInstall(2, catalogAnyone)
	waiting.do("shell", look, "policy", "CONTRACT_WIDENED")
	agent.refusesRecipe(fields{}, "CONTRACT_WIDENED")
	u.write("../till.yaml", "version: 1\nsandbox_tools: [shell]\n")
	agent.server.reload("reloaded the contract")
	agent.provision(nil).prints("shell", look, "work\n")
	u.catalogInstall(3, `callers: [{uid: any, executable: "%s", classes: [work]}]`, u.catalogDigestOf("sh"))
	agent.refusesRecipe(fields{}, "UNKNOWN_CALLER")
	u.ok("rm -r ~/state/catalog")
	agent.refusesRecipe(fields{}, "CATALOG_MISSING")
}

func TestCatalogSandboxesUnderRunAndMCP(t *testing.T) {
	u := newCatalogUser(t)
	u.need("curl")
	u.write("../org/work.yaml", "version: 1\n"+sandboxClass)
	u.catalogInstall(1, `callers:
  - {uid: any, executable: "%s", classes: [work]}
  - {uid: any, executable: sandboxes, classes: [work]}`, u.catalogDigestOf("sh"))
	u.run(`id=$(curl -sS -d '{}' $CORDON_URL/v1/sandboxes | sed 's/.*"id": *"\([^"]*\)".*/\1/')
		curl -sS -d '{"name": "shell", "input": {"command": "echo in $CLASS"}}' $CORDON_URL/v1/sandboxes/$id/execute`).exits(0).says("in work")
	u.sh(`cordon key trust >~/trust; cordon proof export last -o ~/proof; cordon proof verify ~/proof --trust ~/trust`).exits(0).says("this disposable sandbox, which a run of the executable")
	u.sh(`{ echo '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}'
		echo '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"shell","arguments":{"command":"echo over $CLASS"}}}'
		until grep -qs '"id":2' ~/answers; do sleep 0.1; done; } | cordon mcp >~/answers; cat ~/answers`).exits(0).says("over work")

	u.write("../wide.yaml", "version: 1\nsandbox_tools: [shell, search]\nsandbox_recipes: [git]\n")
	u.catalogRefuses("CONTRACT_WIDENED", u.run("echo ran", "-c", "../wide.yaml")).says("sandbox_tools: adds search", "sandbox_recipes: adds git")
	u.write("../org/work.yaml", "version: 1\nsandbox_tools: [shell, search]\n")
	u.write("../org/read.yaml", "version: 1\nsandbox_tools: [search]\nsandbox_recipes: []\n")
	r := u.cordon("catalog", "plan", u.catalogSign(2, "2099-01-01", catalogAnyone)).exits(0).says(
		"WIDENS  class work: sandbox_tools: adds search", "WIDENS  class work: sandbox_recipes: adds folder", "+sandbox_recipes: []")
	if strings.Contains(r.stdout, "class read: sandbox_recipes") {
		t.Error(r)
	}
}
