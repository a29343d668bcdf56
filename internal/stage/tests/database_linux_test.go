package tests

import (
	"database/sql"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/cordon-run/cordon/internal/stage/apply"
)

const (
	newDatabase = `sqlite3 d.db 'pragma journal_mode=wal; create table t(who)' >/dev/null; `
	rowsOfACopy = `rm -rf ../read; mkdir ../read; cp d.db* ../read; sqlite3 ../read/d.db 'pragma integrity_check; select who from t' | xargs`
)

// insert commits a row, and closes the database.
func insert(who string) string { return `sqlite3 d.db "insert into t values('` + who + `')"; ` }

// insertInJournal leaves the row in the journal, as a program that is killed does.
func insertInJournal(who string) string {
	return `sqlite3 d.db '.dbconfig no_ckpt_on_close on' "insert into t values('` + who + `')" >/dev/null; test -s d.db-wal; `
}

func withDatabase(t *testing.T, setup string) *fixture {
	f := parallel(t)
	f.need("sqlite3")
	f.host(newDatabase + setup)
	return f
}

func TestADatabaseConflictsWhole(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, agent, user string }{
		{"the user's row is in the journal", insert("agent"), insertInJournal("user")},
		{"the run's row is", insertInJournal("agent"), insert("user")},
		{"both are", insertInJournal("agent"), insertInJournal("user")},
		{"neither is", insert("agent"), insert("user")},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := withDatabase(t, "")
			f.run(c.agent)
			f.host(c.user)
			f.wantError(f.tryApply(apply.Selection{}), "conflict")
			f.want(rowsOfACopy, "ok user")
			f.apply(apply.Selection{Force: true})
			f.want(rowsOfACopy, "ok agent")
			f.undo()
			f.want(rowsOfACopy, "ok user")
		})
	}
}

func TestADatabaseArrivesWhole(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"d.db", "d.db-wal"} {
		t.Run(path, func(t *testing.T) {
			f := withDatabase(t, insertInJournal("user"))
			f.run(insert("one") + insertInJournal("two"))
			f.apply(apply.Selection{Paths: []string{path}})
			f.want(rowsOfACopy, "ok user one two")
			f.undo()
			f.want(rowsOfACopy, "ok user")
		})
	}
}

func TestUndoStopsAtALaterJournal(t *testing.T) {
	f := withDatabase(t, "")
	f.run(insert("agent"))
	f.apply(apply.Selection{})
	f.host(insertInJournal("user"))
	f.wantConflict(f.tryUndo(false), "d.db-wal")
	f.want(rowsOfACopy, "ok agent user")
	must(t, f.tryUndo(true))
	f.want(rowsOfACopy, "ok")
}

func TestSyncKeepsADatabaseWhole(t *testing.T) {
	f := withDatabase(t, "")
	f.run(insert("agent"))
	f.host(insertInJournal("user"))
	if synced := f.resume(); len(synced.Conflicts) == 0 {
		t.Fatalf("%+v", synced)
	}
	f.wantInside(rowsOfACopy, "ok agent")
	f.capture()
	f.wantError(f.tryApply(apply.Selection{}), "conflict")
}

func TestAnIgnoredDatabaseIsHeldWhole(t *testing.T) {
	f := withDatabase(t, "echo 'd.db*' >.gitignore")
	f.run(insertInJournal("agent"))
	f.wantHeld("d.db-shm d.db-wal")
	f.apply(apply.Selection{})
	f.want(rowsOfACopy, "ok")
	f.apply(withHeld)
	f.want(rowsOfACopy, "ok agent")
}

func TestAnOpenDatabaseIsNotReplaced(t *testing.T) {
	f := withDatabase(t, "")
	f.run(insert("agent"))
	p := f.plan(apply.Selection{})
	if len(p.Conflicts) > 0 {
		t.Fatalf("%+v", p.Conflicts)
	}
	db, err := sql.Open("sqlite", f.ws+"/d.db")
	must(t, err)
	defer db.Close()
	must(t, db.QueryRow("select count(*) from t").Scan(new(int)))
	// In another process, since closing a file drops all the locks that this one has on it.
	f.close()
	cmd := self(t, "apply", f.stageDir, "1000")
	cmd.Env = []string{"STAGE_TEST_CHILD=crash", "HOME=" + f.root}
	out, _ := cmd.CombinedOutput()
	f.equal("apply", string(out), `the database "d.db" is open in another program; close that first`+"\n")
	must(t, db.Close())
	f.reopen()
	f.apply(apply.Selection{})
	f.want(rowsOfACopy, "ok agent")
}
