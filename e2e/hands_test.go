//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"
)

const allHands = "sandbox_tools: [shell, read_file, write_file, edit_file, list_files, search]\n"

type fields = map[string]any

// A builder is a harness with a grant, and the cordon serve that it talks to.
type builder struct {
	*user
	server     *gatewayProcess
	url, token string
	grant      string
}

func newBuilder(u *user, contract string, flags ...string) *builder {
	u.write("../till.yaml", "version: 1\n"+contract)
	b := &builder{user: u}
	b.serve(flags...)
	return b.as("ann")
}

func (b *builder) serve(flags ...string) {
	p := (&till{user: b.user}).start(append([]string{"serve", "--listen", "127.0.0.1:0"}, flags...)...)
	b.Cleanup(func() { _ = p.Wait() })
	b.server, b.url = p, p.await("stderr", `http://127\.0\.0\.1:\d+`)
}

func (b *builder) as(actor string) *builder {
	var granted struct{ Run, Token string }
	b.cordon("grant", "--actor", actor, "--json").exits(0).decode(&granted)
	other := *b
	other.token, other.grant = granted.Token, granted.Run
	return &other
}

type boxAnswer struct {
	ID, Run, State, Output, Error, Code, Message, Patch string
	Bytes                                               []byte `json:"output_base64"`
	Runs                                                []string
	Sandboxes                                           []boxAnswer
}

func (b *builder) ask(status int, method, path string, body any) (a boxAnswer) {
	b.Helper()
	var text []byte
	if body != nil {
		text, _ = json.Marshal(body)
	}
	request, err := http.NewRequest(method, b.url+"/v1/sandboxes"+path, bytes.NewReader(text))
	must(b, err)
	request.Header.Set("Authorization", "Bearer "+b.token)
	response, err := http.DefaultClient.Do(request)
	must(b, err)
	defer response.Body.Close()
	must(b, json.NewDecoder(response.Body).Decode(&a))
	if response.StatusCode != status {
		b.Fatalf("%s %s %.300s: status %d, want %d: %+v", method, path, text, response.StatusCode, status, a)
	}
	return a
}

type box struct {
	*builder
	id string
}

func (b *builder) provision(recipe fields) box {
	b.Helper()
	if recipe == nil {
		recipe = fields{}
	}
	return box{b, b.ask(201, "POST", "", recipe).ID}
}

// do wants the call to fail in that layer, or with none to succeed, and to say each text.
func (s box) do(name string, input any, layer string, texts ...string) boxAnswer {
	s.Helper()
	a := s.ask(200, "POST", "/"+s.id+"/execute", fields{"name": name, "input": input})
	if layer != "" {
		texts = append(texts, "error ("+layer+"): ")
	}
	for _, text := range texts {
		if !strings.Contains(a.Output, text) {
			s.Fatalf("%s %.200v: want %q: %+v", name, input, text, a)
		}
	}
	if a.Error != layer {
		s.Fatalf("%s %.200v: want the layer %q: %+v", name, input, layer, a)
	}
	return a
}

func (s box) prints(name string, input any, want string) {
	s.Helper()
	if got := s.do(name, input, "").Output; got != want {
		s.Fatalf("%s %v: got %q, want %q", name, input, got, want)
	}
}

func (s box) close(query string) boxAnswer {
	s.Helper()
	return s.ask(200, "DELETE", "/"+s.id+query, nil)
}

