package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/pgtest"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

func TestMain(m *testing.M) {
	os.Unsetenv("CORDON_STORE")
	os.Unsetenv("CORDON_KEY_FILE")
	if home := os.Getenv("STORE_TEST_CHILD"); home != "" {
		child(home, os.Args[1])
		return
	}
	os.Exit(m.Run())
}

func TestSuiteOnPostgreSQL(t *testing.T) {
	longtest.Mark(t)
	t.Parallel()
	pgtest.Rerun(t)
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func open(t testing.TB, home string) *Store {
	s := must(OpenAt(home, pgtest.For(home)))
	t.Cleanup(func() { check(s.Close()) })
	return s
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func rawSQL(s *Store, query string) {
	check(s.db.Read(func(q sqldb.Conn) error { return q.Exec(query) }))
}

func events(s *Store, id string) (all []proof.Event) {
	check(s.Events(id, 0, func(e proof.Event, _ []byte) error { all = append(all, e); return nil }))
	return all
}

// wholeRun is what every run does to the store.
func wholeRun(home string) {
	s := must(OpenAt(home, pgtest.For(home)))
	l := must(s.CreateRun(Run{ID: NewRunID(), Workspace: "/w", Command: []string{"true"}}))
	check(l.Append(proof.Event{Kind: "end"}))
	check(l.Close(func(r *Run) { r.State = Finished }))
	check(s.Close())
}

func child(home, job string) {
	if job == "run" {
		wholeRun(home)
		return
	}
	l := must(OpenAt(home, pgtest.For(home))).Log("shared")
	for range 20 {
		check(l.Commit(proof.Event{Kind: "note"}))
	}
	// Ends without closing anything, as a crash would.
}

func runChildren(t *testing.T, home, job string, n int) {
	var children []*exec.Cmd
	for range n {
		c := exec.Command(must(os.Executable()), job)
		c.Env, c.Stderr = append(pgtest.Env(), "STORE_TEST_CHILD="+home), os.Stderr
		check(c.Start())
		children = append(children, c)
	}
	for _, c := range children {
		if err := c.Wait(); err != nil {
			t.Error(err)
		}
	}
}

func TestManyProcessesFromTheFirstOpen(t *testing.T) {
	home := filepath.Join(t.TempDir(), "odd ?#%41 name", "state")
	runChildren(t, home, "run", 12)
	s := open(t, home)
	runs := must(s.Runs(Filter{State: Finished}))
	equal(t, len(runs), 12)
	for _, r := range runs {
		equal(t, s.Verify(r.ID), nil) // so all used one key
	}
	equal(t, s.Verify(SiteLog), nil)
	equal(t, len(events(s, SiteLog)), 24)
	equal(t, must(os.Stat(home)).Mode().Perm(), os.FileMode(0o700))
	equal(t, must(os.Stat(filepath.Join(home, "host.key"))).Mode().Perm(), os.FileMode(0o600))
	_, err := os.Stat(filepath.Join(home, "cordon.db"))
	equal(t, err != nil, s.Shared())

	check(must(s.CreateRun(Run{ID: "shared"})).Close(nil))
	runChildren(t, home, "append", 4)
	equal(t, errors.Is(s.Verify("shared"), proof.ErrUnsealed), true)
	check(s.Log("shared").Close(nil))
	equal(t, []any{s.Verify("shared"), len(events(s, "shared"))}, []any{nil, 81})
}

func TestWALIsKeptButStaysSmall(t *testing.T) {
	if pgtest.Active() {
		t.Skip("is about SQLite's files")
	}
	home, kept := t.TempDir(), 0
	for range 40 {
		wholeRun(home)
		size := must(os.Stat(filepath.Join(home, "cordon.db-wal"))).Size()
		if size > sqldb.WALLimit {
			t.Fatalf("the WAL has %d bytes", size)
		}
		if size > 0 {
			kept++
		}
	}
	if kept < 30 {
		t.Errorf("only %d of 40 runs were spared a checkpoint", kept)
	}
}

func TestNewerStoreIsRefusedUntouched(t *testing.T) {
	for _, dialect := range []string{"sqlite", "postgres"} {
		equal(t, len(must(os.ReadDir("sqldb/migrations/"+dialect))), sqldb.SchemaVersion)
	}
	home := t.TempDir()
	s := open(t, home)
	if s.Shared() {
		rawSQL(s, "UPDATE site SET version = version + 1, host_key = ''")
		_, err := OpenAt(home, pgtest.For(home))
		var site string
		check(s.db.Read(func(q sqldb.Conn) error { return q.Row(`SELECT version || host_key FROM site`).Scan(&site) }))
		equal(t, []any{errors.Is(err, sqldb.ErrNewer), site}, []any{true, fmt.Sprint(sqldb.SchemaVersion + 1)})
		return
	}
	rawSQL(s, fmt.Sprint("PRAGMA user_version = ", sqldb.SchemaVersion+1))
	check(s.Close())
	content := func() []byte {
		return append(must(os.ReadFile(home+"/cordon.db")), must(os.ReadFile(home+"/cordon.db-wal"))...)
	}
	before := content()
	_, err := Open(home)
	equal(t, []bool{errors.Is(err, sqldb.ErrNewer), bytes.Equal(before, content())}, []bool{true, true})
}

func TestEnvironment(t *testing.T) {
	for _, c := range [][3]string{{"/c", "/x", "/c"}, {"", "/x", "/x/cordon"}, {"", "relative", "/h/.local/state/cordon"}} {
		t.Setenv("HOME", "/h")
		t.Setenv("CORDON_HOME", c[0])
		t.Setenv("XDG_STATE_HOME", c[1])
		equal(t, must(Home()), c[2])
	}
	home, key := t.TempDir(), filepath.Join(t.TempDir(), "key.pem")
	t.Setenv("CORDON_KEY_FILE", key)
	_, err := Open(home)
	fails(t, err, "CORDON_KEY_FILE")
	check(os.WriteFile(key, proof.MarshalPrivateKey(proof.Seed{7}), 0o600))
	equal(t, open(t, home).PublicKey(), proof.Seed{7}.Key().Public())
	t.Setenv("CORDON_STORE", "mysql://db.test")
	_, err = Open(home)
	fails(t, err, "CORDON_STORE must be a URL")
}

func TestRunKeepsEveryField(t *testing.T) {
	s, code := open(t, t.TempDir()), 0
	want := Run{
		ID: NewRunID(), Workspace: "/w\xff", Kind: Grant, Tenant: "t", Attrs: map[string]string{"a": "b"}, Expires: time.Unix(5, 0), Revoked: time.Unix(6, 0),
		Actor: "ann", Salt: "salt", Command: []string{"sh", "made-up-token\xfe"}, Labels: map[string]string{"k\xff": "v"},
		ContractFile: "/c", ContractName: "n", ContractDigest: "d", ContractText: "t\n", State: Staged, ExitCode: &code, Started: time.Unix(1, 2), Ended: time.Unix(3, 4),
		Stage: "s", Continues: "c", Incomplete: true, Protections: []Protection{{"a", "b", "c"}},
	}
	must(s.CreateRun(want))
	want.Host = s.host
	equal(t, must(s.Runs(Filter{Workspace: want.Workspace})), []Run{want})
	equal(t, strings.Contains(fmt.Sprint(events(s, want.ID)), "made-up-token"), false)
	_, err := s.CreateRun(want)
	fails(t, err, "create run")

	fails(t, s.UpdateRun(want.ID, func(r *Run) error { r.State = Applied; return errors.New("no") }), "no")
	equal(t, must(s.Run(want.ID)), want)
	check(s.UpdateRun(want.ID, func(r *Run) error { r.State = Applied; return nil }))
	equal(t, must(s.Run(want.ID)).State, Applied)
}

func TestResolve(t *testing.T) {
	s := open(t, t.TempDir())
	add := func(id, workspace string, state State, started, ended int64) {
		must(s.CreateRun(Run{ID: id, Workspace: workspace, State: state, Started: fromNanos(started), Ended: fromNanos(ended)}))
	}
	add("aa1", "/serial", Staged, 1, 2)
	add("aa2", "/serial", Staged, 3, 5)
	add("ab3", "/serial", Failed, 4, 4)
	add("b1", "/long", Staged, 1, 9)
	add("b2", "/long", Staged, 2, 3)
	add("b3", "/long", Staged, 4, 5)
	add("c1", "/busy", Running, 1, 0)
	add("c2", "/busy", Staged, 2, 3)
	for _, c := range []struct {
		ref, workspace string
		mutating       bool
		id             string
		err            error
	}{
		{"aa1", "/other", true, "aa1", nil}, {"AB", "", true, "ab3", nil}, {"aa", "", false, "", ErrAmbiguous},
		{"", "", false, "", ErrNotFound}, {"%", "", false, "", ErrNotFound}, {"d", "", false, "", ErrNotFound},
		{Last, "/serial", true, "aa2", nil}, {Last, "/other", false, "", ErrNotFound},
		{Last, "/long", false, "b3", nil}, {Last, "/long", true, "", ErrAmbiguous}, {Last, "/busy", true, "", ErrAmbiguous},
	} {
		if r, err := s.Resolve(c.ref, c.workspace, c.mutating); r.ID != c.id || !errors.Is(err, c.err) {
			t.Errorf("%+v: got %q, %v", c, r.ID, err)
		}
	}
	runs := must(s.Runs(Filter{Workspace: "/serial", State: Staged, Limit: 1}))
	equal(t, []any{len(runs), runs[0].ID}, []any{1, "aa2"})
}

func TestTrust(t *testing.T) {
	s := open(t, t.TempDir())
	check(s.Trust("/p/cordon.yaml", "d1", "one"))
	check(s.Trust("/p/cordon.yaml", "d2", "two"))
	equal(t, fmt.Sprintln(s.Trusted("/p/cordon.yaml")), "d2 two true <nil>\n")
	equal(t, fmt.Sprintln(s.Trusted("/q/cordon.yaml")), "  false <nil>\n")
	equal(t, []any{events(s, SiteLog)[1].ContractDigest, s.Verify(SiteLog)}, []any{"d2", nil})
}

func BenchmarkWholeRun(b *testing.B) {
	home := b.TempDir()
	wholeRun(home)
	for b.Loop() {
		wholeRun(home)
	}
}
