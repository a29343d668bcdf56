//go:build linux

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func curlAction(body string) string {
	return `curl -sS -H 'Content-Type: application/json' "$CORDON_URL/v1/actions?wait=60s" -d '` + body + `'; echo`
}

func TestToolsInsideARun(t *testing.T) {
	t.Parallel()
	eachUser(t, func(u *user) {
		u.need("curl")
		const value = "made-up-shop-key-58213"
		s := u.shop()
		address := strings.TrimPrefix(s.URL, "http://")
		u.setenv("SHOP_KEY", value)
		u.contract("%s\nsecrets: {KEY: {from: \"env:SHOP_KEY\", hosts: [%q], in: [\"header:x-api-key\"], plain_http: true}}",
			s.contract("idempotency_header:", `headers: {x-api-key: "${KEY}"}, idempotency_header:`), address)
		agent := u.background("cordon", "run", "--", "sh", "-ec", curlAction(refundOf("1", "a", 5))+`
			curl -s -o /dev/null -w 'operator %{http_code}\n' -d '{}' $CORDON_URL/v1/resume
			curl -s -d '{"cents": 1}' `+s.URL+`/orders/a/refund || echo no way round
			`+curlAction(refundOf("2", "a", 900))+`
			curl -s -H 'Content-Type: application/json' $CORDON_URL/v1/actions -d '`+refundOf("3", "b", 901)+`'`)
		u.cordon("approve", u.hears(agent, `cordon approve (\w+)`)).exits(0)
		if said := agent.said; agent.status() != 0 || strings.Count(said(), `"verified"`) != 2 || strings.Contains(said(), value) ||
			!strings.Contains(said(), "operator 404") || !strings.Contains(said(), "no way round") {
			u.Fatalf("the agent exited %d", agent.status())
		}
		u.received(s, "refund a 5", "refund a 900")
		if got := s.all()[0].Header.Get("X-Api-Key"); got != value {
			u.Fatalf("the shop got the key %q", got)
		}
		u.cordon("actions", "--status", "expired").exits(0).says("refund") // what still waited ended with the run
		u.proved("last", "--disclose")
		u.sh("grep -rq " + value + " ~/.local/state .").exits(1)
		u.run("true", "--allow", address).exits(125).says("round the gate")
	})
}

func TestHeldPushShowsItsRefs(t *testing.T) {
	long(t)
	t.Parallel()
	for _, protocol := range []string{"h1", "h2"} {
		u := newUser(t)
		u.need("git")
		var pushes atomic.Int32
		git := u.webGit()
		m := u.webServe(protocol, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == "POST" && strings.HasSuffix(r.URL.Path, "receive-pack") && r.ContentLength != 4 {
				pushes.Add(1)
			}
			git(w, r)
		})
		u.webContract(m, `"api.test:PORT", {host: api.test, port: PORT, methods: [POST], paths: ["/app.git/git-receive-pack"], approve: true}`, webKey)
		agent := u.background("cordon", "run", "--", "sh", "-ec", webPush+"git push -q $remote main:second || echo turned down")
		id := u.queued()
		u.cordon("approvals").exits(0).says("refs/heads/main", "create")
		if pushes.Load() != 0 {
			u.Fatal("the push left before its approval")
		}
		u.cordon("approve", id).exits(0)
		u.hears(agent, "pushed")
		u.cordon("deny", u.queued(), "--reason", "one branch is enough").exits(0)
		u.hears(agent, "turned down")
		if agent.status() != 0 || pushes.Load() != 1 {
			u.Fatalf("the server had %d pushes", pushes.Load())
		}
		u.proved("last", "--disclose").says(id)
		u.ok("grep -rq refs/heads/main ~/proof; not grep -rq " + madeUp + " ~/proof ~/.local/state")
	}
}