func TestSandboxToolsEndInAnApplyAndAProof(t *testing.T) {
	eachUser(t, func(u *user) {
		u.ok(`printf 'one\r\ntwo\r\n' >dos.txt; echo secret >.env; mkfifo ../pipe`)
		b := newBuilder(u, allHands+"files: {hide: [.env]}\nverify: [{name: made, run: [/bin/cat, src/a.go]}]")
		s := b.provision(nil)
		s.prints("write_file", fields{"path": "src/a.go", "content": "x\nx\ny é\n"}, "wrote 9 bytes to src/a.go\n")
		s.do("edit_file", fields{"path": "src/a.go", "old": "x", "new": "z"}, "command", "2 times")
		s.do("edit_file", fields{"path": "src/a.go", "old": "q", "new": "z"}, "command", "does not hold")
		s.do("edit_file", `{"path": "src/a.go", "old": "x", "new": "", "all": true}`, "")
		s.do("edit_file", fields{"path": "dos.txt", "old": "one\ntwo", "new": "1\n2"}, "")
		s.prints("read_file", fields{"path": "dos.txt"}, "1\r\n2\r\n")
		s.prints("read_file", fields{"path": "src/a.go", "offset": 3, "limit": 1}, "y é\n")
		s.do("read_file", fields{"path": "src/a.go", "offset": 9}, "command", "ends before")
		s.prints("list_files", fields{"depth": 2}, ".env\ndos.txt\nsrc/\nsrc/a.go\n")
		s.prints("list_files", fields{"path": "src"}, "src/a.go\n")
		s.prints("search", fields{"pattern": "^[y2]", "glob": "*.go"}, "src/a.go:3:y é\n")
		s.do("search", fields{"pattern": "secret"}, "", "left out")
		s.do("search", fields{"pattern": "("}, "command", "regexp")
		s.do("read_file", fields{"path": ".env"}, "command")
		s.do("read_file", fields{"path": u.home + "/till.yaml"}, "command", "no such file")
		s.do("read_file", fields{"path": "/dev/zero"}, "command", "not a regular file")
		s.do("read_file", fields{"path": "/bin/sh"}, "command", "binary")
		s.do("read_file", fields{"path": 1}, "command", "string")
		s.do("read_file", fields{"file": "a"}, "command", `takes no "file"`)
		s.do("delete", fields{}, "policy", "UNKNOWN_TOOL")
		u.ok("test ! -e src")
		if d := b.ask(200, "GET", "/"+s.id+"/diff", nil); !strings.Contains(d.Patch, "+y é") {
			u.Fatalf("%+v", d)
		}
		run := s.close("").Run
		b.ask(404, "POST", "/"+s.id+"/execute", fields{"name": "shell", "input": "true"})
		u.cordon("apply", run).exits(0)
		u.sh("tail -n 1 src/a.go").prints("y é")
		u.sh("cordon proof export "+run+" -o ../proof; cordon key public >../key; cordon proof verify ../proof --key ../key; cat ../proof/events.jsonl").exits(0).says(`"execute"`, b.grant)
	})
}

func TestSandboxShell(t *testing.T) {
	u := newUser(t)
	u.need("curl")
	s := newBuilder(u, "sandbox_tools: [shell]").provision(nil)
	s.prints("shell", "echo out; echo err >&2; cat", "out\nerr\n")
	s.prints("shell", `printf 'a\0\033[2J\377\r'`, `a\x00\x1b[2J\xff\x0d`)
	s.prints("shell", "echo said; exit 0", "said\n")
	s.do("shell", "echo said; exit 3", "command", "said\n", "exit status 3")
	s.do("shell", fields{"command": "echo so far; sleep 60", "timeout": 0.5}, "command", "so far", "timed out")
	if got := s.do("shell", "seq 3000000", "", "1\n2\n3\n", "bytes cut here", "\n3000000\n"); len(got.Output) > 33<<10 {
		t.Errorf("%d bytes", len(got.Output))
	}
	s.prints("shell", "sleep 600 & echo left", "left\n")
	s.do("shell", "curl -sS https://unlisted.test", "policy", "NETWORK_DENIED", "unlisted.test")
	s.do("read_file", fields{"path": "x"}, "policy", "UNKNOWN_TOOL")
	s.prints("shell", fields{"command": "until test -e /tmp/go; do sleep 0.02; done; echo late; exit 4", "background": true}, "job 1 started\n")
	s.do("shell", fields{"job": 1}, "", "still running")
	s.do("shell", "touch /tmp/go", "")
	s.do("shell", fields{"job": 1, "timeout": 60}, "command", "late\n", "exit status 4")
	s.do("shell", fields{"command": "sleep 600", "background": true}, "", "job 2")
	s.do("shell", fields{"job": 2, "kill": true}, "", "has ended")
	s.do("shell", fields{"job": 2}, "command", "no job 2")
	s.do("shell", fields{"command": "sleep 600", "background": true, "timeout": 0.1}, "")
	s.do("shell", fields{"job": 3, "timeout": 60}, "command", "timed out")

	u.cordon("pause", "--run", s.grant).exits(0)
	s.do("shell", "touch paused", "policy", "RUN_PAUSED")
	u.cordon("resume", "--run", s.grant).exits(0)
	run := s.do("shell", "test ! -e paused", "").Run
	u.cordon("revoke", s.grant).exits(0)
	u.eventually("the sandbox's end", func() bool { return !strings.Contains(u.cordon("show", run, "--json").stdout, `"running"`) })
	s.do("shell", "true", "policy", "REVOKED")
}

