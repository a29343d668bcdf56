//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A docBlock says how to try one shell block of the docs.
type docBlock struct {
	before, after string   // shell around it: its fixtures, and what must then hold
	edits         []string // pairs: a placeholder in the block, and what stands for it
	omit          []string // pairs: the start of a line that is not run, and why
	cannot        string   // why none of it is run
}

const (
	docsAgent    = `program claude 'echo work >>notes'; export ANTHROPIC_API_KEY=made-up-key-for-the-docs; program gh 'echo made-up-token-for-the-docs'; `
	docsRun      = `cordon run -- sh -c 'echo changed >src/a'; `
	docsServe    = `cordon serve -c shop.yaml & listening; token=$(cordon grant --actor ann --json | jq -r .token); `
	docsProposal = docsServe + `propose() { curl --oauth2-bearer "$token" 127.0.0.1:7468/v1/actions -d '{"tool": "refund", "args": {"id": "'$1'", "cents": 900}, "idempotency_key": "'$1'"}' | jq -r .id; }; `
	needsRoot    = "needs root and changes the machine"
	inPacketTest = "one step of several; packet_test.go takes them all"
	needsBuild   = "builds in the checkout; "
)

// docBlocks has every shell block, by its file and its place there.
var docBlocks = map[string]docBlock{
	"README.md 1": {cannot: needsBuild + "scripts/try-install runs its last line in a clone"},
	"README.md 2": {before: `git mv src docs; git commit -qm docs; program go 'test -d manual'`, after: `test -f manual/a; git log -1 --format=%s | grep -x move`},
	"README.md 3": {before: `cp /bin/true fetch-data`, after: `test -s cordon.yaml`, omit: []string{"cordon certify host", "slow; certify_test.go runs it"}},
	"README.md 4": {before: docsAgent, after: `cordon diff last | grep -x +work`},
	"README.md 5": {after: `cordon resume`},
	"README.md 6": {before: docsRun, after: `test -s proof/checkpoint`},

	"docs/adapters.md 1":  {cannot: "slow; adapter_test.go certifies both adapters"},
	"docs/agent.md 1":     {before: docsAgent, after: `cordon diff last | grep -x +work`},
	"docs/agent.md 2":     {before: `program notify-send 'echo "$2"'`, after: `CORDON_MESSAGE='a b' sh -c "$CORDON_NOTIFY" | grep -x 'a b'`},
	"docs/agent.md 3":     {before: docsAgent + `cordon run -- claude`, after: `cordon apply last; test "$(wc -l <notes)" = 2`},
	"docs/api.md 1":       {after: `curl 127.0.0.1:8080/orders/o1 | grep '"refunded": 300'`},
	"docs/api.md 2":       {before: docsServe + `program make 'echo made-$1'`, after: `grep made-test "$OUTPUT"`, edits: []string{`"make test"}'`, `"make test"}' >"$OUTPUT"`}},
	"docs/approvals.md 1": {before: docsProposal + `a=$(propose a) b=$(propose b)`, edits: []string{"approve 6b4a1f", "approve $a", "deny 6b4a1f", "deny $b"}, after: `cordon approvals --json | jq -e '.approvals == []'`},
	"docs/approvals.md 2": {
		before: docsProposal + `mkdir ~/.ssh; cordon key generate ~/.ssh/id_ed25519 >~/.ssh/id_ed25519.pub
			cordon tenant create acme; token=$(cordon grant --actor ann --tenant acme --json | jq -r .token); a=$(propose a)`,
		edits: []string{"6b4a1f", "$a"}, after: `test -z "$(cordon reviewer list --json | grep '"bea"')"`,
	},
	"docs/catalog.md 1": {
		before: `program agent 'echo done >report'; echo 'version: 1' >report.yaml
			printf 'organisation: acme\nversion: 1\nexpires: %s\nclasses: {report: report.yaml}\ncallers: [{uid: %d, executable: any, classes: [report]}]\n' "$(date -d '+1 month' +%F)" "$UID" >catalog.yaml`,
		after: `grep -x done report`,
	},
	"docs/certify.md 1":     {cannot: "slow; certify_test.go runs these commands"},
	"docs/checkpoints.md 1": {before: docsRun + `program make 'cp src/a made'`, after: `cordon apply last; grep -x changed made`},
	"docs/ci.md 1":          {before: `mkdir ../base; echo 'version: 1' >../base/cordon.yaml; program make 'echo fixed >src/a'; cordon key public >host.pem`, after: `grep -x fixed src/a`},
	"docs/console.md 1":     {before: `cp shop.yaml cordon.yaml`, edits: []string{"cordon console    ", "cordon console & listening 7469 ", "cordon.yaml ", "cordon.yaml & listening ", " [NAME]", ""}, after: `command curl -sL 127.0.0.1:7468/console/ -o /dev/null -w '%{content_type}' | grep html`},
	"docs/console.md 2":     {before: `cordon tenant create acme`, after: `test -z "$(cordon reviewer list --json | grep '"bea"')"`},
	"docs/console.md 3":     {cannot: "needs an identity provider"},
	"docs/delegation.md 1":  {before: docsServe + `URL=127.0.0.1:7468 TOKEN=$token`, after: `test "$(cordon runs --json | jq '.runs | length')" = 2`},
	"docs/diff.md 1":        {before: docsRun, after: `grep -x changed src/a`},
	"docs/e2b.md 1":         {before: `printf 'version: 1\nsandbox_tools: [shell]\n' >sandbox.yaml`, edits: []string{"sandbox.yaml &", "sandbox.yaml & listening"}, after: `curl -sS -X POST -H "X-API-Key: $E2B_API_KEY" $E2B_API_URL/v2/sandboxes | grep sandboxID`},
	"docs/testing.md 1":     {after: `grep 'tests="4" failures="0"' results.xml`},
	"docs/testing.md 2":     {before: `cordon run -c shop.yaml -- sh -c 'curl -s https://paste.example.test || true'`},
	"docs/evaluation.md 1":  {cannot: "needs the benchmark's data"},
	"docs/go.md 1":          {cannot: needsRoot},
	"docs/monitor.md 1": {
		before: docsServe + `printf 'version: 1\nrules: [{name: probing, count: refusals, over: 0, within: 1m, then: pause}]\n' >monitor.yaml`,
		after:  `until curl -sS --oauth2-bearer "$token" -d '{"tool": "none"}' 127.0.0.1:7468/v1/actions; cordon log site | grep 'rule probing'; do sleep 0.2; done`,
	},
	"docs/isolation.md 1":  {cannot: "it is typed inside a run; nested_test.go starts that service and a container"},
	"docs/kubernetes.md 1": {cannot: "needs a registry; scripts/try-kubernetes builds the image"},
	"docs/kubernetes.md 2": {cannot: "needs a cluster; scripts/try-kubernetes installs the chart"},
	"docs/network.md 1":    {edits: []string{"https://api.example.test", `https://api.example.test 2>"$OUTPUT" && false`}, after: `grep -F 'pass --allow api.example.test:443, or add "api.example.test" under network.allow' "$OUTPUT"`},
	"docs/operations.md 1": {cannot: needsRoot + "; scripts/try-kernel starts the unit"},
	"docs/operations.md 2": {edits: []string{"--webhook-secret hook.secret", "--webhook-secret hook.secret & listening"}, after: `curl 127.0.0.1:7468/healthz`},
	"docs/operations.md 3": {before: docsRun + `cordon tenant create acme`, omit: []string{"cordon proof push", "needs a second machine"}, after: `cordon host list | grep laptop`},
	"docs/packet.md 1":     {cannot: "needs a person's answers"},
	"docs/packet.md 2":     {cannot: "needs a person's answers"},
	"docs/postgres.md 1":   {cannot: "needs a database server with a certificate"},
	"docs/postgres.md 2":   {cannot: "needs a database server"},
	"docs/postgres.md 3":   {before: docsRun + `export CORDON_KEY_FILE=~/.local/state/cordon/host.key`, edits: []string{"cordon store restore", "CORDON_HOME=~/new cordon store restore"}, after: `CORDON_HOME=~/new cordon runs | grep changed`},
	"docs/import.md 1":     {cannot: "needs MCP servers; TestImportFourRealServers runs these commands"},
	"docs/import.md 2":     {cannot: "needs a provider; TestOAuthWithARealProvider runs these commands"},
	"docs/proof.md 1":      {before: docsRun, after: `test -s proof/checkpoint`},
	"docs/proof.md 2":      {before: docsRun + `cordon key public >host.pem; cordon proof export last -o proof`},
	"docs/tools.md 1":      {omit: []string{"cordon settle", "needs a call that was cut off"}},
	"docs/vendor.md 1":     {cannot: "needs a vendor's sandbox"},
	"docs/vendor.md 2":     {cannot: "needs Stripe"},
	"docs/verify.md 1": {
		before: `cp /bin/true judge; key=$(cordon key generate audit.key | grep -v -e -----); mv audit.key judge ~
			printf 'version: 1\nverify: [{name: audit, key: "%s"}]\n' "$key" >cordon.yaml; cordon trust; ` + docsRun,
		edits: []string{" request  ", " ~/request ", "receipt request", "receipt ~/request", "audit.key", "~/audit.key", "receipt.json", "~/receipt.json", "./judge", "~/judge"},
		after: `grep -x changed src/a`,
	},

	"examples/e2b/README.md 1":   {cannot: "installs packages and calls a model; e2b_test.go runs the agent with the scripted one"},
	"examples/forum/README.md 1": {cannot: needsBuild + "forum_test.go tries the forum"},
	"examples/forum/README.md 2": {cannot: needsBuild + "forum_test.go tries the forum"},

	"examples/signoff/README.md 1": {cannot: inPacketTest},
	"examples/signoff/README.md 2": {cannot: inPacketTest},
	"examples/signoff/README.md 3": {cannot: inPacketTest},
	"examples/signoff/README.md 4": {cannot: inPacketTest},
}