func TestUnlistedHostIsAskedAboutOnce(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("curl")
	wanted, other := u.webServe("plain", webOK), u.webServe("plain", webOK)
	u.contract("network: {unlisted: ask, resolve: {api.test: 127.0.0.1}}")
	agent := u.background("cordon", "run", "--", "sh", "-c",
		fmt.Sprintf("for port in %d %d %d %d; do curl -s http://api.test:$port/ || echo refused; done", wanted.port, wanted.port, other.port, other.port))
	id := u.queued()
	u.cordon("approvals").exits(0).says(fmt.Sprint("api.test:", wanted.port))
	if len(wanted.requests()) != 0 {
		u.Fatal("it was reached before the approval")
	}
	u.cordon("approve", id).exits(0)
	u.cordon("deny", u.queued()).exits(0)
	if agent.status() != 0 || len(wanted.requests()) != 2 || len(other.requests()) != 0 || strings.Count(agent.said(), "refused\n") != 2 {
		u.Fatalf("the hosts had %d and %d requests", len(wanted.requests()), len(other.requests()))
	}
	u.proved("last", "").says(id)
}

func TestPauseFreezesAndRevokeEnds(t *testing.T) {
	t.Parallel()
	eachUser(t, func(u *user) {
		u.need("python3")
		var open atomic.Int32
		m := u.netServe("127.0.0.1", func(conn net.Conn) string {
			open.Add(1)
			defer open.Add(-1)
			return netCount(conn)
		})
		u.ok("mkdir ~/out")
		u.contract("files: {write: [~/out]}\nnetwork: {host_ports: [%d]}", m.port)
		agent := u.background("cordon", "run", "--", "python3", "-c", fmt.Sprintf(`
import os, socket, time
open("staged", "w").close()
s = None
while True:
    with open(os.path.expanduser("~/out/ticks"), "a") as f: f.write(".")
    try:
        s = s or socket.create_connection(("127.0.0.1", %d))
        s.send(b".")
    except OSError: s = None
    time.sleep(0.002)`, m.port))
		ticks := func() int {
			text, _ := os.ReadFile(u.home + "/out/ticks")
			return len(text)
		}
		for _, scope := range [][]string{nil, {"--tenant", "default"}, {"--run", "last"}} {
			was := ticks()
			u.eventually("the workload to run, and connect", func() bool { return ticks() > was && open.Load() == 1 })
			u.cordon(append([]string{"pause"}, scope...)...).exits(0)
			frozen := ticks()
			u.eventually("its connection to close", func() bool { return open.Load() == 0 })
			time.Sleep(100 * time.Millisecond)
			if ticks() != frozen {
				u.Fatalf("it ran on under pause %v", scope)
			} else if scope == nil {
				u.run("true").exits(125).says("GLOBAL_KILL_SWITCH")
			}
			u.cordon(append([]string{"resume"}, scope...)...).exits(0)
		}
		u.cordon("pause").exits(0)
		u.cordon("revoke", "last").exits(0)
		if agent.status() != 137 || !strings.Contains(agent.said(), "revoked") {
			u.Fatalf("it exited %d", agent.status())
		}
		u.cordon("resume").exits(0)
		u.cordon("apply", "last").exits(1).says("REVOKED")
		u.proved("last", "")
		u.run("true", "--continue", "last").exits(0)
		u.cordon("pause").exits(0)
		u.cordon("apply", "last").exits(1).says("GLOBAL_KILL_SWITCH")
		u.ok("test ! -e staged; cordon resume; cordon apply last; test -e staged")
	})
}

const ledgerAdapter = `import json, os, socket, sys
tenants = {}
def attempt(f):
    try: f(); return True
    except OSError: return False
def handle(method, p):
    if method == "describe":
        return {"protocol": 1, "name": "ledger", "tools": [{"name": n, "input": {"type": "object"}} for n in ("credit", "probe", "die")]}
    if method == "tenant.has": return p["tenant"] in tenants
    if method == "tenant.delete": del tenants[p["tenant"]]
    elif method.startswith("tenant."): tenants[p["tenant"]] = p["seed"]
    elif method == "state": return tenants[p["tenant"]]
    elif p["tool"] == "credit": tenants[p["tenant"]]["ann"]["cents"] += 1
    elif p["tool"] == "die": os._exit(3)
    else: return {"tenants": sorted(tenants), "key": "ledger" in os.environ["KEY"], "files": [attempt(lambda: open(f)) for f in sys.argv[1].split(",")],
        "ports": [attempt(lambda: socket.create_connection(("127.0.0.1", int(n)))) for n in sys.argv[2:]]}
for line in sys.stdin:
    r = json.loads(line)
    if "id" in r: print(json.dumps({"jsonrpc": "2.0", "id": r["id"], "result": handle(r["method"], r.get("params"))}), flush=True)
`

