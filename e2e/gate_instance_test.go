//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// notesServer keeps what it is told in memory and in its home, and answers with both.
const notesServer = `
import json, os, sys
memory, path = [], os.path.expanduser("~/notes")
def tool(name, **hints):
    return {"name": name, "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}}, "annotations": hints}
for line in sys.stdin:
    m = json.loads(line)
    reply = {"error": {"code": -32601, "message": "no"}}
    if m["method"] == "initialize":
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}}}
    elif m["method"] == "tools/list":
        reply = {"result": {"tools": [tool("note"), tool("press", idempotentHint=False), tool("set", idempotentHint=True), tool("vague")]}}
    elif m["method"] == "tools/call":
        memory.append(m["params"]["arguments"]["text"])
        with open(path, "a") as f:
            f.write(memory[-1])
        text = "%s: memory %s, home %s" % (os.environ.get("CORDON_TENANT"), "".join(memory), open(path).read())
        reply = {"result": {"content": [{"type": "text", "text": text}]}}
    if "id" in m:
        print(json.dumps({"jsonrpc": "2.0", "id": m["id"], **reply}), flush=True)
`

const notesContract = `targets: {notes: {mcp: {command: [python3, notes.py]}, environment: sandbox, %s}}
tools: {note: {target: notes, approve: false}}`

func (u *user) notes(g *gateway, who grantee, text, want string) {
	u.Helper()
	a := u.proposes(g, who, fmt.Sprintf(`{"tool": "note", "idempotency_key": %q, "args": {"text": %[1]q}}`, text), "200 executed")
	if got := strings.Trim(string(a.Result), `"`); got != want {
		u.Fatalf("the server said %q, want %q", got, want)
	}
}

func TestEachTenantHasItsOwnServerAndHome(t *testing.T) {
	long(t)
	t.Parallel()
	u := newUser(t)
	u.need("python3")
	u.write("notes.py", notesServer)
	g := u.gateway(fmt.Sprintf(notesContract, "idle: 1s"))
	u.ok("cordon tenant create one; cordon tenant create two")
	one, two := u.grantee("--tenant", "one"), u.grantee("--tenant", "two")
	u.notes(g, one, "a", "one: memory a, home a")
	u.notes(g, two, "hidden-words", "two: memory hidden-words, home hidden-words")
	u.eventually("the servers to end", func() bool {
		return !strings.Contains(u.cordon("runs", "--all", "--json").exits(0).stdout, `"running"`)
	})
	u.notes(g, one, "b", "one: memory b, home ab")
	u.cordon("tenant", "reset", "one").exits(0)
	u.notes(g, one, "c", "one: memory c, home c")
	const find = "grep -rq --include=notes hidden-words ~/.local/state"
	u.ok(find)
	u.cordon("tenant", "delete", "two").exits(0)
	u.eventually("the deleted tenant's home to go", func() bool { return u.sh(find).code == 1 })

	g = u.gateway(fmt.Sprintf(notesContract, "instance: shared"))
	u.notes(g, one, "d", "None: memory d, home d")
	u.notes(g, u.grantee(), "e", "None: memory de, home de")
}

func TestToolsDraftsRepeatsFromHints(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("python3")
	u.write("notes.py", notesServer)
	u.write("gate.yaml", "version: 1\n"+fmt.Sprintf(notesContract, "lag: 0s")+"\n")
	var list struct {
		Tools []struct{ Name, Draft string }
	}
	u.cordon("tools", "-c", "gate.yaml", "--json").exits(0).decode(&list)
	var repeats []string
	for _, tool := range list.Tools {
		if strings.Contains(tool.Draft, "\n    repeats: true") {
			repeats = append(repeats, tool.Name)
		}
	}
	if fmt.Sprint(repeats) != "[press]" {
		u.Fatalf("the drafts that have repeats are %v", repeats)
	}
	u.ok("sed '$d' gate.yaml >all.yaml; cordon tools -c all.yaml >drafts; cat drafts >>all.yaml; cordon check -c all.yaml | grep -q 'repeats: true'")
}
