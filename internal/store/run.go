package store

import (
	"cmp"
	"crypto/rand"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// A State says how far a run has come.
type State string

// The states of a run.
const (
	Running   State = "running"
	Staged    State = "staged"    // ended, with changes that wait
	Applied   State = "applied"   // its changes are in the workspace
	Finished  State = "finished"  // ended with nothing to apply
	Discarded State = "discarded" // its changes were dropped
	Continued State = "continued" // a later run took over its changes
	Failed    State = "failed"    // did not start
	Granted   State = "granted"   // open, for an agent that has its token
	Revoked   State = "revoked"   // was granted, until an operator took that back
)

// A Kind says what a run was opened for.
type Kind string

// The kinds of run.
const (
	Command Kind = ""       // a command in a sandbox
	Grant   Kind = "grant"  // an agent elsewhere
	Stdio   Kind = "mcp"    // an MCP client on standard input and output
	Server  Kind = "target" // a target's command in a sandbox
)

// DefaultTenant is the tenant of a run that names none.
const DefaultTenant = "default"

// A Run is one grant of authority. Its strings may hold any bytes.
type Run struct {
	ID, Workspace, Actor string
	Command              []string
	Salt                 string // of the command's digest; runs of the first release have none
	Labels               map[string]string

	ContractFile, ContractName, ContractDigest, ContractText string

	Host    string // in a shared store, the state folder in which it was opened
	Parent  string // the run whose authority it has a part of, or ""
	Share   *Share // set if Parent delegated to it
	Kind    Kind
	Tenant  string
	Attrs   map[string]string
	Expires time.Time // the end of its lease, if it has one
	Revoked time.Time

	State          State
	ExitCode       *int
	Started, Ended time.Time
	Stage          string // the stage folder's name, or ""
	Continues      string // the id of the run that this one continues, or ""
	Incomplete     bool   // events may be missing from the log
	Protections    []Protection
	Published      []Published

	Terms                string // JSON that says how the result is verified and promoted; opaque here
	BaseCommit           string // the workspace's commit at the start, or ""
	Class, CatalogDigest string // set if a catalog selected the contract
}

// A Protection says how one guard was enforced, or that it was not.
type Protection struct {
	Name      string `json:"name"`
	Mechanism string `json:"mechanism"`
	Status    string `json:"status"`
}

// Published says at which port of the host's loopback a port of the sandbox answers.
type Published struct {
	Port     uint16 `json:"port"`
	HostPort uint16 `json:"host_port"`
}

// URL is where a web server on that port is found.
func (p Published) URL() string { return fmt.Sprintf("http://localhost:%d", p.HostPort) }

// NewRunID returns twelve random hexadecimal digits.
func NewRunID() string {
	var id [6]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// isRunID reports whether s could be an id or the start of one.
func isRunID(s string) bool {
	return s != "" && len(s) <= 64 && strings.Trim(s, "0123456789abcdefghijklmnopqrstuvwxyz-") == ""
}

// CreateRun stores r, starts its log and notes it in the site log, in one
// transaction. State defaults to Running and Started to now. The run becomes
// durable with the first durable write that follows. With a Parent, which must
// be live, its lease is cut to the parent's, and the parent's log names it.
func (s *Store) CreateRun(r Run) (*Log, error) {
	if !isRunID(r.ID) || r.ID == SiteLog || r.ID == Last {
		return nil, fmt.Errorf("%q cannot be the id of a run", r.ID)
	}
	r.State = cmp.Or(r.State, Running)
	r.Tenant = cmp.Or(r.Tenant, DefaultTenant)
	if r.Started.IsZero() {
		r.Started = time.Now()
	}
	r.Host = s.host
	locks := []Lock{LogLock(r.ID), LogLock(SiteLog), LogLock(cmp.Or(r.Parent, r.ID))}
	if err := s.db.Write(sqldb.NoSync, func(tx sqldb.Conn) error { return insertRun(tx, r) }, locks...); err != nil {
		return nil, fmt.Errorf("create run %s: %w", r.ID, err)
	}
	return s.Log(r.ID), nil
}

func insertRun(tx sqldb.Conn, r Run) error {
	r = r.Masked()
	if r.Salt == "" && len(r.Command) > 0 {
		r.Salt = proof.NewSalt()
	}
	if r.Parent != "" {
		if err := adopt(tx, &r); err != nil {
			return err
		}
	}
	columns, err := encodeRun(r)
	if err != nil {
		return err
	}
	if err := tx.Exec(`INSERT INTO runs (`+runColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)`, columns...); err != nil {
		return err
	}
	start := proof.Event{Time: r.Started, Kind: proof.KindStart, Actor: r.Actor, ContractDigest: r.ContractDigest, Detail: startDetail(r)}
	first, err := newDraft(start)
	if err != nil {
		return err
	}
	h := &head{id: r.ID, tree: new(proof.Tree)}
	if err := h.append(tx, first); err != nil {
		return err
	}
	if err := h.save(tx); err != nil {
		return err
	}
	start.Detail = map[string]any{"run": r.ID}
	return noteInSiteLog(tx, start, nil)
}

// startDetail names the program but only digests its arguments, which may be private.
func startDetail(r Run) map[string]any {
	detail := map[string]any{"run": r.ID, "workspace": r.Workspace}
	if len(r.Command) > 0 {
		detail["program"] = r.Command[0]
		detail["command_digest"] = proof.SaltedCommandDigest(r.Salt, r.Command)
	}
	if r.Kind != Command {
		detail["kind"] = string(r.Kind)
	}
	if r.Tenant != DefaultTenant {
		detail["tenant"] = r.Tenant
	}
	if len(r.Attrs) > 0 {
		detail["attrs"] = maskValues(r.Attrs)
	}
	if !r.Expires.IsZero() {
		detail["expires"] = r.Expires.UTC()
	}
	if len(r.Labels) > 0 {
		detail["labels"] = r.Labels
	}
	if r.BaseCommit != "" {
		detail["base_commit"] = r.BaseCommit
	}
	if r.Continues != "" {
		detail["continues"] = r.Continues
	}
	if r.Parent != "" {
		detail["parent"] = r.Parent
	}
	if r.Share != nil {
		detail["share"] = r.Share.detail()
	}
	return detail
}

// UpdateRun durably changes a run, unless update returns an error. No other
// writer comes between the read and the write, so update must be quick and
// must not use the store.
func (s *Store) UpdateRun(id string, update func(*Run) error) error {
	return s.db.Write(sqldb.Durable, func(tx sqldb.Conn) error { return updateRun(tx, id, update) }, LogLock(id))
}

func updateRun(tx sqldb.Conn, id string, update func(*Run) error) error {
	if err := tx.Need(LogLock(id)); err != nil {
		return err
	}
	r, err := readRun(tx, id)
	if err != nil {
		return err
	}
	parent := r.Parent
	if err := update(&r); err != nil {
		return err
	}
	if r.Parent != parent {
		return fmt.Errorf("the parent of run %s cannot be changed", id)
	} else if r.ID != id {
		return fmt.Errorf("the id of run %s cannot be changed", id)
	}
	columns, err := encodeRun(r)
	if err != nil {
		return err
	}
	return tx.Exec(`UPDATE runs SET workspace = $2, state = $3, started = $4, ended = $5, body = $6,
		tenant = $7, expires = $8, revoked = $9, actor = $11, host = $12 WHERE id = $1 AND parent = $10`, columns...)
}

// Run returns the run with exactly this id.
func (s *Store) Run(id string) (Run, error) {
	return view(s, func(tx *Tx) (Run, error) { return tx.Run(id) })
}

func readRun(q sqldb.Conn, id string) (Run, error) {
	r, err := decodeRun(func(into ...any) error {
		found, err := q.Get(`SELECT `+runColumns+` FROM runs WHERE id = $1`, []any{id}, into...)
		if err == nil && !found {
			return sql.ErrNoRows
		}
		return err
	})
	if errors.Is(err, sql.ErrNoRows) {
		return Run{}, fmt.Errorf("%w: %q", ErrNotFound, id)
	}
	return r, err
}
