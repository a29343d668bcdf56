package reach

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// A fixture is a home with a workspace, a state folder, a secret and a target's script.
type fixture struct {
	*testing.T
	home  string
	state *statedir.Dir
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func newFixture(t *testing.T) fixture {
	home, err := filepath.EvalSymlinks(t.TempDir())
	f := fixture{T: t, home: home}
	f.must(err)
	for _, name := range []string{"work/token", "keys/token", "keys/other", "target/serve", "host/key", "agent/socket", "plain/file", "results/file"} {
		path := filepath.Join(home, name)
		f.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte("made-up-value"), 0o700)))
	}
	f.must(errors.Join(os.Symlink(home+"/keys", home+"/work/link"), os.Symlink(home+"/keys", home+"/link")))
	db, err := store.OpenAt(home+"/state", "")
	f.must(err)
	t.Cleanup(func() { _ = db.Close() })
	f.state = &statedir.Dir{Home: home + "/state", Store: db}
	t.Setenv("HOME", home)
	t.Setenv("CORDON_KEY_FILE", home+"/host/key")
	t.Setenv("SSH_AUTH_SOCK", home+"/agent/socket")
	return f
}

func (f fixture) load(text string) *contract.Contract {
	f.Helper()
	path := filepath.Join(f.home, "work", contract.FileName)
	f.must(os.WriteFile(path, []byte("version: 1\n"+text+"\n"), 0o600))
	c, err := contractfile.Load(path, f.home)
	f.must(err)
	return c
}

// check is what Cordon asks before it starts a run, or one of its targets.
func (f fixture) check(text string) error {
	f.Helper()
	c := f.load(text)
	_, err := LayoutFor(f.state, c, statedir.Place{Workspace: f.home + "/work", Dir: f.home + "/work"})
	for _, t := range c.Targets {
		if err == nil {
			err = CheckServer(f.state, c, t)
		}
	}
	return err
}

func TestEachGuardRefusesAndAllowsItsTwin(t *testing.T) {
	f := newFixture(t)
	release, err := f.state.Store.Peers.Occupy(4100)
	f.must(err)
	defer release()
	secretIn := func(path string) string { return `secrets: {KEY: {from: "file:` + path + `", hosts: [a.test]}}` + "\n" }
	target := func(reach string) string {
		return "targets: {notes: {mcp: {command: [~/target/serve]}, environment: sandbox, reach: {" + reach + "}}}\n"
	}
	const verified = "verify: [{name: a, run: [a]}]\n"
	for name, c := range map[string]struct{ refused, says, twin string }{
		"the state folder": {"files: {read: [~/state]}", "Cordon's state", "files: {read: [~/plain]}"},
		"the host key":     {"files: {read: [~/host/key]}", "the host key", "files: {read: [~/plain/file]}"},
		"ssh-agent":        {"files: {write: [~/agent/socket]}", "ssh-agent", "files: {write: [~/plain/file]}"},
		"a secret's source": {secretIn("~/keys/token") + "files: {read: [~/keys]}", "the source of secret KEY",
			secretIn("~/keys/token") + "files: {read: [~/keys/other]}"},
		"a source by way of a link":    {secretIn("~/keys/token") + "files: {read: [~/link]}", "the source of secret KEY", "files: {read: [~/link]}"},
		"a link that a run can change": {secretIn("~/work/link/token"), "a link that a run could change", secretIn("~/link/token")},
		"a source in the workspace":    {secretIn("~/work/token"), "is in the workspace", secretIn("~/work/token") + "files: {hide: [token]}"},
		"a source in a live workspace": {secretIn("~/work/token") + "files: {workspace: live, hide: [token]}", "is in a live workspace",
			secretIn("~/keys/token") + "files: {workspace: live}"},
		"the destination": {verified + "promote: {product: out, to: ~/results}\nfiles: {write: [~/results]}", "lies where a run can write",
			verified + "promote: {product: out, to: ~/results}\nfiles: {write: [~/plain]}"},
		"a target's program":                   {target("") + "files: {write: [~/target]}", "belongs to the target notes", target("") + "files: {read: [~/target]}"},
		"a target's data, by way of a link":    {target("files: {write: [~/keys]}") + "files: {write: [~/link]}", "belongs to the target notes", target("files: {write: [~/plain]}") + "files: {write: [~/link]}"},
		"a target that writes its own program": {target("files: {write: [~/target]}"), "could change what Cordon runs", target("files: {write: [~/results]}")},
		"a target that reads a source": {secretIn("~/keys/token") + target("files: {read: [~/keys]}"), "the source of secret KEY",
			secretIn("~/keys/token") + target("files: {read: [~/plain]}")},
		"the operators' port":           {"network: {host_ports: [4100]}", "takes operators' requests", "network: {host_ports: [4101]}"},
		"that port, under another name": {"network: {allow: [a.test:4100], resolve: {a.test: 127.0.0.1}}", "takes operators' requests", "network: {allow: [a.test:4100]}"},
		"that port, for a target":       {target("network: {host_ports: [4100]}"), "takes operators' requests", target("network: {host_ports: [4101]}")},
	} {
		if err := f.check(c.refused); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: got %v, want %q", name, err, c.says)
		}
		if err := f.check(c.twin); err != nil {
			t.Errorf("%s: its twin is refused: %v", name, err)
		}
	}
}

func TestTheDatabaseIsOutOfReach(t *testing.T) {
	f := newFixture(t)
	database, err := contract.ParseRule("db.test:5432")
	f.must(err)
	for text, refused := range map[string]bool{
		"network: {allow: [db.test:5432]}": true,
		"network: {allow: [db.test:443]}":  false,
		"targets: {notes: {mcp: {command: [~/target/serve]}, environment: sandbox, reach: {network: {allow: [db.test:5432]}}}}": true,
	} {
		if err := refuseEndpoints([]contract.Rule{database}, f.load(text)); (err != nil) != refused {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestTheConsolesPortIsNotPublished(t *testing.T) {
	f := newFixture(t)
	for port, refused := range map[uint16]bool{ServePort: true, ConsolePort: true, 3000: false} {
		if err := CheckPublishable(f.state, port); (err != nil) != refused {
			t.Errorf("%d: got %v", port, err)
		}
	}
}

func TestHostPathLeavesOutWhatARunCanFill(t *testing.T) {
	f := newFixture(t)
	search := strings.ReplaceAll("bin:~/work/bin:~/work/link:~/state/bin:~/plain:~/target", "~", f.home)
	if got := HostPath(f.state, search, statedir.Place{Workspace: f.home + "/work"}, f.load("files: {write: [~/plain]}")); got != f.home+"/target" {
		t.Errorf("got %s", got)
	}
}