func TestCancelledCallsEndAndTheSandboxLives(t *testing.T) {
	u := newUser(t)
	u.need("ps")
	s := newBuilder(u, allHands).provision(nil)
	run := s.do("shell", "true", "").Run
	const body = `{"name": "shell", "input": "sleep 600"}`
	for i := range 100 {
		conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
		must(t, err)
		fmt.Fprintf(conn, "POST /v1/sandboxes/%s/execute HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s", s.id, s.token, len(body), body)
		time.Sleep(time.Duration(i%10) * 200 * time.Microsecond)
		must(t, conn.Close())
	}
	var last boxAnswer
	u.eventually("their end", func() bool {
		last = s.ask(200, "POST", "/"+s.id+"/execute", fields{"name": "shell", "input": "ps ax | not grep 'slee[p]'"})
		return last.Error == ""
	})
	if last.Run != run {
		t.Errorf("%+v", last)
	}
}

func TestSandboxObeysCommands(t *testing.T) {
	b := newBuilder(newUser(t), allHands+"commands: [sh, cat]")
	s := b.provision(nil)
	s.do("shell", "cat /etc/passwd", "", "root")
	s.do("shell", "ls", "command", "ermission denied")
	s = b.provision(fields{"contract": "version: 1\nsandbox_tools: [shell, list_files]\ncommands: [cat]"})
	s.do("list_files", nil, "")
	s.do("shell", "true", "policy", "no shell may run")
}

func TestSandboxThatEndsIsReplaced(t *testing.T) {
	b := newBuilder(newUser(t), allHands)
	s := b.provision(nil)
	for i, death := range []string{"kill -9 $PPID", "kill -STOP $PPID"} {
		s.do("shell", fmt.Sprintf("echo %d >>kept; touch ~/home /tmp/tmp; %s; sleep 60", i, death), "sandbox", "died")
		s.do("shell", "rm ~/home /tmp/tmp && cat kept", "", "fresh sandbox", fmt.Sprintln(i))
	}
	s.prints("shell", "cat kept", "0\n1\n") // no call ran twice
	run := s.do("shell", "echo 2 >>kept", "").Run

	must(t, b.server.Process.Kill())
	_ = b.server.Wait()
	b.serve("--idle", "200ms")
	b.as("bob").ask(404, "POST", "", fields{"continue": run})
	b.ask(400, "POST", "", fields{"continue": run, "contract": "version: 1\nfiles: {workspace: readonly}"})
	for _, fork := range []box{b.provision(fields{"continue": run}), b.provision(fields{"continue": run})} {
		fork.do("shell", "echo fork >>kept; tr -d '\\n' <kept; echo .", "", "012fork.")
		fork.close("?discard=true")
	}
	s.do("shell", "cat kept", "", "its gateway ended", "0\n1\n2\n")
	b.ask(409, "POST", "", fields{"continue": run})
	s.do("shell", fields{"command": "sleep 1; touch ~/done", "background": true}, "")
	b.eventually("the reaper", func() bool { return b.ask(200, "GET", "/"+s.id, nil).State == "stopped" })
	s.do("shell", "cat kept ~/done", "", "idle for 200ms", "0\n1\n2\n")
	b.cordon("apply", s.close("").Run).exits(0)
	b.sh("cat kept").prints("0\n1\n2")

	b.provision(fields{"ttl": "300ms"})
	b.eventually("the lease's end", func() bool { return len(b.ask(200, "GET", "", nil).Sandboxes) == 0 })
}

