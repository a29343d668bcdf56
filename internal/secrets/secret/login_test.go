package secret

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// A mockLogin is a login file, and a token endpoint that takes each refresh token once.
type mockLogin struct {
	*fixture
	name, file string
	issued     int
	tokens     []string // the access tokens so far
	calls      int
	down       bool
	during     func(*http.Request)
}

func jwt(payload string) string {
	return "e30." + base64.RawURLEncoding.EncodeToString([]byte(payload)) + ".made-up-signature"
}

var idToken = jwt(`{"email":"someone@example.test","https://api.openai.com/auth":{"chatgpt_plan_type":"pro"}}`)

func (m *mockLogin) issue() (access, refresh string) {
	m.issued++
	m.tokens = append(m.tokens, jwt(fmt.Sprintf(`{"exp":%d,"n":%d}`, m.now().Add(time.Hour).Unix(), m.issued)))
	return m.tokens[m.issued-1], fmt.Sprint("refresh-", m.issued)
}

// logIn does what the host's CLI would.
func (m *mockLogin) logIn() {
	access, refresh := m.issue()
	text := fmt.Sprintf(`{"big":9007199254740993,"tokens":{"access_token":%q,"refresh_token":%q,"id_token":%q,"account_id":"acct","unknown":1}}`, access, refresh, idToken)
	if m.name == claude {
		text = fmt.Sprintf(`{"big":9007199254740993,"claudeAiOauth":{"accessToken":%q,"refreshToken":%q,"expiresAt":%d,"unknown":1}}`, access, refresh, m.now().Add(time.Hour).UnixMilli())
	}
	m.write(m.file, text)
}

func (m *mockLogin) RoundTrip(r *http.Request) (*http.Response, error) {
	m.calls++
	if m.during != nil {
		m.during(r)
	}
	var asked map[string]string
	_ = json.NewDecoder(r.Body).Decode(&asked)
	status, text := http.StatusBadRequest, `{"error":"invalid_grant"}`
	if !m.down && r.URL.Scheme == "https" && asked["grant_type"] == "refresh_token" && asked["refresh_token"] == fmt.Sprint("refresh-", m.issued) {
		access, refresh := m.issue()
		status, text = http.StatusOK, fmt.Sprintf(`{"access_token":%q,"refresh_token":%q,"expires_in":3600}`, access, refresh)
	}
	return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(text))}, r.Context().Err()
}

func (m *mockLogin) sendsToken(n, calls int) {
	m.Helper()
	if got := m.sent(); len(m.tokens) < n || got != m.tokens[n-1] || m.calls != calls {
		m.Fatalf("sent %q after %d refreshes; want token %d after %d", got, m.calls, n, calls)
	}
}

func eachLogin(t *testing.T, test func(*mockLogin)) {
	for name, file := range map[string]string{claude: ".claude/.credentials.json", "codex": ".codex/auth.json"} {
		t.Run(name, func(t *testing.T) {
			m := &mockLogin{fixture: newFixture(t, contract.FromLogin, name), name: name, file: file}
			m.logIn()
			check(t, m.open())
			m.UseTransport(m)
			test(m)
		})
	}
}

func TestLoginExpiresInMidRun(t *testing.T) {
	eachLogin(t, func(m *mockLogin) {
		path := m.home + "/" + m.file
		before, err := os.Stat(path)
		check(m, err)
		m.sendsToken(1, 0)
		m.wait(57 * time.Minute)
		var all sync.WaitGroup
		for range 8 {
			all.Go(func() { m.sent() })
		}
		all.Wait()
		m.sendsToken(2, 1)
		m.wait(2 * time.Hour)
		m.sendsToken(3, 2)
		text, _ := os.ReadFile(path)
		for _, want := range []string{"9007199254740993", `"unknown"`, "refresh-3", m.tokens[2]} {
			if !strings.Contains(string(text), want) {
				m.Errorf("the host's file lacks %s: %s", want, text)
			}
		}
		left, _ := os.ReadDir(m.home + "/." + m.name)
		if after, err := os.Stat(path); err != nil || after.Mode() != before.Mode() || len(left) != 1 {
			m.Errorf("left %v, %v", left, err)
		}
		for _, token := range append(m.tokens, "refresh-1", "refresh-3") {
			if m.Conceal(token) == token {
				m.Errorf("%s is not redacted", token)
			}
		}
	})
}

func TestRejectedLoginIsRefreshed(t *testing.T) {
	eachLogin(t, func(m *mockLogin) {
		for range 2 { // the second is a late answer to the old token
			m.Rejected([]string{"KEY"})
			m.sendsToken(2, 1)
			m.wait(retryAfter)
		}
	})
}

func TestLoginRefreshedByTheHostIsTaken(t *testing.T) {
	eachLogin(t, func(m *mockLogin) {
		m.wait(2 * time.Hour)
		lock := m.sources[0].login.locks()[0]
		check(m, os.Mkdir(lock, 0o700))
		done := make(chan string)
		go func() { done <- m.sent() }()
		time.Sleep(100 * time.Millisecond)
		m.logIn()
		check(m, os.Remove(lock))
		if got := <-done; got != m.tokens[1] || m.calls != 0 {
			m.Errorf("sent %q after %d refreshes", got, m.calls)
		}
	})
}

func TestFailedRefreshServesOnlyUntilExpiry(t *testing.T) {
	eachLogin(t, func(m *mockLogin) {
		m.down = true
		m.wait(57 * time.Minute)
		m.sendsToken(1, 1)
		m.sendsToken(1, 1)
		m.wait(time.Hour)
		m.sends("error")
		m.down = false
		m.wait(retryAfter)
		m.sendsToken(2, 3)
	})
}

func TestRefreshOutlivesItsRequestAndTheRun(t *testing.T) {
	eachLogin(t, func(m *mockLogin) {
		m.wait(2 * time.Hour)
		ctx, cancel := context.WithCancel(m.Context())
		m.during = func(*http.Request) { cancel(); time.Sleep(50 * time.Millisecond) }
		var request sync.WaitGroup
		defer request.Wait()
		request.Go(func() { _, _ = m.sources[0].get(ctx) })
		<-ctx.Done()
		m.Close()
		if text, _ := os.ReadFile(m.home + "/" + m.file); !strings.Contains(string(text), "refresh-2") {
			m.Errorf("the host is logged out: %s", text)
		}
	})
}

func TestStandInHoldsNoToken(t *testing.T) {
	eachLogin(t, func(m *mockLogin) {
		text, ok := m.StandIns()[m.file]
		if ok == (m.name == claude) {
			m.Fatalf("stand-ins: %v", m.StandIns())
		} else if !ok {
			return
		}
		var file object
		check(m, json.Unmarshal([]byte(text), &file))
		tokens := file.object("tokens")
		if m.Conceal(text) != text || m.Conceal(idToken) == idToken || tokens.text("access_token") != m.Placeholders()["KEY"] || tokens.text("account_id") != "acct" ||
			claims(tokens.text("id_token")).object("https://api.openai.com/auth").text("chatgpt_plan_type") != "pro" {
			m.Error(text)
		}
	})
}