const docsPrelude = `set -eo pipefail
OUTPUT=~/output PATH=~/bin:$PATH
program() { printf '#!/bin/sh\n%s\n' "$2" >~/bin/"$1"; chmod +x ~/bin/"$1"; }
curl() { command curl -sS --fail-with-body "$@"; }
listening() { for _ in {1..1200}; do (: </dev/tcp/127.0.0.1/"${1:-7468}") 2>/dev/null && return; sleep 0.05; done; false; }
trap 'echo "failed: $BASH_COMMAND" >&2' ERR
mkdir ~/bin src; echo first >src/a; git init -q; git add .; git commit -qm first
docs-shop & listening 8080
`

func init() {
	programs["docs-shop"] = func([]string) {
		s := &shop{refunded: map[string]int{}}
		fmt.Fprintln(os.Stderr, http.ListenAndServe("127.0.0.1:8080", s.routes()))
	}
}

var (
	shellBlock = regexp.MustCompile("(?ms)^ *```(sh|bash|shell|console)\n(.*?)^ *```")
	shellWord  = regexp.MustCompile(`(?m)(?:^| )#.*|(?:'[^']*'|"[^"]*"|[^\s'"|;&()<>])+|[\n|;&()<>]`)
	wrapper    = regexp.MustCompile(`^(\w+=\S* |sudo -u \S+ (-i )?|env -C \S+ )*`)
)

