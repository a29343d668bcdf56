package store

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/coord"
	"github.com/cordon-run/cordon/internal/store/pgtest"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

func fill(s *Store) {
	l := must(s.CreateRun(Run{ID: "r", Workspace: "/w\xff", Actor: "ann"}))
	for range 500 {
		check(l.Append(proof.Event{Kind: "note", Message: "\x00\xff é"}))
	}
	must(s.Attach([]byte("\x00\xff")))
	must(s.Attach([]byte{}))
	check(s.Atomically(func(tx *Tx) error {
		return errors.Join(tx.Save(&Action{ID: "a", Run: "r", Claim: []byte{0, 255}, Status: Executed}), tx.Save(&Action{ID: "b", Run: "r", Status: Rejected}),
			tx.Spend("r", "t", "cents", 7, time.Now()), Tokens.Put(tx, "digest", Token{Role: Agent}))
	}))
	check(errors.Join(s.Trust("/w/cordon.yaml", "d", "text"), l.Close(nil)))
}

// contents returns every row, without the name of the state folder.
func contents(t *testing.T, s *Store) (all []string) {
	var tables []string
	check(machine(t, "").db.Read(func(q sqldb.Conn) (err error) { tables, err = sqldb.TablesOf(q); return err }))
	for _, table := range tables {
		check(s.db.Read(func(q sqldb.Conn) error {
			return q.Each(func(rows *sql.Rows) (bool, error) {
				into := make([]any, len(must(rows.Columns())))
				for i := range into {
					into[i] = new([]byte)
				}
				err, row := rows.Scan(into...), table
				for _, value := range into {
					row += fmt.Sprintf(" %q", bytes.TrimPrefix(*value.(*[]byte), []byte(s.host)))
				}
				all = append(all, row)
				return true, err
			}, "SELECT * FROM "+table)
		}))
	}
	slices.Sort(all)
	return all
}

func goesOn(t *testing.T, s *Store) {
	t.Helper()
	end := must(s.FeedEnd())
	l := s.Log("r")
	check(errors.Join(l.Append(note), l.Close(nil), s.Verify("r"), s.Verify(SiteLog)))
	equal(t, len(must(s.Feed(end))), 2)
	equal(t, must(view(s, func(tx *Tx) (*Action, error) { return tx.Claimant([]byte{0, 255}) })).ID, "a")
}

func nothing(*Tx) error { return nil }

func TestBackupsRestoreToEitherStore(t *testing.T) {
	server, stores := newServer(t), 0
	kinds := []func() *Store{
		func() *Store { return machine(t, "") },
		func() *Store { stores++; return machine(t, must(pgtest.Schema(server.URL(), fmt.Sprint("s", stores)))) },
	}
	for _, source := range kinds {
		from, file := source(), filepath.Join(t.TempDir(), "backup")
		fill(from)
		rows := must(from.Backup(file))
		equal(t, []any{int(rows), must(os.Stat(file)).Mode().Perm(), len(must(os.ReadDir(filepath.Dir(file))))}, []any{len(contents(t, from)), os.FileMode(0o600), 1})
		_, err := from.Backup(file)
		equal(t, errors.Is(err, fs.ErrExist), true)
		for _, destination := range kinds {
			to := destination()
			_, err = to.Restore(file, func(*Tx) error { return errors.New("halfway") })
			fails(t, err, "halfway")
			if to.Shared() || from.Shared() { // as on the machine that made it
				check(os.WriteFile(filepath.Join(to.home, hostFile), []byte(from.host), 0o600))
			}
			if to.Shared() && from.Shared() {
				to.host = from.host
			}
			must(to.Restore(file, nothing))
			equal(t, contents(t, to), contents(t, from))
			equal(t, to.Owns(must(to.Run("r"))), true)
			goesOn(t, to)
			_, err = to.Restore(file, nothing)
			equal(t, errors.Is(err, sqldb.ErrNotEmpty), true)
		}
	}
}

func TestBadBackupsAreRefused(t *testing.T) {
	from, file := open(t, keyedHome(t)), filepath.Join(t.TempDir(), "backup")
	fill(from)
	must(from.Backup(file))
	_, err := open(t, t.TempDir()).Restore(file, nothing)
	equal(t, errors.Is(err, ErrOtherKey), true)
	whole, to := must(os.ReadFile(file)), open(t, keyedHome(t))
	for want, content := range map[string][]byte{
		"did not write it": nil, "not a database": []byte("some text that is no back-up"), "malformed": whole[:len(whole)/2],
		"was changed": bytes.ReplaceAll(whole, []byte(`"kind":"trust"`), []byte(`"kind":"trusT"`)),
	} {
		check(os.WriteFile(file, content, 0o600))
		_, err = to.Restore(file, nothing)
		fails(t, err, want)
	}
	equal(t, len(must(to.Runs(Filter{}))), 0)
}

func TestMove(t *testing.T) {
	server, home := newServer(t), keyedHome(t)
	old := open(t, home)
	fill(old)
	to := must(OpenAt(home, server.URL()))
	defer to.Close()
	w := must(old.Peers.Register())
	_, err := to.MoveIn()
	fails(t, err, "still uses the embedded store")
	w.Leave()

	must(to.MoveIn())
	equal(t, contents(t, to), contents(t, old))
	equal(t, fmt.Sprintln(to.Trusted("/w/cordon.yaml")), "d text true <nil>\n")
	equal(t, to.Owns(must(to.Run("r"))), true)
	goesOn(t, to)
	_, err = OpenAt(home, "")
	fails(t, err, "was moved to PostgreSQL")
	_, err = old.Peers.Register()
	fails(t, err, "was moved to PostgreSQL")
	_, err = to.MoveIn()
	fails(t, err, "uses PostgreSQL at "+to.Address().Name+" already")
}

// Or a pause from a shell without CORDON_STORE would stop nothing, and report success.
func TestAFolderThatActsOnPostgreSQLOpensNoEmbeddedStore(t *testing.T) {
	s := machine(t, newServer(t).URL())
	check(must(OpenAt(s.home, "")).Close()) // to look is not to act
	must(s.Peers.Register()).Leave()
	_, err := OpenAt(s.home, "")
	fails(t, err, "was moved to PostgreSQL at "+s.Address().Name)
	check(os.Remove(filepath.Join(s.home, coord.MovedFile)))
	check(must(OpenAt(s.home, "")).Close())
}
