//go:build linux

package e2e

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/cordon-run/cordon/internal/evidence/proofdir"
	"github.com/cordon-run/cordon/internal/store"
)

// A team is a server that takes proofs, and a laptop that it knows.
type team struct {
	server, laptop *user
	url            string
}

func newTeam(t *testing.T, hostFlags ...string) team {
	m := team{server: newUser(t), laptop: newUser(t)}
	m.url = m.server.gateway("name: team").url
	m.laptop.setenv("CORDON_HOME", m.laptop.top+"/state")
	m.laptop.setenv("CORDON_UPLOAD_TOKEN", m.server.cordon("token", "create", "ci", "--role", "uploader").exits(0).out())
	m.server.write("laptop.pem", m.laptop.cordon("key", "public").stdout)
	m.server.cordon(append([]string{"host", "add", "laptop", "--key", "laptop.pem"}, hostFlags...)...).exits(0)
	return m
}

func (m team) push(what string) result {
	m.laptop.Helper()
	return m.laptop.cordon("proof", "push", what, "--to", m.url)
}

func (m team) holds(want int) (all []store.Upload) {
	m.server.Helper()
	var list struct{ Proofs []store.Upload }
	m.server.cordon("host", "proofs", "--json").exits(0).decode(&list)
	all = list.Proofs
	if len(all) != want {
		m.server.Fatalf("the server has %d proofs, want %d", len(all), want)
	}
	return all
}

func TestPushedProofsAreVerifiedAndKept(t *testing.T) {
	m := newTeam(t, "--tenant", "acme")
	u := m.laptop
	u.run("echo one >one").exits(0)
	m.push("last").exits(0).says("host laptop")
	m.push("last").exits(0).says("already")
	u.cordon("proof", "export", "last", "-o", "../before").exits(0)
	u.cordon("apply", "last").exits(0)
	m.push("last").exits(0).says("keeps it")
	m.push("../before").exits(1).says("does not extend")
	u.cordon("proof", "export", "--since", "1h", "--until", "now", "-o", "../day").exits(0)
	u.run("true").exits(0)
	m.push("../day").exits(0)
	if got := m.holds(3); got[0].Runs != 1 || got[1].Run == "" || got[1].Tenant != "acme" || !got[1].Anchored || len(got[1].Claims) == 0 {
		t.Errorf("%+v", got)
	}

	u.ok(`echo >>../day/events.jsonl`)
	m.push("../day").exits(1).says("does not verify")
	m.push("..").exits(1).says("does not verify")
	u.cordon("key", "rotate").exits(0)
	m.push("last").fails().says("no host is registered", "cordon host add")
	m.server.write("laptop.pem", u.cordon("key", "public").stdout)
	m.server.cordon("host", "rekey", "laptop", "--key", "laptop.pem").exits(0)
	m.push("last").exits(0)
	m.server.cordon("host", "add", "twin", "--key", "laptop.pem").exits(1).says("has that key")
	m.server.cordon("host", "remove", "laptop").exits(0)
	m.push("last").fails().says("no host is registered")
	m.holds(4)
}

func TestAHostCannotRewindItsSiteLog(t *testing.T) {
	m := newTeam(t)
	u := m.laptop
	u.run("true").exits(0)
	u.ok("cp -a $CORDON_HOME ../copy")
	u.run("true").exits(0)
	m.push("last").exits(0)
	u.ok("chmod -R u+rwx $CORDON_HOME; rm -r $CORDON_HOME; mv ../copy $CORDON_HOME")
	for _, says := range []string{"and now has", "does not begin with", "does not begin with"} { // shorter, as long, longer
		m.push("last").exits(1).says("contradicts", says, "cordon host reset laptop")
		u.run("true").exits(0)
	}
	m.holds(1)
	if n := strings.Count(m.server.ok("cordon log site --json"), `"contradicted"`); n != 3 {
		t.Errorf("the server's site log has %d contradictions", n)
	}
	m.server.cordon("host", "reset", "laptop").exits(0)
	m.push("last").exits(0)
	m.holds(2)
}

func TestAnEphemeralHostIsNotHeldToASiteLog(t *testing.T) {
	m := newTeam(t, "--ephemeral")
	u := m.laptop
	u.setenv("CORDON_KEY_FILE", u.top+"/state/host.key")
	for _, job := range []string{"/first", "/second"} {
		u.setenv("CORDON_HOME", u.top+job)
		u.run("true").exits(0)
		m.push("last").exits(0)
	}
	if m.holds(2)[0].Anchored {
		t.Error("it is listed as anchored")
	}
}

