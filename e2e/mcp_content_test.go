//go:build linux

package e2e

import (
	"strings"
	"testing"
)

// libraryServer has a tool that takes an id, one that cannot be used, a template of resources and a prompt.
const libraryServer = `import json, sys
for line in sys.stdin:
    m = json.loads(line)
    p = m.get("params", {})
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}, "resources": {}, "prompts": {}}},
        "tools/list": {"tools": [{"name": "drop", "inputSchema": {"properties": {"id": {"type": "integer"}}}},
                                 {"name": "odd", "inputSchema": {"$ref": "elsewhere"}}]},
        "tools/call": {"structuredContent": {"dropped": p.get("arguments")}},
        "resources/list": {"resources": []},
        "resources/templates/list": {"resourceTemplates": [{"name": "A page", "uriTemplate": "notes://{id}"}]},
        "resources/read": {"contents": [{"uri": p.get("uri"), "text": "text of %s" % p.get("uri")}]},
        "prompts/list": {"prompts": [{"name": "sum up"}]},
        "prompts/get": {"messages": [{"role": "user", "content": {"type": "text", "text": "be brief"}}]},
    }.get(m["method"])
    if "id" in m:
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": m["id"], **outcome}), flush=True)
`

const notesTarget = "targets: {notes: {mcp: {command: [python3, ./notes.py]}, environment: sandbox}}\n"

func curlMCP(method, params string) string {
	return `curl -s -H 'Content-Type: application/json' $CORDON_URL/mcp -d '{"jsonrpc":"2.0","id":1,"method":"` + method + `","params":` + params + `}'` + "\n"
}

func TestMCPDraftsServeInsideARun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("curl")
	u.need("python3")
	u.write("notes.py", libraryServer)
	u.contract("%s", notesTarget)
	drafts := u.cordon("tools").exits(0).says("unusable  notes/odd", "does not point into this schema").stdout
	_, content, _ := strings.Cut(drafts, "\nresources:")
	u.contract("%sresources:%s", notesTarget, content)
	u.run(curlMCP("resources/read", `{"uri":"notes://7"}`)+curlMCP("prompts/get", `{"name":"sum_up"}`)+curlMCP("resources/read", `{"uri":"keys://7"}`)).
		exits(0).says("text of notes://7", "be brief", "there is no resource")

	const id = "18446744073709551615"
	u.contract("%s%s", notesTarget, drafts)
	agent := u.background("cordon", "run", "--", "sh", "-ec", curlMCP("tools/call", `{"name":"drop","arguments":{"id":`+id+`}}`))
	waiting := u.hears(agent, `cordon approve (\w+)`)
	u.cordon("approvals").exits(0).says(id)
	u.cordon("approve", waiting).exits(0)
	if agent.status() != 0 || !strings.Contains(agent.said(), `{"dropped":{"id":`+id+`}}`) {
		u.Fatalf("the agent said: %s", agent.said())
	}
	u.proved("last", "--disclose")
}

func TestMCPTargetThatFailsSaysWhy(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("python3")
	u.write("notes.py", `import socket, sys
try:
    socket.create_connection(("packages.test", 443), 5)
except OSError:
    print("nothing to install from", file=sys.stderr)
`)
	u.contract("%s", notesTarget)
	u.cordon("tools").exits(1).says("ended with status 0", "packages.test", "said: nothing to install from")
}
