package secret

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"path/filepath"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// A provider is how one agent's CLI keeps and renews its subscription login.
type provider struct {
	dirVariable, dir, file string
	endpoint, clientID     string
	command                string // logs in on the host
	// The tokens are in one object of the file, or with no section at its top, under these keys.
	section, accessKey, refreshKey, idKey string
	expiryKey                             string // in milliseconds; without it, the token says
	standInPath                           string
	below                                 string // the folder, in the one that the variable names
	// clientSecret is for an endpoint that wants one, even from a program that anybody can download.
	clientSecret func(path string) string
}

// Claude Code's login also has an expiry in the file, and locks that its CLI honours.
const claude = "claude"

func findProvider(name string) (provider, bool) {
	switch name {
	case claude:
		return provider{
			dirVariable: "CLAUDE_CONFIG_DIR", dir: ".claude", file: ".credentials.json", command: "claude /login",
			endpoint: "https://platform.claude.com/v1/oauth/token", clientID: "9d1c250a-e61b-44d9-88ed-5944d1962f5e",
			section: "claudeAiOauth", accessKey: "accessToken", refreshKey: "refreshToken", expiryKey: "expiresAt",
		}, true
	case "codex":
		return provider{
			dirVariable: "CODEX_HOME", dir: ".codex", file: "auth.json", command: "codex login",
			endpoint: "https://auth.openai.com/oauth/token", clientID: "app_EMoamEEZ73f0CkXaXp7hrann",
			section: "tokens", accessKey: "access_token", refreshKey: "refresh_token", idKey: "id_token",
			standInPath: ".codex/auth.json",
		}, true
	case "gemini":
		return provider{
			dirVariable: "GEMINI_CLI_HOME", dir: ".gemini", below: ".gemini", file: "oauth_creds.json", command: "gemini",
			endpoint: "https://oauth2.googleapis.com/token", clientID: "681255809395-oo8ft2oprdrnp9e3aqf6av3hmdib135j.apps.googleusercontent.com",
			accessKey: "access_token", refreshKey: "refresh_token", idKey: "id_token", expiryKey: "expiry_date", clientSecret: geminiClientSecret,
		}, true
	}
	return provider{}, false
}

// geminiClientSecret reads it from the Gemini CLI that is installed on a PATH, in whose code it is published.
func geminiClientSecret(path string) string {
	const maxBundle = 64 << 20
	for _, dir := range filepath.SplitList(path) {
		program, err := filepath.EvalSymlinks(filepath.Join(dir, "gemini"))
		if err != nil || !filepath.IsAbs(program) {
			continue
		}
		bundle, _ := filepath.Glob(filepath.Join(filepath.Dir(program), "*.js"))
		for _, file := range bundle {
			if _, rest, ok := bytes.Cut(hostfs.Head(file, maxBundle), []byte(` OAUTH_CLIENT_SECRET = "`)); ok {
				secret, _, _ := bytes.Cut(rest[:min(len(rest), 100)], []byte(`"`))
				return string(secret)
			}
		}
	}
	return ""
}

// tokens returns the part of a login file that has them.
func (p provider) tokens(file object) object {
	if p.section == "" {
		return file
	}
	return file.object(p.section)
}

func findLogin(from contract.SecretSource, o Options) *login {
	p, ok := findProvider(from.Value)
	if !ok || from.Kind != contract.FromLogin {
		return nil
	}
	path := filepath.Join(o.Home, p.dir, p.file)
	if moved := o.getenv(p.dirVariable); moved != "" {
		path = filepath.Join(moved, p.below, p.file)
	}
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	return &login{provider: p, isClaude: from.Value == claude, path: path, programs: o.getenv("PATH")}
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
	if at := tokens.number(l.expiryKey); at > 0 {
		return time.UnixMilli(int64(at))
	} else if at := claims(tokens.text(l.accessKey)).number("exp"); at > 0 {
		return time.Unix(int64(at), 0)
	}
	return time.Time{}
}

// merge puts a token endpoint's answer in the login file's content.
func (l *login) merge(file, answer object, now time.Time) {
	tokens := l.tokens(file)
	for key, given := range map[string]string{l.accessKey: "access_token", l.refreshKey: "refresh_token", l.idKey: "id_token"} {
		if token := answer.text(given); key != "" && token != "" {
			tokens.set(key, token)
		}
	}
	if l.expiryKey != "" {
		life := cmp.Or(time.Duration(answer.number("expires_in")*float64(time.Second)), time.Hour)
		tokens.set(l.expiryKey, now.Add(life).UnixMilli())
	} else {
		file.set("last_refresh", now.UTC())
	}
	if l.section != "" {
		file.set(l.section, tokens)
	}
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
