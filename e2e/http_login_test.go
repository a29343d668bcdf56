//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// The provider is a mock behind a mock proxy, so no connection leaves loopback.
func TestALoginThatExpiresInMidRun(t *testing.T) {
	u := newUser(t)
	u.need("curl")
	var expired atomic.Bool
	m := u.webServe("h2", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch token := r.Header.Get("Authorization"); {
		case r.URL.Path == "/v1/oauth/token" && strings.Contains(string(body), "made-up-refresh-1"):
			fmt.Fprint(w, `{"access_token": "made-up-access-2", "refresh_token": "made-up-refresh-2", "expires_in": 28800}`)
		case token == "Bearer made-up-access-2", token == "Bearer made-up-access-1" && !expired.Swap(true):
			fmt.Fprintln(w, "ok")
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	}, "api.anthropic.com", "platform.claude.com")
	u.write("../.claude/.credentials.json", fmt.Sprintf(`{"claudeAiOauth": {"accessToken": "made-up-access-1",
		"refreshToken": "made-up-refresh-1", "expiresAt": %d, "subscriptionType": "max"}}`, time.Now().Add(time.Hour).UnixMilli()))
	u.contract("extends: [\"preset:claude-login\"]\nnetwork: {proxy: %q, ca_files: [../ca.pem]}", u.webProxy("plain", m, "").URL)
	u.run(`ask() { curl -sf --retry 5 --retry-all-errors -d {} -H "Authorization: Bearer $CLAUDE_CODE_OAUTH_TOKEN" https://api.anthropic.com$1; }
		ask /v1/messages; ask /v1/messages; not grep -r 'made.up' ~; not curl -s https://platform.claude.com
		curl -s -o /dev/null -w %{http_code} -d {} https://api.anthropic.com/api/oauth/claude_cli/create_api_key`).prints("ok\nok\n403")
	u.sh("cat ../.claude/.credentials.json").says("made-up-access-2", "made-up-refresh-2", "subscriptionType")
	log := u.cordon("log", "last", "--json").says(`"type":"refresh"`)
	if strings.Contains(log.stdout, "made-up") {
		t.Fatal(log)
	}
}
