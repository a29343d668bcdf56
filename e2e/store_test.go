//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon-run/cordon/internal/store/pgtest"
)

func TestMoveToPostgreSQL(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	server, s := pgtest.New(t), u.shop()
	g, who := u.gateway(s.contract("per_run: 25000", "per_run: 700")), u.grantee()
	first, waiting := u.proposes(g, who, refundOf("k", "a", 50), "200 verified"), u.proposes(g, who, refundOf("big", "b", 600), waits)
	staged := u.run("echo staged >file; echo $CORDON_RUN").exits(0).out()
	u.cordon("store", "move").exits(2).says("set CORDON_STORE")

	embedded := *u
	u.setenv("CORDON_STORE", server.URL())
	u.cordon("store", "move").fails().says("still uses the embedded store")
	g.end(syscall.SIGTERM)
	u.cordon("store", "move").exits(0).says("moved the store to 127.0.0.1:")
	embedded.cordon("pause").fails().says("was moved to PostgreSQL")
	u.machine("keyless").cordon("runs").fails().says("another host key", "CORDON_KEY_FILE")

	g = u.gateway("")
	u.cordon("store", "status").exits(0).says("postgresql 127.0.0.1:", fmt.Sprint("process ", g.Process.Pid))
	if again := u.proposes(g, who, refundOf("k", "a", 50), "200 verified"); again.ID != first.ID {
		u.Fatalf("the retry is action %s, not %s", again.ID, first.ID)
	}
	u.cordon("approve", waiting.ID, "--digest", waiting.Digest).exits(0)
	u.awaits(g, who, waiting, "200 verified")
	u.proposes(g, who, refundOf("more", "c", 51), "403 rejected "+overRunBudget)
	u.received(s, "refund a 50", "refund b 600")
	u.sh("cordon apply " + staged + " >&2; cat file").prints("staged")
	u.proved(who.Run, "")
}

func TestARestoredStoreRepeatsNothing(t *testing.T) {
	long(t)
	t.Parallel()
	for _, kind := range []string{"sqlite", "postgresql"} {
		t.Run(kind, func(t *testing.T) {
			u := newUser(t)
			s, lose := u.shop(), func() { u.ok("rm ~/.local/state/cordon/cordon.db*") }
			if kind == "postgresql" {
				server := u.onPostgres()
				lose = func() { must(t, pgtest.Exec(server.URL(), "DROP SCHEMA public CASCADE; CREATE SCHEMA public")) }
			}
			g, who := u.gateway(s.contract()), u.grantee()
			u.proposes(g, who, refundOf("before", "a", 5), "200 verified")
			waiting := u.proposes(g, who, refundOf("big", "b", 600), waits)
			u.cordon("pause").exits(0)
			u.cordon("approve", waiting.ID, "--digest", waiting.Digest).exits(0)
			u.ok("cordon store backup ~/backup; cordon resume")
			u.awaits(g, who, waiting, "200 verified")
			u.proposes(g, who, refundOf("after", "c", 7), "200 verified")
			u.sh("cordon store restore ~/backup").fails().says("not empty")
			g.end(syscall.SIGKILL)

			lose()
			u.sh("cordon store restore ~/backup").exits(0).says("everything is paused")
			g = u.gateway("")
			next := u.grantee()
			u.proposes(g, next, refundOf("new", "d", 9), "423 rejected GLOBAL_KILL_SWITCH")
			u.cordon("resume").exits(0)
			if a, _ := g.try(who, "POST", "/v1/actions", refundOf("after", "c", 7)); a.Code != "REVOKED" {
				u.Fatalf("a grant from before the restore got %s", a)
			}
			u.proposes(g, next, refundOf("before", "a", 5), "200 verified")
			if a, _ := g.try(next, "POST", "/v1/actions", refundOf("big", "b", 600)); a.Status != "expired" || !strings.Contains(a.Message, "may have run") {
				u.Fatalf("the approved action is %s: %s", a, a.Message)
			}
			u.proposes(g, next, refundOf("new", "d", 9), "200 verified")
			u.received(s, "refund a 5", "refund b 600", "refund c 7", "refund d 9")
			u.proved(who.Run, "")
		})
	}
}

func TestARunBelongsToItsMachine(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	server, other := u.onPostgres(), u.machine("other")
	b := u.background("cordon", "run", "--", "sh", "-c", `echo work >file; echo "run $CORDON_RUN."; sleep 300`)
	id := u.hears(b, `run (\w+)\.`)
	server.Crash()
	must(t, server.Start())
	other.cordon("pause").exits(0)
	u.hears(b, "this run is frozen")
	other.cordon("resume").exits(0)

	b.end(syscall.SIGKILL)
	other.cordon("gc").exits(0)
	other.cordon("diff", id).fails().says("belongs to the state folder")
	if strings.Contains(other.cordon("log", id, "--json").exits(0).stdout, "recovery") {
		u.Fatal("another machine recovered the run")
	}
	u.cordon("diff", id).exits(0).says("+work")
	other.cordon("log", id, "--json").says("recovery")
	other.cordon("discard", id).fails().says("belongs to the state folder")
}

func TestNoSandboxReachesTheDatabase(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("curl")
	server, s := u.onPostgres(), u.shop()
	u.run("true", "--allow", fmt.Sprint("localhost:", server.Port)).exits(125).says("where Cordon's database is")
	u.write("pinned.yaml", fmt.Sprintf("version: 1\nnetwork: {allow: [\"db.test:%d\"], resolve: {db.test: 127.0.0.1}}\n", server.Port))
	u.run("true", "-c", "pinned.yaml").exits(125).says("where Cordon's database is")
	u.run("curl -sf "+s.URL+"/orders/a", "--allow", strings.Replace(s.URL, "http://127.0.0.1", "localhost", 1)).exits(0).says("paid")

	u.contract("env: {pass: [CORDON_STORE]}")
	if r := u.run("env"); !strings.Contains(r.stdout, "CORDON_STORE=postgres://cordon@") || strings.Contains(r.stdout+r.stderr, server.Password) {
		u.Fatalf("want the URL without its password: %s", r)
	}
	u.ok("touch ~/.pgpass")
	u.contract("files: {read: [~/.pgpass]}")
	u.run("true").exits(125).says("a way into Cordon's database")
}