func TestSandboxesAreApart(t *testing.T) {
	u := newUser(t)
	u.need("python3", "curl", "ps")
	u.setenv("REAL", madeUp)
	b := newBuilder(u, allHands+`secrets: {KEY: {from: "env:REAL", hosts: [model.test]}}`, "--warm", "2")
	one, two := b.provision(nil), b.provision(nil)
	one.do("shell", "touch mine ~/mine /tmp/mine /dev/shm/mine", "")
	one.do("shell", fields{"command": "python3 -m http.server -b 127.0.0.1 8123", "background": true}, "")
	one.do("shell", "until curl -sf localhost:8123; do sleep 0.05; done", "")
	key := strings.TrimSpace(one.do("shell", "echo $KEY", "").Output)
	if key == "" || key == madeUp {
		t.Fatalf("the placeholder is %q", key)
	}
	for _, look := range []string{
		"test -e mine", "test -e ~/mine", "test -e /tmp/mine", "test -e /dev/shm/mine", "curl -sf localhost:8123",
		"ps ax | grep 'http[.]server'", "cat /proc/*/environ | grep -aF -e " + key,
	} {
		one.do("shell", look, "")
		two.do("shell", look, "command")
	}
	one.close("?discard=true")
	for range 4 { // these come from the pool
		next := b.provision(nil)
		next.do("shell", "test ! -e ~/mine -a ! -e mine && touch ~/mine mine", "")
		next.close("?discard=true")
	}
	other := b.as("bob")
	other.ask(404, "GET", "/"+two.id+"/diff", nil)
	other.ask(404, "DELETE", "/"+two.id, nil)
	if mine, theirs := b.ask(200, "GET", "", nil), other.ask(200, "GET", "", nil); len(mine.Sandboxes) != 1 || len(theirs.Sandboxes) != 0 {
		t.Errorf("%+v %+v", mine, theirs)
	}
}

func TestSandboxRecipes(t *testing.T) {
	u := newUser(t)
	u.ok("mkdir ../other ../sdk; echo far >../other/file; echo sdk >../sdk/file; echo near >file")
	u.setenv("REAL", madeUp)
	b := newBuilder(u, allHands+`secrets: {KEY: {from: "env:REAL", hosts: [model.test]}}`, "--max-sandboxes", "3")
	const shell = "version: 1\nsandbox_tools: [shell]\n"
	wide := []fields{
		{"resources": fields{"folder": "../other"}},
		{"contract": shell + "files: {read: [" + u.home + "/sdk]}"},
		{"contract": shell + `secrets: {MINE: {from: "env:ABSENT", hosts: [model.test]}}`},
	}
	for _, recipe := range wide {
		b.ask(403, "POST", "", recipe)
	}
	for _, resources := range []fields{
		{"files": fields{"../out": ""}}, {"files": fields{".GIT/config": ""}}, {"files": fields{"a": 1}}, {"tar": "x"},
		{"git": fields{"url": "file:///etc"}}, {"git": fields{"url": "https://me:hunter2@git.test/a"}}, {"git": fields{"url": "https://git.test/a", "revision": "--orphan"}},
	} {
		b.ask(400, "POST", "", fields{"resources": resources})
	}
	if strings.Contains(u.cordon("log", b.grant, "--json").stdout, "hunter2") {
		t.Error("the log has a URL's password")
	}
	child := b.provision(fields{"contract": shell})
	child.prints("shell", "echo key=$KEY; cat file", "key=\nnear\n")
	child.close("")

	own := b.provision(fields{"resources": fields{"files": fields{"d/task": "do it\n"}}})
	own.prints("shell", "cat d/task; ls -A . ..; test ! -e ../../stages && touch done", "do it\n.:\nd\n\n..:\n"+own.id+"\n")
	if patch := b.ask(200, "GET", "/"+own.id+"/diff", nil).Patch; strings.Contains(patch, "task") || !strings.Contains(patch, "done") {
		t.Error(patch)
	}
	own.close("?discard=true")
	u.sh("ls ~/.local/state/cordon/workspaces").prints("")

	operator := *b
	operator.token = u.ok("cordon token create boss --role operator")
	operator.provision(wide[0]).prints("shell", "cat file", "far\n")
	operator.provision(wide[1]).prints("shell", "cat "+u.home+"/sdk/file", "sdk\n")
	operator.provision(wide[2]).do("shell", "true", "credential", "ABSENT")
	b.ask(429, "POST", "", nil)
}