func TestCommandTargetIsConfinedAndKeepsTenants(t *testing.T) {
	t.Parallel()
	eachUser(t, func(u *user) {
		u.need("python3")
		declared, other := u.netServe("127.0.0.1", netCount), u.netServe("127.0.0.1", netCount)
		u.write("ledger.py", ledgerAdapter)
		u.write("seed.json", `{"ann": {"cents": 5, "maxTokens": 9}}`)
		u.ok("mkdir data; touch data/shown beside")
		u.setenv("LEDGER_KEY", "made-up-ledger-key")
		g := u.gateway(fmt.Sprintf(`secrets: {KEY: {from: "env:LEDGER_KEY", hosts: [api.test]}}
targets:
  ledger:
    adapter: {command: [python3, ledger.py, "data/shown,beside,gate.yaml", "%d", "%d"]}
    environment: sandbox
    instance: shared
    reach: {files: {read: [data]}, network: {allow: [api.test], host_ports: [%[1]d]}, secrets: [KEY]}
tools:
  state: {target: ledger, effect: read}
  probe: {target: ledger, effect: read}
  die: {target: ledger, approve: false}
  credit: {target: ledger, approve: false, observe: {tool: state, args: '{"id": "ann"}'}, expect: after.cents == before.cents + 1}`, declared.port, other.port))
		u.ok("cordon tenant create one --seed seed.json; cordon tenant create two --seed seed.json")
		one, two := u.grantee("--tenant", "one"), u.grantee("--tenant", "two")
		result := func(who grantee, tool string) string {
			u.Helper()
			return strings.ReplaceAll(string(u.proposes(g, who, `{"tool": "`+tool+`"}`, "200 executed").Result), " ", "")
		}
		has := func(who grantee, tool, want string) {
			u.Helper()
			if got := result(who, tool); !strings.Contains(got, want) {
				u.Fatalf("%s gave %s, want %s", tool, got, want)
			}
		}
		const credit = `{"tool": "credit", "idempotency_key": "k"}`
		u.proposes(g, one, credit, "200 verified")
		has(one, "state", `"cents":6`)
		has(two, "state", `"cents":5`)
		for _, want := range []string{`"files":[true,false,false]`, `"ports":[true,false]`, `"key":false`} {
			has(one, "probe", want)
		}
		must(u, g.Process.Signal(syscall.SIGHUP))
		u.hears(g.background, "reloaded")
		has(one, "state", `"cents":6`)
		u.cordon("tenant", "reset", "one").exits(0)
		has(one, "state", `"cents":5`)
		u.proposes(g, one, credit, "200 verified")
		has(one, "state", `"cents":6`)
		u.cordon("tenant", "renew", "two", "--ttl", "1ms").exits(0)
		u.eventually("the adapter to drop the tenant", func() bool { return strings.Contains(result(one, "probe"), `"tenants":["one"]`) })
		u.proposes(g, two, credit, "410 rejected EXPIRED")
		u.proposes(g, one, `{"tool": "die", "idempotency_key": "d"}`, "200 unknown")
		has(one, "state", `"cents":5`)

		// No sandbox reaches the operators' port, and a run cannot write a target's program.
		u.run("true", "--allow", "localhost:"+g.url[strings.LastIndex(g.url, ":")+1:]).exits(125).says("operators")
		u.run("echo >>ledger.py", "-c", "gate.yaml", "--apply").says("held")
		u.ok("echo 'files: {workspace: live}' >>gate.yaml")
		u.run("true", "-c", "gate.yaml").exits(125).says("ledger.py")
	})
}