func TestPushesAtOnceAllArrive(t *testing.T) {
	m := newTeam(t)
	var all sync.WaitGroup
	for range 6 {
		all.Go(func() {
			if got := m.laptop.sh(`cordon proof push "$(cordon grant --actor ann --json | sed -n 's/.*"run": "\(.*\)".*/\1/p')" --to ` + m.url); got.code != 0 {
				t.Error(got)
			}
		})
	}
	all.Wait()
	m.holds(6)
}

// The client checks too, so this changes what it sent.
func TestTheServerChecksWhatIsPushed(t *testing.T) {
	m := newTeam(t)
	far, _ := url.Parse(m.url)
	var change func(files map[string][]byte)
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(far)
		if r.In.Method != http.MethodPost {
			return
		}
		sent, _ := io.ReadAll(r.In.Body)
		packed, _ := zip.NewReader(bytes.NewReader(sent), int64(len(sent)))
		files := map[string][]byte{}
		for _, f := range packed.File {
			content, _ := f.Open()
			files[f.Name], _ = io.ReadAll(content)
		}
		change(files)
		var out bytes.Buffer
		w := zip.NewWriter(&out)
		for name, content := range files {
			f, _ := w.Create(name)
			_, _ = f.Write(content)
		}
		w.Close()
		r.Out.Body, r.Out.ContentLength = io.NopCloser(&out), int64(out.Len())
	}})
	defer proxy.Close()
	m.url = proxy.URL
	m.laptop.run("true").exits(0)
	m.laptop.cordon("proof", "export", "last", "-o", "../other").exits(0)
	m.laptop.run("true").exits(0)
	anchor := func(edit func(*proofdir.Anchor)) func(map[string][]byte) {
		return func(files map[string][]byte) {
			var a proofdir.Anchor
			_ = json.Unmarshal(files["anchor.json"], &a)
			edit(&a)
			files["anchor.json"], _ = json.Marshal(a)
		}
	}
	for _, c := range []struct {
		says   string
		change func(map[string][]byte)
	}{
		{"events.jsonl", func(f map[string][]byte) { f["proof/events.jsonl"][20]++ }},
		{"it was added", func(f map[string][]byte) { f["proof/extra"] = nil }},
		{"not a plain file", func(f map[string][]byte) { f["proof/../../x"] = nil }},
		{"anchor.json", func(f map[string][]byte) { delete(f, "anchor.json") }},
		{"not in this host's site log", anchor(func(a *proofdir.Anchor) { a.Checkpoint = "" })},
		{"not in this host's site log", anchor(func(a *proofdir.Anchor) { a.Path[0][0]++ })},
		{"no valid signature", anchor(func(a *proofdir.Anchor) { a.Checkpoint = strings.Replace(a.Checkpoint, "site\n", "site\n1", 1) })},
		{"not in this host's site log", func(f map[string][]byte) {
			for name := range f {
				if rest, ok := strings.CutPrefix(name, "proof/"); ok {
					f[name], _ = os.ReadFile(m.laptop.home + "/other/" + rest)
				}
			}
		}},
	} {
		change = c.change
		m.push("last").exits(2).says(c.says)
	}
	m.holds(0)
	change = func(map[string][]byte) {}
	m.push("last").exits(0)
}

func TestPushNeedsATokenAndASafeURL(t *testing.T) {
	m := newTeam(t)
	u := m.laptop
	u.run("true").exits(0)
	u.cordon("proof", "push", "last", "--to", "http://team.test").exits(2).says("only on loopback")
	u.write("../token", "\uFEFF"+u.getenv("CORDON_UPLOAD_TOKEN")+"\r\n")
	for token, says := range map[string]string{"": "set $CORDON_UPLOAD_TOKEN", "wrong": "--role uploader", m.server.grantee().Token: "FORBIDDEN"} {
		u.setenv("CORDON_UPLOAD_TOKEN", token)
		m.push("last").fails().says(says)
	}
	m.holds(0)
	u.cordon("proof", "push", "last", "--to", m.url+"/", "--token-file", "../token").exits(0)
}