func TestAnOperatorsUseOfSandboxesPassesTheGateInItsOwnName(t *testing.T) {
	u := newUser(t)
	b := newBuilder(u, allHands)
	operator := *b
	operator.token = u.ok("cordon token create boss --role operator")
	agents, dropped := b.provision(nil), b.provision(nil)
	run := agents.do("shell", "touch file", "").Run
	box{&operator, agents.id}.do("shell", "test -e file", "")
	dropped.close("?discard=true")

	u.cordon("pause").exits(0)
	operator.ask(423, "POST", "", fields{})
	b.ask(423, "DELETE", "/"+agents.id+"?discard=true", nil)
	operator.ask(200, "DELETE", "/"+agents.id+"?discard=true", nil)
	u.cordon("resume").exits(0)
	operator.provision(nil)

	u.cordon("log", run, "--json").says(`"type":"execute","actor":"ann"`, `"type":"execute","actor":"token:boss"`)
	u.cordon("log", b.grant, "--json").says(`"type":"discard","actor":"ann"`)
	u.cordon("log", "site", "--json").says(`"type":"provision","actor":"token:boss"`, `"type":"discard","actor":"token:boss"`)
}

func TestRecipeStaysWithinTheContract(t *testing.T) {
	files := fields{"files": fields{"check.sh": "true"}}
	beside := fields{"folder": ".", "files": files["files"]}
	for contract, resources := range map[string][3]any{
		allHands + "promote: {product: out, to: results}": {403, files, beside},
		"sandbox_tools: [read_file]":                      {403, beside, files},
		allHands + "files: {workspace: live}":             {400, files, beside},
	} {
		b := newBuilder(newUser(t), contract)
		b.ask(resources[0].(int), "POST", "", fields{"resources": resources[1]})
		b.provision(fields{"resources": resources[2]}).prints("read_file", fields{"path": "check.sh"}, "true")
	}
}

func TestSandboxFollowsAReloadAtItsNextRun(t *testing.T) {
	b := newBuilder(newUser(t), "sandbox_tools: [shell]")
	s := b.provision(nil)
	s.do("shell", "echo kept >file; kill -9 $PPID; sleep 60", "sandbox")
	b.write("../till.yaml", "version: 1\nsandbox_tools: [read_file]")
	b.server.reload("reloaded the contract")
	s.do("shell", "true", "policy")
	s.do("read_file", fields{"path": "file"}, "", "kept")
}

func TestWarmSandboxIsAsANewOne(t *testing.T) {
	for _, c := range []struct{ contract, change, look, want string }{
		{`files: {hide: ["*.key"]}`, "echo secret >late.key", "cat late.key || true", "ermission denied"},
		{"", "git switch -qc other", "git branch --show-current", "other"},
		{"", "touch late; git add late", "git status --porcelain", "A  late"},
	} {
		u := newUser(t)
		u.need("git")
		u.ok("git init -q; git commit -q --allow-empty -m first")
		b := newBuilder(u, allHands+c.contract, "--warm", "1")
		b.provision(nil).do("shell", "sleep 0.5", "") // while the pool fills
		u.ok(c.change)
		b.provision(nil).do("shell", c.look, "", c.want)
	}
}

func TestDelegatedSandboxCannotReadASecretsSource(t *testing.T) {
	u := newUser(t)
	u.ok("echo " + madeUp + " >real.key; ln -s project/real.key ../link; echo plain >other")
	b := newBuilder(u, allHands+`files: {hide: [real.key]}`+"\n"+`secrets: {KEY: {from: "file:~/link", hosts: [model.test]}}`)
	s := b.provision(fields{"contract": "version: 1"})
	s.do("shell", "cat other", "", "plain")
	s.do("shell", "cat real.key", "command", "ermission denied")
}

