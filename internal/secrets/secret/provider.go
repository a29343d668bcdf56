package secret

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"path/filepath"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// A provider is how one agent's CLI keeps and renews its subscription login.
type provider struct {
	dirVariable, dir, file string
	endpoint, clientID     string
	command                string // logs in on the host
	// The tokens are in one object of the file, under these keys.
	section, accessKey, refreshKey, idKey string
	standInPath                           string
}

// Claude Code's login also has an expiry in the file, and locks that its CLI honours.
const claude = "claude"

func findProvider(name string) (provider, bool) {
	switch name {
	case claude:
		return provider{
			dirVariable: "CLAUDE_CONFIG_DIR", dir: ".claude", file: ".credentials.json", command: "claude /login",
			endpoint: "https://platform.claude.com/v1/oauth/token", clientID: "9d1c250a-e61b-44d9-88ed-5944d1962f5e",
			section: "claudeAiOauth", accessKey: "accessToken", refreshKey: "refreshToken",
		}, true
	case "codex":
		return provider{
			dirVariable: "CODEX_HOME", dir: ".codex", file: "auth.json", command: "codex login",
			endpoint: "https://auth.openai.com/oauth/token", clientID: "app_EMoamEEZ73f0CkXaXp7hrann",
			section: "tokens", accessKey: "access_token", refreshKey: "refresh_token", idKey: "id_token",
			standInPath: ".codex/auth.json",
		}, true
	}
	return provider{}, false
}

func findLogin(from contract.SecretSource, o Options) *login {
	p, ok := findProvider(from.Value)
	if !ok || from.Kind != contract.FromLogin {
		return nil
	}
	path := filepath.Join(cmp.Or(o.getenv(p.dirVariable), filepath.Join(o.Home, p.dir)), p.file)
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	return &login{provider: p, isClaude: from.Value == claude, path: path}
}

// An object is JSON whose unknown fields are kept as they are.
type object map[string]json.RawMessage

func (o object) text(key string) (s string) {
	_ = json.Unmarshal(o[key], &s) // anything else reads as missing
	return s
}

func (o object) number(key string) (n float64) {
	_ = json.Unmarshal(o[key], &n) // likewise
	return n
}

func (o object) object(key string) (inner object) {
	_ = json.Unmarshal(o[key], &inner) // likewise
	return inner
}

func (o object) set(key string, v any) { o[key], _ = json.Marshal(v) }

// claims reads a JWT without verifying it.
func claims(token string) (all object) {
	if parts := strings.Split(token, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
		_ = json.Unmarshal(payload, &all) // an opaque token has none
	}
	return all
}

// expiry returns when the access token ends, or zero if nothing says.
func (l *login) expiry(tokens object) time.Time {
	if at := tokens.number("expiresAt"); at > 0 && l.isClaude {
		return time.UnixMilli(int64(at))
	} else if at := claims(tokens.text(l.accessKey)).number("exp"); at > 0 {
		return time.Unix(int64(at), 0)
	}
	return time.Time{}
}

// merge puts a token endpoint's answer in the login file's content.
func (l *login) merge(file, answer object, now time.Time) {
	tokens := file.object(l.section)
	for key, given := range map[string]string{l.accessKey: "access_token", l.refreshKey: "refresh_token", l.idKey: "id_token"} {
		if token := answer.text(given); key != "" && token != "" {
			tokens.set(key, token)
		}
	}
	if l.isClaude {
		life := cmp.Or(time.Duration(answer.number("expires_in")*float64(time.Second)), time.Hour)
		tokens.set("expiresAt", now.Add(life).UnixMilli())
	} else {
		file.set("last_refresh", now.UTC())
	}
	file.set(l.section, tokens)
}

// standIn is a login file with which Codex starts, and sees no need to refresh.
// Of the real one it has the account's id and plan, which open nothing.
func (l *login) standIn(tokens object, placeholder string, now time.Time) string {
	const authClaim = "https://api.openai.com/auth"
	real, account := claims(tokens.text(l.idKey)).object(authClaim), object{}
	for _, key := range [...]string{"chatgpt_plan_type", "chatgpt_account_id", "chatgpt_user_id"} {
		if text := real.text(key); text != "" {
			account.set(key, text)
		}
	}
	later := now.AddDate(1, 0, 0).UTC()
	payload, _ := json.Marshal(map[string]any{"email": "user@cordon.invalid", "exp": later.Unix(), authClaim: account})
	encode := base64.RawURLEncoding.EncodeToString
	text, _ := json.MarshalIndent(map[string]any{
		"auth_mode": "chatgpt", "OPENAI_API_KEY": nil, "last_refresh": later,
		l.section: map[string]any{
			l.accessKey: placeholder, l.refreshKey: "held-by-cordon", "account_id": tokens["account_id"],
			l.idKey: encode([]byte(`{"alg":"none"}`)) + "." + encode(payload) + "." + encode([]byte("cordon")),
		},
	}, "", "  ")
	return string(text) + "\n"
}
