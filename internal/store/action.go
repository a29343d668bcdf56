package store

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

var (
	// ErrNoAction reports that no action matches.
	ErrNoAction = errors.New("no such action")
	// ErrChanged reports that somebody else changed an action since it was read.
	ErrChanged = errors.New("the action has changed meanwhile")
)

// A Status says how far an action has come. Scripts rely on the spellings.
type Status string

// The statuses of an action.
const (
	Pending        Status = "pending"
	InFlight       Status = "running"
	Rejected       Status = "rejected"
	Expired        Status = "expired"
	Shadowed       Status = "shadowed"
	Executed       Status = "executed"
	Verified       Status = "verified"
	NoEffect       Status = "failed"
	Mismatch       Status = "mismatch"
	RolledBack     Status = "rolled_back"
	RollbackFailed Status = "rollback_failed"
	Unknown        Status = "unknown"
)

// Final reports whether a caller has nothing more to wait for.
func (s Status) Final() bool { return s != Pending && s != InFlight }

// An Action is a tool call, or anything else that waited for an approval.
// Unlike a log, it holds arguments and results.
type Action struct {
	ID      string `json:"-"`
	Run     string `json:"-"`
	Status  Status `json:"-"`
	Claim   []byte `json:"-"` // no two actions have the same; nil is none
	LockKey string `json:"-"` // writes with the same one go one at a time
	// Version counts the times that it was saved.
	Version int64 `json:"-"`

	Type     string      `json:"type"`
	Resource string      `json:"resource"`
	Read     bool        `json:"read,omitempty"` // it has no effect
	Actor    proof.Actor `json:"actor"`
	Scope    string      `json:"scope,omitempty"`   // runs with the same one share keys and see each other's actions
	Service  string      `json:"service,omitempty"` // the gateways that may carry it on
	Worker   string      `json:"worker,omitempty"`  // the process that is acting, or waiting to
	Caller   string      `json:"caller,omitempty"`  // the scope and the target of a write, as a digest
	Subject  string      `json:"subject,omitempty"` // what a write that takes no lock is about; it becomes its LockKey if it is unknown
	Keyless  bool        `json:"keyless,omitempty"` // its claim is made of its content
	Content  string      `json:"content,omitempty"` // what a retry must repeat, as a digest
	Digest   string      `json:"digest,omitempty"`
	Salt     string      `json:"salt,omitempty"`     // part of the proposal, so that Digest gives nothing away
	Contract string      `json:"contract,omitempty"` // the digest of the one that decided it
	Rules    string      `json:"rules,omitempty"`    // the digest of the rules that decided it

	Trace string `json:"trace,omitempty"` // the traceparent of the span in which it was proposed

	Code    string `json:"code,omitempty"`
	Message string `json:"message,omitempty"`
	Fix     string `json:"fix,omitempty"`
	// BlockedBy is the write of unknown outcome for which this one was refused, or waits.
	BlockedBy string `json:"blocked_by,omitempty"`

	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"` // it does not start after this
	Started time.Time `json:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
	Recheck time.Time `json:"recheck,omitzero"` // when to look again at an unknown outcome

	Lag      time.Duration `json:"lag,omitempty"`      // how long after it has ended a read may still miss it
	Shown    bool          `json:"shown,omitempty"`    // After was read once it had landed
	Accepted bool          `json:"accepted,omitempty"` // the target said that it would carry it out later

	Charges map[string]int64 `json:"charges,omitempty"` // what is reserved, by unit
	Budget  map[string]int64 `json:"budget,omitempty"`  // the most that its proposer lets it cost, by unit

	Args    json.RawMessage `json:"args,omitempty"`
	Before  json.RawMessage `json:"before,omitempty"`
	After   json.RawMessage `json:"after,omitempty"`
	Result  json.RawMessage `json:"result,omitempty"`
	Verbose json.RawMessage `json:"mcp,omitempty"` // the result as an MCP target gave it

	Question *Question    `json:"question,omitempty"`
	Undoes   string       `json:"undoes,omitempty"`   // the action that this one reverses
	Restores bool         `json:"restores,omitempty"` // and the state must then be as it was before that
	UndoneBy string       `json:"undone_by,omitempty"`
	Undo     *UndoRequest `json:"undo,omitempty"`
}

// A Question is an action's place in the approval queue.
type Question struct {
	Review     string   `json:"review"`   // the attachment that reviewers are shown
	Resource   string   `json:"resource"` // as the log has it
	Reviewers  []string `json:"reviewers,omitempty"`
	Count      int      `json:"count"`
	Production bool     `json:"production,omitempty"`
	Confined   bool     `json:"confined,omitempty"` // the agent is in a sandbox
	Held       bool     `json:"held,omitempty"`     // it lives only while Worker waits

	Answers []Answer `json:"answers,omitempty"`
	Barred  []Answer `json:"barred,omitempty"` // the denial that was appealed
	Appeal  string   `json:"appeal,omitempty"` // its reason
}

// An Answer is a reviewer's verdict.
type Answer struct {
	Reviewer   string `json:"reviewer"`
	Key        string `json:"key"`
	Verdict    string `json:"verdict"`
	Reason     string `json:"reason,omitempty"`
	Local      bool   `json:"local,omitempty"` // by the key in the state folder
	Separation string `json:"separation"`
	Envelope   string `json:"envelope"`
}

// An UndoRequest is an operator's wish to reverse an action, and what came of it.
type UndoRequest struct {
	By      string    `json:"by"`
	Force   bool      `json:"force,omitempty"`
	Expires time.Time `json:"expires"`
	Worker  string    `json:"worker,omitempty"` // that took it up
	Done    bool      `json:"done,omitempty"`
	Code    string    `json:"code,omitempty"` // set if nothing was sent
	Message string    `json:"message,omitempty"`
}

// Approved reports whether a pending action has all the approvals that it needs.
func (a *Action) Approved() bool {
	return a.Status == Pending && a.Question != nil && len(a.Question.Answers) >= a.Question.Count
}

// Open reports whether something may still become of the action.
func (a *Action) Open() bool {
	return !a.Status.Final() || !a.Recheck.IsZero() || a.Undo != nil && !a.Undo.Done
}

const actionColumns = "id, run, claim, turn, status, version, body"

func (a *Action) fields(body *[]byte) []any {
	return []any{&a.ID, &a.Run, &a.Claim, &a.LockKey, &a.Status, &a.Version, body}
}

func (a *Action) decode(body []byte) (*Action, error) {
	if err := json.Unmarshal(body, a); err != nil {
		return nil, fmt.Errorf("action %s is damaged: %w", a.ID, err)
	}
	return a, nil
}

// Save stores a new action, whose Version is 0, or replaces the version that was read.
// It leaves a as it is, as the transaction may be run again: add 1 to Version afterwards.
func (tx *Tx) Save(a *Action) error {
	if err := tx.q.Need(TenantLock(a.Actor.Tenant)); err != nil {
		return err
	}
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false) // or the arguments would not be the bytes that were digested
	if err := encoder.Encode(a); err != nil {
		return err
	}
	var claim any
	if a.Claim != nil {
		claim = a.Claim
	}
	open, lockKey := 0, a.LockKey
	if a.Open() {
		open = 1
	}
	if a.Status == Unknown && lockKey == "" {
		lockKey = a.Subject
	}
	query := `UPDATE actions SET claim = $3, turn = $4, status = $5, open = $6, version = $7, body = $8 WHERE id = $1 AND run = $2 AND version + 1 = $7`
	if a.Version == 0 {
		query = `INSERT INTO actions (id, run, claim, turn, status, open, version, body) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`
	}
	changed, err := tx.q.Change(query, a.ID, a.Run, claim, lockKey, string(a.Status), open, a.Version+1, body.String())
	if err == nil && changed == 0 {
		return ErrChanged
	}
	tx.wrote = true
	return err
}

// Action returns the action with exactly this id.
func (tx *Tx) Action(id string) (*Action, error) {
	a, err := tx.oneAction(`SELECT `+actionColumns+` FROM actions WHERE id = $1`, id)
	if a == nil && err == nil {
		err = fmt.Errorf("%w: %.80q", ErrNoAction, id)
	}
	return a, err
}

// Claimant returns the action that has a claim, or nil.
func (tx *Tx) Claimant(claim []byte) (*Action, error) {
	return tx.oneAction(`SELECT `+actionColumns+` FROM actions WHERE claim = $1`, claim)
}

func (tx *Tx) oneAction(query string, key any) (*Action, error) {
	var body []byte
	a := new(Action)
	if found, err := tx.q.Get(query, []any{key}, a.fields(&body)...); !found {
		return nil, err
	}
	return a.decode(body)
}

// CountPending returns how many of a run's actions wait.
func (tx *Tx) CountPending(run string) (n int, err error) {
	_, err = tx.q.Get(`SELECT count(*) FROM actions WHERE open = 1 AND run = $1 AND status = 'pending'`, []any{run}, &n)
	return n, err
}

// OpenActions returns, oldest first, the actions of which something may still
// become: of one run, or of all if run is empty.
func (tx *Tx) OpenActions(run string) ([]*Action, error) {
	if run == "" {
		return tx.actions(tx.q.IndexedBy("actions_open") + `WHERE open = 1 ORDER BY id`)
	}
	return tx.actions(tx.q.IndexedBy("actions_open")+`WHERE open = 1 AND run = $1 ORDER BY id`, run)
}

// Followed reports whether another write began under a's lock key after a did.
func (tx *Tx) Followed(a *Action) (followed bool, err error) {
	err = tx.eachAction(func(other *Action) bool {
		followed = other.ID != a.ID && other.Started.After(a.Started)
		return !followed
	}, `WHERE turn <> '' AND turn = $1 ORDER BY id DESC`, a.LockKey)
	return followed, err
}

// Unsettled returns the writes under a lock key whose outcome is not known.
func (tx *Tx) Unsettled(lockKey string) (all []*Action, err error) {
	const these = `WHERE turn <> '' AND status IN ('running', 'unknown') AND turn = $1`
	if found, err := tx.q.Get(`SELECT 1 FROM actions`+tx.q.IndexedBy("actions_unsettled")+these+` LIMIT 1`, []any{lockKey}, new(int)); !found {
		return nil, err
	}
	return tx.actions(tx.q.IndexedBy("actions_unsettled")+these, lockKey)
}

func (tx *Tx) actions(rest string, args ...any) (all []*Action, err error) {
	err = tx.eachAction(func(a *Action) bool {
		all = append(all, a)
		return true
	}, rest, args...)
	return all, err
}

func (tx *Tx) eachAction(visit func(*Action) bool, rest string, args ...any) error {
	return tx.q.Each(func(rows *sql.Rows) (bool, error) {
		var body []byte
		a := new(Action)
		err := rows.Scan(a.fields(&body)...)
		if err == nil {
			_, err = a.decode(body)
		}
		return err == nil && visit(a), err
	}, `SELECT `+actionColumns+` FROM actions `+rest, args...)
}

// Action returns the action with exactly this id.
func (s *Store) Action(id string) (*Action, error) {
	return view(s, func(tx *Tx) (*Action, error) { return tx.Action(id) })
}

// OpenActions is Tx.OpenActions.
func (s *Store) OpenActions(run string) ([]*Action, error) {
	return view(s, func(tx *Tx) ([]*Action, error) { return tx.OpenActions(run) })
}

// Unknowns returns, oldest first, the writes that may or may not have happened.
func (s *Store) Unknowns() ([]*Action, error) {
	return view(s, func(tx *Tx) ([]*Action, error) {
		return tx.actions(tx.q.IndexedBy("actions_unknown") + `WHERE status = 'unknown' ORDER BY id`)
	})
}

// Actions returns the newest actions, at most limit. An empty run or status selects all.
func (s *Store) Actions(run string, status Status, limit int) ([]*Action, error) {
	return view(s, func(tx *Tx) ([]*Action, error) {
		return tx.actions(`WHERE $1 IN ('', run) AND $2 IN ('', status) ORDER BY id DESC LIMIT $3`, run, string(status), limit)
	})
}

// ResolveAction finds the action that an id, or a unique prefix of one, means.
func (s *Store) ResolveAction(ref string) (*Action, error) {
	prefix := strings.ToLower(ref)
	found, err := view(s, func(tx *Tx) ([]*Action, error) {
		return tx.actions(`WHERE id >= $1 AND id < $2 ORDER BY id LIMIT 2`, prefix, prefix+"~")
	})
	switch {
	case err != nil:
		return nil, err
	case len(found) == 0 || prefix == "":
		return nil, fmt.Errorf("%w: %.80q", ErrNoAction, ref)
	case len(found) > 1:
		return nil, fmt.Errorf("%w: several ids start with %q, such as %s and %s", ErrNoAction, ref, found[0].ID, found[1].ID)
	}
	return found[0], nil
}

// LatestWrite returns the id of the write that was noted last under a name, or "".
func (tx *Tx) LatestWrite(name string) (id string, err error) {
	_, err = tx.q.Get(`SELECT latest FROM latest_writes WHERE name = $1`, []any{name}, &id)
	return id, err
}

// LastWriteUnder returns the write that took effect last under a lock key, or nil.
func (s *Store) LastWriteUnder(lockKey string) (*Action, error) {
	a, err := view(s, func(tx *Tx) (*Action, error) {
		id, err := tx.LatestWrite(lockKey)
		if id == "" {
			return nil, err
		}
		return tx.Action(id)
	})
	if errors.Is(err, ErrNoAction) { // retention has taken it
		return nil, nil
	}
	return a, err
}

// NoteWrite makes a write the latest under a name. The transaction must also Save that write, and so has
// its tenant's lock. A name that tenants share is a lock key, under which writes go one at a time.
func (tx *Tx) NoteWrite(name, id string) error {
	_, err := tx.writingPart().Change(`INSERT INTO latest_writes (name, latest, previous) VALUES ($1, $2, '')
		ON CONFLICT (name) DO UPDATE SET previous = latest_writes.latest, latest = $2`, name, id)
	return err
}

// FollowWrite is NoteWrite, but does nothing for a name under which none has been noted.
func (tx *Tx) FollowWrite(name, id string) error {
	_, err := tx.writingPart().Change(`UPDATE latest_writes SET previous = latest, latest = $2 WHERE name = $1`, name, id)
	return err
}

// ForgetWrite takes back a write that was not sent after all, unless another has followed it.
func (tx *Tx) ForgetWrite(name, id string) error {
	_, err := tx.writingPart().Change(`UPDATE latest_writes SET latest = previous WHERE name = $1 AND latest = $2`, name, id)
	return err
}

func (tx *Tx) dropLatestOfRemovedRuns() error {
	return tx.writing().Exec(`DELETE FROM latest_writes WHERE NOT EXISTS (SELECT 1 FROM actions WHERE id = latest)`)
}