// shellBlocks returns the text of each block, by the name that docBlocks has for it.
func shellBlocks(t *testing.T) map[string]string {
	blocks := map[string]string{}
	for _, pattern := range []string{"../README.md", "../docs/*.md", "../examples/README.md", "../examples/*/README.md"} {
		files, err := filepath.Glob(pattern)
		must(t, err)
		for _, file := range files {
			text, err := os.ReadFile(file)
			must(t, err)
			for i, m := range shellBlock.FindAllStringSubmatch(string(text), -1) {
				if m[1] == "console" { // commands after a prompt, between their output
					m[2] = regexp.MustCompile(`(?m)^\$ |^[^$].*\n`).ReplaceAllString(m[2], "")
				}
				blocks[fmt.Sprint(file[len("../"):], " ", i+1)] = strings.ReplaceAll(m[2], "\\\n", "")
			}
		}
	}
	return blocks
}

// unknownWords returns the commands and flags of Cordon's in a script that do not exist. A test of
// cmd/cordon holds the surface to the command tree.
func unknownWords(surface, script string) (unknown []string) {
	var commands []string
	line := ""
	for _, word := range shellWord.FindAllString(script+"\n", -1) {
		if word == "--" || len(word) == 1 && strings.Contains("\n|;&()<>", word) {
			commands, line = append(commands, wrapper.ReplaceAllString(line, "")), ""
		} else if !strings.HasPrefix(strings.TrimSpace(word), "#") {
			line += strings.ReplaceAll(word, " ", "_") + " "
		}
	}
	has := func(start string) bool { return strings.Contains("\n"+surface, "\n"+start) }
	for _, command := range commands {
		words := strings.Fields(strings.Replace(command, "go run ./cmd/cordon ", "cordon ", 1))
		if len(words) == 0 || words[0] != "cordon" {
			continue
		}
		path, owners := "cordon", []string{"cordon"} // a command also takes its parents' flags
		for words = words[1:]; len(words) > 0 && words[0][0] != '-' && has("command "+path+" "); words = words[1:] {
			path += " " + words[0]
			if !has("command " + path + "\n") {
				unknown = append(unknown, path)
			}
			owners = append(owners, path)
		}
		for _, word := range words {
			name, _, _ := strings.Cut(word, "=")
			takes := func(owner string) bool { return has("flag "+owner+" "+name+" ") || has("flag "+owner+" "+name+"\n") }
			if word[0] == '-' && !slices.ContainsFunc(owners, takes) {
				unknown = append(unknown, path+" "+name)
			}
		}
	}
	return unknown
}

