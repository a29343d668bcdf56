package store

import (
	"crypto/hkdf"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// A SandboxState says whether a disposable sandbox may have processes.
type SandboxState string

// The states of a sandbox.
const (
	SandboxOpen     SandboxState = "open"
	SandboxPaused   SandboxState = "paused"
	SandboxSnapshot SandboxState = "snapshot" // it is only copied
	SandboxClosed   SandboxState = "closed"   // its objects in the bucket have yet to be deleted
)

// A Sandbox is the part of a disposable sandbox's record by which it is looked up.
type Sandbox struct {
	ID      string
	Service string // empty if it ends with the process that opened it
	Tenant  string
	Owner   string
	Name    string // of a snapshot
	State   SandboxState
	Worker  string // the process that has it, if one does
	Claim   string // new each time that a process takes it
	// Disk and Workspace name folders of a state folder, which must be kept for it.
	Disk, Workspace string
	Opened          time.Time
	Due             time.Time // when it must next be looked at
	Body            []byte
}

const sandboxColumns = `id, service, tenant, owner, name, state, worker, claim, disk, workspace, opened, due, body`

func (b *Sandbox) columns() []any {
	return []any{b.ID, b.Service, b.Tenant, b.Owner, b.Name, string(b.State), b.Worker, b.Claim, b.Disk, b.Workspace, b.Opened.UnixNano(), b.Due.UnixNano(), string(b.Body)}
}

// SandboxLock stands for the rows of a tenant's sandboxes.
func SandboxLock(tenant string) Lock { return Lock{Kind: "sandboxes", Name: tenant} }

// changeSandbox runs a statement on one row. The error is ErrChanged if it met none.
func (tx *Tx) changeSandbox(tenant, statement string, args ...any) error {
	if err := tx.q.Need(SandboxLock(tenant)); err != nil {
		return err
	}
	rows, err := tx.writingPart().Change(statement, args...)
	if err == nil && rows == 0 {
		return ErrChanged
	}
	return err
}

// AddSandbox stores a new one. The error is ErrChanged if its id is taken.
func (tx *Tx) AddSandbox(b Sandbox) error {
	return tx.changeSandbox(b.Tenant, `INSERT INTO sandboxes (`+sandboxColumns+`)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) ON CONFLICT (id) DO NOTHING`, b.columns()...)
}

// SaveSandbox replaces a sandbox's row. The error is ErrChanged unless that has this claim.
func (tx *Tx) SaveSandbox(b Sandbox, claim string) error {
	return tx.changeSandbox(b.Tenant, `UPDATE sandboxes SET service = $2, tenant = $3, owner = $4, name = $5, state = $6, worker = $7,
		claim = $8, disk = $9, workspace = $10, opened = $11, due = $12, body = $13 WHERE id = $1 AND claim = $14`, append(b.columns(), claim)...)
}

// DeleteSandbox removes a sandbox's row. The error is ErrChanged unless that has its claim.
func (tx *Tx) DeleteSandbox(b Sandbox) error {
	return tx.changeSandbox(b.Tenant, `DELETE FROM sandboxes WHERE id = $1 AND claim = $2`, b.ID, b.Claim)
}

// A SandboxFilter picks sandboxes. Its zero fields pick all.
type SandboxFilter struct {
	ID, Name, Worker, Disk, Workspace string
	Service, Tenant                   *string
	Owners                            []string
	States                            []SandboxState
	DueBy                             time.Time
	Most                              int
}

func (f SandboxFilter) where() (string, []any) {
	terms, args := []string{"1 = 1"}, []any{}
	anyOf := func(column string, values ...string) {
		var places []string
		for _, value := range values {
			args = append(args, value)
			places = append(places, fmt.Sprint("$", len(args)))
		}
		if len(places) > 0 {
			terms = append(terms, column+" IN ("+strings.Join(places, ", ")+")")
		}
	}
	for _, pair := range [...][2]string{{"id", f.ID}, {"name", f.Name}, {"worker", f.Worker}, {"disk", f.Disk}, {"workspace", f.Workspace}} {
		if pair[1] != "" {
			anyOf(pair[0], pair[1])
		}
	}
	if f.Service != nil {
		anyOf("service", *f.Service)
	}
	if f.Tenant != nil {
		anyOf("tenant", *f.Tenant)
	}
	anyOf("owner", f.Owners...)
	var states []string
	for _, state := range f.States {
		states = append(states, string(state))
	}
	anyOf("state", states...)
	if !f.DueBy.IsZero() {
		args = append(args, f.DueBy.UnixNano())
		terms = append(terms, fmt.Sprint("due <= $", len(args)))
	}
	return " WHERE " + strings.Join(terms, " AND "), args
}

// Sandboxes returns those that a filter picks, the oldest first.
func (tx *Tx) Sandboxes(f SandboxFilter) (all []Sandbox, err error) {
	where, args := f.where()
	where += " ORDER BY opened, id"
	if f.Most > 0 {
		where += fmt.Sprint(" LIMIT ", f.Most)
	}
	err = tx.q.Each(func(rows *sql.Rows) (bool, error) {
		var b Sandbox
		var opened, due int64
		err := rows.Scan(&b.ID, &b.Service, &b.Tenant, &b.Owner, &b.Name, &b.State, &b.Worker, &b.Claim, &b.Disk, &b.Workspace, &opened, &due, &b.Body)
		b.Opened, b.Due = time.Unix(0, opened), time.Unix(0, due)
		all = append(all, b)
		return true, err
	}, `SELECT `+sandboxColumns+` FROM sandboxes`+where, args...)
	return all, err
}

// Sandboxes is Tx.Sandboxes.
func (s *Store) Sandboxes(f SandboxFilter) ([]Sandbox, error) {
	return view(s, func(tx *Tx) ([]Sandbox, error) { return tx.Sandboxes(f) })
}

// CountSandboxes returns how many a filter picks.
func (tx *Tx) CountSandboxes(f SandboxFilter) (n int, err error) {
	where, args := f.where()
	_, err = tx.q.Get(`SELECT count(*) FROM sandboxes`+where, args, &n)
	return n, err
}

// ExpireSandboxes makes those of a tenant due at once, as it is deleted or reset.
func (tx *Tx) ExpireSandboxes(tenant string) error {
	return tx.writing().Exec(`UPDATE sandboxes SET due = 0 WHERE tenant = $1`, tenant)
}

// Adopt puts a sandbox's run, which has no children, under a granted run that has no parent. So parents still form no cycle.
func (tx *Tx) Adopt(run, parent string) error {
	r, err := tx.Run(run)
	if err != nil {
		return err
	}
	above, err := tx.Run(parent)
	if err != nil {
		return err
	} else if r.Kind != Command || r.Parent == "" || above.Kind != Grant || above.Parent != "" || above.Actor != r.Actor || above.Tenant != r.Tenant {
		return errors.New("run " + run + " cannot be put under run " + parent)
	}
	if err := tx.writing().Exec(`UPDATE runs SET parent = $2 WHERE id = $1`, run, parent); err != nil {
		return err
	}
	clear(tx.authority)
	return tx.Append(parent, proof.Event{Kind: proof.KindChild, Detail: map[string]any{"run": run}})
}

// Host names this state folder in a shared store, and is empty otherwise.
func (s *Store) Host() string { return s.host }

// Derive returns a key for one purpose, which every process with this host key has too.
func (s *Store) Derive(purpose string) []byte {
	key, _ := hkdf.Key(sha256.New, s.key().Seed(), nil, "cordon "+purpose, 32) // it fails only for a greater length
	return key
}
