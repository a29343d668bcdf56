//go:build linux

package e2e

import (
	"os"
	"testing"
)

const signInContract = `version: 1
sandbox_tools: [shell]
issuers:
  team: {url: "http://127.0.0.1:7511", audience: "http://127.0.0.1:7468/mcp", allow: claims.client_id == "builder"}
`

// signInScript finds the provider as an MCP client does, from the gateway's first refusal.
const signInScript = await + `node --no-warnings ../issuer.ts "$1" >&2 &
cordon serve -c ../served.yaml >&2 &
gate=http://127.0.0.1:7468
await curl -fs $gate/healthz
metadata=$(curl -si -d {} $gate/mcp | sed -n 's/.*resource_metadata="\(.*\)".*/\1/p')
resource=$(curl -fsS "$metadata" | jq -r .resource)
discovery=$(curl -fsS "$metadata" | jq -r '.authorization_servers[0]')/.well-known/openid-configuration
await curl -fs "$discovery"
jwt() { curl -fsS -u "$1:made-up" -d grant_type=client_credentials -d "resource=${2:-$resource}" "$(curl -fsS "$discovery" | jq -r .token_endpoint)" | jq -r .access_token; }
list() { curl -sS -H "Authorization: Bearer $1" -d '{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}' $gate/mcp; }

first=$(jwt builder)
echo "admitted: $(list "$first" | jq -r '.result.tools[0].name')"
echo "stranger: $(list "$(jwt stranger)" | jq -r .code)"
echo "elsewhere: $(list "$(jwt builder https://other.test)" | jq -r .code)"
curl -fsS -H "X-API-Key: $first" -d {} $gate/v2/sandboxes >../box.json
id=$(jq -r .sandboxID ../box.json)
again=$(curl -fsS -H "X-API-Key: $(jwt builder)" -d '{"timeout": 60}' "$gate/sandboxes/$id/connect" | jq -r .envdAccessToken)
test "$again" = "$(jq -er .envdAccessToken ../box.json)"

run=$(cordon log site --json | jq -r 'select(.kind == "token") | .detail.run')
cordon log "$run" --json | jq -r 'select(.kind == "start") | "opened by: \(.actor) \(.detail.labels.issuer) \(.detail.labels.subject)"'
cordon revoke "$run"
echo "revoked: $(list "$(jwt builder)" | jq -r .code)"
cordon readmit "$run"
sleep 1 # iat counts whole seconds
echo "readmitted: $(list "$(jwt builder)" | jq -r '.result.tools[0].name')"
cordon proof export "$run" -o ../proof
if grep -rqF "${first##*.}" "$HOME" ../proof; then echo "the JWT was stored"; exit 1; fi`

func TestSignInWithARealProvider(t *testing.T) {
	u, installed := newServersUser(t)
	u.need("jq")
	provider, err := os.ReadFile("testdata/oauth/issuer.ts")
	must(t, err)
	u.write("../issuer.ts", string(provider))
	u.write("../package.json", `{"type": "module"}`)
	u.write("../served.yaml", signInContract)
	u.finish(u.command("sh", "-ec", signInScript, "sh", installed)).exits(0).says("admitted: shell\nstranger: FORBIDDEN\nelsewhere: UNAUTHENTICATED\n",
		"opened by: team:builder http://127.0.0.1:7511 builder", "revoked: REVOKED", "readmitted: shell")
}