func TestDocsNameRealCommands(t *testing.T) {
	surface, err := os.ReadFile("../cmd/cordon/testdata/surface.txt")
	must(t, err)
	wrong := "a=$(cordon proof exprot last) # cordon nothing\nsudo -u cordon -i cordon run --alow x -- ls -l | cordon nope"
	if got := unknownWords(string(surface), wrong); !slices.Equal(got, []string{"cordon proof exprot", "cordon run --alow", "cordon nope"}) {
		t.Errorf("of three mistakes, found %q", got)
	}
	blocks := shellBlocks(t)
	for name, script := range blocks {
		if _, ok := docBlocks[name]; !ok {
			t.Errorf("%s is not in docBlocks:\n%s", name, script)
		}
		if unknown := unknownWords(string(surface), script); unknown != nil {
			t.Errorf("%s: there is no %q", name, unknown)
		}
	}
	for name := range docBlocks {
		if blocks[name] == "" {
			t.Errorf("%s is not in the docs", name)
		}
	}
}

// Each block has a network and processes of its own: it reaches no host that it names, and leaves no server.
func TestDocsCommandsRun(t *testing.T) {
	t.Parallel()
	for name, script := range shellBlocks(t) {
		block, listed := docBlocks[name]
		if !listed || block.cannot != "" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			u.need("bash", "git", "curl", "jq", "openssl", "ip", "unshare", "setpriv")
			if strings.HasPrefix(script, "cosign") {
				u.need("cosign")
			}
			edits := slices.Clone(block.edits)
			for omitted := range slices.Chunk(block.omit, 2) {
				edits = append(edits, omitted[0], "# ")
			}
			for edit := range slices.Chunk(edits, 2) {
				if !strings.Contains(script, edit[0]) {
					t.Fatalf("the block no longer has %q", edit[0])
				}
			}
			script := strings.NewReplacer(append(edits, "&\n", "& listening\n")...).Replace(script)
			if strings.Contains(script, "cases.yaml") { // the page's own
				page, err := os.ReadFile("../docs/testing.md")
				must(t, err)
				u.write("cases.yaml", between(string(page), "```yaml\n", "```"))
			}
			u.write("shop.yaml", "version: 1\nsandbox_tools: [shell]\nnetwork: {allow: [docs.example.test]}\n"+strings.ReplaceAll(shopContract, "URL", "http://127.0.0.1:8080")+"\n")
			u.apart(docsPrelude + block.before + "\n" + script + block.after).exits(0)
		})
	}
}

// apart runs a script in bash, with a network and processes of its own.
func (u *user) apart(script string) result {
	u.Helper()
	return u.finish(u.command("unshare", "--map-current-user", "--keep-caps", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-ec",
		`ip link set lo up; exec setpriv --inh-caps=-all --ambient-caps=-all bash -c "$0"`, script+"\nexit"))
}
