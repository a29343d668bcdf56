package secret

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

const madeUp = "made-up/value+0123456789 abcdef"

// A fixture is a home folder, a clock, and the secret KEY bound to api.test.
type fixture struct {
	testing.TB
	*Set
	home   string
	api    policy.Endpoint
	secret contract.Secret
	ahead  atomic.Int64
}

func newFixture(t testing.TB, kind contract.SourceKind, from string, in ...string) *fixture {
	rule, err := contract.ParseRule("api.test")
	check(t, err)
	f := &fixture{TB: t, home: t.TempDir(), api: policy.Endpoint{Host: rule.Host, Port: rule.Port, Protocol: rule.Protocol}}
	f.secret = contract.Secret{Name: "KEY", Hosts: []contract.Rule{rule}, From: contract.SecretSource{Kind: kind, Value: strings.ReplaceAll(from, "HOME", f.home)}}
	for _, place := range append(in, "header:authorization") {
		kind, name, _ := strings.Cut(place, ":")
		f.secret.In = append(f.secret.In, contract.Place{Kind: contract.PlaceKind(kind), Name: name})
	}
	return f
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f *fixture) now() time.Time { return time.Now().Add(time.Duration(f.ahead.Load())) }

func (f *fixture) wait(d time.Duration) { f.ahead.Add(int64(d)) }

func (f *fixture) open(more ...contract.Secret) (err error) {
	f.Set, err = Open(f.Context(), &contract.Contract{Secrets: append([]contract.Secret{f.secret}, more...)}, Options{
		Env:  []string{"V=" + madeUp, "W=a-second-made-up-value", "PATH=.:" + f.home + "/work:" + f.home + "/bin:/usr/bin:/bin"},
		Home: f.home, Writable: []string{f.home + "/work"}, Now: f.now,
	})
	return err
}

func (f *fixture) write(name, text string) {
	path := filepath.Join(f.home, name)
	check(f, os.MkdirAll(filepath.Dir(path), 0o700))
	check(f, os.WriteFile(path, []byte(text), 0o700))
}

// sent returns the token that a server would get, or the error.
func (f *fixture) sent() string {
	header := http.Header{"Authorization": {f.Placeholders()["KEY"]}}
	if _, _, _, err := f.Attach(f.Context(), f.api, header, ""); err != nil {
		return "error: " + err.Error()
	}
	return header.Get("Authorization")
}

func (f *fixture) sends(want string) {
	f.Helper()
	if got := f.sent(); got != want && (want != "error" || !strings.HasPrefix(got, "error: secret KEY")) {
		f.Errorf("sent %q, want %q", got, want)
	}
}

func needShell(t *testing.T) {
	if _, err := exec.LookPath(shell); err != nil {
		t.Skip("needs sh")
	}
}

func TestValues(t *testing.T) {
	for raw, want := range map[string]string{
		"\ufeff abcdef\r\n": "abcdef", "\xff\xfea\x00b\x00c\x00d\x00e\x00f\x00\r\x00\n\x00": "abcdef", "\x00a\x00b\x00c\x00d\x00e\x00f": "",
		"abcde": "", " \n": "", "abcdef\nghi": "", "abc\x1bdef": "",
		strings.Repeat("a", maxLength): strings.Repeat("a", maxLength), strings.Repeat("a", maxLength+1): "",
	} {
		if got, err := parseValue([]byte(raw)); got != want || (err == nil) != (want != "") {
			t.Errorf("%.40q gave %.40q, %v", raw, got, err)
		}
	}
}

func TestNothingPrintsAValue(t *testing.T) {
	f := newFixture(t, contract.FromEnv, "V")
	check(t, f.open())
	src := f.sources[0]
	if got := fmt.Sprintf("%+v %+v %#v %v", f.Set, src, src.current.Load(), src.history); strings.Contains(got, madeUp) || !strings.Contains(got, src.placeholder) {
		t.Error(got)
	}
}

func TestChangedFileTakesEffect(t *testing.T) {
	f := newFixture(t, contract.FromFile, "HOME/key")
	f.write("key", "first-value\n")
	old := time.Now().Add(-time.Hour)
	check(t, os.Chtimes(f.home+"/key", old, old))
	check(t, f.open())
	f.sends("first-value")
	for _, next := range []string{"other-value", "third-value"} {
		f.write("key", next)
		f.sends(next)
	}
	check(t, os.Remove(f.home+"/key"))
	f.sends("error")
	f.write("key", "last-value")
	f.sends("last-value")
	if got, stand := f.Conceal("first-value last-value"), f.Placeholders()["KEY"]; got != stand+" "+stand {
		t.Errorf("concealed as %q", got)
	}
}

func TestCommandIsRunAgainOnlyWhenDue(t *testing.T) {
	needShell(t)
	f := newFixture(t, contract.FromCommand, "test ! -e HOME/broken && echo >>HOME/count && echo value-$(grep -c '' HOME/count)")
	check(t, f.open())
	f.sends("value-1")
	f.wait(defaultRefresh)
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() { f.sends("value-2") })
	}
	all.Wait()
	for range 3 {
		f.Rejected([]string{"KEY"})
		f.sends("value-3")
		f.wait(-time.Minute) // however slow the machine, no second passes
	}
	f.write("broken", "")
	f.wait(time.Hour)
	f.sends("error")
}

func TestCommandStaysOutOfWritablePlaces(t *testing.T) {
	needShell(t)
	for line, want := range map[string]string{
		"./tool": "can write", "sh tool": "can write", `sh "HOME/work/a b"`: "can write", "sh ~/work/tool": "can write",
		"linked": "can write", "sh -c 'cat HOME/link'": "can write", "yes": "longer than", "echo from-output; false": "exit status 1",
		"safe auth": "", "echo $PATH | grep -v -e '^[.]' -e /work:": "",
	} {
		f := newFixture(t, contract.FromCommand, line)
		f.secret.From.Dir = f.home + "/work"
		f.write("work/tool", "echo from-workspace")
		f.write("work/auth/file", "")
		f.write("bin/safe", "echo from-outside")
		check(t, os.Symlink("../work/tool", f.home+"/bin/linked"))
		check(t, os.Symlink("work/tool", f.home+"/link"))
		if err := f.open(); (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "from-")) {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestProxyAuthorization(t *testing.T) {
	c := &contract.Contract{Network: contract.Network{ProxyAuth: &contract.SecretSource{Kind: contract.FromEnv, Value: "P"}}}
	s, err := Open(t.Context(), c, Options{Env: []string{"P=me:made-up"}})
	check(t, err)
	if got, err := s.ProxyAuthorization(t.Context()); got != basic("me:made-up") || err != nil || s.Conceal("made-up") == "made-up" || len(s.Placeholders()) > 0 {
		t.Errorf("%q, %v", got, err)
	}
	if _, err := Open(t.Context(), c, Options{Env: []string{"P=made-up"}}); err == nil {
		t.Error("a credential with no user was taken")
	}
}