func TestSandboxFromAPrivateRepository(t *testing.T) {
	long(t)
	eachUser(t, func(u *user) {
		u.webSecret("h1", u.webGit())
		u.run(`git init -q /tmp/r; cd /tmp/r; for v in 1 2; do echo $v >v; git add v; git commit -qm $v; git tag v$v; done
			git push -q --tags $(echo $URL | sed "s|//|//agent:$KEY@|")/app.git main`).exits(0)
		url := u.run("echo $URL").exits(0).out() + "/app.git"
		u.ok("mv cordon.yaml web.yaml")
		b := newBuilder(u, allHands+"extends: [project/web.yaml]")
		at := func(revision string) fields {
			return fields{"git": fields{"url": url, "revision": revision}, "files": fields{"task": "t"}}
		}
		s := b.provision(fields{"resources": at("v1")})
		s.prints("shell", "cat v task", "1\nt")
		s.do("shell", "git switch -qc work; git add task; git commit -qm task; git push -q origin work; not grep -r "+madeUp[:12]+" .git ~ /proc/self/environ", "")
		b.provision(fields{"resources": at("work")}).prints("shell", "git log --format=%s", "task\n1\n")
		stranger := fields{"resources": at("v1"), "contract": "version: 1\n" + allHands + "network: {allow: [" + strings.Split(url, "/")[2] + "]}"}
		b.provision(stranger).do("shell", "true", "credential", "clone")
		b.provision(fields{"resources": at("absent")}).do("shell", "true", "provisioning", "absent")
		b.provision(fields{"resources": fields{"git": fields{"url": "https://unlisted.test/a"}}}).do("shell", "true", "policy", "NETWORK_DENIED")
	})
}

func TestMCPGivesASandbox(t *testing.T) {
	t.Run("cold", func(t *testing.T) { overMCP(t, "0") })
	t.Run("warm", func(t *testing.T) { overMCP(t, "1") })
}

func overMCP(t *testing.T, warm string) {
	s := &till{user: newUser(t)}
	s.write("../till.yaml", "version: 1\n"+allHands)
	p := s.start("mcp", "--warm", warm)
	fmt.Fprintf(p.input, "%s\n"+`{"jsonrpc":"2.0","id":"list","method":"tools/list"}`+"\n", mcpGreeting)
	p.await("stdout", `"edit_file".*"cordon_provision"`)
	for i, step := range [][3]string{
		{"shell", `{"command":"echo $((6*7)) | tee answer"}`, `"text":"42\\n".*"isError":false`},
		{"cordon_diff", `{}`, `\+42`},
		{"shell", `{"command":"exit 7"}`, `error \(command\): exit status 7.*"isError":true`},
		{"shell", `{"command":"true","sandbox":"none"}`, `error \(sandbox\)`},
	} {
		fmt.Fprintf(p.input, `{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":%q,"arguments":%s}}`+"\n", 100+i, step[0], step[1])
		p.await("stdout", step[2])
	}
	must(t, p.Process.Signal(syscall.SIGTERM))
	must(t, p.Wait())
	apply := p.await("stderr", `cordon apply \w+`)
	if warm == "0" {
		apply = "cordon apply last"
	}
	s.sh(apply).exits(0)
	s.sh("cat answer").prints("42")
}

func TestSandboxFromInsideIsADelegation(t *testing.T) {
	u := newUser(t)
	u.need("curl")
	u.setenv("REAL", madeUp)
	const script = `test -n "$KEY"; id=$(curl -sS -X POST $CORDON_URL/v1/sandboxes | tee /dev/stderr | cut -d'"' -f4)
		curl -sS $CORDON_URL/v1/sandboxes/$id/execute -d '{"name":"shell","input":"echo key=$KEY url=$CORDON_URL."}'`
	const contract = allHands + `secrets: {KEY: {from: "env:REAL", hosts: [model.test]}}` + "\ndelegation: {depth: %d}"
	u.contract(contract, 1)
	u.run(script).exits(0).says("key= url=.")
	u.run(`token=$(curl -sS $CORDON_URL/v1/delegations -d '{"contract": "version: 1\nsandbox_tools: [search]"}' | grep -o 'cordon_[^"]*')
		id=$(curl -sS --oauth2-bearer $token -X POST $CORDON_URL/v1/sandboxes | cut -d'"' -f4)
		curl -sS --oauth2-bearer $token $CORDON_URL/v1/sandboxes/$id/execute -d '{"name":"shell","input":"true"}'
		curl -sS --oauth2-bearer $token $CORDON_URL/v1/sandboxes/$id/execute -d '{"name":"search","input":{"pattern":"^version"}}'
		curl -sS --oauth2-bearer `+u.ok("cordon grant --actor ann")+` $CORDON_URL/v1/sandboxes`).exits(0).says("UNKNOWN_TOOL", "cordon.yaml:1:", "UNAUTHENTICATED")
	u.contract(contract, 0)
	u.run(script).says("POLICY_DENIED")
}
